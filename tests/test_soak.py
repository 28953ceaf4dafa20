"""A small run of `make soak`, and controls which show that its checks can fail."""

import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def soak(monkeypatch, make_policy):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    module = importlib.import_module("soak")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["soak", "--backend", make_policy().sandbox.backend, *arguments])
        return module.main()

    run.faults = module.FAULTS
    return run


def test_a_small_soak_loses_nothing(soak, capsys):
    assert soak("--count", "30") == 0, capsys.readouterr().out
    assert "30 faults of" in capsys.readouterr().out and len(soak.faults) >= 35


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("numbers.pop()", "numbers differ"),
        ("write('more.txt', 1)", "files differ"),
        ("start(forever)", "runs on"),
    ],
)
def test_the_soak_notices(soak, capsys, monkeypatch, code, told):
    monkeypatch.setitem(soak.faults, "control", type(soak.faults["sleep"])("ok", code))
    assert soak("--count", "1", "--seed", "7", "--fault", "control") == 1
    printed = capsys.readouterr().out
    assert told in printed and "fault 0 (control)" in printed and "--seed 7" in printed
