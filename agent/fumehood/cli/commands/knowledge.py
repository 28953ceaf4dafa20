"""`fumehood knowledge` loads, lists, deletes and searches the shared documents."""

import dataclasses
import sys
import textwrap
import time
from argparse import Namespace
from typing import Any

from fumehood.session.session import Session
from fumehood.toolkits.knowledge.library import KnowledgeBase
from fumehood.toolkits.knowledge.loading import DocumentLoader
from fumehood.toolkits.knowledge.ranking import search
from fumehood.toolkits.knowledge.sources import LoadOptions
from fumehood.tools.context import BuiltinContext, ToolDeniedError
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.units import counted

from .. import status
from ..environment import load_policy
from ..terminal.screen import Screen

_OPTIONS = {
    "load": ("ext", "no_recursive", "chunk_size", "overlap", "encoding"),
    "list": (),
    "reload": (),
    "delete": ("all",),
    "search": ("limit", "threshold", "keywords_only"),
}
_EXAMPLES = {"load": "./handbook", "delete": "./handbook/old.pdf", "search": '"notice period"'}
_NO_DEADLINE = 365 * 86400
# An action's result, as JSON and as lines of text.
_ActionResult = tuple[dict[str, Any], list[str]]


def run(arguments: Namespace) -> int:
    """Carry out one action on the shared documents."""
    given = _check_arguments(arguments)

    session = Session(load_policy(arguments), role=arguments.role)
    context = BuiltinContext(
        caller=session.caller,
        cancelled=CancellationToken(),
        policy=session.policy,
        session=session,
        origin="command",
        deadline=time.monotonic() + _NO_DEADLINE,
    )
    action = {"list": _list, "delete": _delete, "search": _search}.get(arguments.action, _load)
    call = {"tool": f"knowledge_{arguments.action}", "arguments": given, "origin": "command"}
    with session, Screen(json=arguments.json) as screen, KnowledgeBase(context) as library:
        library.audit.record("call", **call)
        outcome, began = "error", time.monotonic()
        try:
            result, lines = action(library, arguments, screen)
            outcome = "error" if result.get("failed") else "ok"
        except (ToolDeniedError, KeyboardInterrupt) as error:
            outcome = "denied" if isinstance(error, ToolDeniedError) else "cancelled"
            raise
        finally:
            context.cancelled.set()
            library.audit.record("tool", **call, outcome=outcome, duration=round(time.monotonic() - began, 6))
        screen.settle()
        screen.report(result, *lines)
    return status.DONE if outcome == "ok" else status.FAILED


def _check_arguments(arguments: Namespace) -> dict[str, Any]:
    """Check that the arguments fit the action, and return those that were given, for the audit log."""
    action, given = arguments.action, {"what": arguments.words}
    for owner, names in _OPTIONS.items():
        for name in names:
            if (value := getattr(arguments, name)) is None:
                continue
            if owner != action:
                raise UsageError(f"--{name.replace('_', '-')} belongs to `knowledge {owner}`.")
            given[name] = value
    if arguments.all and arguments.words:
        raise UsageError("Name what to delete, or give --all, but not both.")
    if action in _EXAMPLES and not arguments.words and not arguments.all:
        raise UsageError(f"Say what to {action}, as in: fumehood knowledge {action} {_EXAMPLES[action]}")
    if not 1 <= given.get("limit", 1) <= 100:
        raise UsageError("--limit must be from 1 to 100.")
    if not 0 <= given.get("threshold", 0) <= 1:
        raise UsageError("--threshold must be from 0 to 1.")
    return given


def _load(library: KnowledgeBase, arguments: Namespace, screen: Screen) -> _ActionResult:
    loading = DocumentLoader(library, lambda line, stays: (screen.line if stays else screen.busy)(line))
    if arguments.action == "reload":
        report = loading.reload(arguments.words)
    else:
        chosen = LoadOptions.checked(
            library.policy.knowledge,
            extensions=arguments.ext,
            recursive=not arguments.no_recursive,
            chunk_size=arguments.chunk_size,
            overlap=arguments.overlap,
            encoding=arguments.encoding,
        )
        report = loading.load(arguments.words, chosen)
    for source in report.removed:
        screen.line(f"{source}: removed, since its file is gone")
    for remarks, show in ((report.warnings, screen.warn), (report.failed, screen.error)):
        for remark in remarks:
            show(f"{remark['source']}: {remark['reason']}")
    counts = {
        "unchanged": report.unchanged,
        "removed": len(report.removed),
        "of other types skipped": report.skipped,
        "failed": len(report.failed),
    }
    loaded = f"Loaded {counted(len(report.loaded), 'document')} ({counted(report.passages, 'passage')})"
    summary = ", ".join([loaded, *(f"{count:,} {what}" for what, count in counts.items() if count)])
    return dataclasses.asdict(report), [f"{summary}."]


def _list(library: KnowledgeBase, arguments: Namespace, screen: Screen) -> _ActionResult:
    documents = library.listing(" ".join(arguments.words))
    if hidden := library.hidden():
        screen.warn(f"The policy's file rules hide {counted(hidden, 'more document')}.")
    if not documents:
        advice = (
            "No name contains that text." if arguments.words else "Add some: fumehood knowledge load FOLDER"
        )
        screen.line(f"No documents. {advice}", sys.stderr)
        return {"documents": []}, []
    rows = [
        f"{each['passages']:8,}  {each['loaded'][:16].replace('T', ' ')}  {each['source']}"
        for each in documents
    ]
    return {"documents": documents}, ["Passages  Loaded (UTC)      Source", *rows]


def _delete(library: KnowledgeBase, arguments: Namespace, screen: Screen) -> _ActionResult:
    deleted = library.delete(None if arguments.all else arguments.words)
    summary = f"Deleted {counted(len(deleted), 'document')} from the collection. No file was touched."
    return {"deleted": deleted}, [*deleted, summary]


def _search(library: KnowledgeBase, arguments: Namespace, screen: Screen) -> _ActionResult:
    query, limit, threshold = " ".join(arguments.words), arguments.limit or 5, arguments.threshold or 0
    passages = search(library, query, limit, threshold, bool(arguments.keywords_only))
    if not passages:
        screen.line(f"No passage matches{f' with a score of {threshold:g}' * bool(threshold)}.", sys.stderr)
    lines = []
    for each in passages:
        page, span = each["page"] and f"page {each['page']}", f"characters {each['start']}-{each['end']}"
        place = ", ".join(filter(None, [each["source"], page, each["heading"], span]))
        lines += ["", f"{each['score']:.2f}  {place}", textwrap.indent(each["text"], "      ")]
    return {"passages": passages}, lines[1:]
