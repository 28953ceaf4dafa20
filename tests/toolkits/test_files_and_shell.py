"""The file, shell and time tools, called from code and as a model or the command line calls them."""

import ast
import os
import re
import threading
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from fumehood import Agent, Policy, Sandbox
from fumehood.models.scripted import Call, Reply, ScriptedServer
from fumehood.session.session import Session
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import call_tool, ok, run

TOOLS = {"allow": ["*_file*", "file_info", "run_command", "system_info", "*_working_folder"], "direct": ["*"]}
POEM = "".join(f"第{number}行,春眠不觉晓\r\n" for number in range(300))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("files") / "data"
    (data / "2025").mkdir(parents=True)
    for name in ("a.csv", "2025/B.CSV", "salaries.csv", ".env", "../outside.txt", "../attached.txt"):
        (data / name).write_text(f"content of {name}\n")
    (data / "harmless.csv").symlink_to("salaries.csv")
    (data / "escape.csv").symlink_to("../outside.txt")
    (data / "2025/up").symlink_to("..")
    os.mkfifo(data / "pipe")
    return data


@pytest.fixture(scope="module")
def box(make_policy, data):
    policy = make_policy(tools=TOOLS, limits={"output": "100KiB"})
    with Sandbox(policy, files=[data.parent / "attached.txt"]) as box:
        yield box


@pytest.fixture(params=["code", "model"])
def call(request, box):
    """Gives the result, or the error as text."""

    def from_code(name, /, **arguments):
        result = box.run(f"print(repr(tools.{name}(**{arguments!r})))")
        return ast.literal_eval(result.stdout) if result.ok else result.error.message

    return from_code if request.param == "code" else through(box._session)


def through(session, origin="model"):
    def directly(name, /, **arguments):
        result = call_tool(session, name, arguments, origin=origin)
        return result.result if result.ok else result.error

    return directly


def on_host(folder, origin="model", **files):
    return through(Session(Policy(tools=TOOLS, files={"roots": [str(folder)], **files})), origin)


def test_commands_run_inside_with_their_arguments_as_text(call):
    ran = call("run_command", command=["wc", "-c", "attached.txt"])
    assert ran == {"exit_code": 0, "stdout": "27 attached.txt\n", "stderr": "", "timed_out": False}
    assert call("run_command", command="echo b a | tr ' ' '\\n' | sort", shell=True)["stdout"] == "a\nb\n"
    assert call("run_command", command=["echo", "$(id); 销"], shell=True)["stdout"] == "$(id); 销\n"
    assert call("run_command", command="ls", folder="/mnt")["stdout"] == "data\ninputs\nscratch\n"
    assert call("run_command", command="grep 'a|b' attached.txt")["exit_code"] == 1
    assert "needs a shell" in call("run_command", command="cat attached.txt | wc")
    assert "no program 'absent'" in call("run_command", command="absent")
    assert "no folder" in call("run_command", command="ls", folder="absent")


def test_commands_obey_the_list_and_the_clock(call):
    assert "commands.allow has only python, sh, bash, cat" in call("run_command", command="seq 3")
    refused = call("run_command", command="seq 3", shell=True)
    assert (refused["exit_code"], refused["stdout"]) == (126, "") and "commands.allow" in refused["note"]
    slow = call("run_command", command="echo begun; tail -f /dev/null", shell=True, timeout=0.2)
    assert (slow["timed_out"], slow["stdout"]) == (True, "begun\n")


def test_long_output_is_cut_only_for_a_model(box):
    command = ["python", "-c", "print('x' * 200_000)"]
    assert "more than 100 KiB" in run(box, f"tools.run_command({command})").error.message
    assert "x" in through(box._session)("run_command", command=command)


def test_a_cancelled_command_ends_and_the_variables_stay(box):
    ok(box, "kept = 1")
    assert run(box, "tools.run_command('tail -f /dev/null')", timeout=0.3).status == "timeout"
    cancelled = CancellationToken()
    threading.Timer(0.3, cancelled.set).start()
    assert not call_tool(
        box._session, "run_command", {"command": "tail -f /dev/null"}, origin="model", cancelled=cancelled
    ).ok
    names = "import glob; kept, [open(path).read() for path in glob.glob('/proc/*/comm')].count('tail\\n')"
    assert ok(box, names).text == "(1, 0)"


def test_a_command_that_kills_python_is_reported_with_the_next_cell(box):
    ok(box, "kept = 2")
    assert "signal 9" in through(box._session)("run_command", command="kill -9 $PPID", shell=True)
    after = ok(box, "kept")
    assert (after.text, after.state) == ("2", "rolled_back")


def test_the_working_folder_and_the_system(call, box):
    assert call("set_working_folder", path="/tmp") == call("get_working_folder") == "/tmp"
    assert ok(box, "import os; os.getcwd()").text == "'/tmp'"
    assert "No such file" in call("set_working_folder", path="absent")
    assert call("set_working_folder", path="/mnt/data") == "/mnt/data"
    seen = call("system_info")
    assert seen["limits"]["memory"] == 2**31 and "wc" in seen["programs"] and seen["backend"] == box.backend


def test_written_files_are_outputs(call, box):
    assert call("write_file", name="notes/甲.md", text="一\n", mode="replace") == {
        "name": "notes/甲.md",
        "size": 4,
    }
    call("write_file", name="notes/甲.md", text="two", mode="append")
    assert "exists" in call("write_file", name="notes/甲.md", text="lost")
    assert "can't encode" in call(
        "write_file", name="notes/甲.md", text="一", mode="replace", encoding="ascii"
    )
    assert box.download("notes/甲.md").decode() == call("read_file", path="notes/甲.md")["text"] == "一\ntwo"
    assert "is an input" in call("write_file", name="attached.txt", text="x", mode="replace")
    assert "cannot name an output" in call("write_file", name="../x", text="x")


def test_without_roots_only_the_conversations_files_are_reached(call, data):
    assert call("read_file", path="/mnt/data/attached.txt")["text"] == "content of ../attached.txt\n"
    assert call("file_info", path="attached.txt")["media_type"] == "text/plain"
    for name, argument in (("read_file", "path"), ("file_info", "path"), ("list_files", "folder")):
        assert "files.roots is not set" in call(name, **{argument: str(data / "a.csv")})
    local_user = through(Session(Policy(tools=TOOLS)), "command")
    assert local_user("read_file", path=str(data / "a.csv"))["text"] == "content of a.csv\n"
    assert "list of secrets" in local_user("read_file", path=str(data / ".env"))


def test_a_listing_is_a_dataframe(box):
    assert (
        ok(box, "tools.list_files(pattern='att*').set_index('path')['size'].to_dict()").text
        == "{'attached.txt': 27}"
    )


def test_the_file_rules_hold(data):
    call, lenient = on_host(data, deny=["salaries*"]), on_host(data.parent)
    for path in ("salaries.csv", "harmless.csv", "2025/../salaries.csv", "../outside.txt", "escape.csv"):
        assert "is denied" in call("read_file", path=path), path
        assert "content of" in lenient("read_file", path=str(data / path))["text"]
    assert call("file_info", path="salaries-absent").replace("-absent", ".csv") == call(
        "file_info", path="salaries.csv"
    )
    assert "not a regular file" in call("read_file", path="pipe")
    assert "There is no file" in call("read_file", path="absent.csv")
    listed = call("list_files", pattern="*.csv", recursive=True)["rows"]
    assert [os.path.relpath(row[0], data) for row in listed] == ["2025/B.CSV", "a.csv"]
    assert "files.max_count" in on_host(data, max_count=2)("list_files", recursive=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("limit", [17, 1000])
def test_pages_join_up_to_the_file(tmp_path, encoding, limit):
    (tmp_path / "poem.txt").write_bytes(POEM[:1000].encode(encoding))
    call, text, offset = on_host(tmp_path), "", 0
    named = {} if "utf-8" in encoding else {"encoding": encoding}
    while offset is not None:
        page = call("read_file", path="poem.txt", offset=offset, limit=limit, **named)
        text, offset = text + page["text"], page["next_offset"]
    assert text == POEM[:1000]
    assert not named or "Pass its encoding" in call("read_file", path="poem.txt")


def test_a_program_never_gets_part_of_a_file_unasked(tmp_path):
    (tmp_path / "long.txt").write_text("a line\n" * 700_000)
    assert "Pass limit" in on_host(tmp_path, "chain")("read_file", path="long.txt")
    page = on_host(tmp_path)("read_file", path="long.txt")
    assert page["text"].endswith("line\n") and page["next_offset"] == len(page["text"])


def test_a_file_that_the_model_writes_directly_reaches_the_user(make_policy):
    writing = Reply(calls=[Call("write_file", {"name": "a.md", "text": "hi"})])
    policy = make_policy(tools=TOOLS | {"deny": ["run_code"]})
    with (
        ScriptedServer([writing, Reply(text="Done.")]) as server,
        Agent(model="m", base_url=server.base_url, api_key="k", policy=policy) as agent,
    ):
        assert [file.name for file in agent.ask("Write it.").files] == ["a.md"]


def test_the_time():
    call = through(Session(Policy(tools={"allow": ["get_current_time"]})), "command")
    assert abs(datetime.fromisoformat(call("get_current_time")) - datetime.now(UTC)) < timedelta(minutes=5)
    assert call("get_current_time").endswith("+00:00")
    for zone in ("Asia/Shanghai", "asia/shanghai", "+08:00", "UTC+8", "北京时间"):
        assert call("get_current_time", timezone=zone).endswith("+08:00")
    assert "Did you mean America/New_York" in call("get_current_time", timezone="New York")
    assert "no time zone" in call("get_current_time", timezone="../../etc/passwd")


@pytest.mark.parametrize("caller", ["code", "model"])
def test_the_advice_for_a_workbook_under_the_roots_works(make_policy, tmp_path, caller):
    def save(name, amount):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame({"shop": ["a", "b"], "amount": [amount, 1]}).to_excel(tmp_path / name, index=False)

    def advice(name):
        if caller == "model":
            return through(box._session)("read_file", path=str(tmp_path / name))
        return run(box, f"tools.read_file({str(tmp_path / name)!r})").error.message

    def total(name):
        return ok(box, re.search(r"load_table\('.*'\)", advice(name))[0] + ".amount.sum().item()").text

    for amount, name in enumerate(["销售.xlsx", "old/销售.xlsx", "pay.xlsx", "more.xlsx"]):
        save(name, amount)
    files = {"roots": [str(tmp_path)], "deny": ["pay.*"], "max_count": 3}
    with Sandbox(make_policy(tools=TOOLS, files=files)) as box:
        assert [total(name) for name in ("销售.xlsx", "old/销售.xlsx", "销售.xlsx")] == ["1", "2", "1"]
        save("销售.xlsx", 9)
        assert total("销售.xlsx") == "10"
        assert "is denied" in advice("pay.xlsx") and "files.max_count" in advice("more.xlsx")
        assert [file.name for file in box.inputs] == ["销售.xlsx", "销售-2.xlsx", "销售-3.xlsx"]
        assert box.outputs == []
    assert "attach it to a sandbox" in on_host(tmp_path)("read_file", path="more.xlsx")
