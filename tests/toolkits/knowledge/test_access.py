"""Who sees and changes what."""

import json
from pathlib import Path

from fumehood import Sandbox
from fumehood_sandbox import paths
from support import ok

ALLOWED = {"allow": ["knowledge_*"]}
SEEN = "sorted(hit['source'].rpartition('/')[2] for hit in tools.knowledge_search('budget'))"


def names(entries):
    return sorted(Path(entry["source"]).name for entry in entries)


def test_a_role_sees_only_what_it_may_read(write, tools):
    folder = write({"open/a.md": "budget plan", "open/b.txt": "budget", "pay/c.md": "budget of salaries"})
    (folder / "open/link.md").symlink_to(folder / "pay/c.md")
    roles = {
        "denied": {"files": {"deny": ["pay"]}},
        "rooted": {"files": {"roots": ["docs/open"]}},
        "typed": {"files": {"allow": ["*.txt"]}},
    }
    tools()("load", sources="docs")
    for role, seen in {
        None: ["a.md", "b.txt", "c.md", "link.md"],
        "denied": ["a.md", "b.txt"],
        "rooted": ["a.md", "b.txt"],
        "typed": ["b.txt"],
    }.items():
        call = tools(role, roles=roles)
        assert names(call("list")) == names(call("search", query="budget")) == seen
    call = tools("denied", roles=roles)
    assert call("search", query="plan salaries") == call("search", query="plan unheard")
    assert call("delete", sources="docs").outcome == call("load", sources="docs").outcome == "denied"


def test_a_conversation_keeps_its_own_documents_and_cannot_change_the_shared(write, tools, make_policy):
    folder = write({"shared.md": "budget", "mine/own.md": "budget", "other.md": "budget", "pay.md": "budget"})
    tools()("load", sources="docs/shared.md")
    rooted = make_policy(tools=ALLOWED, files={"roots": ["docs"], "deny": ["pay.md"]})
    with Sandbox(make_policy(tools=ALLOWED), files=["docs/mine"]) as box, Sandbox(rooted) as second:
        ok(box, "tools.knowledge_load('/mnt/data/mine')")
        assert ok(box, SEEN).text == "['own.md', 'shared.md']"
        assert ok(second, SEEN).text == "['shared.md']"
        assert names(tools()("list")) == ["shared.md"]

        for action, name in (("load", "other.md"), ("delete", "shared.md"), ("reload", "shared.md")):
            assert box.run(f"tools.knowledge_{action}({str(folder / name)!r})").status == "denied"
        assert "is not loaded" in second.run("tools.knowledge_delete('mine')").error.message
        ok(box, "tools.knowledge_delete('mine')")
        assert ok(box, SEEN).text == "['shared.md']"

        assert "pay" not in ok(second, "tools.knowledge_load('docs')").text
        assert ok(second, SEEN).text == "['other.md', 'own.md', 'shared.md']"
        assert second.run("tools.knowledge_load('missing.md')").status == "denied"

        ok(box, "tools.knowledge_think('Look for the budget')")
        notes = ok(box, "print(*tools.knowledge_analyze('Enough', 'answer'), sep='|')").stdout
        assert notes == "Plan: Look for the budget|Analysis: Enough\nNext: answer\n"
        assert ok(second, "tools.knowledge_think('Mine')").text == "['Plan: Mine']"
    assert names(tools()("list")) == ["shared.md"]
    records = [json.loads(line) for line in (paths.home() / "audit.jsonl").read_text().splitlines()]
    assert {"thought": "Look for the budget"} in [record.get("arguments") for record in records]
    assert str(folder / "pay.md") in [record.get("subject") for record in records]


def test_a_link_does_not_lead_out_of_a_folder(write, tools, tmp_path):
    folder = write({"a.txt": "inside", "b.txt": "inside"})
    (tmp_path / "outside.txt").write_text("outside")
    call = tools()
    call("load", sources="docs")
    (folder / "b.txt").unlink()
    (folder / "b.txt").symlink_to(tmp_path / "outside.txt")
    for report in (call("reload"), call("load", sources="docs")):
        assert "links to outside" in report["failed"][0]["reason"]
    assert call("search", query="outside") == []
    assert call("load", sources="docs/b.txt")["loaded"]


def test_urls_are_under_the_http_rules(server, tools):
    url = f"{server.url}/page"
    server.answer = lambda *_: (200, "text/html; charset=gbk", "<h1>价格</h1>茶五元".encode("gbk"))
    assert tools()("load", sources=url).outcome == "denied" and not server.requests
    call = tools(http={"allow": [server.url], "private_addresses": ["127.0.0.1"]})
    call("load", sources=url)
    assert [(hit["source"], hit["heading"]) for hit in call("search", query="茶")] == [(url, "价格")]
    assert call("reload")["unchanged"] == 1
    server.answer = lambda *_: (404, "text/plain", b"")
    assert "404" in call("reload").error and len(call("list")) == 1
    assert tools("rooted", roles={"rooted": {"files": {"roots": ["docs"]}}})("list") == []
