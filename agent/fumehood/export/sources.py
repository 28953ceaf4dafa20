"""What a conversation read: its files, and the databases, documents and pages that its tools reached."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from fumehood.store.conversation import CodeCall, Conversation, DirectCall
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.units import format_size

from .text import one_line

_MAX_DETAILS = 20
_WEB_TOOLS = ("web_search", "github_search", "get_weather")
_SECRETS_IN_ADDRESS = re.compile(r"(?<=//)[^/]*@|[?#].*")


@dataclass
class Source:
    kind: str
    """`file`, `database`, `document` or `web`."""
    name: str
    size: str = ""
    details: list[str] = field(default_factory=list)


def sources_of(conversation: Conversation) -> list[Source]:
    files = [
        Source("file", one_line(name), format_size(size), [f"SHA-256 {sha256}"] if sha256 else [])
        for name, size, sha256 in dict.fromkeys((i.name, i.size, i.sha256) for i in conversation.inputs)
    ]
    reached: dict[tuple[str, str], dict[str, None]] = {}
    for call in _calls(conversation):
        for kind, name, detail in _reached(conversation, call):
            reached.setdefault((kind, one_line(name)), {})[one_line(detail)] = None
    for (kind, name), found in reached.items():
        details = list(filter(None, found))
        more = ["…"] if len(details) > _MAX_DETAILS else []
        files.append(Source(kind, name, details=details[:_MAX_DETAILS] + more))
    return files


def _calls(conversation: Conversation) -> Iterator[CodeCall | DirectCall]:
    for turn in conversation.turns:
        yield from (step for step in turn.steps if isinstance(step, DirectCall) and step.ok)
        yield from (call for cell in turn.cells for call in cell.calls if call.ok)


def _reached(conversation: Conversation, call: CodeCall | DirectCall) -> Iterator[tuple[str, str, str]]:
    arguments = given if isinstance(given := _parsed(call.arguments), dict) else {}
    if call.tool in ("sql_query", "sql_execute"):
        yield "database", str(arguments.get("database") or ""), str(arguments.get("sql", call.arguments))
    elif call.tool in ("http_get", "http_post"):
        yield "web", _without_secrets(str(arguments.get("url", call.tool))), ""
    elif call.tool in _WEB_TOOLS:
        yield "web", call.tool, call.arguments
    elif call.tool == "knowledge_search":
        passages = _result(conversation, call)
        for passage in passages if isinstance(passages, list) else [{"source": call.tool}]:
            if isinstance(passage, dict) and (source := str(passage.get("source", ""))):
                # The folders on the analyst's machine are not the reader's business.
                name = _without_secrets(source) if "://" in source else PureWindowsPath(source).name
                page = f"p. {passage['page']}" if passage.get("page") else ""
                yield "document", name, f"{page} {passage.get('heading') or ''}"


def _without_secrets(address: str) -> str:
    return _SECRETS_IN_ADDRESS.sub("", address)


def _result(conversation: Conversation, call: CodeCall | DirectCall) -> Any:
    if isinstance(call, DirectCall):
        return _parsed(call.output)
    if call.reply:
        with contextlib.suppress(FileError), conversation.open_content(call.reply, call.tool) as reply:
            return _parsed(reply.read())
    return None


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
