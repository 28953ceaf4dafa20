"""Records which sources something came from, and decides who may therefore see it.

A reader must be able to read now all that the maker could read then. What cannot be shown is refused.
"""

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from cachetools import LRUCache, cached
from pydantic import BaseModel, ConfigDict, ValidationError

from fumehood.policy import Policy, base_policy
from fumehood.policy.name_rules import first_match
from fumehood.session.permissions import recorded_scope
from fumehood.session.scopes import Scope, keys_read_by, scopes_of
from fumehood.store.conversation import CodeCall, Conversation, DirectCall, Setup
from fumehood_sandbox.files.rules import FileRules

_T = TypeVar("_T")
MAX_FILES = 200
"""How many files a provenance names. Of more, it keeps only the rules that they all passed."""
_MANY_FILES = "inputs"
"""The key of the scope that stands for those."""

# The `sections` trait of the built-in tools. It is repeated here, since loading tools needs a gate.
SECTIONS = {
    "sql_*": ("databases",),
    "knowledge_*": ("knowledge", "files"),
    **dict.fromkeys(("read_file", "list_files", "file_info"), ("files",)),
    **dict.fromkeys(("http_get", "http_post", "web_search", "get_weather", "github_search"), ("http",)),
}
_ONE_TOOL_OF_EACH_KIND = ("sql_query", "knowledge_search", "read_file", "http_get")
_BRING_NO_DATA = frozenset(
    {"calculate", "run_code", "write_file", "run_command", "system_info", "get_current_time"}
    | {"get_working_folder", "set_working_folder"}
)


class SourceFile(BaseModel):
    """A file, as far as the policy's rules look at it."""

    model_config = ConfigDict(frozen=True)
    name: str
    size: int
    path: str | None = None
    """Where on the host it came from, or None for an upload."""


class Provenance(BaseModel):
    """The sources of something derived. Without any, every member may see it. It is stored as JSON."""

    model_config = ConfigDict(frozen=True)
    files: tuple[SourceFile, ...] = ()
    scopes: tuple[Scope, ...] = ()
    """How much of each dataset, database or other source the maker could read."""
    tools: tuple[str, ...] = ()
    """The tools through which data came in."""

    @classmethod
    def of(
        cls,
        policy: Policy,
        *,
        files: Iterable[SourceFile] = (),
        datasets: Iterable[str] = (),
        databases: Iterable[str] = (),
        tools: Iterable[str] = (),
    ) -> Self:
        """Return the provenance of what a caller with this policy made from these sources.

        A SQL tool counts as having read every database of the policy, unless `databases` names some.
        """
        scopes, databases = _rights(policy).scopes, [f"databases.{name}" for name in databases]
        keys, used = [f"datasets.{name}" for name in datasets], []
        if keys and policy.ruling_on_tool("run_code").allowed:
            used.append("run_code")
        for tool in tools:
            read = _keys_read_by(tool, scopes)
            if _brings_data(tool, [scopes[key] for key in read]):
                keys += [key for key in read if not (databases and key.startswith("databases."))]
                used.append(tool)
        found = (scopes.get(key) or _unknown(key) for key in (*keys, *databases))
        return cls(files=_unique(files), scopes=_unique(found), tools=_unique(used))._shortened(policy)  # noqa: SLF001

    @classmethod
    def of_conversation(cls, conversation: Conversation, policy: Policy, *, every_file: bool = False) -> Self:
        """Return all that a conversation's code and model could read, with its notes' sources.

        `policy` may be narrowed to any role. With `every_file`, the result is exact, but too large to store.
        """
        files = [
            SourceFile(
                name=each.name,
                size=each.size,
                path=each.path and os.path.normpath(conversation.folder / each.path),
            )
            for each in conversation.inputs
        ]
        scopes: list[Scope] = []
        tools: list[str] = []
        for setup, group in itertools.groupby(conversation.turns, lambda turn: turn.setup):
            turns = list(group)
            calls: list[CodeCall | DirectCall] = [
                *(step for turn in turns for step in turn.steps if isinstance(step, DirectCall)),
                *(call for turn in turns for cell in turn.cells for call in cell.calls if not call.denied),
            ]
            sources = _SessionSources(setup, policy)
            if datasets := [key for key in setup.rules if key.startswith("datasets.")]:
                scopes += map(sources.scope, datasets)
                tools += ["run_code"] * any(turn.cells for turn in turns)
            if not setup.scopes and any(turn.check for turn in turns):
                # An earlier release did not record what a second attempt read, so it may have read anything.
                calls += [CodeCall(tool=tool, arguments="", error="") for tool in _ONE_TOOL_OF_EACH_KIND]
                scopes += [sources.scope(key) for key in setup.rules if key.startswith("mcp.")]
            for tool, read in sources.read_by(calls):
                tools.append(tool)
                scopes += read
        given = cls.recorded(
            itertools.chain(conversation.provenance, *(turn.provenance for turn in conversation.turns))
        )
        whole = cls.model_construct(files=files, scopes=scopes, tools=tools) | given
        return whole if every_file else whole._shortened(policy)  # noqa: SLF001

    @classmethod
    def recorded(cls, stored: Iterable[Mapping[str, Any]]) -> Self:
        """Return the union of the provenances in a record. If one cannot be read, no role is allowed."""
        try:
            return functools.reduce(cls.__or__, _unique(map(cls.model_validate, stored)), cls())
        except ValidationError:
            return cls(scopes=(_unknown("record"),))

    def __or__(self, other: Self) -> Self:
        return self.model_copy(update={name: _unique((*own, *getattr(other, name))) for name, own in self})

    def allows(self, policy: Policy) -> bool:
        """Return whether a caller may read every source. `policy` is narrowed to their role alone."""
        rights = _rights(policy)
        # No role can be wider than having none, and someone must be able to delete what nobody else sees.
        return (
            policy.role is None
            or (all(map(rights.covers, self.scopes)) and all(map(rights.may_call, self.tools)))
        ) and all(map(rights.may_read, self.files))

    def _shortened(self, policy: Policy) -> Self:
        """Replace too many files with the rules of every role that may read them all."""
        if len(self.files) <= MAX_FILES:
            return self
        base = base_policy(policy)
        roles = (_rights(base.for_role(name)) for name in (None, *base.roles))
        passed = [role.scopes["files"] for role in roles if all(map(role.may_read, self.files))]
        scope = Scope(
            key=_MANY_FILES,
            allow=_unique(each for scope in passed for each in scope.allow),
            deny=_unique(each for scope in passed for each in scope.deny),
            roots=_unique(each for scope in passed for each in scope.roots),
            withheld=_unique(each for scope in passed for each in scope.withheld),
            max_size=max(file.size for file in self.files),
        )
        return self.model_copy(update={"files": (), "scopes": _unique((*self.scopes, scope))})


class _SessionSources:
    """Works out what the tool calls of one recorded session could read."""

    def __init__(self, setup: Setup, policy: Policy) -> None:
        self._setup, base = setup, base_policy(policy)
        self._maker = base.for_role(setup.role if setup.role in base.roles else None)
        self.scope = functools.cache(lambda key: recorded_scope(setup, key, base))

    def read_by(self, calls: Iterable[CodeCall | DirectCall]) -> Iterator[tuple[str, list[Scope]]]:
        """Yield each tool that brought data in, with the scopes that it read."""
        for call in calls:
            # An error can quote data. But a tool that is denied, or that a model made up, never ran.
            if call.ok or self._maker.ruling_on_tool(call.tool).allowed:
                keys = _keys_read_by(call.tool, self._setup.rules, [call.arguments])
                if _brings_data(call.tool, read := list(map(self.scope, keys))):
                    yield call.tool, read


class _Rights:
    """What one role may read. Its answers are cached, since a listing asks about the same sources often."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._rules = policy, FileRules(policy)
        self.scopes = scopes_of(policy)
        self._own_files = {os.path.realpath(path) for path in policy.own_files().values()}
        self.may_read = functools.lru_cache(maxsize=2**15)(self._may_read)

    def covers(self, scope: Scope) -> bool:
        own = self.scopes.get("files" if scope.key == _MANY_FILES else scope.key)
        return bool(own and own.covers(scope))

    def may_call(self, tool: str) -> bool:
        # Any other tool may be a program's own, which the policy need not list.
        is_listed = bool(first_match(tool, SECTIONS) or _keys_read_by(tool, self.scopes))
        return self._policy.ruling_on_tool(tool, offered=not is_listed).allowed

    def _may_read(self, file: SourceFile) -> bool:
        if file.path and (
            file.path in self._own_files or self._rules.refusal(Path(file.path), Path(file.path), None)
        ):
            return False
        # The limit for everyone protects the machine, so lowering it hides nothing.
        size = 0 if self.scopes["files"].max_size is None else file.size
        return not self._rules.refusal_of_content(file.path or file.name, size)


# A policy has no hash. Each entry holds its policy, so no other can get that id.
@cached(LRUCache(64), key=id, lock=threading.Lock())
def _rights(policy: Policy) -> _Rights:
    return _Rights(policy)


def _keys_read_by(tool: str, keys: Iterable[str], calls: Iterable[str] = ()) -> list[str]:
    pattern = first_match(tool, SECTIONS)
    return keys_read_by(tool, SECTIONS[pattern] if pattern else (), keys, calls)


def _brings_data(tool: str, read: list[Scope]) -> bool:
    """Return whether a tool is a source. Without roots, the file tools reach only the sandbox's files."""
    if SECTIONS.get(tool) == ("files",):
        return any(scope.grants or scope.source for scope in read)
    return tool not in _BRING_NO_DATA


def _unknown(key: str) -> Scope:
    """Return a scope that no role covers."""
    return Scope(key=key, source="unknown")


def _unique(items: Iterable[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items))
