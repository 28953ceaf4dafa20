"""Runs the built-in model: a GGUF file, served by llama.cpp.

It has a process of its own, so that a crash or an out-of-memory kill does not take the conversations with it.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from importlib.util import find_spec
from pathlib import Path

from fumehood.policy import ModelSection
from fumehood_sandbox.errors import ModelError, UsageError

_DEFAULT_WINDOW = 16_384
_engines: dict[tuple[str, int], "LocalEngine"] = {}
_starting = threading.Lock()
_PROGRAM = Path(__file__).with_name("process.py")
_MAX_SOCKET_FOLDER_BYTES = 70
"""A socket's whole path must fit in about 100 bytes."""


class LocalEngine:
    """A loaded model, served with a random key on a private socket, or on Windows on a loopback port."""

    def __init__(self, weights: Path, window: int) -> None:
        self.key = secrets.token_hex(32)
        with contextlib.ExitStack() as parts:
            self.socket = None if os.name == "nt" else f"{parts.enter_context(_private_folder())}/model.sock"
            log = parts.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
            # It gets its own session, so that Ctrl-C stops a question and leaves the model loaded.
            self._process = process = parts.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            )
            parts.callback(process.kill)
            assert process.stdin and process.stdout
            # The settings go to stdin, because other users can read a process's arguments.
            settings = {"weights": str(weights), "window": window, "key": self.key, "socket": self.socket}
            print(json.dumps(settings), file=process.stdin, flush=True)
            if not (address := process.stdout.readline().strip()):
                status = process.wait()
                log.seek(0)
                raise ModelError(_explain_load_failure(weights, status, log.read()))
            self.base_url = f"{'http://localhost' if self.socket else address}/v1"
            weakref.finalize(self, parts.pop_all().close)

    @property
    def is_running(self) -> bool:
        """Whether the engine's process is alive."""
        return self._process.poll() is None


def start(model: str, settings: ModelSection) -> LocalEngine:
    """Return the process's shared engine for a model, downloading, loading or restarting it if need be."""
    key = model, settings.stated_window or _DEFAULT_WINDOW
    with _starting:
        if key not in _engines or not _engines[key].is_running:
            if not (find_spec("xllamacpp") and find_spec("huggingface_hub")):
                raise UsageError("The built-in model needs more packages. Run: pip install 'fumehood[local]'")
            from . import weights

            _engines[key] = LocalEngine(weights.find(model), key[1])
        return _engines[key]


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_SOCKET_FOLDER_BYTES
    return tempfile.TemporaryDirectory(prefix="fumehood-", dir=None if is_short else "/tmp")


def _explain_load_failure(weights: Path, status: int, log: str) -> str:
    if status == -signal.SIGILL:
        return "This processor lacks instructions that the built-in model needs, such as AVX2. Use Ollama."
    if status == -9 or "failed to allocate" in log:
        return (
            f"Memory ran out while {weights.name} was loading. Close other programs, choose a smaller model, "
            "or lower model.context_window in the policy."
        )
    lines = log.splitlines() or [f"exit status {status}"]
    reason = next((line for line in lines if "error" in line.lower()), lines[-1]).rpartition(" E ")[2]
    return (
        f"{weights} could not be loaded ({reason:.300}). If it is damaged, delete it and download it again. "
        "For a new kind of model, run: pip install --upgrade xllamacpp"
    )
