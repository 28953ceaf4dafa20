"""The `tools` section of the policy, and its rulings. Names may hold `*` and `?`."""

from collections.abc import Sequence

from pydantic import Field, JsonValue

from fumehood_sandbox.policy import Section, Text

from .. import name_rules
from ..name_rules import Decision, first_match
from .gate import CallLimits

CORE_TOOLS = ("run_code", "calculate")


class ToolsSection(Section):
    allow: tuple[Text, ...] | None = None
    """Tools that may be called. Unset: only those that the program passes as `tools=`."""
    deny: tuple[Text, ...] = ()
    """Tools that may not. Only this can switch off `run_code` and `calculate`."""
    direct: tuple[Text, ...] = ()
    """Allowed tools that the model is also shown as tools of their own."""
    require_approval: tuple[Text, ...] = ()
    """A person confirms each call of these."""
    waive_approval: tuple[Text, ...] = ()
    """Tools that would ask for approval by default, and need none here. `require_approval` beats it."""
    modules: tuple[Text, ...] = ()
    """Python modules to look for tools in, besides the installed packages' entry points."""
    limits: dict[str, CallLimits] = Field(default_factory=dict)
    """By a tool's name or a pattern."""
    settings: dict[str, dict[str, JsonValue]] = Field(default_factory=dict, repr=False)
    """A table for each third-party family of tools, which its factory reads."""


class RoleTools(Section):
    allow: tuple[Text, ...] | None = None
    """Of the tools that the base allows, those that the role may call. Unset: all of them."""
    deny: tuple[Text, ...] = ()
    """More tools that it may not."""
    require_approval: tuple[Text, ...] = ()
    """More tools whose calls a person confirms."""


def ruling_on_tool(
    name: str, base: ToolsSection, roles: Sequence[tuple[str, RoleTools]], offered: bool, asks_approval: bool
) -> Decision:
    layers: list[tuple[str, ToolsSection | RoleTools]] = [("tools", base), *roles]
    if denied := name_rules.denial(name, layers):
        return denied
    if name in CORE_TOOLS:
        ruling = Decision(True, "it is always on, unless tools.deny names it")
    elif base.allow is None and not offered:
        ruling = Decision(False, "tools.allow is not set, so only tools that the program passes are on")
    else:
        ruling = name_rules.ruling(name, layers, "the program passes it, and tools.allow is not set")
    if not ruling.allowed:
        return ruling
    direct = name in CORE_TOOLS or bool(first_match(name, base.direct))
    for key, lists in layers:
        if pattern := first_match(name, lists.require_approval):
            return Decision(
                True, f'{ruling.rule}; "{pattern}" in {key}.require_approval applies', True, direct
            )
    if not asks_approval:
        return Decision(True, ruling.rule, False, direct)
    if pattern := first_match(name, base.waive_approval):
        return Decision(True, f'{ruling.rule}; "{pattern}" in tools.waive_approval applies', False, direct)
    return Decision(
        True, f"{ruling.rule}; it asks for approval, unless tools.waive_approval names it", True, direct
    )
