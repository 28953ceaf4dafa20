"""The presets of `commands.allow`, and `sandbox.system_packages`, as the policy reads them."""

import pytest

from fumehood import Policy, PolicyError
from fumehood.diagnostics.policy.check import review
from fumehood_sandbox.paths import shipped
from fumehood_sandbox.runtime.command_rules import decide, explain_refusal

WITH_R = {"system_packages": ["r-base-core"]}


@pytest.mark.parametrize(
    "sections",
    [{"commands": {"allow": ["@shel"]}}, {"roles": {"guest": {"commands": {"allow": ["@shel"]}}}}],
)
def test_an_unknown_preset_lists_the_known_ones(sections):
    with pytest.raises(PolicyError, match="'@shel' is not a preset; the presets are @shell and"):
        Policy(**sections)


def test_a_role_keeps_the_preset_or_a_part_of_it():
    roles = {"all": {"commands": {"allow": ["@shell"]}}, "part": {"commands": {"allow": ["sed"]}}}
    policy = Policy(commands={"allow": ["@shell", "perl"]}, roles=roles)
    for role, expected in {None: {"sed", "rm", "perl"}, "all": {"sed", "rm"}, "part": {"sed"}}.items():
        narrowed = policy.for_role(role)
        assert {name for name in ("sed", "rm", "perl", "su") if decide(narrowed, name)[0]} == expected
    with pytest.raises(PolicyError, match="lacks @shell; a role cannot add"):
        Policy(roles={"all": roles["all"]})
    with pytest.raises(PolicyError, match="lacks perl; a role cannot add"):
        Policy(commands={"allow": ["@shell"]}, roles={"more": {"commands": {"allow": ["perl"]}}})


def test_a_refusal_names_the_preset_only_if_that_would_help():
    policy = Policy(roles={"guest": {"commands": {"allow": []}}})
    assert decide(policy, "/bin/mkdir")[1].endswith('the preset "@shell" has it')
    assert '"@shell" in commands.allow would allow mkdir.' in explain_refusal(policy, ["/bin/mkdir", "su"])
    assert "in roles.guest.commands.allow would" in explain_refusal(policy.for_role("guest"), ["rm"])
    assert "@shell" not in decide(policy, "su")[1] + explain_refusal(policy, ["su"])


@pytest.mark.parametrize(
    "name",
    ["", "R", "r-base-", "-oDebug=1", "jq=1.6", "jq/sid", "./a.deb", "jq; id", "jq\n", "r-*", "?name(r)"],
)
def test_system_packages_takes_only_names(name):
    with pytest.raises(PolicyError, match=r"(?s)sandbox\.system_packages.*not the name of a Debian package"):
        Policy(sandbox={"system_packages": ["g++", "python3.11", name]})


def test_system_packages_cannot_be_added_to_a_ready_image():
    with pytest.raises(PolicyError, match=r"cannot be added to sandbox\.image.*sandbox\.base_image"):
        Policy(sandbox={"image": "mine:1", **WITH_R})


def test_a_role_with_its_own_list_must_keep_the_system_packages():
    lists = {"any": ["*"], "kept": ["@system_packages"], "none": [], "same": ["cat"]}
    roles = {name: {"commands": {"allow": allow}} for name, allow in lists.items()} | {"unset": {}}
    policy = Policy(sandbox=WITH_R, commands={"allow": ["cat"]}, roles=roles)
    assert decide(policy, "Rscript") == (True, 'sandbox.system_packages lists "r-base-core"')
    assert [name for name in roles if decide(policy.for_role(name), "Rscript")[0]] == ["any", "kept", "unset"]
    assert policy.for_role("same").confinement() != policy.confinement()
    with pytest.raises(PolicyError, match='"@system_packages" keeps those'):
        Policy(sandbox=WITH_R, roles={"r": {"commands": {"allow": ["Rscript"]}}})


@pytest.mark.parametrize("template", ["default", "developer"])
def test_bash_and_the_preset_need_no_warning(template):
    found = review(str(shipped("policies") / f"{template}.toml"))
    assert (found.problems, found.warnings) == ([], [])


def test_bash_comes_with_the_default_list_and_with_no_list_of_the_operators():
    assert decide(Policy(), "bash") == (True, "it comes with the default commands.allow")
    assert not decide(Policy(commands={"allow": ["cat"]}), "bash")[0]
    assert not decide(Policy(roles={"guest": {"commands": {"allow": ["cat"]}}}).for_role("guest"), "bash")[0]
