import os
from pathlib import Path

import pytest

from fumehood import FileDeniedError, FileError, Policy, UsageError
from fumehood_sandbox.files import staging
from fumehood_sandbox.files.inputs import Inputs

NAMES = [
    *("data/sales.csv", "data/Salaries 2025.CSV", "data/notes.txt", "data/.env", "data/.git/config"),
    *("data/hr/people.csv", "outside/other.csv", "outside/sales.csv"),
]


@pytest.fixture
def top(tmp_path, monkeypatch):
    top = tmp_path / "project [1]"
    for name in NAMES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("a\n1\n")
    monkeypatch.chdir(top)
    return top


def select(rules, *paths):
    Path("policy.toml").write_text(f"[files]\n{rules}")
    return [item.name for item in Inputs(Policy.load("policy.toml")).select(paths)]


@pytest.mark.parametrize("pattern", ["**/salaries*", "salaries*", "data/salaries*", "./data/Sal{aries,ad}*"])
def test_a_denied_file_is_denied_however_it_is_reached(top, pattern, caplog):
    (top / "data/innocent.csv").symlink_to("Salaries 2025.CSV")
    (top / "alias").symlink_to("data")
    rules = f'deny = ["{pattern}"]'
    for path in ("data/Salaries 2025.CSV", "data/innocent.csv", "outside/../alias/Salaries 2025.CSV"):
        assert select("", path)
        with pytest.raises(FileDeniedError, match=r"in files\.deny"):
            select(rules, path)
    assert select(rules, "data") == ["data/notes.txt", "data/sales.csv", "data/hr/people.csv"]
    assert f"'innocent.csv': it matches \"{pattern}\" in files.deny" in caplog.text


@pytest.mark.parametrize("pattern", ["hr", "hr/", "data/hr", "data/hr/**", "hr/*", "**/hr/*.csv", "alias/hr"])
def test_denying_a_folder(top, pattern):
    (top / "alias").symlink_to("data")
    with pytest.raises(FileDeniedError):
        select(f'roots = ["data"]\ndeny = ["{pattern}"]', "data/hr/people.csv")


def test_roots_and_allow_apply_to_the_real_file(top):
    (top / "data/link.csv").symlink_to(top / "outside/other.csv")
    (top / "data/notes.csv").symlink_to("notes.txt")
    rules = 'roots = ["./data"]\nallow = ["**/*.csv"]'
    for path, rule in [("data/link.csv", "roots"), ("data/../outside", "roots"), ("data/notes.csv", "allow")]:
        with pytest.raises(FileDeniedError, match=f"files.{rule}"):
            select(rules, path)
    assert select(rules, "data") == ["data/Salaries 2025.CSV", "data/sales.csv", "data/hr/people.csv"]
    with pytest.raises(FileDeniedError, match="empty"):
        select("roots = []", "data/sales.csv")


def test_a_folder_brings_no_secret_nothing_from_outside_and_no_loop(top):
    (top / "data/away.csv").symlink_to(top / "outside/other.csv")
    (top / "data/loop").symlink_to(".")
    (top / "data/broken").symlink_to("nothing")
    os.mkfifo(top / "data/fifo")
    plain = ["data/Salaries 2025.CSV", "data/notes.txt", "data/sales.csv", "data/hr/people.csv"]
    assert select("", "data") == plain
    assert set(select('roots = ["."]', "data")) == {*plain, "data/away.csv"}


def test_the_policy_file_and_fumehoods_data_are_always_denied(top):
    stored = Path(os.environ["FUMEHOOD_HOME"], "settings.toml")
    stored.touch()
    select("", "data/sales.csv")
    os.link("policy.toml", "copy.csv")
    for path in (stored, "policy.toml", "copy.csv"):
        with pytest.raises(FileDeniedError, match="always denied"):
            select("", path)


@pytest.mark.parametrize("rule", ["max_size = 3", "max_total_size = 7", "max_count = 1"])
def test_size_and_count_limits_refuse_files(top, rule):
    with pytest.raises(FileDeniedError, match=f"files.{rule.split()[0]}"):
        select(rule, "data/sales.csv", "outside/other.csv")


def test_clashing_names_are_refused(top):
    assert select("", "data/sales.csv", "./data/sales.csv") == ["sales.csv"]
    with pytest.raises(FileError, match=r"sales\.csv clashes"):
        select("", "data/sales.csv", "outside/sales.csv")


def test_bytes_and_new_names_pass_the_same_rules(top):
    inputs = Inputs(Policy(files={"allow": ["*.csv"], "deny": ["salaries*"], "max_size": 5}))
    for source, name in [
        (b"", "a.txt"),
        (b"", "salaries.csv"),
        (b"123456", "a.csv"),
        ("data/notes.txt", "a.csv"),
    ]:
        with pytest.raises(FileDeniedError):
            inputs.select_one(source, name, [])
    for name in ("../a.csv", "/a.csv", "a\n.csv", "", None):
        with pytest.raises(UsageError, match="name"):
            inputs.select_one(b"", name, [])


@pytest.mark.parametrize(
    ("path", "message"), [("none.csv", "No such file"), ("", "not the path"), (1, "not the")]
)
def test_a_path_that_is_not_a_file_is_explained(top, path, message):
    with pytest.raises(UsageError, match=message):
        select("", path)


def test_a_file_swapped_after_its_check_is_refused(top, tmp_path):
    selected = Inputs(Policy()).select(["data/notes.txt", "data/sales.csv"])
    (top / "data/sales.csv").unlink()
    (top / "data/sales.csv").symlink_to(".env")
    with pytest.raises(FileError, match="changed"):
        staging.stage(selected, tmp_path / "staged")
    assert list((tmp_path / "staged").iterdir()) == []
