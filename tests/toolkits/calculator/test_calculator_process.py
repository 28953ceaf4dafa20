"""The calculator's limits, through its real process."""

import json
import math
import subprocess
import sys
import threading
import time
from decimal import Decimal

import psutil
import pytest

from fumehood import FumehoodError
from fumehood.toolkits import calculator
from fumehood.toolkits.calculator import CalculationError, calculate, format_value
from fumehood.tools.result import ToolResult
from fumehood_sandbox.runtime.cancellation import CancellationToken

ENDLESS = "factorial(10**8)"
GREEDY = "[n + k for n in [2**3000000] for k in range(2500)]"


def workers(parent):
    return [child for child in parent.children() if "calculator.worker" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "more than 1,000,000 digits"),
        ("'a' * 10**10", "no text"),
        ("[0] * 10**10", "single numbers"),
        pytest.param("(" * 10**6 + "1" + ")" * 10**6, "the limit is 50,000", id="a million parentheses"),
        pytest.param("(" * 10**4 + "1" + ")" * 10**4, "too many nested", id="fewer parentheses"),
        pytest.param("1+" * 24_000 + "1", "nests too deeply", id="a deep sum"),
        ("10**200000", "more than 100,000 characters"),
        ("range(10**5)", "more than 100,000 characters"),
        ("\ud800\0", "Cannot read"),
        (42, "must be text"),
    ],
)
def test_exceeding_a_limit_is_an_error_and_the_next_calculation_works(expression, reason):
    with pytest.raises(FumehoodError, match=reason):
        calculate(expression)
    assert calculate("1 + 1") == 2


def test_files_cannot_be_opened(tmp_path):
    with pytest.raises(CalculationError, match="Unknown name open"):
        calculate(f"open({str(tmp_path / 'made')!r}, 'w')")
    assert list(tmp_path.iterdir()) == []


def test_time_is_bounded(monkeypatch):
    monkeypatch.setattr(calculator, "MAX_SECONDS", 0.5)
    with pytest.raises(CalculationError, match=r"more than 0\.5 s"):
        calculate(ENDLESS)
    assert workers(psutil.Process()) == []


def test_cancelling_kills_the_worker():
    cancelled = CancellationToken()
    threading.Timer(0.2, cancelled.set).start()
    with pytest.raises(CalculationError, match="ended early"):
        calculate(ENDLESS, cancelled)
    assert workers(psutil.Process()) == []


def test_memory_is_bounded():
    with pytest.raises(CalculationError, match="512 MiB"):
        calculate(GREEDY)


def test_the_host_watches_memory_where_the_system_does_not(monkeypatch):
    monkeypatch.setattr(
        calculator, "sys", type("sys", (), {"platform": "darwin", "executable": sys.executable})
    )
    monkeypatch.setattr(calculator, "MAX_MEMORY", 2**20)
    with pytest.raises(CalculationError, match="of memory"):
        calculate(ENDLESS)


def test_the_worker_dies_with_its_host():
    code = f"from fumehood.toolkits.calculator import calculate; calculate({ENDLESS!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as host:
        while not (found := workers(psutil.Process(host.pid))) or found[0].cpu_times().user < 0.3:
            assert host.poll() is None
            time.sleep(0.02)
        host.kill()
    deadline = time.monotonic() + (3 if sys.platform == "linux" else 10)
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if found[0].status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(found[0].pid)
            time.sleep(0.02)


def test_modules_in_the_current_folder_are_not_imported(tmp_path, monkeypatch):
    (tmp_path / "statistics.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    assert calculate("mean([1, 3])") == 2


def test_long_expressions_arrive_whole():
    assert calculate("＋".join(["１"] * 2000)) == 2000
    assert calculate("ｓｕｍ（［" + "１，" * 20_000 + "］）") == 20_000


def test_integers_past_the_digit_limit_keep_every_digit():
    value = calculate("[factorial(5000), 0.5, 1 < 2]")
    digits = str(Decimal(math.factorial(5000)))
    assert format_value(value) == f"[{digits}, 0.5, True]"
    assert calculate(f"{digits} // factorial(4999)") == 5000
    record = json.loads(ToolResult(tool="calculate", ok=True, result=value).to_json(), parse_int=str)
    assert record["result"] == [digits, 0.5, True]
    assert list(record) == ["tool", "ok", "result", "error", "timestamp", "duration"]
