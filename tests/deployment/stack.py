"""A copy of deploy/, set up as docs/operations/deployment.md says, with ports and a network of its own."""

import contextlib
import ipaddress
import json
import os
import random
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import docker
import httpx2
import trustme
from pytest_docker.plugin import get_docker_services

from deployment import images
from fumehood import SandboxError
from support import eventually
from toolkits.sql.servers import compose_command

DOMAIN = "fumehood.test"
MIRROR_PASSWORD = "mirror-password"
KEY = re.compile(r"fh_[\w-]+")
_LABEL = "com.docker.compose."


class Stack:
    """`settings` are lines of .env."""

    def __init__(self, folder, engine, **settings):
        self.folder, self.engine = Path(folder) / "deploy", engine
        self.project = f"fumehood-{uuid.uuid4().hex[:12]}"
        self._clients = contextlib.ExitStack()
        own = shutil.ignore_patterns(".env", "*.pem", "compose.override.yaml")
        shutil.copytree(images.CHECKOUT / "deploy", self.folder, ignore=own)

        # The one change to the shipped file: the source is not beside this copy. JSON is YAML.
        build = {"context": str(images.CHECKOUT)}
        self._files = [self.folder / "compose.yaml", self.folder / "compose.override.yaml"]
        self._files[1].write_text(json.dumps({"services": {"server": {"build": build}}}))

        self._authority = trustme.CA()
        certificate = self._authority.issue_cert(DOMAIN)
        certificate.cert_chain_pems[0].write_to_path(self.folder / "certs" / "cert.pem")
        certificate.private_key_pem.write_to_path(self.folder / "certs" / "key.pem")
        (self.folder / "certs" / "key.pem").chmod(0o600)

        self.https_port, self.http_port, self.local_port = _free_ports(3)
        self.origin, self.network = f"https://{DOMAIN}:{self.https_port}", _free_network(engine)
        self.set(
            **images.settings(),
            # Never asked, since the base holds the wheels.
            PIP_INDEX_URL=f"https://user:{MIRROR_PASSWORD}@mirror.invalid/simple",
            DOMAIN=DOMAIN,
            DOCKER_SOCKET=engine_socket(),
            DOCKER_GID=os.stat(engine_socket()).st_gid,
            HTTPS_PORT=f"127.0.0.1:{self.https_port}",
            HTTP_PORT=f"127.0.0.1:{self.http_port}",
            LOCAL_PORT=self.local_port,
            NETWORK=self.network,
            COMPOSE_PROJECT_NAME=self.project,
            **settings,
        )
        self._command = f"{compose_command()} --env-file {shlex.quote(str(self.folder / '.env'))}"

    def set(self, **settings):
        path = self.folder / ".env"
        text = (path if path.exists() else self.folder / "env.sample").read_text()
        for name, value in settings.items():
            text, count = re.subn(rf"(?m)^#?{name}=.*$", f"{name}={value}", text)
            assert count == 1, f"env.sample has no {name}"
        path.write_text(text)

    def edit_policy(self, old, new):
        text = (self.folder / "policy.toml").read_text()
        assert old in text
        (self.folder / "policy.toml").write_text(text.replace(old, new))

    @contextlib.contextmanager
    def running(self):
        steps = "up -d --build", "down -v --rmi local"
        with get_docker_services(self._command, self._files, self.project, *steps), self._clients:
            self.wait()
            yield self

    def compose(self, *arguments):
        files = [f"--file={file}" for file in self._files]
        command = [*shlex.split(self._command), *files, "-p", self.project, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def fumehood(self, *arguments):
        return self.compose("exec", "-T", "server", "fumehood", *arguments)

    def container(self, service):
        labels = [f"{_LABEL}project={self.project}", f"{_LABEL}service={service}"]
        (found,) = self.engine.containers.list(all=True, filters={"label": labels})
        return found

    def log(self, service="server"):
        return self.container(service).logs().decode()

    def wait(self):
        def is_up():
            assert not any(self.container(name).attrs["RestartCount"] for name in ("server", "proxy"))
            with contextlib.suppress(httpx2.TransportError):
                if all(client.get("/v1/health", timeout=5).is_success for client in clients):
                    return True
            time.sleep(0.2)
            return False

        clients = self.local_client(), self.client()
        try:
            eventually(is_up, 120)
        except AssertionError:
            raise AssertionError(f"It did not start:\n{self.log()}\n{self.log('proxy')}") from None

    def client(self, key=None):
        """Through the proxy, as if DOMAIN resolved to this machine."""
        trust = ssl.create_default_context()
        self._authority.configure_trust(trust)
        return self._client(
            key,
            base_url=f"https://127.0.0.1:{self.https_port}",
            headers={"Host": f"{DOMAIN}:{self.https_port}"},
            event_hooks={"request": [lambda request: request.extensions.update(sni_hostname=DOMAIN)]},
            verify=trust,
        )

    def local_client(self, key=None):
        """To the server's own port, past the proxy."""
        return self._client(key, base_url=f"http://127.0.0.1:{self.local_port}")

    def _client(self, key, **options):
        client = self._clients.enter_context(httpx2.Client(timeout=120, trust_env=False, **options))
        if key:
            client.headers["Authorization"] = f"Bearer {key}"
        return client


def engine_socket():
    path = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    if sys.platform != "linux" or not Path(path).is_socket():
        raise SandboxError("The deployment needs an engine on this machine, under Linux.")
    return path


def _free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _free_network(engine):
    """From the range that is reserved for tests of networks, which the engine never hands out itself."""
    taken = [
        ipaddress.ip_network(config["Subnet"])
        for network in engine.api.networks()
        for config in network["IPAM"]["Config"] or ()
    ]
    choices = ipaddress.ip_network("198.18.0.0/15").subnets(new_prefix=24)
    free = [subnet for subnet in choices if not any(map(subnet.overlaps, taken))]
    return str(random.SystemRandom().choice(free).network_address).removesuffix(".0")


def prepare():
    """Builds the server's image as the tests will, which leaves its layers in that builder's cache."""
    engine_socket()
    compose_command()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(docker.from_env()) as engine:
        stack = Stack(folder, engine)
        stack.project = "fumehood-test"
        stack.compose("build")
