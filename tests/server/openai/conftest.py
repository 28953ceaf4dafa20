"""OpenAI's own client, pointed at a server."""

import contextlib
import itertools

import httpx2
import openai
import pytest

_names = itertools.count()


@pytest.fixture
def connect():
    """Makes a strict client of a server, with a new key unless it is given one."""
    with contextlib.ExitStack() as stack:

        def connect(server, *, role=None, key=None):
            client = openai.OpenAI(
                base_url=f"{server.url}/openai/v1",
                api_key=key or server.key(f"program{next(_names)}", role),
                http_client=httpx2.Client(trust_env=False, timeout=120),
                max_retries=0,
                _strict_response_validation=True,
            )
            return stack.enter_context(client)

        yield connect
