"""Says where fumehood keeps things on the host.

platformdirs is imported late, because scripts/install.py loads this module before it is installed.
"""

import os
from pathlib import Path


def home() -> Path:
    """Return the folder of the user's stored data and settings, which never enters a sandbox."""
    import platformdirs

    return Path(os.environ.get("FUMEHOOD_HOME") or platformdirs.user_data_dir("fumehood")).expanduser()


def cache() -> Path:
    """Return the folder for what can be built again, such as the bubblewrap backend's libraries."""
    import platformdirs

    return Path(os.environ.get("FUMEHOOD_CACHE") or platformdirs.user_cache_dir("fumehood")).expanduser()


def shipped(folder: str) -> Path:
    """Return the folder `images` or `policies`: in the installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent.parent / folder
