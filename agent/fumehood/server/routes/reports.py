"""The routes of a conversation's report: the document that its owner puts together, and its exports."""

import contextlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Base64Bytes, Field

from fumehood.export import FORMATS
from fumehood.export.document import export_document
from fumehood.export.document.compose import compose
from fumehood.export.document.draft import Choice, draft_of, keys_of, report_of
from fumehood.export.document.nodes import Span
from fumehood.export.text import one_line
from fumehood.policy.caller import Caller
from fumehood.store.conversation import Conversation, RecordError
from fumehood.store.report import (
    MAX_BLOCKS,
    Report,
    ReportChangedError,
    key_of,
    read_report,
    revision_of,
    write_report,
)
from fumehood.store.store import ConversationStore
from fumehood.utils.stored_json import StoreError
from fumehood_sandbox.log import notice

from ..conversations.access import Access, refusal_for
from ..conversations.manager import Conversations
from ..errors import ApiError, conversation_errors, server_failure
from ..responses import download
from .common import DOWNLOADED, Body, CallerDep, ConversationsDep

router = APIRouter(tags=["reports"])

_PATH = "/v1/conversations/{id}/report"


class SaveReport(Body):
    """A report to save."""

    report: Report
    revision: str | None = None
    """The revision that it replaces, or null for the first. If another is saved by now, the reply is 409."""


class ExportReport(Body):
    """How to export a report."""

    format: Literal["html", "pdf", "word"] = "html"
    report: Report | None = None
    """The report to export, which is not saved. By default it is the saved one, or else the first draft."""
    pictures: dict[str, Annotated[Base64Bytes, Field(strict=False)]] = Field({}, max_length=MAX_BLOCKS)
    """For PDF and Word, a PNG of any interactive chart, by its choice's `key`. Otherwise its data shows."""


@dataclass
class ReportDetail:
    """A conversation's report, with all that it could take from the conversation."""

    report: Report
    """The saved report, or else the first draft."""
    revision: str | None
    """Names what is saved. It is null while nothing is."""
    unverified: list[str]
    """The numbers in the report that no output supports."""
    draft: Report
    """The first draft, for the conversation as it is now."""
    choices: list[Choice]


@dataclass
class SavedReport:
    """The revision under which a report was saved."""

    revision: str


@router.get(_PATH)
async def get_report(id: str, caller: CallerDep, manager: ConversationsDep) -> ReportDetail:
    """Get the report, and the answers, charts and tables that can be picked for it."""

    def detail(conversation: Conversation, access: Access) -> ReportDetail:
        saved: Report | None
        if access.level == "report":
            saved = draft = _report_for(conversation, access)
            choices: list[Choice] = []
        else:
            with _store_errors():
                saved = read_report(conversation)
            draft, choices = draft_of(conversation)
        flagged = [each for numbers in compose(conversation, saved or draft).unverified for each in numbers]
        return ReportDetail(
            saved or draft,
            revision_of(saved) if saved else None,
            list(dict.fromkeys(flagged)),
            draft,
            choices,
        )

    return await manager.read(caller, id, detail, "report")


@router.put(_PATH)
async def save_report(id: str, body: SaveReport, caller: CallerDep, manager: ConversationsDep) -> SavedReport:
    """Save the report. This works while a question runs."""

    def save(conversation: Conversation) -> SavedReport:
        _check_choices(conversation, body.report)
        with _store_errors():
            _write(manager, caller, conversation, body.report, body.revision)
        return SavedReport(revision_of(body.report))

    saved = await manager.view(caller, id, save)
    await manager.find(caller, id)  # This measures the conversation anew.
    return saved


@router.post(f"{_PATH}/export", response_class=Response, responses=DOWNLOADED)
async def export_report(
    id: str, body: ExportReport, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Export the report as one HTML, PDF or Word file."""
    name = f"report-{id}{FORMATS[body.format][0]}"

    def exported(conversation: Conversation, access: Access) -> Response:
        if body.report:
            if access.level == "report":
                raise refusal_for(access)
            _check_choices(conversation, body.report)
        report = body.report or _report_for(conversation, access)
        if not report.blocks:
            raise ApiError(409, "empty", "The report has nothing to export yet. Add an answer to it first.")
        manager.audit(caller).record("download", name=name, conversation=id)
        content = export_document(conversation, report, body.format, body.pictures)
        return download(io.BytesIO(content), name)

    return await manager.read(caller, id, exported, "report")


@router.post("/page/conversations/{id}/report", include_in_schema=False)
async def preview(id: str, report: Report, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Compose a report that is being edited, so that the page can show what an export would hold."""
    return await manager.read(caller, id, lambda conversation, _: _composed(conversation, report))


@router.get("/page/conversations/{id}/report", include_in_schema=False)
async def document(id: str, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Compose the report as it stands, for someone who only reads it."""

    def composed(conversation: Conversation, access: Access) -> Response:
        return _composed(conversation, _report_for(conversation, access))

    return await manager.read(caller, id, composed, "report")


def keep_first_draft(manager: Conversations, caller: Caller, id: str) -> None:
    """Save the draft of a report that is being shared, or it would gain every later answer. It blocks."""
    with conversation_errors(), _store_errors():
        conversation = manager.store.load(id)
        if read_report(conversation):
            return
        if not (draft := draft_of(conversation).report).blocks:
            raise ApiError(409, "empty", "The report has nothing to share yet. Add an answer to it first.")
        _write(manager, caller, conversation, draft, None)


def title_for(access: Access, store: ConversationStore) -> str:
    """Return a conversation's title, or its report's for one who may see only that. It blocks."""
    if access.level != "report":
        return access.entry.title
    with contextlib.suppress(RecordError, ApiError):
        return one_line(_report_for(store.load(access.entry.id), access).title)
    return ""


def check_picture(conversation: Conversation, access: Access, name: str, turn: int | None) -> None:
    """Refuse one who may see only the report any file but those of its figures."""
    if access.level == "report":
        figures = compose(conversation, _report_for(conversation, access)).figures()
        if (name, turn) not in {(figure.name, figure.turn) for figure in figures}:
            raise refusal_for(access)


def _report_for(conversation: Conversation, access: Access) -> Report:
    """Return the report. One who may see nothing else gets no appendix, which holds code and output."""
    with _store_errors():
        if access.level != "report":
            return report_of(conversation)
        return (read_report(conversation) or Report()).model_copy(update={"appendix": False})


def _write(
    manager: Conversations, caller: Caller, conversation: Conversation, report: Report, based_on: str | None
) -> None:
    def announce(growth: int) -> None:
        if growth > manager.services.storage.room(caller):
            raise manager.services.storage.exceeded(caller)
        manager.audit(caller).record("report", conversation=conversation.id, revision=revision_of(report))

    write_report(conversation, report, based_on, announce)


def _composed(conversation: Conversation, report: Report) -> Response:
    return Response(json.dumps(compose(conversation, report), default=_fields), media_type="application/json")


def _fields(node: object) -> dict[str, Any]:
    """Return a node's fields. A span, of which there may be thousands, leaves out those that are not set."""
    return {name: value for name, value in vars(node).items() if value or not isinstance(node, Span)}


def _check_choices(conversation: Conversation, report: Report) -> None:
    known = {"", *keys_of(conversation)}
    for at, block in enumerate(report.blocks):
        if key_of(block) not in known:
            message = (
                f"report.blocks.{at}: the conversation has no such {block.type}. Take one of its choices."
            )
            raise ApiError(422, "invalid", message)


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except ReportChangedError as error:
        raise ApiError(409, "report_changed", str(error)) from None
    except StoreError as error:
        notice(str(error))  # It names a path.
        raise server_failure("read or write this report") from None
