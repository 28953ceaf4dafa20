"""Imports point down the tables of docs/architecture.md."""

import fnmatch
import re
from pathlib import Path

import grimp
import pytest

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
PACKAGES = ("fumehood", "fumehood_sandbox")


@pytest.fixture
def graph():
    return grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)


def layers(graph, package):
    """From the top down. A name with `*` is one layer, whose modules may import each other."""
    table = re.search(rf"(?s)\| In `\w+/{package}/`.*?\n(.*?)\n\n", PAGE)[1]
    names = [name for row in table.splitlines() for name in re.findall(r"`([\w*]+)", row.split("|")[1])]
    children = graph.find_children(package)
    return {name: fnmatch.filter(children, f"{package}.{name}") for name in names}


def upward_imports(graph):
    ordered = [modules for package in PACKAGES for modules in layers(graph, package).values() if modules]
    found = graph.find_illegal_dependencies_for_layers(
        [grimp.Layer(*modules, independent=False) for modules in ordered]
    )
    return sorted(
        f"{', '.join(sorted(route.heads))} -> {', '.join(sorted(route.tails))}"
        for dependency in found
        for route in dependency.routes
    )


@pytest.mark.parametrize("package", PACKAGES)
def test_the_page_lists_every_module_and_no_other(graph, package):
    listed = layers(graph, package)
    assert [name for name, modules in listed.items() if not modules] == []
    assert graph.find_children(package).difference(*listed.values()) <= {"fumehood.__main__"}


def test_imports_point_down(graph):
    assert upward_imports(graph) == []


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        ("fumehood.tools.registry", "fumehood.cli.text"),
        ("fumehood_sandbox.pool", "fumehood.caller"),
        ("fumehood_sandbox.guest.worker", "fumehood_sandbox.units"),
    ],
)
def test_an_upward_import_is_found(graph, importer, imported):
    graph.add_import(importer=importer, imported=imported)
    assert f"{importer} -> {imported}" in upward_imports(graph)
