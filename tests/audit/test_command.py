"""Tests `fumehood audit`, mostly on a log of format 1, which every later release must still open."""

import hashlib
import json
import tracemalloc
from pathlib import Path

import pytest

from fumehood.audit import chain
from fumehood.cli import main

VERSION_1 = Path(__file__).with_name("version-1.jsonl")
LINES = VERSION_1.read_bytes().splitlines(keepends=True)
HEAD = "93863f7a8a3d9438aca37fad39bfc6b6be83c80234ca60948111a232a4835cd1"
TORN = 9


@pytest.fixture
def audit(capsys, tmp_path):
    def run(*arguments, content=None):
        (log := tmp_path / "copy.jsonl").write_bytes(b"".join(LINES if content is None else content))
        return main(["audit", *arguments, "--log", str(log)]), *capsys.readouterr()

    return run


def test_format_1_verifies(audit):
    status, out, _ = audit("verify", "--head", json.loads(LINES[2])["hash"].upper())
    assert status == 0
    assert "is intact: 13 records" in out and f"write: 1 line ({TORN})" in out and "is at line 3" in out
    assert out.endswith(f"\nhead {HEAD}\n")


def test_format_1_can_be_added_to(trail, path, check):
    path.parent.mkdir()
    path.write_bytes(b"".join(LINES))
    trail.record("close")
    assert (check(head=HEAD).problem, check().records) == (None, 14)


def test_the_hash_is_as_documented():
    covered, _, _ = LINES[0].rpartition(b',"hash":')
    assert hashlib.sha256(covered).hexdigest() == json.loads(LINES[0])["hash"] == json.loads(LINES[1])["prev"]


def test_a_copy_saved_on_windows_verifies(audit):
    copy = [b"\xef\xbb\xbf", *(line.replace(b"\n", b"\r\n") for line in LINES)]
    for arguments in (["verify"], ["list"], ["--last", "13"]):
        assert audit(*arguments, content=copy) == audit(*arguments)


def rehashed(line):
    covered = line.rpartition(b',"hash":')[0]
    return b'%b,"hash":"%b"}\n' % (covered, hashlib.sha256(covered).hexdigest().encode())


@pytest.mark.parametrize(
    ("content", "line", "named"),
    [
        ([*LINES[:2], LINES[2].replace(b"ada", b"bob"), *LINES[3:]], 3, "was changed"),
        ([*LINES[:2], rehashed(LINES[2].replace(b"ada", b"bob")), *LINES[3:]], 4, "does not follow"),
        ([*LINES[:2], *LINES[3:]], 3, "does not follow"),
        ([LINES[0], LINES[2], LINES[1], *LINES[3:]], 2, "does not follow"),
        ([*LINES, LINES[-1]], 15, "does not follow"),
        (LINES[1:], 1, "the start is missing"),
        ([*LINES[:2], LINES[2][:50] + b"\n", *LINES[3:]], 3, "cut short"),
        ([*LINES[:2], LINES[2][:50] + b"\n", *LINES[2:]], 3, "cut short"),
        ([*LINES[: TORN - 1], b'{"v":1,"other\n', *LINES[TORN:]], TORN, "cut short"),
        ([*LINES[: TORN - 1], *LINES[TORN:]], TORN, "was removed"),
        ([*LINES, b"hello\n"], 15, "not a record"),
        ([LINES[0], b'{"v":' + b"[" * 3 * chain.MAX_LINE + b"\n"], 2, "not a record"),
        ([b"".join(LINES).decode().encode("utf-16")], 1, "UTF-8"),
    ],
    ids=lambda value: "" if isinstance(value, list) else value,
)
def test_tampering_is_found_at_its_line(audit, content, line, named):
    status, out, _ = audit("verify", "--json", content=content)
    found = json.loads(out)
    assert (status, found["ok"], found["bad_line"]) == (1, False, line)
    assert named in found["problem"]
    assert f"fails at line {line}: " in audit("verify", content=content)[1]


def test_only_a_saved_head_shows_that_the_end_is_missing(audit):
    assert audit("verify", content=LINES[:-1])[0] == 0
    status, out, _ = audit("verify", "--head", HEAD, content=LINES[:-1])
    assert status == 1 and "no record has the saved head" in out


@pytest.mark.parametrize(
    ("arguments", "kinds"),
    [
        ("--caller 李雷", "approval denial tool"),
        ("--role analyst --outcome denied", "approval denial"),
        ("--tool send_mail", "approval denial"),
        ("--kind input --kind output", "input output"),
        ("--sandbox 5f0c2a9be317 --last 2", "download close"),
        ("--kind tool --last 9", "tool tool"),
        ("--since 2026-03-01T17:00:02+08:00 --until 2026-03-01T09:00:04Z", "cell tool"),
        ("--until 2026-02-27", ""),
    ],
)
def test_filters(audit, arguments, kinds):
    status, out, err = audit(*arguments.split(), "--json")
    assert (status, err) == (0, "")
    assert [record["kind"] for record in json.loads(out)["records"]] == kinds.split()


def test_text_cannot_act_on_a_terminal_or_pass_for_a_record(make_trail, capsys):
    hostile = "\x1b]0;title\x07\r\n2026 root \u202e\x9b\u2028销售"
    make_trail(hostile, hostile, audit={}).record(hostile, tool=hostile, arguments={hostile: [hostile]})
    assert main(["audit", "--since", "1h"]) == 0
    out = capsys.readouterr().out
    assert out[:-1].isprintable() and "销售" in out


def test_damage_is_reported_and_the_rest_is_listed(audit):
    status, out, err = audit(content=[LINES[0], b"\xff\n", b"[1]\n", LINES[1], b"\n"])
    assert (status, out.count("\n")) == (1, 2)
    assert "Left out 2 lines" in err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--since yesterday", "not a time"),
        ("--since infd", "not a time"),
        ("--last 0", "1 or more"),
        ("verify --head abc", "64 hexadecimal"),
        ("verify --kind cell", "goes with `fumehood audit list`"),
    ],
)
def test_wrong_use_names_the_fix(audit, arguments, named):
    status, out, err = audit(*arguments.split())
    assert (status, out) == (2, "") and named in err


def test_a_later_format_and_a_missing_log_are_named(audit, capsys):
    for action in ("list", "verify"):
        status, _, err = audit(action, content=[rehashed(LINES[0].replace(b'"v":1', b'"v":2'))])
        assert status == 2 and "Upgrade fumehood" in err
    assert main(["audit", "verify"]) == 2
    assert "There is no audit log at" in capsys.readouterr().err


def test_a_long_log_is_read_in_little_memory(trail, path, capsys):
    for number in range(300):
        trail.observer("cell", {"number": number, "code": "x" * 30_000})
    main(["audit", "--log", str(path), "--last", "1"])  # Imports are not counted.
    tracemalloc.start()
    try:
        for arguments in (["verify"], ["list"], ["--last", "299"]):
            capsys.readouterr()
            assert main(["audit", "--log", str(path), *arguments]) == 0
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()
    listed = capsys.readouterr().out.splitlines()
    assert len(listed) == 299 and "cell=1 " in listed[0]
