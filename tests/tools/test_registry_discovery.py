"""Tests where tools are found, and when a broken package stops the start."""

import json
import sys
import textwrap

import pytest

from fumehood import Policy, UsageError
from fumehood.cli import main
from fumehood.tools import registry
from fumehood.tools.registry import Registry

ACME = '''
from __future__ import annotations
from pydantic import BaseModel
from fumehood import Policy, tool

class Settings(BaseModel):
    greeting: str

@tool
def shout(text: str) -> str:
    """Shout."""
    return text.upper()

class Greeter:
    def __init__(self, settings: Settings, rules: Policy):
        self.greeting, self.version = settings.greeting, rules.version

    @tool
    def greet(self, name: str) -> str:
        """Greet."""
        return f"{self.greeting} {name} {self.version}"
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that lays a package out as pip does."""

    def install(name, source, entry=True):
        folder = tmp_path / name
        folder.mkdir()
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
        if entry:
            (info := folder / f"{name}-1.0.dist-info").mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[fumehood.tools]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(folder)

    yield install
    for folder in tmp_path.iterdir():
        sys.modules.pop(folder.name, None)


def load(tools=(), **section):
    return Registry.load(Policy(tools=section), tools)


def test_an_installed_package_needs_only_the_policy(install, tmp_path, capsys):
    install("acme", ACME)
    policy = tmp_path / "policy.toml"
    policy.write_text('[tools]\nallow = ["greet"]\nsettings.greeter.greeting = "你好"\n', encoding="utf-8")
    assert main(["tools", "call", "greet", '{"name": "Ann"}', "--json", "--policy", str(policy)]) == 0
    assert json.loads(capsys.readouterr().out)["result"] == "你好 Ann 1"


def test_nothing_is_imported_while_the_policy_allows_nothing(install):
    install("acme", ACME)
    assert list(load()) == ["calculate"]
    assert "acme" not in sys.modules
    assert "shout" in Registry.load(Policy(), everything=True)


def test_a_class_is_built_only_if_allowed_and_its_settings_are_checked(install):
    install("acme", ACME)
    assert "greet" in load(allow=["shout"]).names - load(allow=["shout"]).keys()
    with pytest.raises(UsageError, match=r"tools\.settings\.greeter\.greting: unknown key"):
        load(allow=["greet"], settings={"greeter": {"greting": "hi"}})


def test_one_tool_found_twice_is_no_clash_but_two_are(install):
    install("acme", ACME)
    settings = {"greeter": {"greeting": "hi"}}
    assert load(allow=["*"], modules=["acme"], settings=settings)["greet"].origin == "module acme"
    install("rival", ACME)
    with pytest.raises(UsageError, match=r"shout \(package rival\): the name is taken \(package acme\)"):
        load(allow=["shout"])


def test_a_broken_package_stops_the_start_only_if_it_may_be_needed(install):
    install("acme", ACME)
    install("broken", "import a_driver_that_is_missing")
    assert "package broken: it cannot be imported" in load(allow=["shout"]).warnings[0]
    assert "shout" in load(allow=["*"], deny=["broken", "greet"])
    for allow in (["*"], ["shout", "forecast"]):
        with pytest.raises(UsageError, match="a_driver_that_is_missing"):
            load(allow=allow)


def test_a_module_that_the_policy_names_must_load_and_hold_tools(install):
    install("bare", "x = 1", entry=False)
    with pytest.raises(UsageError, match=r"(?s)module bare: it holds no tool.*module absent: it cannot be"):
        load(modules=["bare", "absent"])


def test_a_factory_gets_its_settings_under_its_name(install):
    source = """
        from fumehood import tool

        @tool.factory(name="shops")
        def make(settings, policy):
            for shop in settings["names"]:
                yield tool(name=f"stock_{shop}", description="Stock.")(lambda: 3)
    """
    install("made", source, entry=False)
    assert {"stock_a", "stock_b"} < load(modules=["made"], settings={"shops": {"names": ["a", "b"]}}).keys()


def test_a_built_in_toolkit_loads_on_demand_and_yields_to_the_programs_own(install, monkeypatch):
    def shout():
        """Mine."""

    install("toolkit", ACME, entry=False)
    monkeypatch.setitem(registry.TOOLKITS, "toolkit", ("shout", "greet"))
    assert "shout" in load(allow=["other"]).names
    assert "toolkit" not in sys.modules
    assert load(allow=["shout"])["shout"].origin == "built-in"
    assert load([shout], allow=["shout"])["shout"].description == "Mine."
