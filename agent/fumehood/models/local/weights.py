"""Finds the GGUF file that a model's name stands for, and downloads it from Hugging Face."""

import contextlib
import hashlib
import re
import shutil
from pathlib import Path

import filelock
import httpx2
import huggingface_hub
import psutil
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from fumehood_sandbox import paths
from fumehood_sandbox.errors import ModelError, UsageError
from fumehood_sandbox.log import notice
from fumehood_sandbox.units import format_size

_GIB = 2**30
# The default models, by the least memory that also leaves room for a sandbox and a desktop.
# A 16 GB machine reports under 16 GiB.
_DEFAULTS = {
    44 * _GIB: "unsloth/Qwen3.6-35B-A3B-GGUF/Qwen3.6-35B-A3B-UD-Q4_K_M.gguf",
    15 * _GIB: "unsloth/Qwen3.5-9B-GGUF/Qwen3.5-9B-Q4_K_M.gguf",
    0: "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf",
}
_WORKING_MEMORY = _GIB
"""The memory that the context and the buffers need, in addition to the weights."""
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.-]*/)*\w[\w.+-]*\.gguf)", re.ASCII)
_USE_OWN_FILE = "name a file that you have, as in --model local:model.gguf"


def find(model: str) -> Path:
    """Return the file for `local`, `local:FILE` or `local:OWNER/REPOSITORY/FILE`, downloading it once."""
    name = model.removeprefix("local:") if model != "local" else default()
    path = Path(name).expanduser()
    if not path.exists():
        if not (parts := _ON_THE_HUB.fullmatch(name)):
            raise UsageError(
                f"There is no file {name!r}. Name a GGUF file as local:model.gguf, or one on Hugging Face "
                "as local:OWNER/REPOSITORY/FILE.gguf."
            )
        if not (path := paths.cache() / "models" / name).exists():
            _download(parts[1], parts[2], path)
    _check_format(path)
    _check_memory(path.name, path.stat().st_size)
    return path.resolve()


def default() -> str:
    """Return the best model that suits this machine's memory."""
    memory = min(psutil.virtual_memory().total, _container_limit())
    return next(name for least, name in _DEFAULTS.items() if memory >= least)


def _container_limit() -> float:
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            return int(Path(path).read_bytes())
    return float("inf")


def _check_format(path: Path) -> None:
    try:
        with path.open("rb") as file:
            is_gguf = file.read(4) == b"GGUF"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a GGUF file.") from None
    if not is_gguf:
        raise UsageError(f"{path} is not a GGUF file. Download the model in that format.")


def _check_memory(name: str, size: int) -> None:
    free, needed = min(psutil.virtual_memory().available, _container_limit()), size + _WORKING_MEMORY
    if needed > free:
        smallest = _DEFAULTS[0]
        other = "" if smallest.endswith(name) else f", such as --model local:{smallest}"
        raise ModelError(
            f"{name} needs about {format_size(needed)} of memory, and {format_size(free)} is free. "
            f"Close other programs, or choose a smaller model{other}."
        )


def _download(repository: str, name: str, path: Path) -> None:
    # hf_hub_download is not used, because it throws a partial file away and checks no hash.
    try:
        url = huggingface_hub.hf_hub_url(repository, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():
                _fetch(url, path)
    except HfHubHTTPError as error:
        raise ModelError(
            f"Hugging Face did not give out {repository}/{name} (HTTP {error.response.status_code}). Check "
            f"the name; for a gated model set HF_TOKEN; for a mirror set HF_ENDPOINT; or {_USE_OWN_FILE}."
        ) from None
    except (httpx2.HTTPError, OSError, ValueError) as error:
        raise ModelError(
            f"The download of {name} failed ({error or type(error).__name__}). Run the same command to "
            f"resume it. Where Hugging Face is out of reach, set HF_ENDPOINT to a mirror, or {_USE_OWN_FILE}."
        ) from None


def _fetch(url: str, path: Path) -> None:
    remote = huggingface_hub.get_hf_file_metadata(url)
    if not remote.size:
        raise ValueError("the server did not tell its size")
    _check_memory(path.name, remote.size)
    partial = Path(f"{path}.part")
    done = partial.stat().st_size if partial.exists() else 0
    done = done if done <= remote.size else 0
    if remote.size - done > (free := shutil.disk_usage(path.parent).free):
        raise ModelError(
            f"{path.name} needs {format_size(remote.size - done)} of disk, and {path.parent} has "
            f"{format_size(free)} free. Make room, or set FUMEHOOD_CACHE to a folder on another disk."
        )
    resuming = f", resuming after {format_size(done)}" if done else ""
    notice(f"Downloading {path.name} ({format_size(remote.size)}) to {path.parent}{resuming}.")
    with partial.open("r+b" if done else "w+b") as file:
        file.seek(done)
        headers, size = build_hf_headers(), remote.size
        http_get(
            url, file, resume_size=done, headers=headers, expected_size=size, displayed_filename=path.name
        )
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # The hub's tag for a large file is its SHA-256.
    if len(remote.etag or "") == len(digest) and remote.etag != digest:
        partial.unlink()
        raise ModelError(f"{path.name} arrived damaged, and was deleted. Run the same command to try again.")
    partial.replace(path)
