"""Tests what needs no sandbox: arguments, settings and `fumehood calc`."""

import json
import math
import os
import re
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest

from fumehood.cli.commands import COMMANDS
from fumehood.cli.parser import parse


def test_help_lists_the_commands_and_imports_nothing_heavy(fumehood):
    done = fumehood("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert all(re.search(rf"\n    {name}\s", done.stdout) for name in COMMANDS)
    assert "argparse" in imported
    assert not imported & {"rich", "pydantic", "docker", "openai", "dotenv", "asteval", "psutil"}


def test_each_command_has_a_module_that_runs_it():
    assert all(callable(import_module(f"fumehood.cli.commands.{name}").run) for name in COMMANDS)


def test_a_misplaced_address_is_quoted_without_its_password(fumehood):
    done = fumehood("calc", "1", "--db", "postgresql://ann:p@ss word@127.0.0.1/shop")
    assert done.returncode == 2 and "ann:***@127.0.0.1" in done.stderr and "word" not in done.stderr


def test_version(fumehood):
    assert fumehood("--version").stdout == f"fumehood {version('fumehood')}\n"


def test_options_go_anywhere():
    arguments = parse(["ask", "--json", "Why?", "--model", "m", "a.csv", "--out=o", "b.csv", "--", "--c.csv"])
    assert (arguments.question, arguments.files) == ("Why?", ["a.csv", "b.csv", "--c.csv"])
    assert (arguments.json, arguments.model, arguments.out) == (True, "m", "o")
    arguments = parse(["run", "-f", "a", "script.py", "-f", "b"])
    assert (arguments.script, arguments.files) == ("script.py", ["a", "b"])


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["nonsense"], "invalid choice"),
        (["--json", "calc", "1"], "the command comes first"),
        (["calc", "1", "--js"], "fumehood calc --help"),
        (["ask"], "QUESTION"),
        (["ask", "sales.csv", "Why?"], "The question comes first"),
        (["ask", "What", "is", "in", "sales.csv"], "in quotes"),
        (["run", "-c", "1", "sales.csv"], "-f sales.csv"),
        (["run", "absent.py"], "Cannot read the script absent.py"),
        (["run"], "no code in standard input"),
        (["calc", "1", "--policy", "absent.toml"], "absent.toml"),
        (["calc", "1", "--policy", ""], "--policy is empty"),
        (["calc", "1", "--env-file", "absent.env"], "absent.env"),
    ],
)
def test_a_wrong_argument_is_one_message(refusal, arguments, fix):
    assert fix in refusal(2, *arguments)


def test_calc_prints_the_value(fumehood):
    assert fumehood("calc", "-2**2", "+", "-pi", "*", "0").stdout == "-4.0\n"
    assert fumehood("calc", "factorial(3000)").stdout == f"{Decimal(math.factorial(3000))}\n"


def test_calc_json_is_a_tool_result(fumehood):
    record = json.loads(fumehood("calc", "--json", "10^5000").stdout, parse_int=str)
    assert datetime.fromisoformat(record.pop("timestamp")).tzinfo
    assert record.pop("duration") > 0
    assert record == {"tool": "calculate", "ok": True, "result": "1" + "0" * 5000, "error": None}


def test_a_failed_calculation_is_status_1(fumehood, refusal):
    assert refusal(1, "calc", "1/0") == "Division by zero.\n"
    done = fumehood("calc", "1/0", "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["ok"], record["error"]) == (1, False, "Division by zero.")


def test_the_policy_comes_from_the_flag_then_the_environment(fumehood, refusal):
    Path("good.toml").write_text("")
    Path("typo.toml").write_text("[limits]\nmemroy = '1GiB'\n")
    assert "did you mean limits.memory" in refusal(2, "calc", "1", FUMEHOOD_POLICY="typo.toml")
    assert fumehood("calc", "1", "--policy", "good.toml", FUMEHOOD_POLICY="typo.toml").stdout == "1\n"


def test_an_env_file_is_read_only_when_named(fumehood, refusal):
    Path(".env").write_bytes(b'\xef\xbb\xbf# mine\r\nexport FUMEHOOD_POLICY="policy.toml"\r\n')
    Path("policy.toml").write_text("not toml")
    assert fumehood("calc", "1").stdout == "1\n"
    assert "policy.toml is not valid" in refusal(
        2, "calc", "1", "--env-file", ".env", FUMEHOOD_POLICY="other"
    )


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"A=1\n\nOPENAI_API_KEY: sk-secret\n", "line 3"),
        (b"sk-secret\n", "line 1"),
        ("OPENAI_API_KEY=sk-secret".encode("utf-16"), "UTF-8"),
        ("OPENAI_API_KEY=sk-secret".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_malformed_env_file_is_refused_without_being_quoted(refusal, content, problem):
    Path("my.env").write_bytes(content)
    message = refusal(2, "calc", "1", "--env-file", "my.env")
    assert problem in message
    assert "secret" not in message


def test_messages_hold_no_controls_and_fit_any_terminal(refusal):
    message = refusal(2, "run", "销\x1b[2J.py", PYTHONIOENCODING="ascii")
    assert r"\u9500\x1b[2J.py" in message


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "fumehood", "calc", "1"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
