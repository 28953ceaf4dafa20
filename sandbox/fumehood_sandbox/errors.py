"""The exceptions that fumehood raises. A failing cell raises none of them: it returns a `Result`."""


class FumehoodError(Exception):
    """The base class of every error that fumehood raises. `str(error)` names the cause and the fix."""


class UsageError(FumehoodError):
    """The caller must change something: an argument, a setting, or the order of calls."""


class PolicyError(UsageError):
    """The policy cannot be read or is not valid. The message names the file or the key."""


class FileError(UsageError):
    """An input or output file is missing or unreadable, or its name clashes with another file's."""


class FileDeniedError(FileError):
    """The policy does not allow a file into the sandbox. The message names the rule."""


class SnapshotError(FileError):
    """A snapshot cannot be made or loaded, for example because it is damaged or has other libraries."""


class SnapshotDeniedError(SnapshotError):
    """A snapshot is another caller's, or holds something that the policy no longer allows."""


class SnapshotTooLargeError(SnapshotError):
    """A snapshot would be larger than there is room for."""


class PackageError(UsageError):
    """A package cannot be installed, for example because it has no wheel or conflicts with another."""


class PackageDeniedError(PackageError):
    """The policy does not allow a package, or an option of pip. `rule` names the key."""

    def __init__(self, subject: str, rule: str, advice: str = "") -> None:
        super().__init__(f"{subject} is denied: {rule}. {advice}".strip())
        self.subject, self.rule = subject, rule


class SandboxError(FumehoodError):
    """The sandbox cannot be built, started or reached, for example because Docker is not running."""


class ModelError(FumehoodError):
    """No model is configured, or the model cannot be reached or refuses the request."""
