"""`fumehood tools` lists the tools, or calls one through the gate."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from fumehood.policy.name_rules import Decision
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood.tools.definition import Definition
from fumehood.tools.registry import Registry
from fumehood.tools.result import as_text
from fumehood_sandbox.errors import FumehoodError, UsageError

from .. import status
from ..environment import load_policy
from ..terminal.keyboard import ctrl_c_calls, terminal_approver
from ..terminal.screen import Screen
from ..terminal.text import format_tool

_MAX_ARGUMENT_BYTES = 4 * 2**20
_EXAMPLE = """fumehood tools call calculate '{"expression": "6 * 7"}'"""


def run(arguments: Namespace) -> int:
    """List the tools, or call the one that is named."""
    if arguments.action == "list":
        if arguments.name is not None:
            raise UsageError(f"`tools list` takes no name. To call a tool, write {_EXAMPLE}")
        return _list(arguments)
    if arguments.name is None:
        raise UsageError(f"Name the tool, as in {_EXAMPLE}")
    if arguments.all or arguments.format:
        raise UsageError("--all and --format belong to `tools list`.")

    return call_tool(arguments, arguments.name, _read_arguments(arguments.given), as_text)


def call_tool(arguments: Namespace, name: str, given: dict[str, Any], show: Callable[[Any], str]) -> int:
    """Call a tool, print its result as JSON or as `show` formats it, and return the exit status."""
    policy = load_policy(arguments)
    with Screen(json=arguments.json) as screen, Session(policy, role=arguments.role) as session:
        context = CallContext("command", terminal_approver(screen))
        with ctrl_c_calls(context.cancel.set):
            result = session.call_tool(name, given, context)
        if arguments.json:
            print(result.to_json())
        elif result.ok:
            screen.result(show(result.result))
        elif result.outcome == "cancelled":
            raise KeyboardInterrupt
        else:
            raise FumehoodError(result.error)
    return status.of_work(None if result.ok else result.outcome)


def _read_arguments(given: str | None) -> dict[str, Any]:
    text: str | bytes = "{}" if given is None else given
    if given == "-":
        text = sys.stdin.buffer.read(_MAX_ARGUMENT_BYTES + 1)
        if len(text) > _MAX_ARGUMENT_BYTES:
            raise UsageError("The arguments are over 4 MiB. Pass the tool a file's name instead.")
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The arguments are not JSON ({error}). Write them as in {_EXAMPLE}") from None
    if not isinstance(parsed, dict):
        raise UsageError(f"The arguments must be a JSON object, as in {_EXAMPLE}")
    return parsed


def _list(arguments: Namespace) -> int:
    policy = load_policy(arguments).for_role(arguments.role)
    with Screen(json=arguments.json or bool(arguments.format)) as screen:
        registry = Registry.load(policy, everything=arguments.all)
        decided = [
            (tool, policy.ruling_on_tool(name, asks_approval=tool.approval))
            for name, tool in sorted(registry.items())
        ]
        listed = [(tool, decision) for tool, decision in decided if decision.allowed or arguments.all]
        if arguments.format:
            define = Definition.for_chat if arguments.format == "chat" else Definition.for_responses
            screen.report({"tools": [define(tool) for tool, _ in listed]})
        elif arguments.json:
            screen.report({"tools": [_to_dict(tool, decision) for tool, decision in listed]})
        else:
            for tool, decision in listed:
                screen.result(format_tool(tool.signature, tool.description, _notes(tool, decision)))
            if not arguments.all:
                screen.line("The policy allows these. --all also lists the rest.", sys.stderr, style="dim")
    return status.DONE


def _notes(tool: Definition, decision: Decision) -> list[str]:
    if not decision.allowed:
        return [f"denied: {decision.rule}"]
    notes = {
        "needs approval": decision.needs_approval,
        "direct": decision.direct,
        "lets data out": tool.sends_data,
    }
    return [tool.origin, *(note for note, holds in notes.items() if holds)]


def _to_dict(tool: Definition, decision: Decision) -> dict[str, Any]:
    interface = ("name", "description", "signature", "parameters", "returns")
    data = {key: getattr(tool, key) for key in (*interface, "origin", "idempotent", "sends_data")}
    return data | {key: getattr(decision, key) for key in ("allowed", "rule", "needs_approval", "direct")}
