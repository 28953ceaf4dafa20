"""Tests `fumehood ask`, against a scripted model."""

import json
import signal
from pathlib import Path

import pytest

from fumehood.models.scripted import Call, Reply

pytestmark = pytest.mark.usefixtures("make_policy")

TOTAL = "import csv; print(sum(int(row['revenue']) for row in csv.DictReader(open('sales.csv'))))"
WRITE = "open('notes.txt', 'w').write('made')"


def test_a_pipe_gets_the_answer_and_stderr_the_work(fumehood, model, workplace):
    server = model(
        Reply(text="Let me add it up.", code=f"{TOTAL}\n{WRITE}", usage=(1000, 20)),
        Reply(calls=[Call("calculate", {"expression": "465 / 2"})], usage=(100, 3)),
        Reply(text="Half an ans", breaks="drops"),
        Reply(text="总额是 **465**。", usage=(100, 11)),
    )
    done = fumehood("ask", "总额是多少？", "sales.csv")
    assert (done.returncode, done.stdout) == (0, "总额是 **465**。\n")
    (saved,) = workplace.glob("fumehood-out/*/notes.txt")
    assert saved.read_text() == "made"
    for part in ("Let me add it up.", TOTAL, "\n465\n", "232.5", "Trying again", "tokens", saved.parent.name):
        assert part in done.stderr
    assert "\x1b" not in done.stderr
    assert "总额是多少？" in server.requests[0]["messages"][-1]["content"]


def test_json_and_the_order_of_settings(fumehood, model, closed_url, workplace):
    chart = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
    server = model(Reply(code=chart, usage=(5, 1)), Reply(text="Done.", usage=(7, 2)), api_key="from-file")
    Path("my.env").write_text(f"OPENAI_API_KEY=from-file\nOPENAI_BASE_URL={closed_url}\n")
    done = fumehood(
        *("ask", "--model", "from-flag", "Plot it", "--json", "sales.csv", "--out", "."),
        *("--env-file", "my.env", "--base-url", server.base_url),
        OPENAI_API_KEY="from-shell",
    )
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["text"], answer["usage"]["input_tokens"]) == (0, "Done.", 12)
    assert answer["saved"] == {"figure-1.png": str(workplace / "figure-1.png")}
    assert Path("figure-1.png").read_bytes().startswith(b"\x89PNG")
    assert server.requests[0]["model"] == "from-flag"


def test_a_terminal_shows_output_as_it_arrives_and_no_untrusted_control(terminal, model):
    code = "import time # \x1b]0;code\x07\n"
    code += "print('\\x1b]0;cell\\x07[red]' + 'be' + 'gun', flush=True); time.sleep(50)"
    model(Reply(text="A **bold** \x1b]0;words\x07 plan.", code=code))
    screen = terminal("ask", "Go")
    screen.expect("\x1b[1mbold\x1b[0m")
    screen.expect("\\x1b]0;cell\\x07[red]begun")
    screen.type("\x03")
    screen.expect("cancelled")
    assert screen.finish() == 130
    assert b"\x1b]" not in screen.raw
    assert screen.raw.rfind(b"\x1b[?25h") > screen.raw.rfind(b"\x1b[?25l"), "the cursor stayed hidden"


def test_ctrl_c_while_the_model_is_silent(started, model):
    server = model(Reply(breaks="silent"))
    process = started("ask", "Go", "--json")
    assert server.stalled.wait(120)
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate()
    assert (process.returncode, json.loads(stdout)["limit"]) == (130, "cancelled")
    assert "Traceback" not in stderr


def test_an_answer_cut_short_is_printed_and_marked(fumehood, model):
    Path("short.toml").write_text("[agent]\nmax_steps = 1\n")
    model(Reply(code="1"), Reply(text="Probably East."))
    done = fumehood("ask", "Which?", "--policy", "short.toml")
    assert done.returncode == 1
    assert "Probably East." in done.stdout
    assert "agent.max_steps" in done.stderr


def test_files_survive_an_endpoint_that_fails_midway(refusal, model):
    model(Reply(code=WRITE), Reply(status=400, error="Out of credit."))
    assert "Out of credit" in refusal(3, "ask", "Go", "--out", "out")
    assert Path("out/notes.txt").read_text() == "made"


def test_a_missing_file_or_unwritable_folder_stops_before_the_model_is_asked(refusal, model):
    server = model(Reply(text="Never."))
    assert "absent.csv" in refusal(2, "ask", "Why?", "absent.csv")
    assert "sales.csv is not a folder" in refusal(2, "ask", "Why?", "--out", "sales.csv/out")
    assert server.requests == []


def test_no_model(refusal):
    assert "fumehood setup" in refusal(3, "ask", "Why?", "sales.csv")


def test_a_wrong_key(refusal, model):
    model(api_key="right")
    message = refusal(3, "ask", "Why?", OPENAI_API_KEY="sk-wrong-secret")
    assert "key" in message
    assert "sk-wrong-secret" not in message


def test_an_unreachable_endpoint(refusal, closed_url):
    Path("once.toml").write_text("[model]\nretries = 0\n")
    assert closed_url in refusal(
        3, "ask", "Why?", "--model=m", "--base-url", closed_url, "--policy=once.toml"
    )


def test_a_stopped_engine(refusal, model, tmp_path):
    model(Reply(code="1"), Reply(text="Never."))
    Path("docker.toml").write_text('[sandbox]\nbackend = "docker"\n')
    absent = f"unix://{tmp_path}/absent.sock"
    assert "Docker" in refusal(3, "ask", "Why?", "--policy", "docker.toml", DOCKER_HOST=absent)


@pytest.mark.usefixtures("make_policy")
def test_with_a_schema_a_pipe_gets_only_json(fumehood, refusal, model):
    server = model(Reply(text="I will count.", code="6 * 7"), Reply(text='So: {"n": 42}'))
    assert "not JSON" in refusal(2, "ask", "How many?", "--schema", "sales.csv")
    assert server.requests == []
    Path("schema.json").write_text('{"type": "object", "required": ["n"]}', encoding="utf-8-sig")
    assert json.loads(fumehood("ask", "How many?", "--schema", "schema.json").stdout) == {"n": 42}
