"""Errors in words for a remote caller. The library's own name the host's paths and commands."""

import contextlib
import re
from collections.abc import Iterator

from fumehood.agent.output_type import MisfitError
from fumehood.store.conversation import InUseError, NotStoredError, RecordError
from fumehood_sandbox.errors import FileDeniedError, FumehoodError, ModelError, UsageError
from fumehood_sandbox.log import notice

from ..errors import ApiError, api_error_of

_FOR_THE_OPERATOR = re.compile(r"`fumehood |OPENAI_|FUMEHOOD_")
_BETWEEN_SENTENCES = re.compile(r"(?<=\.) ")


def not_found(id: str) -> ApiError:
    message = f"You have no conversation {id!r:.60}. It may have been deleted, or expired. Start a new one."
    return ApiError(404, "not_found", message)


def not_stored() -> ApiError:
    return ApiError(507, "disk", "The server cannot write to its disk. Its log tells the operator why.")


def translate(error: FumehoodError) -> ApiError:
    if isinstance(error, ApiError | FileDeniedError) or not isinstance(error, UsageError | ModelError):
        return api_error_of(error)
    if isinstance(error, MisfitError):
        # The caller can mend this, and its words may quote their data, so it stays out of the log.
        return ApiError(422, "output", str(error))
    notice(str(error))
    match error:
        case ModelError():
            sentences = _BETWEEN_SENTENCES.split(str(error))
            told = [each for each in sentences if not _FOR_THE_OPERATOR.search(each)]
            advice = [] if told == sentences else ["The server's operator can mend this."]
            return ApiError(502, "model", " ".join(told + advice))
        case NotStoredError():
            return not_stored()
        case InUseError():
            return ApiError(409, "busy", "Another process holds this conversation. Try again.", retry_after=5)
        case RecordError():
            message = "This conversation cannot be opened. Delete it, or ask the operator to restore it."
            return ApiError(409, "damaged", message)
    return ApiError(503, "unavailable", "The server cannot do this now. Its log tells the operator why.")


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except FumehoodError as error:
        raise translate(error) from None
