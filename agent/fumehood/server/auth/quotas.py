"""The quotas that hold for a caller."""

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.policy.sections.server import Quotas, narrowed_quotas


def quotas_of(policy: Policy, caller: Caller) -> Quotas:
    base = policy.server.quotas
    return base if caller.role is None else narrowed_quotas(base, policy.roles[caller.role].quotas)


def key_of(policy: Policy, caller: Caller, name: str) -> str:
    """Where a quota is set, for messages."""
    is_own = caller.role is not None and getattr(policy.roles[caller.role].quotas, name) is not None
    return f"roles.{caller.role}.quotas.{name}" if is_own else f"server.quotas.{name}"
