"""Where fumehood keeps things on the host."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The user's stored data and settings. Never enters a sandbox."""
    return Path(os.environ.get("FUMEHOOD_HOME") or platformdirs.user_data_dir("fumehood")).expanduser()


def cache() -> Path:
    """What can be built again, such as the libraries of the bubblewrap backend."""
    return Path(os.environ.get("FUMEHOOD_CACHE") or platformdirs.user_cache_dir("fumehood")).expanduser()


def shipped(folder: str) -> Path:
    """`images` or `policies`: inside the package once installed, at the top of a checkout otherwise."""
    package = Path(__file__).parent
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent.parent / folder
