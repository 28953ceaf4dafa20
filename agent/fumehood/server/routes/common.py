"""The dependencies and schemas that several routes use."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from fumehood.policy.caller import Caller
from fumehood_sandbox.result import File

from ..auth.middleware import CALLER_KEY
from ..conversations.manager import Conversations
from ..projects import ServedProjects
from ..responses import BINARY
from ..services import Services

# These only describe requests and replies in OpenAPI. AuthMiddleware has already checked the key.
_BEARER = HTTPBearer(auto_error=False, description="A key from `fumehood keys add`.")
_BINARY_CONTENT = {"content": {BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_Responses = dict[int | str, dict[str, Any]]
STREAMED: _Responses = {200: {"content": {"text/event-stream": {"itemSchema": {"type": "object"}}}}}
DOWNLOADED: _Responses = {200: _BINARY_CONTENT}
UPLOADED = {"requestBody": _BINARY_CONTENT}


async def _caller(request: Request, _: Annotated[object, Depends(_BEARER)]) -> object:
    return request.scope[CALLER_KEY]


async def _services(request: Request) -> object:
    return request.app.state.services


async def _conversations(request: Request) -> object:
    return request.app.state.conversations


async def _projects(request: Request) -> object:
    return request.app.state.services.projects


CallerDep = Annotated[Caller, Depends(_caller)]
ServicesDep = Annotated[Services, Depends(_services)]
ConversationsDep = Annotated[Conversations, Depends(_conversations)]
ProjectsDep = Annotated[ServedProjects, Depends(_projects)]


class Body(BaseModel):
    """A request's body. A misspelt field is an error, as in the policy."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


@dataclass
class Files:
    """The files of a sandbox or a conversation."""

    inputs: list[File]
    outputs: list[File]
