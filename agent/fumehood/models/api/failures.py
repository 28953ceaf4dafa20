"""Classifies failed requests, and words the error that the user sees for each kind."""

import json
import math
import re
from typing import Literal
from urllib.parse import unquote, urlsplit

from fumehood_sandbox.errors import ModelError

from ..settings import Endpoint
from .adapter import as_object, as_text

FailureKind = Literal[
    "unreachable", "not_an_api", "key", "not_found", "quota", "refused", "no_tools", "too_long",
    "cut", "needs_responses", "stale", "rate", "day", "busy", "bad_call", "broken", "silent", "empty",
]  # fmt: skip

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum (model|allowed) length|range of input length"
    r"|(prompt|input) is too long|input token count.*exceeds|no user query found in messages",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|balance)|exceeded your current quota|arrearage|credit balance|limit: 0\b"
    r"|free (allocated )?quota|FreeTierOnly|(spend|usage)_limit_exceeded",
    re.IGNORECASE,
)
# Qwen and Gemini report a limit for each minute in the words that OpenAI uses for no credit.
_PER_MINUTE = re.compile(
    r"token-limit|model-studio|aliyun|(?<!free )allocated quota|RESOURCE_EXHAUSTED"
    r"|per.?minute|retry( in|Delay)",
    re.IGNORECASE,
)
_PERMANENT = re.compile(r"limit: 0\b|free (allocated )?quota|arrearage", re.IGNORECASE)
_DELAY = re.compile(r"(?:(?:retry|try again) in |retryDelay\W{1,8})(\d{1,9}(?:\.\d+)?)s", re.IGNORECASE)
# These identify the kind of failure, whatever the HTTP status.
_KIND_PATTERNS: dict[FailureKind, re.Pattern[str]] = {
    "needs_responses": re.compile(
        r"(use|only (supported |available )?in)( the)? (/?v1/responses|Responses API)"
    ),
    "stale": re.compile(
        r"invalid_encrypted_content|encrypted content.{0,200}could not be|invalid \W?signature\W? in", re.I
    ),
    "bad_call": re.compile(r"tool_use_failed|Failed to call a function"),
    "no_tools": re.compile(
        r"not support (tools|tool use|tool call|function call)|enable-auto-tool-choice|requires --jinja"
        r"|unsupported param: tools|cannot use tools with stream|endpoints found that support tool use"
        r"|(tools|tool use|tool calling|function calling) (is|are) not (supported|enabled)",
        re.IGNORECASE,
    ),
}
_MASKED_KEY = re.compile(r"[\w-]*\*{3,}[\w-]*")
_MAX_DETAIL_CHARS = 400
_WORD = re.compile(r"""[^\s"'(),;<>{}]+""")
# A gateway may quote the addresses behind it, so any URL, path or IP address is hidden too.
_ANY_ADDRESS = r"://|^/\w|\d{1,3}(?:\.\d{1,3}){3}|[\da-f]::|::[\da-f]|[a-z\]]:\d{2,5}(?![\w.])"
_COMMON_PARTS = re.compile(r"v\d\w*|api|www|openai|chat|models?|\d{0,3}")

# For each kind of failure: what happened, and how to fix it.
_MESSAGES: dict[FailureKind, tuple[str, str]] = {
    "unreachable": ("Cannot reach {url}", "Check the base URL, and that the server is running."),
    "not_an_api": ("{url} does not answer like an OpenAI-compatible API", "The base URL often ends in /v1."),
    "key": (
        "{url} {key_problem}",
        "Run `fumehood setup`, or set OPENAI_API_KEY (which comes before a saved key).",
    ),
    "not_found": (
        "{url} does not serve the model {model!r} over the {api} API",
        "Check the model's name and the base URL, which often ends in /v1, or run `fumehood setup`.",
    ),
    "quota": ("The account at {url} is out of credit", "Top it up, or choose another model."),
    "refused": ("{url} refused the request", "Check the model's name and options."),
    "no_tools": ("The model {model!r} cannot call tools", 'Set model.api = "fenced" in the policy.'),
    "too_long": (
        "The request does not fit the context window of {model!r}, even without its history",
        "Shorten the question and instructions, or give the model a larger window.",
    ),
    "cut": (
        "{url} read only part of the request, so its context window is too small",
        "Raise it (for Ollama, with OLLAMA_CONTEXT_LENGTH=16384), then run `fumehood setup` again.",
    ),
    "needs_responses": ("{url} takes tools only over the Responses API", "Check the base URL."),
    "stale": ("{url} refused the model's earlier reasoning", "Start a new conversation."),
    "rate": ("{url} limits how fast it may be asked", "Try again in a minute, or raise the account's limit."),
    "day": ("Today's quota at {url} is used up", "Try again tomorrow, or raise the account's limit."),
    "bad_call": ("The model {model!r} wrote a malformed call", "Ask again, or choose another model."),
    "busy": ("{url} is busy or failing", "Try again later."),
    "broken": ("The reply from {url} broke off", "Try again later."),
    "silent": ("{url} stayed silent for too long", "For a slow model, raise model.timeout in the policy."),
    "empty": (
        "The model {model!r} gave an empty reply",
        "Ask again, allow it more output tokens, or choose another model.",
    ),
}
# What a server's callers can do. The other fixes are for whoever chose the model.
_CALLERS_FIXES: dict[FailureKind, str] = {
    "too_long": "Shorten the question.",
    "stale": "Start a new conversation.",
    "rate": "Try again in a minute.",
    "day": "Try again tomorrow.",
    **dict.fromkeys(("bad_call", "empty"), "Ask again."),
    **dict.fromkeys(("busy", "broken", "silent"), "Try again later."),
}
_PROVIDER_ADVICE = {
    ("key", r"//dashscope\."): "A key from outside mainland China needs the provider qwen-intl.",
    ("key", r"//dashscope-intl\."): "A key from mainland China needs the provider qwen.",
    ("not_found", r"\.azure\.com"): (
        "Azure's base URL ends in /openai/v1, and the model is a deployment's name."
    ),
    ("refused", r"//api\.deepseek\.com"): "DeepSeek has retired older names in favour of deepseek-flash.",
}


class EndpointError(ModelError):
    """A request to the model has failed for good."""

    for_callers = ""
    """The message without the endpoint's address, for those who use the model through a server."""


class RequestFailure(Exception):
    """One failed attempt. `detail` may quote the API key, so show users only `describe` or `error`."""

    def __init__(self, kind: FailureKind, detail: str = "", *, wait: float | None = None) -> None:
        super().__init__(kind)
        self.kind, self.detail, self.wait = kind, detail, wait

    def describe(self, endpoint: Endpoint, *, with_address: bool = False) -> str:
        """Return what went wrong, with the server's own message but without the API key."""
        url = endpoint.base_url if with_address else "the model's endpoint"
        what = _MESSAGES[self.kind][0].format(
            url="the built-in model" if endpoint.is_local else url,
            model=endpoint.model,
            api="Responses" if endpoint.api == "responses" else "Chat Completions",
            key_problem="refused the API key" if endpoint.api_key else "needs an API key",
        )
        detail = self.detail.replace(endpoint.api_key, "***") if endpoint.api_key else self.detail
        detail = "".join(filter(str.isprintable, " ".join(detail[: 10 * _MAX_DETAIL_CHARS].split())))
        detail = detail if with_address else hide_addresses(detail, endpoint.base_url)
        detail = _MASKED_KEY.sub("***", detail)[:_MAX_DETAIL_CHARS].rstrip(".")
        what = re.sub("^the ", "The ", what)
        return f"{what} ({detail})" if detail else what

    def error(self, endpoint: Endpoint, tries: int = 1) -> EndpointError:
        """Return the error to raise to the user, which also names the fix."""
        tried = f" Tried {tries} times." if tries > 1 else ""
        error = EndpointError(f"{self.describe(endpoint, with_address=True)}.{tried} {self._fix(endpoint)}")
        fix = _CALLERS_FIXES.get(self.kind, "The server's operator can mend this.")
        error.for_callers = f"{self.describe(endpoint)}.{tried} {fix}"
        return error

    def _fix(self, endpoint: Endpoint) -> str:
        if endpoint.is_local and self.kind in ("unreachable", "broken"):
            return "It may have run out of memory. Close other programs, or choose a smaller model."
        advice = [(host, text) for (kind, host), text in _PROVIDER_ADVICE.items() if kind == self.kind]
        known = [text for host, text in advice if re.search(host, endpoint.base_url)]
        return " ".join([*known, _MESSAGES[self.kind][1]])


def hide_addresses(text: str, base_url: str) -> str:
    """Replace each word of a provider's message that holds an address, or a part of this endpoint's."""
    url = urlsplit(base_url.lower())
    host = url.hostname or ""
    names = [host, host.partition(".")[0], *unquote(url.path if host else "").split("/")]
    own = [name for name in names if not _COMMON_PARTS.fullmatch(name)] + [str(url.port)] * bool(url.port)
    pattern = re.compile("|".join([_ANY_ADDRESS, *(rf"(?<!\w){re.escape(name)}(?!\w)" for name in own)]))

    def hidden(word: re.Match[str]) -> str:
        return "[address]" if pattern.search(unquote(word[0]).replace("\\", "").lower()) else word[0]

    return _WORD.sub(hidden, text)


def classify(status: int | None, body: object, wait: float | None = None) -> RequestFailure:
    """Classify an error by its wording first, as servers disagree on statuses. A stream has no `status`."""
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    detail = _error_message(body) or ("" if body is None else text)
    if status:
        is_page = detail.lstrip().startswith("<") and "<html" in detail.lower()
        detail = f"HTTP {status}: {detail}" if detail and not is_page else f"HTTP {status}"
    if status == 401:
        # Its text quotes part of the key, and says nothing more.
        return RequestFailure("key", "HTTP 401")
    if status == 429 and not _PERMANENT.search(text):
        if "PerDay" in text:
            return RequestFailure("day", detail)
        if _PER_MINUTE.search(text) or not _NO_CREDIT.search(text):
            if wait is None and (delay := _DELAY.search(text)):
                wait = math.ceil(float(delay[1]))
            return RequestFailure("rate", detail, wait=wait)
    if status == 402 or _NO_CREDIT.search(text):
        return RequestFailure("quota", detail)
    if kind := next((kind for kind, pattern in _KIND_PATTERNS.items() if pattern.search(text)), None):
        return RequestFailure(kind, detail)
    if status == 413 or _TOO_LONG.search(text):
        return RequestFailure("too_long", detail)
    if status is None or status in (408, 409) or status >= 500:
        return RequestFailure("busy", detail, wait=wait)
    if "tool_choice" in text:
        # OpenRouter's status for this is 404.
        return RequestFailure("refused", detail)
    kinds: dict[int, FailureKind] = {403: "key", 404: "not_found", 405: "not_an_api"}
    return RequestFailure(kinds.get(status, "refused"), detail)


def _error_message(body: object) -> str:
    """Return an error's message. Gemini wraps it in a list, and OpenRouter adds `metadata.raw`."""
    error = as_object(body[0] if isinstance(body, list) and body else body)
    error = as_object(error.get("error")) or error
    raw = as_object(error.get("metadata")).get("raw") or ""
    parts = [as_text(error.get("message")), raw if isinstance(raw, str) else json.dumps(raw)]
    return ": ".join(filter(None, parts))
