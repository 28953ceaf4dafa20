"""Fixed pipelines of tools, with no model."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from fumehood.policy import Policy
from fumehood.session.sandbox import checked_policy
from fumehood.tools.gate import Approver, Gate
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
        """Read a TOML file. Faults of its steps are reported by `run`, along with those under the policy."""
        chain = cls.__new__(cls)
        chain._plan, chain._title = read_plan(Path(path).expanduser()), f"The chain {path}"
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
        options: dict[str, Any] = {"tools": tools, "role": role, "approve": approve, "caller": caller}
        with self._open(inputs, policy, files, **options) as run:
            for _ in run:
                pass
            box = run.sandbox
            return run.result({file.name: box.download(file.name) for file in box.outputs} if box else {})

    @contextlib.contextmanager
    def _open(
        self,
        inputs: Mapping[str, Any] | None,
        policy: Policy | None,
        files: Iterable[PathLike],
        **options: Any,
    ) -> Iterator[Run]:
        with contextlib.closing(Gate.open(checked_policy(policy), **options)) as gate:
            can_ask = options.get("approve") is not None
            run = Run(self._plan, self._title, gate, {} if inputs is None else inputs, can_ask=can_ask)
            with run.started(files):
                yield run
