"""The sandbox in which one load's documents are parsed. It has no tools and no other files."""

import contextlib
import itertools
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from fumehood.policy import Policy
from fumehood.session.sources import SandboxSource
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files.inputs import Input
from fumehood_sandbox.guest.documents import RESULT
from fumehood_sandbox.policy import PythonRules
from fumehood_sandbox.result import Result
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.runner import Runner
from fumehood_sandbox.units import format_size

from .passages import Section

# Room for a character in JSON, and for its share of the headings.
_BYTES_PER_CHARACTER = 8
_Remark = Annotated[str, Field(max_length=1000)]


class Parsed(BaseModel):
    sections: list[Section] = []
    warnings: Annotated[list[_Remark], Field(max_length=10)] = []
    problem: _Remark | None = None

    @property
    def characters(self) -> int:
        return sum(len(section.text) for section in self.sections)


class Parser:
    """The sandbox starts with the first document, so a load with nothing new costs none."""

    def __init__(self, policy: Policy, source: SandboxSource, cancel: CancellationToken) -> None:
        self._source, self._cancel = source, cancel
        # The code is ours, and keeps nothing between documents.
        sandbox = policy.sandbox.model_copy(update={"checkpoints": False})
        self._policy = policy.model_copy(update={"python": PythonRules(), "sandbox": sandbox})
        self._runner: Runner | None = None
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()

    def close(self) -> None:
        self._cleanup.close()

    def parse(self, content: bytes, kind: str, encoding: str | None) -> Parsed:
        """A `FileError` says why this document cannot be read. The next one still can."""
        runner, name = self._runner or self._start(), f"document-{next(self._numbers)}"
        limit = self._policy.knowledge.max_characters
        runner.attach([Input(name, len(content), content)])
        code = f"from _fumehood.documents import parse; parse{(name, kind, encoding, limit)!r}"
        cell = runner.new_cell(code)
        with self._cancel.on_cancel(cell.interrupt):
            result = runner.run(cell)
        if not result.ok:
            raise FileError(self._why(result))
        too_long = FileError(f"Its text passes knowledge.max_characters ({limit:,}). Split it.")
        size = next((file.size for file in result.files if file.name == RESULT), None)
        if size is None or size > limit * _BYTES_PER_CHARACTER + 2**16:
            raise too_long if size else FileError(self._why(result))
        try:
            with runner.open_output(RESULT) as file:
                parsed = Parsed.model_validate_json(file.read())
        except ValidationError:
            raise FileError(self._why(result)) from None
        if parsed.problem or parsed.characters > limit:
            raise FileError(parsed.problem) if parsed.problem else too_long
        return parsed

    def _start(self) -> Runner:
        self._runner = self._cleanup.enter_context(self._source(self._policy, self._cancel))
        return self._runner

    def _why(self, result: Result) -> str:
        limits, key_of = self._policy.limits, self._policy.key_of
        passed = {
            "timeout": f"{key_of('limits', 'cell_timeout')} ({limits.cell_timeout:g} s)",
            "out_of_memory": f"{key_of('limits', 'memory')} ({format_size(limits.memory)})",
        }
        if result.status in passed:
            return f"Reading it passed {passed[result.status]}. Split it, or raise the limit."
        cause = result.error.message[:200] if result.error else "it gave no text"
        return f"The parser failed on it ({cause}). Save it again, or in another format."
