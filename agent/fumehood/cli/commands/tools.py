"""`fumehood tools`"""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from fumehood_sandbox.errors import UsageError

from .. import options, status

if TYPE_CHECKING:
    from fumehood.policy.name_rules import Decision
    from fumehood.tools.definition import Definition

SUMMARY = "list the tools, or call one"

_MAX_ARGUMENT_BYTES = 4 * 2**20
_EXAMPLE = """fumehood tools call calculate '{"expression": "6 * 7"}'"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["list", "call"], help="list the tools, or call one")
    parser.add_argument("name", metavar="NAME", nargs="?", help="call: the tool")
    parser.add_argument(
        "given", metavar="JSON", nargs="?", help="call: its arguments as an object, or - for standard input"
    )
    parser.add_argument("--all", action="store_true", help="list: also those that the policy denies")
    parser.add_argument(
        "--format", choices=["chat", "responses"], help="list: print definitions for that OpenAI API"
    )
    options.add_db(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    if arguments.action == "list":
        if arguments.name is not None:
            raise UsageError(f"`tools list` takes no name. To call a tool, write {_EXAMPLE}")
        return _list(arguments)
    if arguments.name is None:
        raise UsageError(f"Name the tool, as in {_EXAMPLE}")
    if arguments.all or arguments.format:
        raise UsageError("--all and --format belong to `tools list`.")

    from fumehood.tools.result import as_text

    from ..calling import call_tool

    return call_tool(arguments, arguments.name, _read_arguments(arguments.given), as_text)


def _read_arguments(given: str | None) -> dict[str, Any]:
    import json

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
    from fumehood.tools.registry import Registry
    from fumehood.tools.result import to_json

    from ..environment import load_policy
    from ..screen import Screen
    from ..text import tool_entry

    policy = load_policy(arguments).for_role(arguments.role)
    with Screen(json=arguments.json or bool(arguments.format)) as screen:
        registry = Registry.load(policy, everything=arguments.all)
        ruled = [
            (tool, policy.ruling_on_tool(name, asks_approval=tool.approval))
            for name, tool in sorted(registry.items())
        ]
        listed = [(tool, ruling) for tool, ruling in ruled if ruling.allowed or arguments.all]
        if arguments.format:
            as_chat = arguments.format == "chat"
            print(
                to_json(
                    {"tools": [tool.for_chat() if as_chat else tool.for_responses() for tool, _ in listed]}
                )
            )
        elif arguments.json:
            print(to_json({"tools": [_record(tool, ruling) for tool, ruling in listed]}))
        else:
            for tool, ruling in listed:
                screen.line(
                    tool_entry(tool.signature, tool.description, _notes(tool, ruling)), screen.results
                )
            if not arguments.all:
                screen.line("The policy allows these. --all also lists the rest.", sys.stderr, style="dim")
    return status.DONE


def _notes(tool: "Definition", ruling: "Decision") -> list[str]:
    if not ruling.allowed:
        return [f"denied: {ruling.rule}"]
    notes = {
        "needs approval": ruling.needs_approval,
        "direct": ruling.direct,
        "lets data out": tool.sends_data,
    }
    return [tool.origin, *(note for note, holds in notes.items() if holds)]


def _record(tool: "Definition", ruling: "Decision") -> dict[str, Any]:
    described = (
        "name",
        "description",
        "signature",
        "parameters",
        "returns",
        "origin",
        "idempotent",
        "sends_data",
    )
    ruled = ("allowed", "rule", "needs_approval", "direct")
    return {key: getattr(tool, key) for key in described} | {key: getattr(ruling, key) for key in ruled}
