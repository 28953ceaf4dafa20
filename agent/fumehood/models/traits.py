"""Stores what was learnt about each model, so that later conversations need not fail to learn it again."""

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
"""Traits expire, since servers are upgraded and an observation may have been chance."""


class ModelTraits(BaseModel):
    """The abilities and quirks of a model at an endpoint."""

    model_config = ConfigDict(frozen=True)

    needs_responses: bool = False
    """The model takes tools only over the Responses API."""
    needs_fences: bool = False
    calls_tools: bool = False
    """The model has made a proper call, so a code block in a reply does not mean that it cannot."""
    takes_grammar: bool = False
    """The server is llama.cpp, which can hold a reply to a grammar."""
    guesses: bool = False
    """The model has answered about data without running code."""
    context_window: int | None = None
    refused: tuple[str, ...] = ()
    """The optional parts of a request that the server does not take."""


class _TraitsEntry(BaseModel):
    """The stored traits of one endpoint."""

    traits: ModelTraits
    expires: float


class _TraitsFile(BaseModel):
    """The stored file of traits."""

    endpoints: dict[str, _TraitsEntry] = {}


def key_of(endpoint: Endpoint) -> str:
    """Return a hash that identifies a model at an endpoint without naming either."""
    return hashlib.sha256(ascii([endpoint.base_url, endpoint.model, endpoint.api]).encode()).hexdigest()[:16]


def load(endpoint: Endpoint) -> ModelTraits:
    """Return the stored traits of an endpoint, or the defaults if they are missing or expired."""
    with _warn_on_store_error():
        entry = (_file().read() or _TraitsFile()).endpoints.get(key_of(endpoint))
        if entry and entry.expires > time.time():
            return entry.traits
    return ModelTraits()


def save(endpoint: Endpoint, traits: ModelTraits) -> None:
    """Store the traits of an endpoint, and drop expired entries."""
    file, now = _file(), time.time()
    with _warn_on_store_error(), file.locked() as stored:
        entries = {
            key: each for key, each in (stored or _TraitsFile()).endpoints.items() if each.expires > now
        }
        entries[key_of(endpoint)] = _TraitsEntry(traits=traits, expires=now + _LIFETIME)
        file.write(_TraitsFile(endpoints=entries))


def _file() -> StoredJson[_TraitsFile]:
    return StoredJson(paths.home() / "endpoints.json", _TraitsFile, version=1, remedy="Delete it.")


@contextlib.contextmanager
def _warn_on_store_error() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        notice_once(f"What is learnt about the model will not be remembered. {error}")
