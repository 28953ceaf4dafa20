"""Fixtures that start the database servers. Each pytest worker gets its own, on ports that Docker picks."""

import os
import uuid

import pytest

from fumehood import Policy, SandboxError
from fumehood_sandbox import backends
from toolkits.sql import servers


@pytest.fixture(scope="session")
def docker_compose_command():
    try:
        backends.connect(Policy(sandbox={"backend": "docker"})).close()
        command = servers.compose_command()
    except SandboxError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must test the database servers: {error}", pytrace=False)
        pytest.skip("the database servers need Docker and Compose")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(servers.IMAGE_VARIABLE, servers.ensure_image())
        yield command


@pytest.fixture(scope="session")
def docker_compose_file():
    return str(servers.COMPOSE_FILE)


@pytest.fixture(scope="session")
def docker_compose_project_name():
    return f"fumehood-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def docker_setup():
    return servers.UP


@pytest.fixture(scope="session")
def docker_cleanup():
    return servers.DOWN


@pytest.fixture(scope="session")
def new_database(request, tmp_path_factory):
    """Return a function that makes an empty `servers.Database` of a kind. SQLite needs no Docker."""
    running = {}

    def make(kind):
        if kind == "sqlite":
            path = tmp_path_factory.mktemp("sqlite") / "shop.db"
            path.touch()
            return servers.Database(kind, f"sqlite:///{path}")
        if kind not in running:
            running[kind] = servers.server(request.getfixturevalue("docker_services"), kind)
        return running[kind].sibling()

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request, new_database):
    """Return the policy's `[storage]` for an empty database of each kind in turn."""
    return {} if request.param == "sqlite" else {"database": new_database("postgres").url}
