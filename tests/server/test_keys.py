"""`fumehood keys`, and the file behind it."""

import json
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fumehood import UsageError
from fumehood.cli import main
from fumehood.policy.caller import Caller
from fumehood.server.auth.keys import Keys
from fumehood_sandbox import paths

SAMPLE = Path(__file__).parent / "access_samples" / "keys-v1.json"


@pytest.fixture
def keys(capsys):
    def run(*arguments, status=0):
        assert main(["keys", *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def team(tmp_path):
    (path := tmp_path / "team.toml").write_text("[roles.analyst]\n")
    return path


def test_a_key_is_shown_once_and_stored_hashed(keys):
    token = keys("add", "ann").out.strip()
    assert Keys().caller_of(token) == Caller("key:ann")
    assert Keys().caller_of(token[:-1]) is None
    assert stat.S_IMODE(Keys().path.stat().st_mode) == 0o600
    assert not any(token.encode() in file.read_bytes() for file in paths.home().iterdir())
    assert "ann" in keys("list").out and token not in keys("list").out
    assert "Revoked the key ann" in keys("revoke", "ann").out
    assert Keys().caller_of(token) is None
    assert "There are no keys" in keys().err


def test_json(keys, team):
    added = json.loads(keys("add", "ann", "--role", "analyst", "--policy", team, "--json").out)
    assert Keys().caller_of(added.pop("key")) == Caller("key:ann", "analyst")
    assert set(added) == {"name", "role", "created"}
    assert json.loads(keys("list", "--json").out) == {"keys": [added]}
    assert json.loads(keys("revoke", "ann", "--json").out) == added
    assert json.loads(keys("list", "--json").out) == {"keys": []}


@pytest.mark.parametrize("name", ["王芳", "ann.o'neil+bi@example.com", "Data Team", "../up", "user:ann"])
def test_ordinary_names(keys, name):
    assert Keys().caller_of(keys("add", name).out.strip()).name == f"key:{name}"
    assert name in keys("list").out
    keys("revoke", f"key:{name}")


@pytest.mark.parametrize("name", ["", " ann", "a\nb", "\x1b[2J", "a\u202eb", "a\u200b", "\udcff", "a" * 255])
def test_invalid_names(keys, name):
    complaint = keys("add", name, status=2).err
    assert "cannot name a key" in complaint and complaint.strip().isprintable()
    assert not Keys().path.exists()


def test_a_key_given_as_a_name_is_not_repeated(keys):
    token = Keys().add("ann")
    for action in ("add", "revoke"):
        assert token not in keys(action, token, status=2).err


@pytest.mark.parametrize("again", ["José", "JOSÉ", "Jose\u0301", "Ｊosé"])
def test_a_name_has_one_key(keys, again):
    token = Keys().add("José")
    assert "already a key named José" in keys("add", again, status=2).err
    assert Keys().caller_of(token)


def test_a_replaced_key_is_the_same_caller(keys):
    old = Keys().add("Ann")
    keys("revoke", "ANN")
    added = keys("add", "ann")
    assert "takes over the conversations" in added.err
    assert (Keys().caller_of(old), Keys().caller_of(added.out.strip())) == (None, Caller("key:Ann"))
    assert "takes over" not in keys("add", "bob").err


def test_mistakes_name_the_fix(keys):
    Keys().add("annette")
    assert "Did you mean annette?" in keys("revoke", "anette", status=2).err
    assert "fumehood keys add NAME" in keys("add", status=2).err
    assert "--role goes with" in keys("revoke", "annette", "--role", "x", status=2).err
    assert "is not a role" in keys("add", "bob", "--role", "", status=2).err
    assert [key.name for key in Keys().active()] == ["annette"]


def test_roles_are_checked_against_a_given_policy(keys, team):
    assert "Its roles are analyst" in keys("add", "ann", "--role", "boss", "--policy", team, status=2).err
    assert "must have [roles.boss]" in keys("add", "ann", "--role", "boss").err
    assert "ann is refused under this policy" in keys("list", "--policy", team).err
    assert "all that the base policy allows" in keys("add", "bob", "--policy", team).err
    assert "base policy" not in keys("add", "eve").err


def test_the_first_key_is_made_only_once():
    assert Keys().caller_of(Keys().add_first()) == Caller("key:admin")
    Keys().revoke("admin")
    assert Keys().add_first() is None


def test_changes_are_audited(keys):
    keys("add", "ann", "--role", "analyst")
    keys("revoke", "ann")
    records = map(json.loads, (paths.home() / "audit.jsonl").read_text().splitlines())
    assert [(each["kind"], each["action"], each["subject"], each["key_role"]) for each in records] == [
        ("key", "add", "key:ann", "analyst"),
        ("key", "revoke", "key:ann", "analyst"),
    ]


def test_a_broken_audit_log_stops_adding_but_not_revoking(keys):
    Keys().add("ann")
    (paths.home() / "audit.jsonl").mkdir()
    assert "Cannot write the audit log" in keys("add", "bob", status=1).err
    assert "ann is revoked, but that is unrecorded" in keys("revoke", "ann", status=1).err
    assert Keys().active() == []


def test_writers_take_turns():
    with ThreadPoolExecutor(8) as threads:
        tokens = list(threads.map(lambda number: Keys().add(f"n{number}"), range(24)))
    assert all(map(Keys().caller_of, tokens))


def test_version_1_is_read():
    shutil.copy(SAMPLE, Keys().path)
    assert Keys().caller_of("fh_sample-of-version-1") == Caller("key:王芳", "analyst")
    assert Keys().was_revoked("ann")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"version": 2}', "Upgrade fumehood"),
        (b"", "is damaged"),
        (b"[]", "is damaged"),
        (b"\xff\xfe\xfd", "is damaged"),
        (SAMPLE.read_bytes()[:90], "is damaged"),
        (SAMPLE.read_bytes().replace(b'"role": "analyst",', b""), "is damaged"),
    ],
    ids=["later", "empty", "list", "binary", "cut", "no role"],
)
def test_an_unreadable_file_fails_closed_and_is_kept(keys, content, complaint):
    Keys().path.write_bytes(content)
    for arguments in (["add", "bob"], ["list"], ["revoke", "王芳"]):
        assert complaint in keys(*arguments, status=2).err
    for use in (Keys().add_first, lambda: Keys().caller_of("fh_sample-of-version-1")):
        with pytest.raises(UsageError, match=complaint):
            use()
    assert Keys().path.read_bytes() == content


def test_it_works_without_the_server_extra():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["fastapi", "starlette", "limits", "uvicorn", "mcp"]))
        from fumehood.cli import main
        sys.exit(main(["keys", "add", "ann"]) or main(["keys"]) or main(["keys", "revoke", "ann"]))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("fh_"), done.stderr
