"""Tests `fumehood policy`."""

import json
import re
import tomllib

import pytest

from fumehood import Policy
from fumehood_sandbox.paths import shipped

SCHEMA = shipped("policies") / "policy.schema.json"


def by_key(remarks):
    found = {}
    for remark in remarks:
        found[remark["key"]] = f"{found.get(remark['key'], '')} {remark['message']}"
    return found


@pytest.mark.parametrize("template", ["default", "strict", "team"])
def test_init_writes_a_valid_policy_and_never_overwrites(command, write, tmp_path, template):
    write("data/public/a.csv")
    assert command("policy", "init", "--template", template)[0] == 0
    assert command("policy", "check", "policy.toml")[:2] == (0, "policy.toml is valid.\n")
    assert (Policy.load("policy.toml").sandbox.backend == "auto") == (template == "default")
    write("policy.toml", "# mine")
    status, _, err = command("policy", "init")
    assert status == 2 and "exists already" in err and (tmp_path / "policy.toml").read_text() == "# mine"


@pytest.mark.parametrize("template", ["default", "strict", "team"])
def test_the_templates_commented_keys_are_real(template):
    text = (shipped("policies") / f"{template}.toml").read_text()
    uncommented = re.sub(r"(?m)^# (?=\[|[\w.]+ = )", "", text)
    assert Policy(**tomllib.loads(uncommented)) != Policy(**tomllib.loads(text))


def test_check_gives_every_problem_at_once(command, write, office_tools):
    write(
        "policy.toml",
        """
        limits = { cpu = 1, memory = "64MiB" }
        files = { deny = ["{1..9999}"], roots = ["C:\\new"] }
        tools = { modules = ["office_tools", "absent"], allow = ["lookpu", "send_*"], deny = ["mine"] }
        databases = { shop.url = "${NOT_SET_ANYWHERE}", hr = {} }
        [roles.r]
        memory = "1GiB"
        files.max_count = 20000
        commands.allow = ["curl"]
        databases.deny = ["hr", "shp"]
        """,
    )
    status, report, _ = command("policy", "check", "policy.toml", "--json", "--tool", "mine")
    expected = {
        "limits.cpu": "did you mean limits.cpus",
        "limits": "128MiB",
        "files.deny[0]": "braces",
        "files.roots[0]": "single quotes",
        "tools": "module absent",
        "tools.allow": '"lookpu" matches no tool; did you mean lookup',
        "databases.shop.url": "NOT_SET_ANYWHERE",
        "databases.hr.url": "required",
        "roles.r.memory": "did you mean roles.r.limits.memory",
        "roles.r.files.max_count": "can only lower",
        "roles.r.commands.allow": "lacks curl",
        "roles.r.databases.deny": "did you mean shop",
    }
    problems = by_key(report["problems"])
    assert (status, report["ok"], len(report["problems"])) == (2, False, len(expected))
    assert all(words in problems[key] for key, words in expected.items())


def test_an_invalid_limit_causes_no_false_problems(command, write):
    write("policy.toml", 'limits = { memory = "8 gigs", disk = "4GiB" }\nroles.r.limits.memory = "6GiB"')
    assert list(by_key(command("policy", "check", "policy.toml", "--json")[1]["problems"])) == [
        "limits.memory"
    ]


def test_check_warns_of_risks_and_of_rules_with_no_effect(command, write, office_tools):
    write(
        "policy.toml",
        """
        tools = { modules = ["office_tools"], allow = ["send_mail"], direct = ["lookup"] }
        commands.allow = ["*"]
        files.roots = ["absent"]
        python.imports = ["numpy"]
        roles.r = { commands.allow = ["wc", "/usr/bin/xargs"], files.roots = ["other"] }
        """,
    )
    status, out, _ = command("policy", "check", "--policy", "policy.toml")
    assert status == 0 and out.endswith("policy.toml is valid (7 warnings).\n")
    for words in ("send_mail lets data out", "any program", "xargs starts other", "outside files.roots"):
        assert words in out


@pytest.mark.parametrize(
    ("question", "base", "role", "rule"),
    [
        ("file data/hr/pay.csv", True, False, '"hr" in roles.r.files.deny'),
        ("file data/hr/later.csv", True, False, "does not exist"),
        ("file data", True, True, "1 of its files"),
        ("file data/.env", False, False, "built-in list of secrets"),
        ("tool lookup", True, False, '"look*" in roles.r.tools.deny'),
        ("tool send_mail", True, True, "with a person's approval"),
        ("tool lokup", False, False, "did you mean lookup?"),
        ("tool mine --tool mine", True, True, '"*" in tools.allow'),
        ("command sort", True, False, "roles.r.commands.allow (wc)"),
        ("database shop", True, False, "roles.r.databases.allow (empty)"),
        ("import subprocess", True, False, "python.imports"),
        ("import scipy.stats", True, True, "python.imports"),
    ],
)
def test_explain_names_the_rule_for_the_base_and_for_a_role(
    command, write, office_tools, question, base, role, rule
):
    for name in ("data/hr/pay.csv", "data/sales.csv", "data/.env"):
        write(name)
    write(
        "policy.toml",
        """
        tools = { modules = ["office_tools"], allow = ["*"] }
        databases.shop.url = "sqlite:///shop.db"
        [roles.r]
        files.deny = ["hr"]
        tools.deny = ["look*"]
        commands.allow = ["wc"]
        databases.allow = []
        python.restricted = true
        """,
    )
    words = ["policy", "explain", *question.split(), "--policy", "policy.toml"]
    assert command(*words, "--json")[1]["allowed"] == base
    status, out, _ = command(*words, "--role", "r")
    assert status == (0 if role else 1) and rule in out and ("is allowed" if role else "is denied") in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check", "Name one file"),
        ("check a.toml b.toml", "does not take b.toml"),
        ("check a.toml --role r", "--role goes with `policy explain`"),
        ("check none.toml", "No such file"),
        ("init strict", "--template strict"),
        ("init absent/policy.toml", "Cannot write"),
        ("explain sales.csv", "The kinds are file, tool"),
        ("explain import a-b", "not the name of a module"),
        ("explain tool x --role nobody", "no role 'nobody'"),
    ],
)
def test_wrong_use_names_the_fix(command, words, message):
    status, out, err = command("policy", *words.split())
    assert status == 2 and message in out + err


def test_the_checked_in_schema_is_current(command):
    current = command("policy", "schema", "--json")[1]
    assert json.loads(SCHEMA.read_text()) == current, f"Run: fumehood policy schema > policies/{SCHEMA.name}"


def test_the_schema_takes_quantities_as_people_write_them():
    limits = json.loads(SCHEMA.read_text())["$defs"]["Limits"]["properties"]
    assert (limits["memory"]["default"], limits["cell_timeout"]["default"]) == ("2GiB", "60s")
    for text in ("2GiB", "1.5 gb", "512Mi", "${MEMORY}", "2 gigs", "30s", "1,5GB"):
        assert bool(re.search(limits["memory"]["pattern"], text)) == (text not in ("2 gigs", "30s", "1,5GB"))


def test_check_warns_of_tools_that_undo_a_rule_or_cannot_work(command, write):
    write("policy.toml", 'python.restricted = true\ntools.allow = ["run_command", "web_search"]')
    status, report, _ = command("policy", "check", "policy.toml", "--json")
    warnings = " ".join(each["message"] for each in report["warnings"])
    assert status == 0 and "run_command can start Python" in warnings and "web_search will fail" in warnings
