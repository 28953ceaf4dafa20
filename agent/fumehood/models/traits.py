"""What was learnt about a model at an endpoint. It is stored, so that a lesson is paid for once."""

import contextlib
import hashlib
import time
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox import paths
from fumehood_sandbox.log import notice_once

from .settings import Endpoint

_LIFETIME = 7 * 86400
"""Servers are upgraded, and a lesson may have been chance."""


class Traits(BaseModel):
    model_config = ConfigDict(frozen=True)

    needs_responses: bool = False
    """It takes tools only over the Responses API."""
    needs_fences: bool = False
    calls_tools: bool = False
    """It has made a proper call, so a block of code in a reply is no sign that it cannot."""
    takes_grammar: bool = False
    """The server is llama.cpp, which can hold a reply to a grammar."""
    guesses: bool = False
    """It has answered about data without running code."""
    context_window: int | None = None
    refused: tuple[str, ...] = ()
    """The optional parts of a request that the server does not take."""


class _Entry(BaseModel):
    traits: Traits
    expires: float


class _File(BaseModel):
    endpoints: dict[str, _Entry] = {}


def key_of(endpoint: Endpoint) -> str:
    """Identify a model at an endpoint, without naming either."""
    return hashlib.sha256(ascii([endpoint.base_url, endpoint.model, endpoint.api]).encode()).hexdigest()[:16]


def load(endpoint: Endpoint) -> Traits:
    with _optional():
        entry = (_file().read() or _File()).endpoints.get(key_of(endpoint))
        if entry and entry.expires > time.time():
            return entry.traits
    return Traits()


def save(endpoint: Endpoint, traits: Traits) -> None:
    file, now = _file(), time.time()
    with _optional(), file.locked() as stored:
        entries = {key: each for key, each in (stored or _File()).endpoints.items() if each.expires > now}
        entries[key_of(endpoint)] = _Entry(traits=traits, expires=now + _LIFETIME)
        file.write(_File(endpoints=entries))


def _file() -> StoredJson[_File]:
    return StoredJson(paths.home() / "endpoints.json", _File, version=1, remedy="Delete it.")


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        notice_once(f"What is learnt about the model will not be remembered. {error}")
