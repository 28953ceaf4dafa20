"""An MCP client is a model, so `[privacy]` applies. test_tools.py has the same calls without it."""

import contextlib
import sqlite3

PICTURE = "import PIL.Image; PIL.Image.new('RGB', (9, 9)).save('saved.png'); PIL.Image.new('RGB', (8, 8))"


def test_schema_only_sends_no_value_and_the_user_gets_them(launch, command, tmp_path):
    (tmp_path / "people.csv").write_text("name\nZebedee\n")
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("CREATE TABLE people AS SELECT 'Zebedee' AS surname")
    given = command(
        *("-f", tmp_path / "people.csv", "--out", tmp_path / "out"),
        privacy={"share": "schema"},
        tools={"allow": ["read_file", "sql_*"], "require_approval": ["sql_check"]},
        databases={"shop": {"url": f"sqlite:///{tmp_path}/shop.db"}},
    )
    with launch(given) as peer:
        assert "download_file" not in peer.tools()
        replies = [
            peer.run("name = open('people.csv').read().split()[1]; print('Printed', name)"),
            peer.run("open(name, 'w').write(name); raise KeyError(name)"),
            peer.run(PICTURE),
            peer.run("globals()[name] = (n for n in name)"),
            skipping := peer.call("snapshot_sandbox"),
            peer.call("list_snapshots"),
            peer.call("list_sandbox_files"),
            peer.call("download_file", name="people.csv"),
            peer.call("read_file", path="people.csv"),
            peer.call("sql_query", sql="SELECT * FROM people"),
            schema := peer.call("sql_schema", table="people", sample_rows=3),
        ]
        assert "does not support elicitation" in peer.call("sql_check", sql="SELECT 1").text
        assert peer.call("calculate", expression="6 * 7").text == "42"
    assert not any("Zebedee" in reply.whole or reply.attachments for reply in replies)
    assert "KeyError at line 1" in replies[1].text
    assert "could not keep some variables" in skipping.text
    assert "surname" in schema.text
    saved = "".join(each.read_text() for each in (tmp_path / "out").glob("*.txt"))
    assert all(words in saved for words in ("Printed Zebedee", "KeyError: 'Zebedee'", "name\\nZebedee"))
    assert (tmp_path / "out/Zebedee").exists()
    assert list((tmp_path / "out").glob("figure-*.png"))


def test_patterns_are_hidden_or_the_content_is_refused(launch, command):
    # The second pattern would also match a handle, which must stay whole.
    given = command(privacy={"redact": [r"ID-\d+", "[0-9a-f]{24}"]}, tools={"allow": ["read_file"]})
    with launch(given) as peer:
        written = peer.run(
            "id = 'ID-' + str(4711); print(id); open(id, 'w').close()\n"
            "for each in ('utf-8', 'utf-16-le', 'gbk'): open(each, 'wb').write(f'{id} 号'.encode(each))"
        )
        text, *others = (peer.call("download_file", name=each) for each in ("utf-8", "utf-16-le", "gbk"))
        pictures = [peer.run(PICTURE), peer.call("download_file", name="saved.png")]
        rest = [peer.call("list_sandbox_files"), peer.call("read_file", path="utf-8")]
        rest.append(peer.call("download_file", name="absent"))
    assert text.attachments[0].text == "[redacted] 号"
    assert all(reply.failed and "privacy.redact" in reply.text for reply in others)
    assert not any(reply.attachments for reply in [*others, *pictures])
    assert all("[redacted]" in reply.text and "ID-4711" not in reply.whole for reply in [written, *rest])
    assert written.handle in written.text
