"""Tools that load documents, and search them by keywords and, with an embeddings endpoint, by meaning."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fumehood.policy import Policy
from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits

if TYPE_CHECKING:
    from .library import KnowledgeBase
    from .loading import LoadReport

_Sources = str | Annotated[list[str], Field(min_length=1, max_length=1000)]
_Note = Annotated[str, Field(min_length=1, max_length=4000)]
_MAX_NAMED_FAILURES = 20
_DOCUMENTS = ToolTraits(reads_sandbox=True, sections=("knowledge", "files"))
_NOTES = dataclasses.replace(_DOCUMENTS, only_adds=True)


@tool.factory
def knowledge(policy: Policy) -> list[Any]:
    """Return the tools for which the policy decides whether they send data out."""
    embeds = policy.knowledge.embeddings is not None
    fetches = bool(policy.http.allow)
    return [
        _as_tool(knowledge_load, timeout="30m", sends_data=embeds or fetches),
        _as_tool(knowledge_reload, timeout="30m", sends_data=embeds or fetches),
        _as_tool(knowledge_search, idempotent=True, sends_data=embeds),
    ]


@_DOCUMENTS
def knowledge_load(
    sources: _Sources,
    extensions: list[str] | None = None,
    recursive: bool = True,
    chunk_size: int | None = None,
    overlap: int | None = None,
    encoding: str | None = None,
    *,
    context: BuiltinContext,
) -> dict[str, Any]:
    """Make text, Markdown, HTML, PDF or Word documents searchable. Check `failed` in the result.

    Args:
        sources: Attached files or folders, or paths and URLs that the policy allows.
        extensions: Take only these from folders, such as ["pdf", "md"].
        recursive: Also take subfolders.
        chunk_size: The most characters in a passage.
        overlap: Characters that neighbouring passages share.
        encoding: Of text that is not UTF-8, such as "gbk".
    """
    from .loading import DocumentLoader
    from .sources import LoadOptions

    options = LoadOptions.checked(
        context.policy.knowledge,
        extensions=extensions,
        recursive=recursive,
        chunk_size=chunk_size,
        overlap=overlap,
        encoding=encoding,
    )
    with _library(context) as library:
        loading = DocumentLoader(library)
        return _outcome(loading.load(_listed(sources), options), loading.denials)


@_DOCUMENTS
def knowledge_reload(sources: _Sources | None = None, *, context: BuiltinContext) -> dict[str, Any]:
    """Bring the documents that you loaded up to date with their files and URLs.

    Args:
        sources: Only these documents or folders.
    """
    from .loading import DocumentLoader

    with _library(context) as library:
        loading = DocumentLoader(library)
        return _outcome(loading.reload(None if sources is None else _listed(sources)), loading.denials)


@_DOCUMENTS
def knowledge_search(
    query: str,
    limit: Annotated[int, Field(ge=1, le=100)] = 5,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0,
    keywords_only: bool = False,
    *,
    context: BuiltinContext,
) -> list[dict[str, Any]]:
    """Find passages in the loaded documents, best first: text, source, page, heading, start, end, score.

    Args:
        query: A question or keywords, in the documents' language. It has no operators.
        limit: The most passages.
        threshold: The lowest score, from 0 to 1.
        keywords_only: Do without embeddings.
    """
    from .ranking import search

    with _library(context) as library:
        return search(library, query, limit, threshold, keywords_only)


@_DOCUMENTS
@tool(idempotent=True)
def knowledge_list(search: str = "", *, context: BuiltinContext) -> list[dict[str, Any]]:
    """The documents that knowledge_search looks in.

    Args:
        search: Only those with this in their name.
    """
    with _library(context) as library:
        return library.listing(search)


@_DOCUMENTS
@tool
def knowledge_delete(sources: _Sources, *, context: BuiltinContext) -> dict[str, Any]:
    """Take documents that you loaded out of the search. Their files stay.

    Args:
        sources: Documents or folders, as knowledge_list names them.
    """
    with _library(context) as library:
        return {"deleted": library.delete(_listed(sources))}


@_NOTES
@tool
def knowledge_think(thought: _Note, *, context: BuiltinContext) -> list[str]:
    """Record your plan before a search: what to find, and by which words. Returns your latest notes."""
    return _add_note(context, f"Plan: {thought}")


@_NOTES
@tool
def knowledge_analyze(
    analysis: _Note, next_step: Literal["search", "answer"] | None = None, *, context: BuiltinContext
) -> list[str]:
    """Record whether a search's results are relevant, complete and consistent. Returns your latest notes."""
    return _add_note(context, f"Analysis: {analysis}" + (f"\nNext: {next_step}" if next_step else ""))


def _as_tool(function: Callable[..., Any], **settings: Any) -> Any:
    """Make a tool of a copy of `function`, so that one policy's settings do not reach another's tools."""

    @functools.wraps(function)
    def wrapper(**arguments: Any) -> Any:
        return function(**arguments)

    return tool(**settings)(wrapper)


def _library(context: BuiltinContext) -> "KnowledgeBase":
    from .library import KnowledgeBase

    return KnowledgeBase(context)


def _listed(sources: str | list[str]) -> list[str]:
    return [sources] if isinstance(sources, str) else sources


def _outcome(report: "LoadReport", denials: list[str]) -> dict[str, Any]:
    if report.failed and not (report.loaded or report.unchanged or report.removed):
        lines = [f"{each['source']}: {each['reason']}" for each in report.failed[:_MAX_NAMED_FAILURES]]
        more = len(report.failed) - len(lines)
        message = "\n".join(["Nothing was loaded.", *lines, *([f"And {more:,} more."] if more else [])])
        if len(denials) == len(report.failed):
            raise ToolDeniedError(message, rule=denials[0])
        raise ToolError(message)
    return dataclasses.asdict(report)


def _add_note(context: BuiltinContext, note: str) -> list[str]:
    """Add a note, and return the latest ones. The gate has already put it in the audit log."""
    if context.sandbox is None:
        return [note]
    from .library import private_knowledge

    notes = private_knowledge(context.session).notes
    notes.append(note)
    return list(notes)
