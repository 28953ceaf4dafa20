"""Installs packages for a caller who sends `pip install` as a command, and not in a cell."""

import re
import shlex
from collections.abc import Sequence

from fumehood.tools.context import CallContext
from fumehood.tools.gate.call import Failure, GateCall
from fumehood_sandbox.errors import PackageDeniedError
from fumehood_sandbox.guest.pip import split_install

from .session import Session

_DISCARDS_OUTPUT = re.compile(r"(\s*([12&]?> ?/dev/null|2>&1))*")


def pip_requirements(command: str) -> list[str] | None:
    """Return the arguments of a line of shell that is one `pip install`, or None for any other line.

    Options are among them, so that `install` can refuse those that are not harmless.
    """
    found = split_install(command)
    return found[0] if found and _DISCARDS_OUTPUT.fullmatch(found[1]) else None


def install(session: Session, requirements: Sequence[str], context: CallContext) -> str:
    """Install packages, also while a cell runs, and return what pip would print, or raise `PackageError`.

    It passes the gate as the cell `%pip install` would, since a package's code runs in the sandbox.
    """
    if session.gate.restricts_cells:
        code = f"%pip install {shlex.join(requirements)}"
        try:
            session.gate.admit_cell(GateCall("run_code", {"code": code}, context, session))
        except Failure as failure:
            raise PackageDeniedError("pip install", str(failure).removesuffix(".")) from None
    return session.runner.packages.install(requirements, context.cancel)
