"""Stores the whole of the tables that a cell displayed only in part, for the grid."""

from collections.abc import Callable

from fumehood.session.session import Session
from fumehood.store.writer import ConversationWriter
from fumehood_sandbox.result import Result


class TableKeeper:
    """Fetches a cell's tables from the sandbox in the background, while the model reads its result."""

    def __init__(self, writer: ConversationWriter, session: Session, room: Callable[[], int] | None) -> None:
        self._writer, self._session, self._room = writer, session, room

    def keep(self, cell: int, result: Result) -> None:
        """Begin to store the tables of the cell with this number, which has just ended."""

    def wait(self) -> None:
        """Wait until they are stored. The next cell makes the sandbox forget them."""
