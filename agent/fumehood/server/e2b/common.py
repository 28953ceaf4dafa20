"""The dependencies and the base of bodies that E2B's routes share."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..auth.middleware import CALLER_KEY
from ..services import Services
from .auth import API_KEY, SANDBOX_KEY
from .errors import not_running
from .sandboxes import E2BSandbox, E2BSandboxes


@dataclass(frozen=True)
class SandboxAccess:
    """The sandbox whose token a request carries, and the caller for whom the token stands."""

    caller: Caller
    services: Services
    sandboxes: E2BSandboxes
    sandbox: E2BSandbox

    def check_running(self) -> None:
        """Raise the 502 that the SDKs expect if the sandbox has ended or is paused."""
        has_ended = not self.sandboxes.get(self.sandbox.id)
        if has_ended or self.sandbox.stored.is_paused:
            raise not_running(self.sandbox.id, is_paused=not has_ended)

    @contextlib.asynccontextmanager
    async def using(
        self, cancel: CancellationToken | None = None, *, changes: bool = True
    ) -> AsyncIterator[Session]:
        """Do as `Sandboxes.using`. A failure because the sandbox ended or was paused is reported as that."""
        try:
            await self.sandboxes.auto_resume(self.caller, self.sandbox)
            async with self.services.sandboxes.using(
                self.caller, self.sandbox.id, cancel, changes=changes
            ) as session:
                yield session
        except FumehoodError:
            self.check_running()
            raise


async def _access(request: Request) -> SandboxAccess:
    state, scope = request.app.state, request.scope
    return SandboxAccess(scope[CALLER_KEY], state.services, state.e2b, scope[SANDBOX_KEY])


async def _sandboxes(request: Request) -> object:
    return request.app.state.e2b


async def _key(request: Request) -> object:
    return request.scope[API_KEY]


SandboxDep = Annotated[SandboxAccess, Depends(_access)]
SandboxesDep = Annotated[E2BSandboxes, Depends(_sandboxes)]
KeyDep = Annotated[str, Depends(_key)]


class Message(BaseModel):
    """A body with names in camel case. Unknown members are ignored, since each SDK version has its own."""

    model_config = ConfigDict(alias_generator=to_camel)


def format_time(seconds: float) -> str:
    """Return a Unix time as RFC 3339."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
