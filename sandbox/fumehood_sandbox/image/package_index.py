"""Translates pip's settings on this machine, or the policy's mirror, into uv's.

scripts/install.py imports this module before fumehood's dependencies are installed, so it may need only uv.
"""

import ast
import os
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import uv

from fumehood_sandbox.errors import PolicyError

from .builds import failure, redact, run

_PIP_SECTIONS = ("global", "install", ":env:")  # A later one overrides an earlier one.
_UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


class PackageIndex:
    """The place that wheels come from: `mirror` if one is given, else wherever pip would look."""

    def __init__(self, mirror: str | None) -> None:
        settings = _pip_settings()
        if mirror:
            _check_mirror(mirror)
            for other_source in ("extra-index-url", "find-links", "no-index"):
                settings.pop(other_source, None)
            settings["index-url"] = mirror
        self._addresses = f"{settings.get('index-url', '')} {settings.get('extra-index-url', '')}".split()

        # Addresses travel in the environment, because every user of the machine can read a command line.
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        self.variables |= {
            name: settings[key].replace("\n", " ").strip()
            for key, name in _UV_VARIABLES.items()
            if key in settings
        }
        # pip ignores a folder that does not exist, whereas uv would fail.
        links = [
            link if "://" in link else str(Path(link).expanduser().absolute())
            for link in settings.get("find-links", "").split()
            if "://" in link or Path(link).expanduser().exists()
        ]
        if links:
            self.variables["UV_FIND_LINKS"] = ",".join(links)
        offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
        self.options = ["--no-index"] if offline else []

    def uv_pip(self, *arguments: str | Path) -> list[str | Path]:
        """Return a `uv pip` command for the running Python. Run it with `variables` as its environment."""
        # Without --no-config, a uv.toml in a downloaded data folder would choose the index.
        options = [
            "--no-config",
            "--system-certs",
            "--color=never",
            "--python",
            sys.executable,
            *self.options,
        ]
        return [uv.find_uv_bin(), "pip", *arguments, *options]

    def conceal(self, log: str) -> str:
        """Remove the mirror's secrets from a log, including any in the path of its URL."""
        log = redact(log)
        for parts in map(urlsplit, self._addresses):
            if path := parts.path.rstrip("/"):
                host = parts.netloc.rpartition("@")[2]
                log = log.replace(host + path, f"{host}/...")
            if parts.password:
                log = log.replace(parts.password, "***").replace(unquote(parts.password), "***")
        return log


def _check_mirror(mirror: str) -> None:
    try:
        parts = urlsplit(mirror)
        valid = parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        valid = False
    if not valid or len(mirror.split()) > 1:
        # The value is not repeated: it may hold a password where `redact` cannot find it.
        raise PolicyError(
            'sandbox.package_index is not an address such as "https://user:password@host/simple". '
            "Percent-encode any special character of the password."
        )


def _pip_settings() -> dict[str, str]:
    listing = run([sys.executable, "-P", "-m", "pip", "config", "list"])
    if listing.returncode:
        raise failure("Cannot read pip's settings", listing.stdout + listing.stderr)
    settings = {}
    for section in _PIP_SECTIONS:
        for line in listing.stdout.splitlines():
            if line.startswith(f"{section}."):
                key, _, value = line.removeprefix(f"{section}.").partition("=")
                settings[key] = ast.literal_eval(value)
    return {key: value for key, value in settings.items() if value}
