"""Every test in this folder runs against every backend, and on both engines of the Docker backend."""

import contextlib

import pytest

from fumehood import Policy, Sandbox
from support import sandbox_on


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(name, marks=getattr(pytest.mark, name))
        for name in ("docker", "podman", "bubblewrap", "kubernetes")
    ],
)
def backend(request):
    return "docker" if request.param == "podman" else request.param


@pytest.fixture(scope="session")
def box(backend):
    """One sandbox under the default policy, for tests that leave it fit for the next."""
    with Sandbox(Policy(sandbox=sandbox_on(backend))) as sandbox:
        yield sandbox


@pytest.fixture
def policy_for(backend):
    return lambda sandbox=(), **sections: Policy(sandbox=sandbox_on(backend, **dict(sandbox)), **sections)


@pytest.fixture
def open_box(policy_for):
    with contextlib.ExitStack() as stack:
        yield lambda inputs=(), **sections: stack.enter_context(Sandbox(policy_for(**sections), files=inputs))
