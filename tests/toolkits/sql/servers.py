"""Real PostgreSQL and MariaDB servers on loopback, for the tests and the benchmark."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import docker
import sqlalchemy

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.image import base_image, bootstrap, builds, debian_layer
from fumehood_sandbox.image.docker_image import OFFICIAL_BASE
from fumehood_sandbox.image.engine import image_id
from fumehood_sandbox.log import notice

RECIPE = Path(__file__).with_name("image")
COMPOSE_FILE = Path(__file__).with_name("compose.yml")
IMAGE_VARIABLE = "FUMEHOOD_SERVERS_IMAGE"
# Both generations of Compose know these.
UP, DOWN = "up -d", "down -v -t 0"
PASSWORD = "fumehood-admin"
# The scheme as users write it, the driver, the port, and a database that always exists.
_KINDS = {
    "postgres": ("postgresql", "psycopg", 5432, "postgres"),
    "mariadb": ("mariadb", "pymysql", 3306, "mysql"),
}


def ensure_image() -> str:
    """Return the tag of the image that holds both servers. Build it first if its recipe has changed."""
    tag = f"fumehood-test-servers:{builds.content_key(*sorted(RECIPE.iterdir()))}"
    with contextlib.closing(docker.from_env(timeout=900)) as client, builds.exclusive(tag):
        if not image_id(client, tag):
            notice(
                "Building an image of PostgreSQL and MariaDB for the tests. This takes a minute or two, once."
            )
            _build(client, tag)
    return tag


def _build(client: docker.DockerClient, tag: str) -> None:
    base = base_image.default_base(client, OFFICIAL_BASE, refresh=False)
    with builds.scratch_folder(tag) as context:
        shutil.copytree(RECIPE, context, dirs_exist_ok=True)
        if base == bootstrap.TAG:
            _fetch_packages(client, base, context)
        try:
            # On the host's network, a base's own apt reaches its mirror as it does on the host.
            build_image(
                client,
                path=str(context),
                tag=tag,
                buildargs={"BASE": base},
                network_mode="host",
                forcerm=True,
            )
        except docker.errors.BuildError as error:
            log = "".join(event.get("stream", "") for event in error.build_log)
            raise builds.failure(f"The build of {tag} failed", log, error.msg) from None


def _fetch_packages(client: docker.DockerClient, base: str, context: Path) -> None:
    """Download what the base image lacks. No setting of the host enters the image."""
    (context / "archives").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for file in debian_layer.download(
            client, base, (RECIPE / "packages").read_text().split(), Path(scratch)
        ):
            shutil.move(file, context / "archives")


def build_image(client: docker.DockerClient, **options: Any) -> None:
    """Build from a Dockerfile, with no logins. The SDK would ask every credential helper for its own."""
    with mock.patch.object(client.api, "_set_auth_headers"):
        client.images.build(**options)


def compose_command() -> str:
    if shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode:
        return "docker compose"
    if shutil.which("docker-compose"):
        return "docker-compose"
    raise SandboxError("Docker Compose is not installed. Install the package docker-compose.")


@dataclass(frozen=True)
class Database:
    """A test database, with an administrator's account."""

    kind: str
    """`sqlite`, `postgres` or `mariadb`."""
    url: str
    """The URL, as a user would write it."""

    @property
    def name(self) -> str:
        return sqlalchemy.make_url(self.url).database

    @contextlib.contextmanager
    def connect(self):
        """A SQLAlchemy connection that commits each statement, and passes no guard."""
        url = sqlalchemy.make_url(self.url)
        if self.kind != "sqlite":
            url = url.set(drivername="+".join(_KINDS[self.kind][:2]))
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            yield connection.execution_options(no_parameters=True)

    def run(self, *statements: str) -> list[tuple]:
        """The rows of the last statement."""
        with self.connect() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else []

    def answers(self) -> bool:
        try:
            return bool(self.run("SELECT 1"))
        except sqlalchemy.exc.OperationalError:
            return False

    def sibling(self) -> "Database":
        """A new, empty database on the same server."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.run(f"CREATE DATABASE {name}")
        return Database(self.kind, f"{self.url.rpartition('/')[0]}/{name}")


def server(services, kind: str) -> Database:
    """Wait for one of pytest-docker's services, and return the administrator's database on it."""
    scheme, _, port, name = _KINDS[kind]
    found = Database(kind, f"{scheme}://admin:{PASSWORD}@127.0.0.1:{services.port_for(kind, port)}/{name}")
    services.wait_until_responsive(found.answers, timeout=90, pause=0.05)
    return found


@contextlib.contextmanager
def started():
    """Start both servers outside pytest, and yield them by kind."""
    from pytest_docker.plugin import get_docker_services

    os.environ[IMAGE_VARIABLE] = ensure_image()
    project = f"fumehood-{uuid.uuid4().hex[:12]}"
    with get_docker_services(compose_command(), str(COMPOSE_FILE), project, UP, DOWN) as services:
        yield {kind: server(services, kind) for kind in _KINDS}
