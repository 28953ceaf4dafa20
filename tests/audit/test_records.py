"""Tests what an audit record holds, and what it must never hold."""

import hashlib
import os
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fumehood import FileDeniedError, Policy, Sandbox
from fumehood.audit import MAX_CODE, MAX_TEXT, AuditError, log_path

KEY = "sk-0123456789abcdef"


def test_a_sandbox_is_recorded_from_start_to_close(make_policy, path, records, check, tmp_path):
    (source := tmp_path / "销售.csv").write_text("Grace Hopper")
    policy = make_policy(audit={"path": str(path)}, model={"api_key": KEY})
    with Sandbox(policy, files=[source]) as box:
        box.run(
            f"key = '{KEY}'; name = open('销售.csv').read(); print(name, file=open('out.txt', 'w')); name"
        )
        box.download("out.txt")
        box.run("print(name); int(name)")
        with pytest.raises(FileDeniedError, match="audit log is always denied"):
            box.upload(path)
        found = records()
        # A cell that cannot be recorded does not run.
        path.rename(moved := tmp_path / "moved")
        path.mkdir()
        with pytest.raises(AuditError):
            box.run("ran = 1")
        path.rmdir()
        moved.rename(path)
        assert box.run("ran").error.name == "NameError"
    kinds = ["start", "input", "cell", "output", "result", "download", "cell", "result", "denial"]
    assert [record["kind"] for record in found] == kinds
    assert (found[1]["name"], found[1]["source"]) == ("销售.csv", str(source))
    assert (found[3]["cell"], found[3]["name"], found[3]["size"]) == (1, "out.txt", 13)
    assert (found[7]["outcome"], found[7]["error"]) == ("error", "ValueError")
    assert records()[-1]["kind"] == "close"
    ((version, fingerprint, caller, sandbox),) = {
        (each["v"], each["policy"], each["caller"], each["sandbox"]) for each in records()
    }
    assert (version, fingerprint) == (1, policy.fingerprint) and caller and sandbox
    assert KEY not in (text := path.read_text("utf-8")) and "Hopper" not in text
    assert check().problem is None


def test_long_code_is_shortened_but_hashed_in_full(trail, records):
    code = "first = 1\n" + "# 销\n" * 200_000 + "last = 2"
    trail.observer("cell", {"number": 1, "code": code})
    (record,) = records()
    assert len(record["code"]) <= MAX_CODE
    assert record["code"].startswith("first") and record["code"].endswith("last = 2")
    assert record["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()


def test_no_part_of_a_secret_survives_a_cut(make_trail, path, records):
    trail = make_trail(model={"api_key": KEY}, privacy={"redact": ["ok"]})
    for padding in range(MAX_TEXT // 2 - 40, MAX_TEXT // 2):
        text = "x" * padding + KEY + "y" * MAX_TEXT
        trail.record("tool", error=text, arguments={KEY: [text, ValueError(KEY)]}, outcome="ok")
    assert "sk-" not in path.read_text()
    assert records()[0]["outcome"] == "ok"


def test_awkward_arguments_are_stored_small(trail, path, records):
    endless = []
    endless.append(endless)
    odd = {
        "nan": float("nan"),
        "day": date(2025, 1, 2),
        "raw": b"abc",
        "big": 10**5000,
        1: "\ud800\u2028\x9b",
    }
    trail.record("tool", arguments=odd, caller="root")
    trail.record("tool", arguments={"endless": endless, "rows": [["x" * 1000] * 1000] * 1000})
    first = records()[0]
    assert list(first["arguments"].values())[:3] == ["nan", "2025-01-02", "[3 bytes]"]
    assert (first["arguments"]["1"], first["caller"]) == ("\ud800\u2028\x9b", "ada")
    assert path.stat().st_size < 2 * MAX_TEXT


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.recursive(
        st.none() | st.integers(-(2**64), 2**64) | st.text(max_size=20),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
        max_leaves=8,
    )
)
def test_any_json_is_read_back_unchanged(trail, path, records, check, value):
    path.unlink(missing_ok=True)
    trail.record("tool", arguments=value)
    assert [record["arguments"] for record in records()] == [value]
    assert check().records == 1


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_only_the_owner_can_read_the_log(trail, path):
    trail.record("tool")
    assert path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    path.touch()
    path.chmod(0o644)
    trail.record("tool")
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_policy_decides_where_the_log_is(make_trail, tmp_path):
    default = log_path(Policy())
    make_trail(audit={"enabled": False}).record("tool")
    make_trail(audit={"enabled": False}).observer("close", {})
    assert not default.exists()
    make_trail(audit={}).record("tool")
    assert os.listdir(os.environ["FUMEHOOD_HOME"]) == [default.name]
    (file := tmp_path / "policy.toml").write_text('[audit]\npath = "a/b.jsonl"')
    assert log_path(Policy.load(file)) == tmp_path / "a" / "b.jsonl"
