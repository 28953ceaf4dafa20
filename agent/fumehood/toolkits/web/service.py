"""A JSON service at an address that the policy names."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ValidationError

from fumehood.tools.context import BuiltinContext, ToolError

from . import rules
from .exchange import Reply, Request
from .fetch import refusal, send
from .urls import target_of

_Shape = TypeVar("_Shape", bound=BaseModel)


@dataclass(frozen=True)
class Service:
    name: str
    key: str
    """The policy's key for `url`."""
    url: str = field(repr=False)
    context: BuiltinContext
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def get(self, path: str, params: Mapping[str, Any]) -> Reply:
        base = urlsplit(self.url)
        login, _, host = base.netloc.rpartition("@")
        target = target_of(f"{base.scheme}://{host}{base.path.rstrip('/')}{path}", params)
        headers = {"accept": "application/json", **rules.headers_for(target.origin, self.context.policy.http)}
        if login:
            headers["authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        return send(Request(target, headers={**headers, **self.headers}, service=target.origin), self.context)

    def read(self, reply: Reply, shape: type[_Shape]) -> _Shape:
        try:
            return shape.model_validate_json(reply.content)
        except ValidationError as error:
            fault = error.errors()[0]
            problem = (
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault["loc"] else "it is other text"
            )
            raise ToolError(
                f"The reply from {reply.target.origin} is not the JSON that {self.name} documents "
                f"({problem}). Check {self.key} in the policy."
            ) from None

    def refusal(self, reply: Reply, detail: str = "", advice: str = "") -> ToolError:
        if not advice and reply.status == 404:
            advice = f"Check {self.key} in the policy."
        return refusal(self.name, reply, self.context, detail, advice)


def fault_in(reply: Reply, shape: type[_Shape]) -> _Shape:
    """A service's error, or the shape's defaults if something in front of the service answered."""
    with contextlib.suppress(ValidationError):
        return shape.model_validate_json(reply.content)
    return shape()
