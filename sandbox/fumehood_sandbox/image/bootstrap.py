"""Makes a base image from the host's own Debian or Ubuntu repositories, for machines with no registry."""

import platform
import shutil
import tempfile
from pathlib import Path

from docker import DockerClient

from fumehood_sandbox.errors import SandboxError

from . import system_packages
from .builds import content_key, failure, run
from .engine import image_id, machine

REPOSITORY = "fumehood-base"
_PACKAGES = "python3,libstdc++6,tzdata"
TAG = f"{REPOSITORY}:{content_key(_PACKAGES)}"
_ADVICE = "Load an image with Python 3.11+ into the engine, and name it as sandbox.base_image in the policy."
_SYSTEM_SOURCES = ("sources.list", "debian.sources", "ubuntu.sources", "official-package-repositories.list")
# apt's settings may hold credentials, and the other two files describe the host.
_REMOVED_FILES = "apt/sources.list apt/sources.list.d/* apt/apt.conf.d/99* hostname resolv.conf"


def bootstrap(client: DockerClient) -> str:
    """Make a minimal image with Python by running mmdebstrap, and return its tag."""
    if not shutil.which("apt-get"):
        raise SandboxError(
            f"No registry answers, and only Debian or Ubuntu can bootstrap a base image. {_ADVICE}"
        )
    if (engine := machine(client)) != platform.machine():
        raise SandboxError(f"No registry answers, and a base made here would not run on {engine}. {_ADVICE}")
    program = system_packages.require("mmdebstrap", package="mmdebstrap", install=True)
    release = platform.freedesktop_os_release()
    suite = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME") or "stable"

    with tempfile.TemporaryDirectory() as scratch:
        sources, options, archive = (Path(scratch, name) for name in ("sources.list", "apt.conf", "base.tar"))
        sources.write_text(system_sources(suite, "ubuntu" if "UBUNTU_CODENAME" in release else "debian"))
        options.write_text(_download_options())
        result = run(
            [
                program,
                "--variant=essential",
                f"--include={_PACKAGES}",
                f"--aptopt={options}",
                "--dpkgopt=force-unsafe-io",  # Skips an fsync for each file, as Debian's own images do.
                "--dpkgopt=path-exclude=/usr/share/man/*",
                "--dpkgopt=path-exclude=/usr/share/locale/*",
                f'--customize-hook=cd "$1/etc" && rm -f {_REMOVED_FILES}',
                suite,
                archive,
                sources,
            ]
        )
        if result.returncode:
            raise failure("mmdebstrap could not make a base image", result.stderr, _ADVICE)
        with archive.open("rb") as data:
            repository, tag = TAG.split(":")
            # Given a file instead of an iterator, the SDK announces chunks and then sends none.
            pieces = iter(lambda: data.read(2**20), b"")
            log = client.api.import_image_from_stream(pieces, repository=repository, tag=tag)
    if not image_id(client, TAG):
        raise failure("The Docker engine did not import the base image", str(log), _ADVICE)
    return TAG


def system_sources(suite: str, distribution: str) -> str:
    """Return the host's apt sources without those of third parties, which may not answer."""
    fields = "$(SOURCESENTRY)\t$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)"
    listing = run(
        ["apt-get", "indextargets", "--no-release-info", "--format", fields, "Created-By: Packages"]
    )
    suites = (suite, f"{suite}-updates", f"{suite}-security")
    rows = [line.split("\t") for line in listing.stdout.splitlines()]
    rows = [row for row in rows if row[2] in suites and row[3] == "main"]
    own = [row for row in rows if Path(row[0].rpartition(":")[0]).name in _SYSTEM_SOURCES]
    addresses: dict[str, str] = {}
    for _, address, name, _ in own or rows:
        addresses.setdefault(name, address)
    if suite not in addresses:
        raise SandboxError(
            f"No registry answers, and apt has no source for {suite} to make a base. {_ADVICE}"
        )
    keyring = Path(f"/usr/share/keyrings/{distribution}-archive-keyring.gpg")
    signed = f"[signed-by={keyring}] " if keyring.exists() else ""
    return "".join(f"deb {signed}{address} {name} main\n" for name, address in addresses.items())


def _download_options() -> str:
    """Return the host's apt proxies and logins, which mmdebstrap does not pass on by itself."""
    trees = ("Acquire::http", "Acquire::https", "Acquire::Check-Valid-Until", "Acquire::Check-Date")
    logins = 'Dir::Etc::netrc "/etc/apt/auth.conf";\nDir::Etc::netrcparts "/etc/apt/auth.conf.d";\n'
    return run(["apt-config", "dump", "--no-empty", *trees]).stdout + logins
