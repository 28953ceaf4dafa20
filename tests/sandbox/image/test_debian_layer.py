"""Adds packages of the test's own to a small image, from a mirror on loopback that wants a password."""

import base64
import functools
import hashlib
import subprocess
import threading
import uuid
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import docker
import pytest

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.confinement.presets import PROGRAM_LIST
from fumehood_sandbox.image import bootstrap, debian_layer, dpkg
from fumehood_sandbox.image.base_image import default_base
from fumehood_sandbox.image.docker_image import OFFICIAL_BASE
from fumehood_sandbox.image.engine import add_layer, image_id

pytestmark = pytest.mark.docker

PASSWORD = "mirror-password"
# The fields of each package, and its files with their modes. dpkg meets `greeter` before what it needs.
PACKAGES = {
    "greeter": ("Pre-Depends: words", {"usr/bin/greet": 0o4755, "usr/lib/libgreet.so.1": 0o755}),
    "words": ("Provides: language", {"usr/bin/words": 0o2755}),
    "greetings": ("Depends: greeter", {"usr/share/doc/greetings/example": 0o755}),
}


def make_package(folder, name, fields, files):
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n{fields}\n"
    for path, mode in {**files, "DEBIAN/control": 0o644}.items():
        (file := folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(control if path.startswith("DEBIAN") else "#!/bin/sh\necho hello\n")
        file.chmod(mode)
    subprocess.run(["dpkg-deb", "-Zgzip", "--root-owner-group", "-b", folder / name], check=True)
    content = (folder / f"{name}.deb").read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    return f"{control}Filename: {name}.deb\nSize: {len(content)}\nSHA256: {digest}\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The line of apt's sources for the mirror."""
    folder = tmp_path_factory.mktemp("mirror")
    (folder / "Packages").write_text(
        "\n".join(make_package(folder, n, *each) for n, each in PACKAGES.items())
    )

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if (
                self.headers.get("Authorization")
                == f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"
            ):
                return super().do_GET()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"deb [trusted=yes] http://me:{PASSWORD}@127.0.0.1:{server.server_port} ./\n"
        server.shutdown()


@pytest.fixture(scope="module")
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="module", params=["the host's apt", "the image's apt"])
def base(request, engine, source):
    """An image to build on, with the mirror set for the apt that will download."""
    image = default_base(engine, OFFICIAL_BASE, refresh=False)
    if request.param == "the host's apt":
        with (
            mock.patch.object(debian_layer, "_host_release", return_value=mock.ANY),
            mock.patch.object(bootstrap, "system_sources", return_value=source),
        ):
            yield image
        return
    with_apt = f"fumehood-test-apt:{image_id(engine, image)[-16:]}"
    if not image_id(engine, with_apt):  # A bootstrapped base has no apt.
        debian_layer.build(engine, ["apt"], with_apt, base=image)
    script = f"rm -f /etc/apt/sources.list.d/*; echo '{source}' > /etc/apt/sources.list"
    add_layer(engine, with_apt, tag := f"fumehood-test:{uuid.uuid4().hex}", {}, script)
    with mock.patch.object(debian_layer, "_host_release", return_value=None):
        yield tag
    engine.images.remove(tag)


def test_a_layer_has_the_programs_and_no_setuid_file_or_secret(engine, base, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:{PASSWORD}@127.0.0.1:9")  # The mirror is not HTTPS.
    debian_layer.build(engine, ["greetings"], tag := f"fumehood-test:{uuid.uuid4().hex}", base=base)

    def shell(image, script):
        command = ["sh", "-c", script]
        return (
            engine.containers.run(image, command, user="0", network_mode="none", remove=True).decode().split()
        )

    try:
        assert shell(tag, "greet; words") == ["hello", "hello"]
        assert shell(tag, f"cat {PROGRAM_LIST}") == ["/bin/sh", "/usr/bin/greet", *dpkg.LAUNCHER_UTILITIES]
        assert shell(tag, "find / -xdev -type f '(' -perm /6000 -o -name '*.deb' ')'") == []
        search = f"grep -rl {PASSWORD} /etc /var /opt /tmp /root; true"
        assert shell(tag, search) == shell(base, search)
        assert PASSWORD not in str(engine.api.inspect_image(tag)["Config"])
    finally:
        engine.images.remove(tag)


def test_a_misspelt_name_is_an_error_and_not_a_pattern(engine, base, tmp_path):
    with pytest.raises(
        SandboxError, match=r"has no package greetr, gree\.er\. Check sandbox\.system_packages"
    ):
        debian_layer.download(engine, base, ["words", "greetr", "gree.er"], tmp_path)


def test_a_mirror_that_refuses_is_not_taken_for_a_misspelling(engine, source, tmp_path):
    with (
        mock.patch.object(debian_layer, "_host_release", return_value=mock.ANY),
        mock.patch.object(bootstrap, "system_sources", return_value=source.replace(PASSWORD, "old-secret")),
        pytest.raises(SandboxError, match=r"(?s)did not fetch.*401.*needs a mirror") as raised,
    ):
        debian_layer.download(engine, default_base(engine, OFFICIAL_BASE, refresh=False), ["words"], tmp_path)
    assert "old-secret" not in str(raised.value)
