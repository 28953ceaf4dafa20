"""Calls the JSON services behind `web_search`, `get_weather` and `github_search`."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ValidationError

from fumehood.tools.context import BuiltinContext, ToolError

from . import rules
from .fetch import HttpReply, HttpRequest, send, status_error
from .rules import parse_url

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class JsonService:
    """A JSON API at a URL that the policy names."""

    name: str
    key: str
    """The key in the policy that sets `url`."""
    url: str = field(repr=False)
    context: BuiltinContext
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def get(self, path: str, params: Mapping[str, Any]) -> HttpReply:
        """GET a path under the service's URL. A user and password in that URL are sent as basic auth."""
        base = urlsplit(self.url)
        login, _, host = base.netloc.rpartition("@")
        target = parse_url(f"{base.scheme}://{host}{base.path.rstrip('/')}{path}", params)
        headers = {"accept": "application/json", **rules.headers_for(target.origin, self.context.policy.http)}
        if login:
            headers["authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        return send(
            HttpRequest(target, headers={**headers, **self.headers}, service=target.origin), self.context
        )

    def parse(self, reply: HttpReply, schema: type[Schema], detail: str = "", advice: str = "") -> Schema:
        """Parse a successful reply, or raise a ToolError. `detail` and `advice` explain a failing status."""
        check_url = f"Check {self.key} in the policy."
        if reply.status != 200:
            advice = advice or (check_url if reply.status == 404 else "")
            raise status_error(self.name, reply, self.context, detail, advice)
        try:
            return schema.model_validate_json(reply.content)
        except ValidationError as error:
            first = error.errors()[0]
            problem = (
                f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first["loc"] else "it is other text"
            )
            raise ToolError(
                f"The reply from {reply.target.origin} is not the JSON that {self.name} documents "
                f"({problem}). {check_url}"
            ) from None


def parse_error(reply: HttpReply, schema: type[Schema]) -> Schema:
    """Parse the body of an error. Another body, such as a proxy's page, gives the schema's defaults."""
    try:
        return schema.model_validate_json(reply.content)
    except ValidationError:
        return schema()
