"""Implements `fumehood audit`, which lists the log's records or verifies its hash chain."""

import json
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fumehood_sandbox.errors import FileError, UsageError

from .. import options, status

if TYPE_CHECKING:
    from fumehood.audit.reading import LogReader

SUMMARY = "show who did what; `audit verify` checks that the log is unchanged"

_FILTERS = {
    "caller": "who acted",
    "role": "the caller's role",
    "kind": "cell, result, input, output, download, deletion, call, tool, approval, denial, key, start, "
    "close, task, doctor or torn",
    "tool": "the calls, approvals and denials of a tool",
    "outcome": "such as ok, error, timeout or denied",
    "sandbox": "a sandbox's name in the log",
}
_NOT_DETAILS = {"v", "time", "kind", "caller", "role", "sandbox", "outcome"}
_ONLY_IN_JSON = {"policy", "pid", "prev", "hash", "code_sha256", "sha256"}
_PLAIN_WORD = re.compile(r"[\w./@:+-]+")
_MAX_CHARS = 160


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("action", nargs="?", choices=["list", "verify"], help="default: list")
    parser.add_argument("--log", metavar="FILE", help="the log to read (default: the policy's)")
    options.add_json(parser)
    options.add_policy(parser)
    listing = parser.add_argument_group("list", "Filters combine. Repeat one to allow several values.")
    listing.add_argument("--since", metavar="TIME", help="from a date, a time, or an age such as 12h or 7d")
    listing.add_argument("--until", metavar="TIME", help="before a date, a time or an age")
    for name, meaning in _FILTERS.items():
        listing.add_argument(f"--{name}", action="append", metavar="NAME", help=meaning)
    listing.add_argument("--last", type=int, metavar="N", help="only the last N records that match")
    listing.add_argument("--full", action="store_true", help="do not shorten code and arguments")
    parser.add_argument_group("verify").add_argument(
        "--head", metavar="HASH", help="a hash that verify printed earlier; the log must still hold it"
    )


def run(arguments: Namespace) -> int:
    """List or verify the log, and return the exit status."""
    from fumehood.audit.reading import LogReader

    is_verify = arguments.action == "verify"
    for name in (*_FILTERS, "since", "until", "last") if is_verify else ("head",):
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name} goes with `fumehood audit {'list' if is_verify else 'verify'}`.")
    with closing(LogReader(_log_path(arguments))) as log:
        return _verify(log, arguments) if is_verify else _list(log, arguments)


def _log_path(arguments: Namespace) -> Path:
    if arguments.log is not None:
        return Path(arguments.log).expanduser()
    from fumehood.audit import log_path

    from ..environment import load_policy

    policy = load_policy(arguments)
    if not (path := log_path(policy)).exists():
        why = "Nothing has been recorded there" if policy.audit.enabled else "audit.enabled is false"
        raise FileError(f"There is no audit log at {path}. {why}. Name another with --policy or --log.")
    return path


def _list(log: "LogReader", arguments: Namespace) -> int:
    from fumehood.audit.reading import RecordFilter, parse_time

    if arguments.last is not None and arguments.last < 1:
        raise UsageError("--last must be 1 or more.")
    selection = RecordFilter(
        {name: values for name in _FILTERS if (values := getattr(arguments, name))},
        since=None if arguments.since is None else parse_time(arguments.since),
        until=None if arguments.until is None else parse_time(arguments.until),
        last=arguments.last,
    )
    if arguments.json:
        print('{"records": [', end="")
        for index, record in enumerate(selection.select(log)):
            print("," if index else "", json.dumps(record), sep="\n", end="")
        print("\n]}")
    elif not sum(_print_record(record, arguments.full) for record in selection.select(log)):
        print("No record matches.", file=sys.stderr)
    if selection.unreadable:
        print(
            f"Left out {_count(selection.unreadable, 'line')} that cannot be read as records in UTF-8. "
            "`fumehood audit verify` names the first.",
            file=sys.stderr,
        )
    return status.FAILED if selection.unreadable else status.DONE


def _print_record(record: dict[str, Any], full: bool) -> bool:
    who = _format(record.get("caller") or "-") + (
        f"({_format(record['role'])})" if record.get("role") else ""
    )
    columns = [
        _format(record["time"].replace("+00:00", "Z")),
        who,
        f"{_format(record.get('sandbox') or '-'):12}",
        f"{_format(record['kind']):8}",
        f"{_format(record.get('outcome') or '-'):8}",
    ]
    details = [
        f"{_format(name)}={_format(round(value, 3) if isinstance(value, float) else value, full)}"
        for name, value in record.items()
        if name not in _NOT_DETAILS and name not in _ONLY_IN_JSON and value not in (None, {})
    ]
    print(*columns, " ".join(details), sep="  ")
    return True


def _format(value: object, full: bool = False) -> str:
    """Format a value on one line, quoted unless it is a plain word, so that it cannot pose as a field."""
    is_word = isinstance(value, str) and _PLAIN_WORD.fullmatch(value)
    text = str(value) if is_word else json.dumps(value, ensure_ascii=False)
    if not full and len(text) > _MAX_CHARS:
        text = f"{text[:_MAX_CHARS]}..."
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _verify(log: "LogReader", arguments: Namespace) -> int:
    from dataclasses import asdict

    from fumehood.audit.reading import verify

    saved = arguments.head and arguments.head.strip().lower()
    if saved is not None and not re.fullmatch("[0-9a-f]{64}", saved):
        raise UsageError("--head must be the 64 hexadecimal digits that `fumehood audit verify` printed.")
    found = verify(log, saved)
    if arguments.json:
        print(json.dumps({"ok": not found.problem, "log": str(log.path), **asdict(found)}))
    elif found.problem:
        where = f" at line {found.bad_line}" if found.bad_line else ""
        print(f"{_format(str(log.path), full=True)} fails{where}: {found.problem}.")
        print(f"Intact from the start: {_count(found.records, 'record')}.")
    else:
        print(f"{_format(str(log.path), full=True)} is intact: {_count(found.records, 'record')}.")
        if found.torn:
            lines = ", ".join(map(str, found.torn_lines[:10])) + (", ..." if found.torn > 10 else "")
            print(f"Torn by an interrupted write, and kept: {_count(found.torn, 'line')} ({lines}).")
        if saved:
            print(f"The saved head is at line {found.saved_head_line}, so nothing up to there has changed.")
        print(f"head {found.head}")
    return status.FAILED if found.problem else status.DONE


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
