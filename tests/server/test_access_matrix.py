"""Every route against every kind of caller.

An author has made a conversation, a report, a note, an analysis and a run from a file, a dataset and two
tables. Each reply must have the status in `RULES`, and hold nothing from a source that its caller is denied.
"""

import contextlib
import io
import json
import re
import shutil
import sqlite3
import zipfile
from types import SimpleNamespace

import pytest

from analysing import draft_reply
from conversing import DONE, Talk
from fumehood.models.scripted import Reply
from fumehood.server.routes import ROUTERS

# none: no key           gone: an owner whose key is revoked   else: a stranger    left: a removed member
# once: unshared         rept: has the report   read: may read the conversation    copy: may continue it
# view, edit, ownr: members, with whose project it is shared for reading           auth: its author, an editor
# file, data, base, tabl: editors who may continue it, but are denied the file, dataset, database or one table
RULES = """
              none gone else left once rept read copy view edit ownr auth file data base tabl
anyone        ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok
signed_in     401  401  ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok   ok
private       401  401  404  404  404  404  404  404  404  404  404  ok   404  404  404  404
report        401  401  404  404  404  ok   ok   ok   ok   ok   ok   ok   404  404  404  404
read          401  401  404  404  404  403  ok   ok   ok   ok   ok   ok   404  404  404  404
continue      401  401  404  404  404  403  403  ok   403  403  403  ok   404  404  404  404
author        401  401  404  404  404  403  403  403  403  403  403  ok   404  404  404  404
member        401  401  404  404  404  404  404  404  ok   ok   ok   ok   ok   ok   ok   ok
editor        401  401  404  404  404  404  404  404  403  ok   ok   ok   ok   ok   ok   ok
owner         401  401  404  404  404  404  404  404  403  403  ok   403  403  403  403  403
see_file      401  401  404  404  404  404  404  404  ok   ok   ok   ok   404  ok   ok   ok
add_file      401  401  404  404  404  404  404  404  403  ok   ok   ok   403  ok   ok   ok
drop_file     401  401  404  404  404  404  404  404  403  ok   ok   ok   404  ok   ok   ok
see_database  401  401  404  404  404  404  404  404  ok   ok   ok   ok   ok   ok   404  ok
see_derived   401  401  404  404  404  404  404  404  ok   ok   ok   ok   404  404  404  404
edit_derived  401  401  404  404  404  404  404  404  403  ok   ok   ok   404  404  404  404
edit_private  401  401  404  404  404  404  404  404  403  404  404  ok   404  404  404  404
derive        401  401  404  404  404  404  404  404  403  403  403  ok   404  404  404  404
"""

# The columns: the rule, the status that `ok` stands for, the request, the sources whose secrets the reply
# must show to those who may see them all (File, Dataset, Base, Table), and the body.
ROUTES = """
anyone        200 GET    /
anyone        200 HEAD   /
anyone        200 GET    /static/app.js
anyone        200 HEAD   /static/app.js
anyone        200 GET    /static/chart-frame.html
anyone        200 GET    /static/chart-embed.js
anyone        200 GET    /static/chart-embed.css
anyone        200 GET    /v1/health
anyone        200 GET    /v1/openapi.json
signed_in     200 GET    /v1/me
signed_in     200 GET    /v1/metrics
signed_in     200 GET    /page/model
signed_in     200 POST   /page/drafts                       -    {"kind": "code", "text": "1"}
signed_in     200 POST   /mcp                               -    $hello
signed_in     200 GET    /v1/tools
signed_in     200 POST   /v1/tools/calculate                -    {"arguments": {"expression": "1"}}
signed_in     404 POST   /v1/approvals/none                 -    {"approved": true}

signed_in     404 POST   /v1/sandboxes                      -    {"snapshot": "none"}
signed_in     200 GET    /v1/sandboxes
signed_in     200 GET    /v1/snapshots
private       200 GET    /v1/snapshots/$snapshot
private       200 GET    $SANDBOX
private       200 POST   $SANDBOX/run                       F    {"code": "open('payroll.txt').read()"}
private       204 POST   $SANDBOX/interrupt
private       200 GET    $SANDBOX/files
private       200 GET    $SANDBOX/files/payroll.txt         F
private       201 PUT    $SANDBOX/files/new.txt             -    1
private       201 POST   $SANDBOX/snapshots
private       201 POST   $SANDBOX/fork

signed_in     201 POST   /v1/conversations
member        201 POST   /v1/conversations                  -    {"project": "finance"}
signed_in     200 GET    /v1/conversations?search=total
member        200 GET    /v1/conversations?project=finance
signed_in     200 GET    /v1/shared
member        200 GET    /v1/shared?project=finance
report        200 GET    /page/conversations/$talk
report        200 GET    /page/conversations/$talk/report   FDBT
report        200 GET    $TALK/report                       FDBT
report        200 POST   $TALK/report/export                FDBT {}
report        204 GET    $TALK/events
read          200 GET    $TALK                              FDBT
read          200 GET    $TALK/files
read          200 GET    $TALK/files/payroll.txt            F
read          200 GET    $TALK/files/out.csv?turn=0         FDBT
read          200 GET    $TALK/export                       FDBT
read          200 POST   $TALK/report/export                FDBT {"report": $report}
read          200 POST   $TALK/rows                         FDBT {"file": "out.csv"}
read          200 POST   /page/conversations/$talk/rows     -    {"columns": ["n"], "rows": []}
read          200 POST   /page/conversations/$talk/report   FDBT $report
read          200 GET    /page/conversations/$talk/preview?name=payroll.txt F
read          200 GET    /page/conversations/$talk/evidence?turn=0&start=13
continue      201 POST   $TALK/branch
author        200 PATCH  $TALK                              -    {"title": "Mine"}
author        200 GET    $TALK/suggestions
author        201 PUT    $TALK/files/new.txt                -    1
author        204 DELETE $TALK/files/waiting.bin
author        200 PUT    $TALK/report                       -    {"report": $report}
author        204 POST   $TALK/interrupt
author        200 GET    $TALK/shares
author        201 POST   $TALK/shares                       -    {"person": "else"}
author        204 DELETE $TALK/shares/$share

signed_in     201 POST   /v1/projects                       -    {"name": "new"}
signed_in     200 GET    /v1/projects
member        200 GET    $P
owner         200 PATCH  $P                                 -    {"name": "new"}
member        200 GET    $P/members
owner         200 PUT    $P/members/else                    -    {"level": "owner"}
owner         204 DELETE $P/members/key:gone
member        200 GET    $P/sources
owner         200 PUT    $P/sources                         -    {"datasets": []}
see_database  200 GET    $P/databases/shop                  BT
member        200 GET    $P/files                           F
see_file      200 GET    $P/versions/payroll.txt            F
see_file      200 GET    $P/files/payroll.txt               F
add_file      201 PUT    $P/files/payroll.txt               -    1
drop_file     204 DELETE $P/files/payroll.txt
add_file      201 POST   $P/uploads                         -    $beginning
member        200 GET    $P/uploads
private       200 GET    $P/uploads/$upload
edit_private  200 PATCH  $P/uploads/$upload                 -    1
private       204 DELETE $P/uploads/$upload

member        200 GET    $P/notes                           FDBT
member        200 GET    $P/notes.zip                       FDBT
editor        201 POST   $P/notes                           -    {"text": "New."}
derive        201 POST   $P/notes                           -    {"text": "New.", "conversation": "$talk"}
editor        400 POST   $P/notes/import                    -    1
see_derived   200 GET    $P/notes/$note                     FDBT
see_derived   200 GET    $P/notes/$note/history             FDBT
see_derived   200 GET    /page/projects/finance/notes/$note/history FDBT
edit_derived  200 PUT    $P/notes/$note                     -    {"text": "New.", "version": 1}
edit_derived  204 DELETE $P/notes/$note

derive        201 POST   $P/drafts                          FDBT {"conversation": "$talk"}
member        200 GET    $P/drafts
private       200 GET    $P/drafts/$draft                   FDBT
private       200 GET    /page/projects/finance/drafts/$draft FDBT
edit_private  400 PUT    $P/drafts/$draft                   -    {"definition": {}}
private       204 DELETE $P/drafts/$draft
edit_private  201 POST   $P/analyses                        -    $saving
member        200 GET    $P/analyses                        FBT
see_derived   200 GET    $ANALYSIS                          FBT
see_derived   200 GET    $ANALYSIS/versions                 FBT
see_derived   200 GET    /page/projects/finance/analyses/monthly FBT
edit_derived  204 DELETE $ANALYSIS
see_derived   201 POST   $ANALYSIS/runs                     FDBT
see_derived   200 GET    $ANALYSIS/runs                     F
see_derived   200 GET    $ANALYSIS/runs/$run                FDBT
see_derived   200 GET    $ANALYSIS/runs/$run/files/out.csv  FDBT
see_derived   200 GET    /page/projects/finance/analyses/monthly/runs/$run FDBT
edit_derived  204 DELETE $ANALYSIS/runs/$run
edit_derived  201 POST   $ANALYSIS/runs/$stopped/repair
see_derived   200 GET    $ANALYSIS/schedules
edit_derived  201 POST   $ANALYSIS/schedules                -    {"cron": "0 7 29 2 *"}
edit_derived  204 DELETE $ANALYSIS/schedules/$schedule
owner         204 DELETE $P
"""
# These come last, since what they do is not undone.
LASTING = """
author        200 POST   $TALK/ask                          -    {"question": "More?"}
author        200 POST   $TALK/check
author        200 POST   $TALK/run                          FDBT {"code": "found"}
author        204 DELETE $TALK
private       204 DELETE /v1/snapshots/$snapshot
private       204 DELETE $SANDBOX
"""

# For each source, a planted value and a name from within it. C is in the code, which no report shows.
SECRETS = {
    "F": ("in-the-file", "payroll.txt"),
    "D": ("in-the-dataset", "ledger.txt"),
    "B": ("in-the-database", "shipments"),
    "T": ("in-the-table", "bonuses"),
    "C": ("in-the-code",),
}
DENIED = dict.fromkeys(["none", "gone", "else", "left", "once"], "FDBTC")
DENIED |= {"rept": "C", "file": "FC", "data": "DC", "base": "BTC", "tabl": "TC"}
ROLES = {
    "file": {"files": {"deny": ["payroll*"]}},
    "data": {"datasets": {"deny": ["lake"]}},
    "base": {"databases": {"deny": ["shop"]}},
    "tabl": {"databases": {"settings": {"shop": {"tables": {"deny": ["bonuses"]}}}}},
    "wide": {"files": {"max_size": "1GiB"}},
}
RESTRICTED = ("file", "data", "base", "tabl")
LEVELS = {"view": "viewer", "gone": "owner"} | dict.fromkeys(["edit", "auth", "left", *RESTRICTED], "editor")
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
    "Upload-Offset": "0",
}

SCRIPT = """\
texts = [open(name).read() for name in ("payroll.txt", "/mnt/datasets/lake/ledger.txt")]  # in-the-code
rows = tools.sql_query("SELECT x FROM shipments UNION ALL SELECT x FROM bonuses")
found = " ".join([*texts, *rows["x"]])
assert "stop" not in found, "It says stop."
open("out.csv", "w").write("found\\n" + found)
total = len(found) * 100"""
FOUND = " ".join(SECRETS[source][0] for source in "FDBT")
DRAFT = draft_reply(SCRIPT, "The total is {total}, from {found}.", "")

CALLERS, *_rules = map(str.split, RULES.strip().splitlines())
STATUSES = {name: dict(zip(CALLERS, row, strict=True)) for name, *row in _rules}
ROWS = [(*line.split(maxsplit=5), "", "")[:6] for line in (ROUTES + LASTING).splitlines() if line]


@pytest.fixture(scope="module")
def server(make_server, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "lake").mkdir()
    (folder / "lake/ledger.txt").write_text("in-the-dataset")
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database:
        for value, table in (SECRETS["B"], SECRETS["T"]):
            database.executescript(f"CREATE TABLE {table} (x); INSERT INTO {table} VALUES ('{value}')")
    with make_server(
        model=model.section,
        datasets={"lake": {"path": str(folder / "lake")}},
        databases={"shop": {"url": str(folder / "shop.db")}},
        tools={"allow": ["sql_*"]},
        roles=ROLES,
        server={"warm_sandboxes": 0},
    ) as server:
        yield server


@pytest.fixture(scope="module")
def world(server, model):
    """Everything that the routes name, made over HTTP."""
    roles = {name: name for name in ROLES} | dict.fromkeys(["rept", "read", "copy", "view", "edit"], "wide")
    clients = {name: server.client(name != "none" and name, roles.get(name)) for name in CALLERS}
    names = {"P": "/v1/projects/finance", "ANALYSIS": "/v1/projects/finance/analyses/monthly"}

    def call(method, path, body=None, by="auth", **options):
        reply = clients[by].request(method, filled(path, names), json=body, **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def drafted():
        model.script.append(DRAFT)
        draft = call("POST", "$P/drafts", {"conversation": talk.id})
        assert draft["reproduced"], draft
        return {"draft": draft["id"], "digest": draft["digest"], "name": "monthly"}

    call("POST", "/v1/projects", {"name": "finance"}, "ownr")
    call("PUT", "$P/sources", {"datasets": ["lake"], "databases": ["shop"]}, "ownr")
    for name, level in LEVELS.items():
        call("PUT", f"$P/members/{name}", {"level": level}, "ownr")
    call("PUT", "$P/files/payroll.txt", content="in-the-file")
    talk = Talk(clients["auth"], model, call("POST", "/v1/conversations", {"project": "finance"})["id"])
    names |= {"talk": talk.id, "TALK": talk.path}
    answer = Reply(text=f"The total is {len(FOUND) * 100}, from {FOUND}.")
    talk.ask(Reply(code=f"{SCRIPT}\nprint('total', total, found)"), answer, question="What is the total?")
    report = {"title": FOUND, "blocks": [{"type": "answer", "turn": 0}]}
    call("PUT", "$TALK/report", {"report": report})
    call("PATCH", "$TALK", {"title": f"in-the-code {FOUND}"})
    call("POST", "$P/analyses", drafted())
    saving, beginning = drafted(), {"name": "payroll.txt", "size": 9, "fingerprint": "a"}
    call("PUT", "$TALK/files/waiting.bin", content="1")
    call("PUT", "$P/files/other.txt", content="stop")
    made = {
        "run": call("POST", "$ANALYSIS/runs"),
        "stopped": call("POST", "$ANALYSIS/runs", {"files": {"payroll.txt": "other.txt"}}),
        "schedule": call("POST", "$ANALYSIS/schedules", {"cron": "0 8 29 2 *"}),
        "note": call("POST", "$P/notes", {"text": f"Total: {FOUND}", "conversation": talk.id}),
        "upload": call("POST", "$P/uploads", beginning | {"fingerprint": "b"}),
        "share": call("POST", "$TALK/shares", {"project": "finance"}),
        "sandbox": call("POST", "/v1/sandboxes"),
    }
    assert (made["run"]["status"], made["stopped"]["status"]) == ("ok", "stopped"), made
    names |= {name: each["id"] for name, each in made.items()} | {"draft": saving["draft"]}
    names["SANDBOX"] = f"/v1/sandboxes/{names['sandbox']}"
    call("PUT", "$SANDBOX/files/payroll.txt", content="in-the-file")
    names["snapshot"] = call("POST", "$SANDBOX/snapshots")["id"]

    call("POST", "$TALK/shares", {"person": "rept", "part": "report"})
    call("POST", "$TALK/shares", {"person": "read"})
    for name in ("copy", "gone", "file", "data", "base", "tabl", "once"):
        last = call("POST", "$TALK/shares", {"person": name, "access": "continue"})
    call("DELETE", f"$TALK/shares/{last['id']}")
    call("DELETE", "$P/members/key:left", by="ownr")
    server.revoke("gone")

    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}
    bodies = {"report": report, "saving": saving, "beginning": beginning, "hello": hello}
    names |= {name: json.dumps(body) for name, body in bodies.items()}
    return SimpleNamespace(clients=clients, names=names, restore=backed_up(server))


def filled(text, names):
    return re.sub(r"\$(\w+)", lambda found: names[found[1]], text)


def backed_up(server):
    """Return a function that puts the projects back as they are now."""
    database, contents, kept = server.home / "projects.db", server.home / "contents", server.folder / "kept"
    shutil.copytree(contents, kept)
    copy_database(database, copy := server.folder / "kept.db")

    def restore():
        copy_database(copy, database)
        for file in filter(lambda file: file.is_file(), kept.rglob("*")):
            if not (target := contents / file.relative_to(kept)).exists() or target.suffix == ".upload":
                shutil.copy2(file, target)

    return restore


def copy_database(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def text_of(reply):
    if not reply.content.startswith(b"PK"):
        return f"{reply.headers} {reply.text}"
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        return " ".join(f"{name} {archive.read(name).decode()}" for name in archive.namelist())


def test_every_route_has_a_row():
    names = {"P": "/v1/projects/p", "TALK": "/v1/conversations/c", "SANDBOX": "/v1/sandboxes/s"}
    names["ANALYSIS"] = "/v1/projects/p/analyses/a"
    routes = [(method, route) for router in ROUTERS for route in router.routes for method in route.methods]
    reached = set()
    for _, _, method, path, *_ in ROWS:
        path = re.sub(r"\$(\w+)", lambda found: names.get(found[1], "x"), path).partition("?")[0]
        matches = (route.path for verb, route in routes if verb == method and route.path_regex.match(path))
        reached.add((method, next(matches, path)))
    outside_routers = {("POST", "/mcp"), ("GET", "/v1/openapi.json")}
    assert reached == {(method, route.path) for method, route in routes} | outside_routers


def test_the_model_of_a_member_gets_nothing_that_they_are_denied(world, model):
    for caller in ("view", *RESTRICTED):
        client = world.clients[caller]
        talk = Talk(client, model, client.post("/v1/conversations", json={"project": "finance"}).json()["id"])
        model.script.clear()
        assert talk.ask(DONE, question="What is the total?").is_success
        sent = json.dumps(model.requests[-1])
        assert not secrets_in(sent) & set(DENIED.get(caller, "")) and (FOUND in sent) == (caller == "view")
        client.delete(talk.path)


def test_the_projects_tools_give_an_mcp_client_nothing_that_it_is_denied(world):
    for caller in ("view", "else", "left", *RESTRICTED):
        client = world.clients[caller]
        session = client.post("/mcp", content=world.names["hello"], headers=HEADERS).headers["mcp-session-id"]
        for name, arguments in (("open_project", {}), ("run_saved_analysis", {"analysis": "monthly"})):
            call = {"name": name, "arguments": {"project": "finance", **arguments}}
            message = {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": call}
            text = client.post("/mcp", json=message, headers=HEADERS | {"mcp-session-id": session}).text
            assert not secrets_in(text) & set(DENIED.get(caller, "")), text
            assert (FOUND in text) == (caller == "view"), text


def test_each_caller_gets_their_status_and_no_secret(world, model):
    # One test, since the last rows must come last, and each process would make a world of its own.
    problems = [f"{row[2]} {row[3]}: {each}" for row in ROWS for each in problems_of(row, world, model)]
    assert not problems, "\n".join(problems)


def problems_of(row, world, model):
    rule, success, method, path, shown, body = row
    path, body = filled(path, world.names), filled(body, world.names)
    # The refused go first, while the thing is certain to be there.
    for caller, status in sorted(STATUSES[rule].items(), key=lambda pair: pair[1] == "ok"):
        model.script.clear()
        model.script.append(DRAFT if path.endswith("/drafts") else DONE)
        reply = world.clients[caller].request(method, path, content=body, headers=HEADERS)
        if reply.is_success and method not in ("GET", "HEAD"):
            world.restore()
        if str(reply.status_code) != (success if status == "ok" else status):
            yield f"{caller} got {reply.status_code}: {reply.text[:200]}"
        # A refusal may quote the name that was asked for.
        found = secrets_in(text_of(reply), "" if status == "ok" else path + body)
        if leaked := found & set(DENIED.get(caller, "")):
            yield f"{caller} saw {leaked}: {reply.text[:200]}"
        if status == "ok" and DENIED.get(caller, "C") == "C" and (missing := set(shown) - found - {"-"}):
            yield f"{caller} did not see {missing}: {reply.text[:200]}"


def secrets_in(text, asked=""):
    return {
        source for source, words in SECRETS.items() for word in words if word in text and word not in asked
    }
