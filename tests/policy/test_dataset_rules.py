"""What a policy says about datasets, and what `policy check` and `policy explain` make of it."""

import os

import pytest

from fumehood import FileDeniedError, Policy, PolicyError
from fumehood_sandbox.files import datasets

POLICY = """
files = { deny = ["*.bak"], roots = ["elsewhere"] }
datasets = { all.path = "data", public.path = "data/public", hr.path = "data/hr" }
roles.staff = { datasets.deny = ["hr"], files.deny = ["2024/"] }
roles.guest.datasets.allow = ["public"]
"""


@pytest.fixture
def policy(write):
    for name in ("public/a.csv", "hr/pay.csv", "2024/b.csv", "c.bak"):
        write(f"data/{name}")
    return Policy.load(write("policy.toml", POLICY))


def test_the_innermost_dataset_decides_what_a_role_reads(policy):
    def readable(role):
        return {each.name: sorted(each.files) for each in datasets.check_all(policy.for_role(role))}

    assert readable(None)["all"] == ["2024/b.csv", "hr/pay.csv", "public/a.csv"]
    assert readable("staff") == {"all": ["public/a.csv"], "public": ["a.csv"]}
    assert readable("guest") == {"public": ["a.csv"]}
    assert len({repr(policy.for_role(role).confinement()) for role in (None, "staff", "guest")}) == 3


def test_a_listing_is_reused_until_a_name_changes(policy, write):
    first = datasets.check(policy, "all")
    assert datasets.check(policy, "all") is first
    write("data/hr/.env")
    os.utime(policy.folder / "data/hr", (0, 0))  # Some file systems' clocks are coarse.
    assert not first.is_current() and "hr/.env" in datasets.check(policy, "all").describe_withheld()


@pytest.mark.parametrize(
    ("subject", "role", "status", "words"),
    [
        ("all", None, 0, "exposes 3 files of 12 B, and withholds 'c.bak'"),
        ("hr", "staff", 1, '"hr" in roles.staff.datasets.deny'),
        ("/mnt/datasets/all/hr/pay.csv", "staff", 1, "belongs to the dataset hr"),
        ("all/public/a.csv", "staff", 0, "no file rule refuses it"),
        ("all/absent", None, 1, "no such file"),
        ("other", None, 1, "no [datasets.other] section"),
    ],
)
def test_explain_names_the_rule(policy, command, subject, role, status, words):
    as_role = ["--role", role] if role else []
    found, out, _ = command("policy", "explain", "dataset", subject, "--policy", "policy.toml", *as_role)
    assert found == status and words in out


def test_check_finds_what_would_stop_a_sandbox_or_surprise_its_user(policy, command, write, tmp_path):
    (tmp_path / "data/out").symlink_to("../policy.toml")
    write(
        "policy.toml",
        """
        sandbox = { backend = "kubernetes", image = "sandbox:1" }
        datasets = { all = { path = "data", claim = "exports", live = true }, gone.path = "absent" }
        roles.r = { datasets.deny = ["al"], files.deny = ["data"] }
        """,
    )
    status, out, _ = command("policy", "check", "policy.toml")
    expected = (
        *("datasets.gone.claim: is required", "did you mean all?", "Cannot read the dataset gone"),
        *("1 link that a sandbox cannot follow", "added later", "roles.r.files: no sandbox can start"),
    )
    assert status and [words for words in expected if words not in out] == []


@pytest.mark.parametrize(
    "section", [{"../up": {"path": "a"}}, {"a": {"path": "a", "claim": "exports/../b"}}, {"a": {}}]
)
def test_a_bad_section_is_refused(section):
    with pytest.raises(PolicyError, match=r"datasets\."):
        Policy(datasets=section)


def test_a_dataset_that_cannot_be_covered_is_refused(tmp_path):
    for number in range(datasets.MAX_WITHHELD + 1):
        (tmp_path / f"{number}.key").touch()
    for path, words in (
        (tmp_path, "Move them into one folder"),
        (os.environ["FUMEHOOD_HOME"], "FUMEHOOD_HOME"),
    ):
        with pytest.raises(FileDeniedError, match=words):
            datasets.check(Policy(datasets={"a": {"path": str(path)}}), "a")
