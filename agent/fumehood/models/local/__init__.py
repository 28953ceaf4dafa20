"""The built-in model: a GGUF file, served by llama.cpp in a child process."""

import threading
from importlib.util import find_spec

from fumehood.policy import ModelSection
from fumehood_sandbox.errors import UsageError

from .engine import LocalEngine

__all__ = ["LocalEngine", "start"]

_DEFAULT_WINDOW = 16_384
_engines: dict[tuple[str, int], LocalEngine] = {}
_starting = threading.Lock()


def start(model: str, settings: ModelSection) -> LocalEngine:
    """Return the running engine for a name such as `local`, after downloading and loading it if need be.

    All conversations of a process share it. One that has died is started again.
    """
    key = model, settings.stated_window or _DEFAULT_WINDOW
    with _starting:
        if key not in _engines or not _engines[key].is_running:
            if not (find_spec("xllamacpp") and find_spec("huggingface_hub")):
                raise UsageError("The built-in model needs more packages. Run: pip install 'fumehood[local]'")
            from . import weights

            _engines[key] = LocalEngine(weights.find(model), key[1])
        return _engines[key]
