"""Chains: fixed pipelines of tool calls, with no model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from fumehood.policy import Policy
from fumehood.session.sandbox import checked_policy
from fumehood.session.session import Session
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.files.inputs import PathLike

from .plan import Plan, read_plan
from .runner import ChainResult, ChainRun

__all__ = ["Chain"]


class Chain:
    """A fixed pipeline of tool calls, with no model. It can be run many times, also from several threads.

    Args:
        steps: The steps, in order. Each is a dict with `tool`, and optionally `name`, `arguments` (taken as
            they are), `computed` (arguments as expressions), `when` (a condition) and `on_error` ("stop" or
            "continue"). Only `load` passes a `Plan`, which is a chain that is already parsed.
        inputs: The chain's inputs by name. Each is a dict with any of `type`, `default` and `description`.
    """

    def __init__(
        self,
        steps: Sequence[Mapping[str, Any]] | Plan,
        *,
        inputs: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._plan = steps if isinstance(steps, Plan) else Plan(steps, {} if inputs is None else inputs, [])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a chain from the TOML file at `path`. Mistakes in its steps are reported by `run`."""
        return cls(read_plan(path))

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        policy: Policy | None = None,
        files: Iterable[PathLike] = (),
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
    ) -> ChainResult:
        """Run the steps in order, and return their results. A step's failure is in the result too.

        Args:
            inputs: The values of the chain's inputs, by name.
            policy: The rules for the tools and the sandbox.
            files: Files or folders to attach, read-only.
            tools: Your own tools, besides those of the policy.
            role: One of the policy's roles, which narrows it.
            approve: Is asked about each call that needs approval, and returns True to allow it.
            caller: The name in the audit log. By default, the local user's.

        Raises:
            UsageError: The chain has mistakes. All are listed, and no step has run.
        """
        context = CallContext("chain", approve)
        with Session(checked_policy(policy), files=files, tools=tools, role=role, caller=caller) as session:
            run = ChainRun(self._plan, session, context, {} if inputs is None else inputs)
            for _ in run:
                pass
            return run.result({file.name: session.runner.download(file.name) for file in run.outputs})
