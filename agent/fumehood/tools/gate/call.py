"""One call, while it passes the gate."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from fumehood.privacy.redaction import Redactor

from ..context import ToolError
from ..result import as_text
from ..values import plain


@dataclass(eq=False)
class Call:
    tool: str
    given: Any
    origin: str
    cancelled: threading.Event
    began: float = field(default_factory=time.monotonic)
    validated: dict[str, Any] | None = None
    """The arguments as they will run, as JSON data."""
    cached: bool = False
    retries: int = 0
    duration: float = 0.0
    outcome: str = "ok"
    error: str | None = None
    rule: str | None = None
    """What denied it."""

    @property
    def arguments(self) -> Any:
        return self.given if self.validated is None else self.validated

    def spelt(self, redactor: Redactor) -> str:
        """The arguments without their defaults, for a person who watches."""
        try:
            shown = {name: value for name, value in self.arguments.items() if name in self.given}
            return as_text(plain(shown, redactor.text))
        except ToolError:
            return "{...}"
