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
from fumehood.store.conversation import Conversation
from fumehood.store.report import (
    MAX_BLOCKS,
    Report,
    ReportChangedError,
    key_of,
    read_report,
    revision_of,
    write_report,
)
from fumehood.utils.stored_json import StoreError
from fumehood_sandbox.log import notice

from ..errors import ApiError, server_failure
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

    def detail(conversation: Conversation) -> ReportDetail:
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

    return await manager.view(caller, id, detail)


@router.put(_PATH)
async def save_report(id: str, body: SaveReport, caller: CallerDep, manager: ConversationsDep) -> SavedReport:
    """Save the report. This works while a question runs."""
    storage, revision = manager.services.storage, revision_of(body.report)

    def save(conversation: Conversation) -> SavedReport:
        _check_choices(conversation, body.report)

        def announce(growth: int) -> None:
            if growth > storage.room(caller):
                raise storage.exceeded(caller)
            manager.audit(caller).record("report", conversation=id, revision=revision)

        with _store_errors():
            write_report(conversation, body.report, body.revision, announce)
        return SavedReport(revision)

    saved = await manager.view(caller, id, save)
    await manager.find(caller, id)  # This measures the conversation anew.
    return saved


@router.post(f"{_PATH}/export", response_class=Response, responses=DOWNLOADED)
async def export_report(
    id: str, body: ExportReport, caller: CallerDep, manager: ConversationsDep
) -> Response:
    """Export the report as one HTML, PDF or Word file."""
    name = f"report-{id}{FORMATS[body.format][0]}"

    def exported(conversation: Conversation) -> Response:
        if body.report:
            _check_choices(conversation, body.report)
        with _store_errors():
            report = body.report or report_of(conversation)
        if not report.blocks:
            raise ApiError(409, "empty", "The report has nothing to export yet. Add an answer to it first.")
        manager.audit(caller).record("download", name=name, conversation=id)
        content = export_document(conversation, report, body.format, body.pictures)
        return download(io.BytesIO(content), name)

    return await manager.view(caller, id, exported)


@router.post("/page/conversations/{id}/report", include_in_schema=False)
async def preview(id: str, report: Report, caller: CallerDep, manager: ConversationsDep) -> Response:
    """Compose a report that is being edited, so that the page can show what an export would hold."""

    def composed(conversation: Conversation) -> Response:
        document = compose(conversation, report)
        return Response(json.dumps(document, default=_fields), media_type="application/json")

    return await manager.view(caller, id, composed)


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
