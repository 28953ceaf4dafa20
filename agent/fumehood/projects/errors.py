"""The refusals that a project gives. Their messages name nothing of the host, so any caller may read them."""

from fumehood_sandbox.errors import FumehoodError, UsageError


class NotFoundError(UsageError):
    """There is no such thing, or none that the caller may know of."""


class ForbiddenError(UsageError):
    """The caller's level in the project, or their role, does not allow this."""


class ConflictError(UsageError):
    """A name is taken, or someone else has changed the thing meanwhile."""


class QuotaError(UsageError):
    """The change does not fit the caller's storage quota."""


class StorageError(FumehoodError):
    """The database or the folder of contents cannot be used. Only the operator should read the message."""
