"""Generated rules against one real tree, judged by a plain model of what the manual says."""

import itertools
import os
from fnmatch import fnmatchcase

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import FileDeniedError, Policy
from fumehood.diagnostics.policy.explain import explain
from fumehood_sandbox.files.inputs import Inputs

FOLDERS = ["data", "data/hr", "data/公开", "data2"]
FILES = [f"{folder}/{name}" for folder in FOLDERS for name in ("Pay.CSV", "notes.txt")]
patterns = st.lists(st.sampled_from(["*.csv", "pay*", "HR", "公开", "n?tes.*", "data2", "*"]), max_size=2)
lists = st.fixed_dictionaries(
    {},
    optional={"roots": st.lists(st.sampled_from(FOLDERS), max_size=2), "allow": patterns, "deny": patterns},
)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("tree").resolve()
    for number, name in enumerate(FILES):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("a")
        (top / f"link-{number}").symlink_to(name)
    return top


def load(top, base, role):
    (top / "policy.toml").write_text(tomli_w.dumps({"files": base, "roles": {"r": {"files": role}}}), "utf-8")
    return Policy.load(top / "policy.toml")


def admitted(inputs, path):
    try:
        return {item.source for item in inputs.select([path])}
    except FileDeniedError:
        return set()


def passes(name, rules):
    def matches(patterns):
        return any(
            fnmatchcase(*pair)
            for pair in itertools.product(name.lower().split("/"), map(str.lower, patterns))
        )

    is_inside = "roots" not in rules or any(name.startswith(f"{root}/") for root in rules["roots"])
    return is_inside and matches(rules.get("allow", ["*"])) and not matches(rules.get("deny", []))


@settings(max_examples=120)
@given(lists, lists)
def test_a_file_enters_only_if_both_layers_let_it_however_it_is_named(top, base, role):
    policy = load(top, base, role).for_role("r")
    inputs = Inputs(policy)
    expected = {top / name for name in FILES if passes(name, base) and passes(name, role)}
    for number, name in enumerate(FILES):
        for spelling in (name, f"data/hr/../../{name}", f"link-{number}"):
            assert admitted(inputs, os.path.join(top, spelling)) == expected & {top / name}
    for folder in FOLDERS:
        assert admitted(inputs, top / folder) <= expected
    assert explain(policy, "file", str(top / FILES[2])).allowed == (top / FILES[2] in expected)


def test_a_roles_roots_do_not_open_links_that_the_base_keeps_shut(top):
    (top / "data2/away.csv").symlink_to(top / FILES[0])
    for base, is_followed in [({}, False), ({"roots": ["."]}, True)]:
        inputs = Inputs(load(top, base, {"roots": ["."]}).for_role("r"))
        assert (top / FILES[0] in admitted(inputs, top / "data2")) == is_followed
    (top / "data2/away.csv").unlink()


@pytest.mark.parametrize(
    "limit", [{"max_size": 1}, {"max_total_size": 1}, {"max_count": 1}, {"deny": ["b*"]}]
)
def test_a_refusal_names_the_roles_key(write, limit):
    base, paths = Policy(roles={"r": {"files": limit}}), [write("a.csv"), write("b.csv")]
    assert len(Inputs(base).select(paths)) == 2
    with pytest.raises(FileDeniedError, match=rf"roles\.r\.files\.{next(iter(limit))}"):
        Inputs(base.for_role("r")).select(paths)


def test_the_audit_log_is_always_denied(write):
    log = write("logs/trail.jsonl")
    assert Inputs(Policy()).select([log])
    with pytest.raises(FileDeniedError, match="the audit log is always denied"):
        Inputs(Policy(audit={"path": str(log)})).select([log.parent])
