"""Gets vectors from an OpenAI-compatible endpoint. They are kept at length 1, as little-endian float32."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from fumehood.models.api.failures import hide_addresses
from fumehood.policy.sections.knowledge import EmbeddingsSection
from fumehood_sandbox.errors import ModelError

# The vector of this text tells models apart, since some servers answer to any name.
# The text is part of the stored format.
PROBE = "Which model turns this sentence into numbers?"
_SAME_MODEL = 0.98
_QUOTED_CHARS = 300


class TextRefusedError(ModelError):
    """The endpoint works, but not for this text."""


class _Embedding(BaseModel):
    """One vector in the endpoint's reply."""

    index: int = 0
    embedding: Annotated[list[FiniteFloat], Field(min_length=1)]


class _EmbeddingsReply(BaseModel):
    """The reply of an embeddings endpoint."""

    data: list[_Embedding]


class Embedder:
    """A client of the embeddings endpoint, which redacts each text before it is sent."""

    def __init__(self, settings: EmbeddingsSection, redact: Callable[[str], str]) -> None:
        import openai

        self.settings, self._redact = settings, redact
        self._width = 0
        is_local = urlsplit(settings.base_url).hostname in ("localhost", "127.0.0.1", "::1")
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            # Given no key, the client would take the chat model's from the environment.
            api_key=settings.api_key or "none",
            timeout=settings.timeout,
            # A redirect would take the text to an endpoint that nobody chose; a proxy cannot reach loopback.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local),
        )

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def probe(self) -> bytes:
        """Return the vector of `PROBE`, which identifies the model."""
        return self._request([PROBE])[0]

    def served_models(self, models: Iterable[tuple[int, str, bytes]], probe: bytes) -> set[int]:
        """Return the ids of those of an index's models that the endpoint serves now."""
        similarity = similarity_to(probe)
        return {
            number
            for number, name, stored in models
            if name == self.settings.model
            and (stored == probe or (len(stored) == len(probe) and similarity(stored) >= _SAME_MODEL))
        }

    def embed(self, texts: Sequence[str], on_batch: Callable[[int], None] = lambda done: None) -> list[bytes]:
        """Return a vector for each text. Before each batch, `on_batch` is told how many are done."""
        vectors: list[bytes] = []
        while batch := texts[len(vectors) : len(vectors) + self.settings.batch_size]:
            on_batch(len(vectors))
            vectors += self._request([self._redact(text).encode(errors="replace").decode() for text in batch])
        return vectors

    def _request(self, texts: list[str]) -> list[bytes]:
        import openai

        body = {"model": self.settings.model, "input": texts, "encoding_format": "float"}
        try:
            reply = self._client.post("/embeddings", body=body, cast_to=bytes)
            items = _EmbeddingsReply.model_validate_json(reply).data
        except openai.APIStatusError as error:
            raise self._refusal(error.status_code, error.body, texts != [PROBE]) from None
        except openai.APITimeoutError:
            raise self._error("stayed silent", "Raise knowledge.embeddings.timeout") from None
        except openai.APIError:
            raise self._error("cannot be reached", "Check that its server is running") from None
        except ValidationError:
            items = []
        self._width = self._width or (len(items[0].embedding) if items else 0)
        if len(items) != len(texts) or any(len(item.embedding) != self._width for item in items):
            fix = "Check knowledge.embeddings.base_url, which often ends in /v1"
            raise self._error("did not answer with one vector of one size for each text", fix)
        return [_packed(item.embedding) for item in sorted(items, key=lambda item: item.index)]

    def _refusal(self, status: int, body: object, sent_text: bool) -> ModelError:
        if status in (401, 403):  # The reply may quote part of the key.
            return self._error(f"answered HTTP {status}", "Check knowledge.embeddings.api_key")
        said = str(body.get("message", body) if isinstance(body, dict) else body or "")
        said = said.replace(self.settings.api_key, "***") if self.settings.api_key else said
        said = hide_addresses(said[: 10 * _QUOTED_CHARS], self.settings.base_url)
        what = f"answered HTTP {status} ({' '.join(said[:_QUOTED_CHARS].split())})".removesuffix(" ()")
        if status in (400, 413, 422) and sent_text:
            fix = "Lower the chunk size or knowledge.embeddings.batch_size"
            return self._error(what, fix, TextRefusedError)
        is_busy = status == 429 or status >= 500
        fix = "Try again later" if is_busy else "Check knowledge.embeddings.model and base_url"
        return self._error(what, fix)

    def _error(self, what: str, fix: str, kind: type[ModelError] = ModelError) -> ModelError:
        # It names no address, since a server's callers read it, and the policy has only one.
        return kind(f"The embeddings endpoint {what}. {fix}.")


def similarity_to(vector: bytes) -> Callable[[bytes], float]:
    """Return a function for the cosine with `vector`. It uses `math.dist`, which loops in C."""
    unpack = struct.Struct(f"<{len(vector) // 4}f").unpack
    fixed = unpack(vector)

    def cosine(other: bytes) -> float:
        numbers = unpack(other)
        return 1 - math.dist(fixed, numbers) ** 2 / 2 if any(fixed) and any(numbers) else 0.0

    return cosine


def _packed(numbers: list[float]) -> bytes:
    length = math.hypot(*numbers) or 1.0
    return struct.pack(f"<{len(numbers)}f", *(number / length for number in numbers))
