"""The cache of the catalogue: what it saves, whom it serves, and when it forgets."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from fumehood.cli import main
from fumehood.models.scripted import Reply
from fumehood.store import ConversationStore, catalog_cache
from fumehood_sandbox import paths
from fumehood_sandbox.runtime.runner import Runner
from profiled import sent_profile


@pytest.fixture
def ask(start, sales, monkeypatch):
    """Asks in a new conversation. Returns its profile, and whether the sandbox had to read a file."""
    tasks, perform = [], Runner.perform
    monkeypatch.setattr(
        Runner, "perform", lambda *given, **named: tasks.append(1) or perform(*given, **named)
    )

    def ask(file=sales, **arguments):
        tasks.clear()
        agent, server = start(Reply(text="Yes."), files=[file], **arguments)
        with agent:
            agent.ask("Hello?")
        return sent_profile(server), bool(tasks)

    return ask


def cached_bytes():
    return b"".join(path.read_bytes() for path in (paths.home() / "catalogs").glob("*"))


def test_it_goes_by_content(ask, sales):
    text, _ = ask()
    assert ask() == (text, False)
    assert ask(shutil.copy(sales, sales.with_name("other.csv"))) == (text.replace("sales.", "other."), False)
    sales.write_text(sales.read_text("utf-8").replace("120", "999"), "utf-8")
    assert ask() == (text.replace("120", "999"), True)
    (file,) = (paths.home() / "catalogs").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_it_serves_one_owner_in_one_role(ask):
    roles = {"roles": {"guest": {}}}
    ask(caller="ann", sections=roles)
    assert ask(caller="bob", sections=roles)[1] and ask(caller="ann", role="guest", sections=roles)[1]
    assert not ask(caller="ann", sections=roles)[1]


@pytest.mark.parametrize("privacy", [{"share": "schema"}, {"redact": ["华."]}])
def test_it_neither_holds_nor_gives_what_privacy_hides(ask, privacy):
    hidden, _ = ask(sections={"privacy": privacy})
    assert b"region" in cached_bytes() and "华东".encode() not in cached_bytes()
    assert "华东" in ask()[0] and "华东" not in hidden
    assert ask(sections={"privacy": privacy}) == (hidden, False)


@pytest.mark.parametrize("arguments", [{"store": False}, {"sections": {"agent": {"store": False}}}])
def test_nothing_is_cached_where_nothing_is_stored(ask, arguments):
    assert "华东" in ask(**arguments)[0] and not (paths.home() / "catalogs").exists()


def test_nothing_is_cached_once_a_cell_has_run(start, sales):
    agent, server = start(Reply(code="1"), Reply(text="Yes."), Reply(text="Yes."))
    agent.ask("Hello?")
    agent.upload(sales)
    agent.ask("And now?")
    assert "华东" in sent_profile(server) and not cached_bytes()


def test_deleting_a_conversation_deletes_its_entries(ask, sales):
    ask()
    (first,) = ConversationStore().ids()
    sales.write_text("city,n\nTromsø,1\n", "utf-8")
    ask()
    assert "华东".encode() in cached_bytes()
    assert main(["history", "delete", first]) == 0
    assert "华东".encode() not in cached_bytes() and "Tromsø".encode() in cached_bytes()
    ConversationStore().delete(ConversationStore().ids()[0])
    assert not list((paths.home() / "catalogs").iterdir())


def test_a_damaged_cache_is_made_again(ask):
    text, _ = ask()
    (file,) = (paths.home() / "catalogs").iterdir()
    for damaged in (file.read_bytes().replace(b'"120"', b'"121"'), b"no database" * 99):
        file.write_bytes(damaged)
        assert (ask(), ask()) == ((text, True), (text, False))


def test_the_oldest_entries_make_room_and_orphans_go(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog_cache, "MAX_BYTES", 25_000)
    stored = {"kept"}
    cache = catalog_cache.CatalogCache(tmp_path, "ann", stored.__contains__)
    for key in "abc":
        cache.put({key: key * 10_000}, "kept")
    assert list(cache.get("abc")) == ["b", "c"]
    stored.clear()
    assert not cache.get("abc")


def test_the_frozen_sample_opens_and_a_later_format_is_replaced(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "release/version-1/catalogs", tmp_path / "catalogs")
    cache = catalog_cache.CatalogCache(folder, "ann", lambda _: True)
    assert cache.get(["key"]) == {"key": '{"file":"说明.md","kind":"document","text":"单位：万元"}'}
    with contextlib.closing(sqlite3.connect(next(folder.iterdir()))) as database:
        database.execute("PRAGMA user_version = 99")
    assert not cache.get(["key"])
    cache.put({"key": "new"}, "id")
    assert cache.get(["key"]) == {"key": "new"}
