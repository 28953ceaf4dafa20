"""Fixed pipelines of tools, with no model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from fumehood.policy import Policy
from fumehood.session.sandbox import checked_policy
from fumehood.session.session import Session
from fumehood.tools.context import Approver, CallContext
from fumehood_sandbox.files.inputs import PathLike

from .plan import Plan, read_plan
from .results import ChainResult
from .runner import Run

__all__ = ["Chain"]


class Chain:
    """Steps that call tools in order. It can be run many times, also from several threads.

    A step is a dict with `tool`, and optionally `name`, `arguments` (taken as they are), `computed`
    (arguments as expressions), `when` (a condition) and `on_error` ("stop" or "continue").
    """

    def __init__(
        self, steps: Sequence[Mapping[str, Any]], *, inputs: Mapping[str, Mapping[str, Any]] | None = None
    ) -> None:
        self._plan, self._title = Plan(steps, {} if inputs is None else inputs, []), "The chain"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a chain from the TOML file at `path`. Mistakes in its steps are reported by `run`."""
        chain = cls([])
        chain._plan, chain._title = read_plan(Path(path).expanduser()), f"The chain {path}"  # noqa: SLF001
        return chain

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
        """A step's failure is in the result. A `UsageError` lists the chain's faults before any step runs."""
        context = CallContext("chain", approve)
        with Session(checked_policy(policy), files=files, tools=tools, role=role, caller=caller) as session:
            run = Run(self._plan, self._title, session, context, {} if inputs is None else inputs)
            for _ in run:
                pass
            return run.result({file.name: session.runner.download(file.name) for file in run.outputs})
