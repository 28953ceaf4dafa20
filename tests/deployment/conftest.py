import contextlib
import itertools
import os

import docker
import pytest

from deployment import neighbours
from deployment.stack import Stack, engine_socket
from fumehood import Policy, SandboxError
from fumehood.models.scripted import Reply
from fumehood_sandbox import backends
from toolkits.sql.servers import compose_command


@pytest.fixture(scope="module")
def engine():
    try:
        engine_socket()
        with contextlib.closing(backends.connect(Policy(sandbox={"backend": "docker"}))) as backend:
            compose_command()
            backend.prepare()
    except SandboxError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must test the deployment: {error}", pytrace=False)
        pytest.skip("the deployment needs Compose, and Docker on this machine")
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="module")
def stack(engine, tmp_path_factory):
    """As shipped, but with the policy's sign-on header switched on. Each test leaves it running."""
    address = neighbours.host_address(engine)
    replies = itertools.cycle([Reply(code="print(open('note.txt').read())"), Reply(text="It says 4711.")])
    with (
        neighbours.model(address, replies, api_key="model-key") as base_url,
        neighbours.sign_on_service(address) as sign_on,
    ):
        model = {"FUMEHOOD_MODEL": "scripted", "OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "model-key"}
        stack = Stack(tmp_path_factory.mktemp("operator"), engine, SIGN_ON_SERVICE=sign_on, **model)
        stack.edit_policy("# user_header", "user_header")
        stack.edit_policy("warm_sandboxes = 3", "warm_sandboxes = 0")  # Each takes seconds at every start.
        with stack.running():
            yield stack
            assert "Traceback" not in stack.log()
