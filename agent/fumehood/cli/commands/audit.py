"""`fumehood audit` lists the audit log's records, or verifies its hash chain."""

import json
import re
import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fumehood.audit import log_path
from fumehood.audit.reading import LogReader, RecordFilter, parse_time, verify
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.units import counted

from .. import status
from ..environment import load_policy
from . import AUDIT_FILTERS

_NOT_DETAILS = {"v", "time", "kind", "caller", "role", "sandbox", "outcome"}
_ONLY_IN_JSON = {"policy", "pid", "prev", "hash", "code_sha256", "sha256"}
_PLAIN_WORD = re.compile(r"[\w./@:+-]+")
_MAX_CHARS = 160


def run(arguments: Namespace) -> int:
    """List the matching records, or verify the log."""
    is_verify = arguments.action == "verify"
    for name in (*AUDIT_FILTERS, "since", "until", "last") if is_verify else ("head",):
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name} goes with `fumehood audit {'list' if is_verify else 'verify'}`.")
    with closing(LogReader(_log_path(arguments))) as log:
        return _verify(log, arguments) if is_verify else _list(log, arguments)


def _log_path(arguments: Namespace) -> Path:
    if arguments.log is not None:
        return Path(arguments.log).expanduser()
    policy = load_policy(arguments)
    if not (path := log_path(policy)).exists():
        why = "Nothing has been recorded there" if policy.audit.enabled else "audit.enabled is false"
        raise FileError(f"There is no audit log at {path}. {why}. Name another with --policy or --log.")
    return path


def _list(log: LogReader, arguments: Namespace) -> int:
    if arguments.last is not None and arguments.last < 1:
        raise UsageError("--last must be 1 or more.")
    selection = RecordFilter(
        {name: values for name in AUDIT_FILTERS if (values := getattr(arguments, name))},
        since=None if arguments.since is None else parse_time(arguments.since),
        until=None if arguments.until is None else parse_time(arguments.until),
        last=arguments.last,
    )
    if arguments.json:
        print('{"records": [', end="")
        for index, record in enumerate(selection.select(log)):
            print("," if index else "", json.dumps(record), sep="\n", end="")
        print("\n]}")
    else:
        line = None
        for record in selection.select(log):
            print(line := _format_record(record, arguments.full))
        if line is None:
            print("No record matches.", file=sys.stderr)
    if selection.unreadable:
        print(
            f"Left out {counted(selection.unreadable, 'line')} that cannot be read as records in UTF-8. "
            "`fumehood audit verify` names the first.",
            file=sys.stderr,
        )
    return status.FAILED if selection.unreadable else status.DONE


def _format_record(record: dict[str, Any], full: bool) -> str:
    role = f"({_format(record['role'])})" if record.get("role") else ""
    columns = [
        _format(record["time"].replace("+00:00", "Z")),
        _format(record.get("caller") or "-") + role,
        f"{_format(record.get('sandbox') or '-'):12}",
        f"{_format(record['kind']):8}",
        f"{_format(record.get('outcome') or '-'):8}",
    ]
    details = [
        f"{_format(name)}={_format(round(value, 3) if isinstance(value, float) else value, full)}"
        for name, value in record.items()
        if name not in _NOT_DETAILS and name not in _ONLY_IN_JSON and value not in (None, {})
    ]
    return "  ".join([*columns, " ".join(details)])


def _format(value: object, full: bool = False) -> str:
    """Format a value on one line, quoted unless it is a plain word, so that it cannot pose as a field."""
    is_word = isinstance(value, str) and _PLAIN_WORD.fullmatch(value)
    text = str(value) if is_word else json.dumps(value, ensure_ascii=False)
    if not full and len(text) > _MAX_CHARS:
        text = f"{text[:_MAX_CHARS]}..."
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _verify(log: LogReader, arguments: Namespace) -> int:
    saved = arguments.head and arguments.head.strip().lower()
    if saved is not None and not re.fullmatch("[0-9a-f]{64}", saved):
        raise UsageError("--head must be the 64 hexadecimal digits that `fumehood audit verify` printed.")
    found = verify(log, saved)
    if arguments.json:
        print(json.dumps({"ok": not found.problem, "log": str(log.path), **asdict(found)}))
    elif found.problem:
        where = f" at line {found.bad_line}" if found.bad_line else ""
        print(f"{_format(str(log.path), full=True)} fails{where}: {found.problem}.")
        print(f"Intact from the start: {counted(found.records, 'record')}.")
    else:
        print(f"{_format(str(log.path), full=True)} is intact: {counted(found.records, 'record')}.")
        if found.torn:
            lines = ", ".join(map(str, found.torn_lines[:10])) + (", ..." if found.torn > 10 else "")
            print(f"Left incomplete by an interrupted write: {counted(found.torn, 'line')} ({lines}).")
        if saved:
            print(f"The saved head is at line {found.saved_head_line}, so nothing up to there has changed.")
        print(f"head {found.head}")
    return status.FAILED if found.problem else status.DONE
