import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from fumehood import Agent
from fumehood.agent.replay import tool_calls
from fumehood.agent.replay.steps import Comparison
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.session.session import Session
from fumehood.store.conversation import Cell, StoredFile
from fumehood.store.writer import ConversationWriter
from fumehood.tools.context import CallContext
from fumehood.tools.gate.call import Failure, GateCall
from fumehood_sandbox.result import File, Result
from support import load

POLICY = "[roles.analyst]\n[tools]\nallow = ['write_file', 'charge']\n"


@pytest.fixture
def replay(command, tmp_path, monkeypatch, make_policy):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, policy=POLICY):
        (tmp_path / "policy.toml").write_text(policy)
        return command("replay", *arguments, "--policy", "policy.toml", "--out", "out")

    return run


def test_a_version_1_record_replays_with_its_tool_calls_from_the_record(replay):
    done = replay(Path(__file__).parents[1] / "records" / "version-1", "--json")
    report = json.loads(done.out)
    assert (done.status, report["same"], report["from_record"]) == (0, True, {"charge": 1})
    assert [cell["skipped"] for cell in report["cells"]] == [None, "it crashed", None, None, None]
    assert report["cells"][-1]["stdout"] == "RECEIPT-4617-1\n"
    assert "old results from the record: charge (1)" in done.err
    assert Path(report["saved"]["note.txt"]).read_text(encoding="utf-8") == "华东"


def test_differences_are_reported_and_a_denied_tool_gives_nothing(held, replay):
    held.amounts.write_text("1200\n9999\n")
    done = replay(policy=POLICY + "deny = ['charge']")
    assert done.status == 1
    assert "amounts.txt has changed" in done.err and "results of charge are withheld" in done.err
    assert "Differs in cell 1, stdout:\n  - 4617\n  + 11199" in done.out
    assert "total.txt has other content" in done.out and "Failing now: cell 5" in done.out
    assert "\nRECEIPT" not in done.out and "4,617" not in done.out + done.err


def test_an_input_that_is_gone_or_misnamed_stops_it_with_the_fix(held, replay):
    held.amounts.unlink()
    for arguments, message in [
        ([], "--file amounts.txt=PATH"),
        (["--file", "other.txt=x"], "one of the inputs: amounts.txt, region.txt"),
        (["--file", "amounts.txt=a", "--file", f"{held.amounts}=b"], "replaces amounts.txt twice"),
    ]:
        done = replay(*arguments)
        assert (done.status, done.out) == (2, "") and message in done.err


def test_new_data_with_live_tools_and_a_reply_past_the_cap(replay, make_policy, tmp_path, monkeypatch):
    (old := tmp_path / "november").mkdir()
    (old / "sales-11.csv").write_text("region,amount,note\nEast,120,a\n")
    (new := tmp_path / "a=b").mkdir()
    (new / "sales-12.csv").write_text("region,amount\nEast,7.5\n")
    code = "total = load_table('november').amount.sum()\nopen('total.txt', 'w').write(str(total))"
    script = [Reply(code=code), Reply(code="now = tools.get_current_time()"), Reply(text="It was 120.")]
    monkeypatch.setattr(tool_calls, "MAX_REPLIES", 8)
    policy = make_policy(tools={"allow": ["get_current_time"]})
    with (
        ScriptedServer(script) as server,
        Agent(model="tiny", base_url=server.base_url, policy=policy, files=[old]) as agent,
    ):
        agent.ask("The total?")
    allowed = "[tools]\nallow = ['get_current_time']"
    done = replay("--file", f"november={new}", "--live", policy=allowed)
    assert (done.status, Path("out/total.txt").read_text()) == (0, "7.5")
    assert "missing 'note'; other type 'amount' (int64, now float64)" in done.err
    assert "120" not in done.out and "Columns have changed" in done.out
    calls = [
        json.loads(line) for line in (load().folder.parent.parent / "audit.jsonl").read_bytes().splitlines()
    ]
    assert [each["origin"] for each in calls if each["kind"] == "call"] == ["code", "code"]

    cell = load().cells[1]
    with Session(policy) as session, pytest.raises(Failure, match=r"not stored.*needs --live"):
        replayer = tool_calls.ToolCallReplayer(session.gate, load(), cell, lambda tool: None, str)
        list(
            replayer.invoke(
                GateCall("get_current_time", {}, CallContext("code"), session), session.gate.invoke
            )
        )


def test_what_differs_between_any_two_runs_is_no_difference(held):
    def workbook(stamp, sheet):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("docProps/core.xml", stamp)
            archive.writestr("xl/sheet1.xml", sheet)
        return io.BytesIO(content.getvalue())

    stored = StoredFile(
        name="a.xlsx", size=1, sha256=ConversationWriter(held.folder).keep(workbook("Monday", "1"))
    )
    cell = Cell(id="a", number=1, code="", status="ok", text="<Axes at 0x7f00aa11>", files=(stored,))
    result = Result(status="ok", text="<Axes at 0x7f00bb22>", files=[File("a.xlsx", 1)])
    assert Comparison(load(), lambda _: workbook("Friday", "1"), str).of(cell, result) == []
    other = Comparison(load(), lambda _: workbook("Friday", "2"), str).of(cell, replace(result, text="2"))
    assert [each.what for each in other] == ["value", "file"]
