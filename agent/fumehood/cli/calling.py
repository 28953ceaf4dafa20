"""One call through the gate, for `calc` and `tools call`."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import FumehoodError

from . import status
from .approval import terminal_approver
from .environment import load_policy
from .interrupts import ctrl_c_calls
from .screen import Screen


def call_tool(arguments: Namespace, name: str, given: dict[str, Any], show: Callable[[Any], str]) -> int:
    policy = load_policy(arguments)
    with Screen(json=arguments.json) as screen, Session(policy, role=arguments.role) as session:
        context = CallContext("command", terminal_approver(screen))
        with ctrl_c_calls(context.cancel.set):
            result = session.call_tool(name, given, context)
        if arguments.json:
            print(result.to_json())
        elif result.ok:
            screen.line(show(result.result), screen.results)
        elif result.outcome == "cancelled":
            raise KeyboardInterrupt
        else:
            raise FumehoodError(result.error)
    return status.of_work(None if result.ok else result.outcome)
