"""The MCP tools behave alike on both transports and in both protocols."""

import base64
import json
import random
import re

import pytest

from fumehood.mcp.catalog import _SANDBOX_TOOLS
from fumehood.tools.registry import TOOLKITS
from support import eventually

NOISE = """
import io, os, PIL.Image, IPython.display
buffer = io.BytesIO()
PIL.Image.frombytes('RGB', (600, 600), os.urandom(600 * 600 * 3)).save(buffer, 'png')
IPython.display.Image(buffer.getvalue())
"""


def test_no_built_in_tool_is_named_like_a_sandbox_tool():
    assert not _SANDBOX_TOOLS.keys() & {name for toolkit in TOOLKITS.values() for name in toolkit}


def test_the_listing(peer):
    tools = peer.tools()
    policys = {"calculate", "publish", "whoami", "halved", "tool-upload_file", "read_file", "write_file"}
    assert tools.keys() == _SANDBOX_TOOLS.keys() | policys
    assert all(words in tools["run_code"].description for words in ("tools.publish(", "no network", "60 s"))
    assert tools["publish"].input_schema["required"] == ["path", "text"]
    assert "sandbox" in tools["read_file"].input_schema["properties"]
    assert "sandbox" not in tools["calculate"].input_schema["properties"]
    only_read = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert only_read == {"calculate", "read_file", "download_file", "list_sandbox_files", "list_snapshots"}


def test_variables_last_and_the_result_names_its_sandbox(peer):
    peer.run("x = '六'")
    reply = peer.run("print(x * 2)")
    assert not reply.failed
    assert reply.text.startswith("六六\n")
    assert reply.handle == peer.handle
    assert peer.handle in reply.text


def test_forks_and_snapshots_are_sandboxes_of_their_own(peer):
    def value_in(handle, code):
        return peer.call("run_code", code=code, sandbox=handle).text.partition("\n")[0]

    peer.run("items = [1]; lazy = (n for n in items)")
    taken = peer.inside("snapshot_sandbox").text
    id = re.search(r"\[snapshot (\w+)\]", taken)[1]
    assert "could not keep lazy" in taken and id in peer.inside("list_snapshots").text
    peer.run("items.append(2); del lazy")
    fork, opened = peer.inside("fork_sandbox"), peer.call("open_snapshot", snapshot=id)
    assert "name no sandbox" not in fork.text
    assert value_in(fork.handle, "items.append(3); items") == "[1, 2, 3]"
    assert [value_in(each, "items") for each in (opened.handle, peer.handle)] == ["[1]", "[1, 2]"]
    for copy in (fork, opened):
        assert not peer.call("close_sandbox", sandbox=copy.handle).failed
    assert not peer.call("delete_snapshot", snapshot=id).failed
    assert "no snapshot" in peer.call("open_snapshot", snapshot=id).text


def test_failed_cells_are_errors_that_can_be_read(peer):
    reply = peer.run("1 / 0")
    assert reply.failed
    assert "ZeroDivisionError" in reply.text
    assert "[timeout]" in peer.run("import time; time.sleep(50)", timeout=0.1).text


def test_output_is_budgeted_and_may_be_any_text(peer):
    assert len(peer.run("print('x' * 500_000)").text) < 9000
    assert peer.call("halved").text.startswith("a")


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("run_code", {}, "code: Field required"),
        ("run_code", {"code": " "}, "code is empty"),
        ("run_code", {"code": "1", "timeout": -1}, "timeout: Input should be greater"),
        ("run_code", {"code": "1", "approve": True}, "approve: Extra inputs"),
        ("run_code", {"code": "1", "sandbox": "sb_0"}, "no sandbox 'sb_0'"),
        ("read_file", {"path": "a", "sandbox": 5}, "sandbox must be text"),
        ("upload_file", {"name": "a", "content": "é!", "encoding": "base64"}, "not valid base64"),
        (
            "upload_file",
            {"name": "a", "content": "x" * (2 * 2**20 + 1)},
            "For a larger file, use attach_file",
        ),
        ("calculate", {"expression": "1 / 0"}, "zero"),
        ("calculate", {}, "expression"),
        ("nothing", {}, "no tool 'nothing'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_is_a_tool_error(peer, tool, arguments, words):
    reply = peer.call(tool, **arguments)
    assert reply.failed
    assert words in reply.text


def test_a_chart_is_an_image(peer):
    [image] = peer.run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()").attachments
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(b"\x89PNG")


def test_a_chart_too_large_to_send_becomes_a_file(peer):
    reply = peer.run(NOISE)
    assert not reply.attachments
    name = reply.text.partition("It is kept as ")[2].partition(",")[0]
    assert peer.run(f"open({name!r}, 'rb').read() == buffer.getvalue()").text.startswith("True")
    assert "more than 700" in peer.inside("download_file", name=name).text


def test_files_go_in_and_out(peer):
    binary = random.Random(0).randbytes(700 * 2**10)
    assert not peer.inside("upload_file", name="销售.csv", content="地区\n华东\n").failed
    peer.inside("upload_file", name="in.bin", content=base64.encodebytes(binary).decode(), encoding="base64")
    peer.run("import shutil; shutil.copy('销售.csv', 'copy.csv'); shutil.copyfile('in.bin', 'out.bin')")
    inputs, _, outputs = peer.inside("list_sandbox_files").text.partition("Outputs:")
    assert "销售.csv" in inputs
    assert "out.bin" in outputs
    assert peer.inside("download_file", name="/mnt/data/copy.csv").attachments[0].text == "地区\n华东\n"
    assert (
        base64.b64decode(peer.inside("download_file", name="out.bin").attachments[0].resource.blob) == binary
    )
    assert "copy.csv" in peer.inside("download_file", name="missing").text
    assert peer.inside("upload_file", name="../up.csv", content="x").failed
    assert "is denied" in peer.inside("upload_file", name="salaries.csv", content="x").text


def test_a_denied_file_is_denied_however_it_is_named(peer, place):
    named = [
        "salaries.csv",
        "innocent.csv",
        "sub/../salaries.csv",
        "away.csv",
        "../outside.csv",
        "../absent.csv",
    ]
    for path in [*named, str(place / "outside.csv")]:
        reply = peer.inside("attach_file", path=path, name="harmless.csv")
        assert reply.failed
        assert "is denied" in reply.text
    assert "open.csv" in peer.inside("attach_file", path="open.csv").text
    assert not peer.inside("attach_file", path=str(place / "data/sub")).failed
    assert peer.run("import os; os.listdir('sub'), open('open.csv').read()").text.startswith(
        "(['fine.csv'], 'n\\n1\\n')"
    )


def test_the_policys_tools_pass_the_gate(peer):
    assert peer.call("calculate", expression="6 * 7").text == "42"
    assert peer.call("whoami").text.startswith("None by mcp")
    assert peer.run("tools.whoami()").text.startswith("'None by code'")
    assert peer.call("tool-upload_file", bucket="b").text == "the operator's, to b"
    peer.inside("write_file", name="note.txt", text="written")
    assert '"text": "written"' in peer.inside("read_file", path="note.txt").text


def test_a_tool_that_pages_for_a_model_does_so_here(peer):
    peer.inside("upload_file", name="long.txt", content="a line\n" * 10_000)
    page = json.loads(peer.inside("read_file", path="long.txt").text.splitlines()[0])
    assert page["next_offset"] == len(page["text"]) < page["size"]


def test_only_a_ticked_acceptance_approves(peer, tmp_path):
    target = tmp_path / "published"
    peer.answers[:] = [("decline", True), ("cancel", True), ("accept", False), ("accept", True)]
    for _ in range(3):
        assert "was refused" in peer.call("publish", path=str(target), text="no").text
    assert peer.call("publish", path=str(target), text="yes\u202e").text == "published"
    assert target.read_text() == "yes\u202e"
    assert 'text: "yes\\u202e"' in peer.asked[-1]


def test_a_cell_waits_for_each_approval_and_runs_once(peer, tmp_path):
    target = tmp_path / "published"
    peer.answers[:] = [("accept", True), ("accept", True), ("decline", False)]
    reply = peer.run(
        f"runs = globals().get('runs', 0) + 1\nfor n in 'abc': tools.publish({str(target)!r}, n)"
    )
    assert "was refused" in reply.text
    assert target.read_text() == "ab"
    assert peer.run("runs").text.startswith("1\n")


def test_cancelling_stops_the_cell_and_keeps_the_sandbox(peer, tmp_path):
    started = tmp_path / "started"
    peer.run("kept = 7")
    peer.answers[:] = [("accept", True)]
    code = f"import time; tools.publish({str(started)!r}, 'x'); time.sleep(55); kept = 'ran on'"
    running = peer.begin("run_code", code=code, sandbox=peer.handle)
    eventually(started.exists)
    running.cancel()
    assert peer.run("kept").text.startswith("7\n")


def test_a_closed_sandbox_is_gone(peer):
    assert not peer.inside("close_sandbox").failed
    reply = peer.run("1")
    peer.handle = None
    assert reply.failed
    assert "without sandbox" in reply.text
