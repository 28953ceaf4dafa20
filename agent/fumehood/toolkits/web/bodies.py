"""What `http_post` sends, and what it and `http_get` make of a reply."""

import json
from email.message import Message
from typing import Any

import httpx2
import webencodings  # type: ignore[import-untyped]

from fumehood.tools.context import ToolError
from fumehood.tools.result import from_json

from .fetch import Fetched


def request_body(data: Any, form: dict[str, Any] | None, text: str | None) -> tuple[bytes, str]:
    """With its content type."""
    if sum(each is not None for each in (data, form, text)) > 1:
        raise ToolError("Give only one of json, form and text.")
    try:
        if data is not None:
            return json.dumps(data, ensure_ascii=False, allow_nan=False).encode(), "application/json"
        if form is not None:
            return str(httpx2.QueryParams(form)).encode(), "application/x-www-form-urlencoded"
        return (text or "").encode(), "text/plain; charset=utf-8"
    except ValueError as error:
        raise ToolError(f"The body cannot be sent: {error}.") from None


def check_encoding(label: str | None) -> None:
    if label and not (label.isascii() and webencodings.lookup(label)):
        raise ToolError(f'The encoding {label[:40]!r} is unknown. Give one such as "utf-8" or "gb18030".')


def result_of(fetched: Fetched, form: str, encoding: str | None) -> dict[str, Any]:
    body: Any = fetched.content if form == "base64" else _text(fetched, encoding)
    if form == "json":
        try:
            body = from_json(body) if body else None
        except (ValueError, RecursionError) as error:
            raise ToolError(f'{_answered(fetched)} is not JSON ({error}). Use format="text".') from None
    return {"url": fetched.url, "status": fetched.status, "content_type": fetched.content_type, "body": body}


def _text(fetched: Fetched, encoding: str | None) -> str:
    header = Message()
    header["content-type"] = fetched.content_type
    label = encoding or header.get_content_charset() or "utf-8"
    try:
        return str(webencodings.decode(fetched.content, label, errors="strict")[0])
    except (LookupError, UnicodeError):
        raise ToolError(
            f"{_answered(fetched)} is not {label[:40]} text. "
            'Give its encoding, such as encoding="gb18030", or use format="base64" for a binary file.'
        ) from None


def _answered(fetched: Fetched) -> str:
    kind = fetched.content_type[:80] or "of no stated type"
    return f"The request succeeded (HTTP {fetched.status}), but the reply ({kind})"
