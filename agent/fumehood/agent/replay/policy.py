"""Decides what the present policy allows of a conversation that was recorded under another."""

from collections.abc import Collection, Sequence

from fumehood.policy import Policy, base_policy
from fumehood.session.permissions import PermissionCheck, permissions_of
from fumehood.store.conversation import (
    Cell,
    CodeCall,
    Conversation,
    DirectCall,
    RecordError,
    Setup,
    Step,
    Turn,
)
from fumehood.tools.gate import Gate
from fumehood_sandbox.errors import UsageError


class ReplayPolicy(PermissionCheck):
    """Checks the steps of a recorded conversation against the gate's policy."""

    def _why_barred(self, recorded: Setup, step: Step) -> str | None:
        """Return why the data that a step brought into the conversation must now stay out, or None."""
        calls: Sequence[CodeCall | DirectCall] = []
        if isinstance(step, Cell):
            if not self._gate.policy.ruling_on_tool("run_code").allowed:
                return "run_code is denied now"
            calls = [call for call in step.calls if not call.denied]
        elif isinstance(step, DirectCall) and step.ok and step.tool != "calculate":
            calls = [step]
        for tool in dict.fromkeys(call.tool for call in calls):
            if why := self.why_unusable(recorded, tool, calls):
                return f"it used {tool}, and {why}"
        return None

    def _may_see_notes(self, turn: Turn) -> bool:
        if not turn.provenance:
            return True
        from fumehood.projects.provenance import Provenance

        # A note may come from a source that the project has not chosen, so only the role counts.
        policy = self._gate.policy
        return Provenance.recorded(turn.provenance).allows(base_policy(policy).for_role(policy.role))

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
            reasons = ((at, reason) for at, step in steps if (reason := self._why_barred(recorded, step)))
            if index in denied_at:
                barred[index] = 0, "it had a file that is denied now"
            elif barred.keys() - set(recorded.barred):
                barred[index] = 0, "it follows a question that is withheld"
            elif why := self.why_datasets_unusable(recorded):
                barred[index] = 0, why
            elif not self._may_see_notes(turn):
                barred[index] = 0, "one of its notes or checks has a source that is denied now"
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
    return Setup(**vars(permissions_of(gate)))
