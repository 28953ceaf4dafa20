"""Decides what the present policy allows of a conversation that was recorded under another."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from fumehood.policy import Policy
from fumehood.policy.roles import Role
from fumehood.policy.secrets import find_secrets
from fumehood.policy.sections.gate import PrivacySection
from fumehood.policy.sections.mcp import server_of
from fumehood.privacy.redaction import Redactor
from fumehood.store.conversation import Cell, Conversation, DirectCall, RecordError, Setup, Step
from fumehood.tools.gate import Gate
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.runtime.hooks import ToolStub

_DATABASE_KEYS = {"url", "user", "tables", "allow_functions"}
_SERVER_KEYS = {"command", "args", "env", "cwd", "url", "headers"}


class ReplayPolicy:
    """Checks recorded steps against the gate's policy. `lenient` accepts an allowed tool that is absent."""

    def __init__(self, gate: Gate, *, lenient: bool = False) -> None:
        self._gate, self._lenient, self._now = gate, lenient, setup_of(gate)

    def why_unusable(self, recorded: Setup, tool: str) -> str | None:
        """Return why the results that a tool gave under the recorded setup may not be used, or None."""
        if tool not in self._gate.definitions:
            was_offered = any(stub.name == tool for stub in recorded.offered)
            decision = self._gate.policy.ruling_on_tool(tool, offered=was_offered)
            if not decision.allowed:
                return f"it is denied now ({decision.rule})"
            if not self._lenient:
                return "that tool is not available now"
        if self._redacts_more(recorded):
            return "privacy.redact has a new pattern"
        sections = self._gate.definitions[tool].traits.sections if tool in self._gate.definitions else ()
        for key, digest in recorded.rules.items():
            section, _, name = key.partition(".")
            applies = section in sections or (section == "mcp" and server_of(tool, [name]))
            if applies and self._now.rules.get(key) != digest:
                return f"the policy's [{key}] is not as it was"
        return None

    def _why_barred(self, recorded: Setup, step: Step) -> str | None:
        """Return why the data that a step brought into the conversation must now stay out, or None."""
        tools: list[str] = []
        if isinstance(step, Cell):
            if not self._gate.policy.ruling_on_tool("run_code").allowed:
                return "run_code is denied now"
            tools = list(dict.fromkeys(call.tool for call in step.calls if not call.denied))
        elif isinstance(step, DirectCall) and step.ok and step.tool != "calculate":
            tools = [step.tool]
        reasons = (
            f"it used {tool}, and {why}" for tool in tools if (why := self.why_unusable(recorded, tool))
        )
        return next(reasons, None)

    def withheld_turns(
        self, conversation: Conversation, denied_at: Collection[int]
    ) -> tuple[dict[int, tuple[int, str]], dict[int, str]]:
        """Return, by index, the turns barred to code (from which step, and why) and hidden from a model.

        A model may repeat what it has read in any later word or cell, so both pass on to later turns.
        `denied_at` are the turns that brought a file which is now denied.
        """
        barred: dict[int, tuple[int, str]] = {}
        hidden: dict[int, str] = {}
        for index, turn in enumerate(conversation.turns):
            recorded = turn.setup
            steps = enumerate(turn.steps)
            reasons = ((at, why) for at, step in steps if (why := self._why_barred(recorded, step)))
            if index in denied_at:
                barred[index] = 0, "it had a file that is denied now"
            elif barred.keys() - set(recorded.barred):
                barred[index] = 0, "it follows a question that is withheld"
            elif first := next(reasons, None):
                barred[index] = first
            if index in barred:
                hidden[index] = barred[index][1]
            elif self._now.share == "schema" and recorded.share != "schema":
                hidden[index] = 'privacy.share is "schema" now'
            elif self._redacts_more(recorded):
                hidden[index] = "privacy.redact has a new pattern"
            elif hidden.keys() - set(recorded.hidden):
                hidden[index] = "it follows a question that is withheld"
        return barred, hidden

    def _redacts_more(self, recorded: Setup) -> bool:
        return not set(self._now.redact) <= set(recorded.redact)


def secret_hider(gate: Gate) -> Callable[[str], str]:
    """Return a function that hides keys and passwords in a record. `privacy.redact` is only for models."""
    return Redactor(gate.policy.model_copy(update={"privacy": PrivacySection()}), gate.redactor.secrets).text


def policy_for(conversation: Conversation, policy: Policy) -> Policy:
    """Return the policy, narrowed to the conversation's role. A conversation never changes its role."""
    if policy.role is not None and conversation.role not in (None, policy.role):
        raise RecordError(
            f"The conversation {conversation.id} has the role {conversation.role}, and cannot take the role "
            f"{policy.role}. Go without a role, or start a new conversation."
        )
    try:
        return policy.for_role(conversation.role)
    except UsageError:
        raise RecordError(
            f"The conversation {conversation.id} has the role {conversation.role}, which this policy lacks. "
            "Give the policy that it was held under."
        ) from None


def setup_of(gate: Gate) -> Setup:
    """Return the settings to record, with which a later policy is compared."""
    policy, hide = gate.policy, secret_hider(gate)
    role = policy.roles[policy.role] if policy.role else Role()

    def digest(section: str, settings: Any) -> str:
        return find_secrets({section: settings}, {})[1][:16]

    def given(section: Any, only: set[str] | None = None) -> Any:
        return section and section.model_dump(mode="json", exclude_defaults=True, include=only)

    lists = {"allow", "deny"}
    layers = [
        given(layer, lists)
        | ({} if layer.roots is None else {"roots": list(map(str, policy.folders(layer.roots)))})
        for _, layer in policy.path_layers()
    ]
    rules = {
        "files": digest("files", list(filter(None, layers))),
        "http": digest("http", given(policy.http)),
        "knowledge": digest("knowledge", given(policy.knowledge)),
    }
    for name, database in policy.databases.items():
        of_role = given(role.databases.settings.get(name), {"tables"}) or None
        settings = given(database, _DATABASE_KEYS) | {"role": of_role}
        rules[f"databases.{name}"] = digest("databases", {name: settings})
    for name, server in policy.mcp.items():
        rules[f"mcp.{name}"] = digest("mcp", {name: given(server, _SERVER_KEYS)})
    return Setup(
        policy=policy.fingerprint,
        role=policy.role,
        share=policy.privacy.share,
        redact=tuple(hashlib.sha256(hide(each).encode()).hexdigest()[:16] for each in policy.privacy.redact),
        rules=rules,
        offered=tuple(_signature_only(tool.stub()) for tool in gate.for_code if tool.offered),
    )


def _signature_only(stub: ToolStub) -> ToolStub:
    """Return the stub with only what binds a call's arguments, since a default might be a credential."""
    parameters = [(name, kind, default and "...") for name, kind, default in stub.parameters]
    return replace(stub, doc="", parameters=parameters)
