"""Adds `sandbox.system_packages` to an image.

The packages are downloaded first, and then installed with no network. So no address or password of a mirror
or a proxy enters the image, and no package's own script can reach anything.
"""

import os
import platform
import re
import shlex
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from docker import DockerClient

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.confinement.presets import PROGRAM_LIST
from fumehood_sandbox.log import notice

from . import bootstrap, dpkg
from .builds import FONT_LINK, ROOT, TIME_ZONE, content_key, failure, run, scratch_folder
from .engine import add_layer, build_container

_FOLDER = f"{ROOT}/debian"
_DESCRIBE = (
    ". /etc/os-release && echo $ID ${VERSION_CODENAME:-sid} $(dpkg --print-architecture)"
    " && cat /var/lib/dpkg/status"
)
# Without Pattern-Only, apt reads an unknown name with a dot in it as a regular expression.
_DOWNLOAD = (
    *("install", "--download-only", "--yes", "--no-install-recommends", "--no-remove"),
    "-oAPT::Cmd::Pattern-Only=true",
)
_UPDATE = ("update", "-oAcquire::Retries=1", "-oAcquire::http::Timeout=15")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_DPKG = "dpkg --abort-after=9999 --auto-deconfigure --force-unsafe-io --force-confold"
# dpkg does not sort by Pre-Depends, so a package that it turns down goes in on a later pass.
_INSTALL = f"""
set -e
export DEBIAN_FRONTEND=noninteractive
mkdir -p /usr/share/man/man1 {os.path.dirname(FONT_LINK)}
ln -sfn {ROOT}/fonts {FONT_LINK}
for pass in 1 2 3 4 5; do
    failed=
    find {_FOLDER} -name '*.deb' -exec {_DPKG} --install --skip-same-version {{}} + || failed=yes
    {_DPKG} --configure --pending || failed=yes
    [ "$failed" ] || break
done
[ ! "$failed" ]
python3 -I -B {_FOLDER}/dpkg.py "$@" > {PROGRAM_LIST}
rm -r {_FOLDER}
find / -xdev -type f -perm /6000 -exec chmod a-s {{}} +
"""


def layer_key(packages: Sequence[str]) -> str:
    """Return the hash that names the layer with these packages."""
    return content_key(_INSTALL, Path(dpkg.__file__), *sorted(set(packages)))


def build(client: DockerClient, packages: Sequence[str], tag: str, *, base: str) -> None:
    """Build the image `tag`, which is `base` with the packages and all that they depend on."""
    notice(f"Adding {', '.join(packages)} to the sandbox's image.")
    with scratch_folder(tag) as scratch:
        files = {f"{_FOLDER}/{file.name}": file for file in download(client, base, packages, scratch)}
        files[f"{_FOLDER}/dpkg.py"] = Path(dpkg.__file__)
        script = f"set -- {shlex.join(packages)}{_INSTALL}"
        add_layer(client, base, tag, files, script, doing="Installing them.", TZ=TIME_ZONE)


def download(client: DockerClient, image: str, packages: Sequence[str], folder: Path) -> list[Path]:
    """Download the packages and the dependencies that `image` lacks into `folder`, and return the files.

    The host's apt does that, with the host's mirrors, if it is of the image's release. Else the image's does.
    """
    with build_container(client, image, ["/bin/sh", "-c", _DESCRIBE]) as container:
        container.start()
        if container.wait()["StatusCode"]:
            raise SandboxError(
                "sandbox.system_packages needs a Debian or Ubuntu image as sandbox.base_image."
            )
        heading, _, status = container.logs(stderr=False).partition(b"\n")
    distribution, release, architecture = heading.decode().split()
    if shutil.which("apt-get") and _host_release() == (release, architecture):
        (folder / "status").write_bytes(status)
        (folder / "sources.list").write_text(bootstrap.system_sources(release, distribution))
        log = _download_on_host(packages, folder)
    else:
        log = _download_in_image(client, image, packages, folder)
    if log is not None:
        raise _explain(log, f"{distribution.title()} {release}")
    return sorted(folder.glob("*.deb"))


def _host_release() -> tuple[str | None, str]:
    release = platform.freedesktop_os_release()
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME")
    return codename, run(["dpkg", "--print-architecture"]).stdout.strip()


def _download_on_host(packages: Sequence[str], folder: Path) -> str | None:
    """Run the host's apt as if it were the image's, which needs no root. Return its log if it fails."""
    for name in ("partial", "lists/partial"):
        (folder / name).mkdir(parents=True)
    places = {
        "Etc::sourcelist": folder / "sources.list",
        "Etc::sourceparts": "-",
        "State::status": folder / "status",
        "State::extended_states": folder / "extended_states",
        "State::lists": folder / "lists",
        "Cache": folder,
        "Cache::archives": folder,
    }
    # The host's hooks would act on the host's own cache and lists.
    (folder / "apt.conf").write_text("#clear APT::Update;\n#clear DPkg;\n")
    apt = ["apt-get", f"-c{folder / 'apt.conf'}", *(f"-oDir::{key}={path}" for key, path in places.items())]
    english = os.environ | {"LC_ALL": "C"}
    update, fetch = run([*apt, *_UPDATE], env=english), run([*apt, *_DOWNLOAD, *packages], env=english)
    return fetch.stdout + update.stderr + fetch.stderr if fetch.returncode else None


def _download_in_image(client: DockerClient, image: str, packages: Sequence[str], folder: Path) -> str | None:
    """Run the image's apt in a container that is thrown away. Return its log if it fails."""
    fetch = shlex.join(["apt-get", f"-oDir::Cache::archives={_FOLDER}", *_DOWNLOAD, *packages])
    script = f"mkdir -p {_FOLDER}/partial; apt-get -q {shlex.join(_UPDATE)} >/dev/null; {fetch}"
    proxies = {name: value for name in _PROXIES if (value := os.getenv(name) or os.getenv(name.upper()))}
    command = ["/bin/sh", "-c", script]
    with build_container(client, image, command, as_root=True, online=True, **proxies) as container:
        container.start()
        if container.wait()["StatusCode"]:
            return container.logs().decode(errors="replace")
        with (folder / "packages.tar").open("w+b") as file:
            file.writelines(container.get_archive(_FOLDER)[0])
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                for number, member in enumerate(archive):
                    if member.isfile() and member.name.endswith(".deb"):
                        archive.makefile(member, str(folder / f"{number}.deb"))
    return None


def _explain(log: str, system: str) -> SandboxError:
    unknown = re.findall(r"Unable to locate package (\S+)|Package '(\S+)' has no installation", log)
    if unknown and "Failed to fetch" not in log:
        names = ", ".join("".join(groups) for groups in unknown)
        return SandboxError(
            f"{system} has no package {names}. Check sandbox.system_packages; `apt-cache search` finds names."
        )
    return failure(
        "apt-get did not fetch sandbox.system_packages",
        log,
        f"It needs a mirror of {system}. Set http_proxy, or name an image with your mirror in its apt "
        "sources as sandbox.base_image.",
    )
