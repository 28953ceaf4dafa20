"""What several routes take and give."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ..replies import BINARY_CONTENT

STREAMED: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"itemSchema": {"type": "object"}}}}
}
DOWNLOADED: dict[int | str, dict[str, Any]] = {200: BINARY_CONTENT}
UPLOADED = {"requestBody": BINARY_CONTENT}


class Body(BaseModel):
    """A request's body. A misspelt field is an error, as in the policy."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)
