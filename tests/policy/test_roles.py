import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy, PolicyError, UsageError
from fumehood_sandbox.guest.restricted.imports import is_allowed
from fumehood_sandbox.runtime import command_rules

MIB = 2**20
NAMES = ["sql_query", "sql_execute", "http_get", "mine", "run_code", "calculate"]
PROGRAMS = ["wc", "sort", "awk"]
MODULES = ["numpy", "numpy.linalg", "numpy._core", "os", "os.path"]


def lists_of(items):
    return st.lists(st.sampled_from(items), max_size=3)


def some_of(**keys):
    return st.fixed_dictionaries({}, optional=keys)


patterns = lists_of([*NAMES, "*", "sql_*", "*_get", "SQL_?UERY"])
tool_lists = some_of(allow=patterns, deny=patterns, require_approval=patterns)
limits = some_of(
    memory=st.sampled_from([256 * MIB, 1024 * MIB, 4096 * MIB]),
    disk=st.sampled_from([64 * MIB, 200 * MIB, 900 * MIB]),
    cell_timeout=st.sampled_from([1, 60, 600]),
    cpus=st.sampled_from([0.5, 2, 8]),
)


@given(tool_lists, tool_lists, patterns, st.booleans(), st.booleans())
def test_a_role_never_gains_a_tool_or_loses_an_approval(lists, narrowing, waived, offered, asks):
    base = Policy(tools={**lists, "waive_approval": waived}, roles={"r": {"tools": narrowing}})
    alone = Policy(tools={"allow": ["*"], **narrowing})
    for name in NAMES:
        wide, narrow, own = (
            policy.ruling_on_tool(name, offered=offered, asks_approval=asks and policy is not alone)
            for policy in (base, base.for_role("r"), alone)
        )
        assert narrow.allowed == (wide.allowed and own.allowed)
        assert narrow.needs_approval == (narrow.allowed and (wide.needs_approval or own.needs_approval))
        assert narrow.allowed or not wide.allowed or "roles.r.tools." in narrow.rule


@given(limits, limits)
def test_a_role_is_refused_or_has_no_higher_limit(own, narrowing):
    try:
        base = Policy(limits=own).limits
    except PolicyError:
        return
    ceilings = dict(base) | {"disk": base.writable}
    is_higher = any(value > ceilings[name] for name, value in narrowing.items())
    if is_higher or narrowing.get("disk", 0) >= narrowing.get("memory", base.memory):
        with pytest.raises(PolicyError, match=r"roles\.r\.limits"):
            Policy(limits=own, roles={"r": {"limits": narrowing}})
        return
    narrow = Policy(limits=own, roles={"r": {"limits": narrowing}}).for_role("r").limits
    effective = dict(narrow) | {"disk": narrow.writable}
    assert effective.items() >= narrowing.items() and narrow.writable < narrow.memory
    assert all(effective[name] <= ceilings[name] for name in ceilings)


sandbox_lists = some_of(
    commands=some_of(allow=lists_of([*PROGRAMS, "*"])),
    python=some_of(restricted=st.booleans(), imports=lists_of(MODULES)),
)


@settings(max_examples=400)
@given(sandbox_lists, sandbox_lists)
def test_a_role_is_refused_or_gains_no_program_or_module(own, narrowing):
    def permitted(policy):
        programs = {name for name in PROGRAMS if command_rules.decide(policy, name)[0]}
        rules = policy.python
        return programs | {
            name for name in MODULES if not rules.restricted or is_allowed(name, rules.imports)
        }

    try:
        base = Policy(**own, roles={"r": narrowing})
    except PolicyError as error:
        assert "a role cannot" in str(error)
    else:
        assert permitted(base.for_role("r")) <= permitted(base)


@given(some_of(allow=lists_of(["shop", "hr", "*"]), deny=lists_of(["shop", "h?"])))
def test_a_role_holds_only_the_databases_that_it_may_use(narrowing):
    declared = {name: {"url": f"sqlite:///{name}.db"} for name in ("shop", "hr")}
    narrow = Policy(databases=declared, roles={"r": {"databases": narrowing}}).for_role("r")
    allow, deny = (
        narrowing.get("allow", ["*"]),
        [name.replace("?", "r") for name in narrowing.get("deny", [])],
    )
    expected = {name for name in declared if {name, "*"} & set(allow) and name not in deny}
    assert set(narrow.databases) == expected
    assert {name for name in [*declared, "other"] if narrow.ruling_on_database(name).allowed} == expected


@pytest.mark.parametrize(
    ("tools", "name", "facts", "expected", "key"),
    [
        ({}, "mine", {}, (False, False), "tools.allow is not set"),
        ({}, "mine", {"offered": True}, (True, False), "the program passes it"),
        ({"allow": []}, "mine", {"offered": True}, (False, False), "nothing in tools.allow"),
        ({"allow": []}, "run_code", {}, (True, False), "always on"),
        ({"allow": ["*"], "deny": ["Run_*"]}, "run_code", {}, (False, False), '"Run_*" in tools.deny'),
        ({"allow": ["m*"]}, "mine", {"asks_approval": True}, (True, True), "waive_approval"),
        ({"allow": ["*"], "waive_approval": ["m*"]}, "mine", {"asks_approval": True}, (True, False), "waive"),
        (
            {"require_approval": ["*"], "waive_approval": ["*"]},
            "calculate",
            {},
            (True, True),
            "require_approval",
        ),
    ],
)
def test_decisions_name_their_rule(tools, name, facts, expected, key):
    ruling = Policy(tools=tools).ruling_on_tool(name, **facts)
    assert (ruling.allowed, ruling.needs_approval) == expected and key in ruling.rule


def test_a_narrowed_policy_cannot_be_widened_again():
    base = Policy(roles={"guest": {"limits": {"memory": "1GiB"}}, "admin": {}})
    guest = base.for_role("guest")
    assert (base.role, guest.role, guest.limits.writable) == (None, "guest", 512 * MIB)
    assert guest is base.for_role("guest") is guest.for_role(None) is guest.for_role("guest")
    assert base.for_role("admin").confinement() == base.confinement() != guest.confinement()
    with pytest.raises(UsageError, match="cannot become admin"):
        guest.for_role("admin")
    with pytest.raises(UsageError, match="Its roles are guest, admin"):
        base.for_role("Guest")


def test_a_copy_does_not_keep_the_cached_values_of_the_original():
    base = Policy(roles={"r": {}})
    before = base.for_role("r").fingerprint
    copy = base.model_copy(update={"limits": Policy(limits={"cpus": 1}).limits})
    assert copy.for_role("r").limits.cpus == 1 and copy.fingerprint != before


def test_policies_compare_by_their_settings_after_use():
    one, other = (Policy(roles={"r": {}}) for _ in range(2))
    assert one.for_role("r") == other.for_role("r") != one == other == Policy(roles={"r": {}})
