"""The caller of a request, as the guard has established it."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from fumehood.policy.caller import Caller

SCOPE_KEY = "fumehood.caller"
"""Where the guard leaves the `Caller` in the ASGI scope."""

# Only describes the scheme in OpenAPI. The guard has checked it already.
_BEARER = HTTPBearer(auto_error=False, description="A key from `fumehood keys add`.")


async def _caller(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
    caller: Caller = request.scope[SCOPE_KEY]
    return caller


Calling = Annotated[Caller, Depends(_caller)]
