"""One call through the gate, for `calc` and `tools call`."""

import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from typing import Any

from fumehood.tools.gate import Gate
from fumehood_sandbox.errors import FumehoodError

from . import status
from .approval import terminal_approver
from .environment import load_policy
from .interrupts import ctrl_c_calls
from .screen import Screen


def call_tool(arguments: Namespace, name: str, given: dict[str, Any], show: Callable[[Any], str]) -> int:
    policy, cancelled = load_policy(arguments), threading.Event()
    with (
        Screen(json=arguments.json) as screen,
        closing(Gate.open(policy, role=arguments.role, approve=terminal_approver(screen))) as gate,
    ):
        with ctrl_c_calls(cancelled.set):
            result = gate.call(name, given, origin="command", cancelled=cancelled)
        if arguments.json:
            print(result.to_json())
        elif result.ok:
            screen.line(show(result.result), screen.results)
        elif result.outcome == "cancelled":
            raise KeyboardInterrupt
        else:
            raise FumehoodError(result.error)
    return status.of_work(None if result.ok else result.outcome)
