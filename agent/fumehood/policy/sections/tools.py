"""Defines `[tools]`, and decides which tools may be called."""

from collections.abc import Sequence

from pydantic import Field, JsonValue

from fumehood_sandbox.policy import Section, Text

from ..name_rules import Decision, decide, find_denial, first_match
from .gate import CallLimits

CORE_TOOLS = ("run_code", "calculate")


class ToolsSection(Section):
    """`[tools]` says which tools may be called, and how. Names may hold `*` and `?`."""

    allow: tuple[Text, ...] | None = None
    """Tools that may be called. Unset: only those that the program passes as `tools=`."""
    deny: tuple[Text, ...] = ()
    """Tools that may not be called. Only this can switch off `run_code` and `calculate`."""
    direct: tuple[Text, ...] = ()
    """Allowed tools that the model is also shown as tools of their own."""
    require_approval: tuple[Text, ...] = ()
    """Tools whose every call a person must confirm."""
    waive_approval: tuple[Text, ...] = ()
    """Tools that would ask for approval by default, and need none here. `require_approval` overrides it."""
    modules: tuple[Text, ...] = ()
    """Python modules to look for tools in, besides the installed packages' entry points."""
    limits: dict[str, CallLimits] = Field(default_factory=dict)
    """Limits on calls, by a tool's name or a pattern."""
    settings: dict[str, dict[str, JsonValue]] = Field(default_factory=dict, repr=False)
    """A table of settings for each third-party toolkit, which its factory or class reads."""


class RoleTools(Section):
    """Narrows `[tools]` for a role."""

    allow: tuple[Text, ...] | None = None
    """Of the tools that the base allows, those that the role may call. Unset: all of them."""
    deny: tuple[Text, ...] = ()
    """More tools that the role may not call."""
    require_approval: tuple[Text, ...] = ()
    """More tools whose calls a person confirms."""


def decide_tool(
    name: str, base: ToolsSection, roles: Sequence[tuple[str, RoleTools]], offered: bool, asks_approval: bool
) -> Decision:
    """Decide whether a tool may be called, whether calls need approval, and whether the model sees it."""
    layers: list[tuple[str, ToolsSection | RoleTools]] = [("tools", base), *roles]
    if denied := find_denial(name, layers):
        return denied
    if name in CORE_TOOLS:
        decision = Decision(True, "it is always on, unless tools.deny names it")
    elif base.allow is None and not offered:
        decision = Decision(False, "tools.allow is not set, so only tools that the program passes are on")
    else:
        decision = decide(name, layers, "the program passes it, and tools.allow is not set")
    if not decision.allowed:
        return decision

    def allowed(remark: str, *, needs_approval: bool) -> Decision:
        direct = name in CORE_TOOLS or bool(first_match(name, base.direct))
        return Decision(True, decision.rule + remark, needs_approval, direct)

    for key, lists in layers:
        if pattern := first_match(name, lists.require_approval):
            return allowed(f'; "{pattern}" in {key}.require_approval applies', needs_approval=True)
    if not asks_approval:
        return allowed("", needs_approval=False)
    if pattern := first_match(name, base.waive_approval):
        return allowed(f'; "{pattern}" in tools.waive_approval applies', needs_approval=False)
    return allowed("; it asks for approval, unless tools.waive_approval names it", needs_approval=True)
