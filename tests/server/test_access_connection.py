"""The bound on a request's headers."""

import asyncio

import httpx2
import pytest
import uvicorn
from starlette.responses import Response

from fumehood.server.auth.middleware import MAX_HEADERS, BoundedConnection


def is_answered(protocol, times=1, **request):
    async def ask():
        server = uvicorn.Server(
            uvicorn.Config(Response(), port=0, http=protocol, ws="none", lifespan="off", log_config=None)
        )
        serving = asyncio.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.01)
        url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
        try:
            async with httpx2.AsyncClient(timeout=60, trust_env=False) as client:
                return all([(await client.post(url, **request)).is_success for _ in range(times)])
        except httpx2.NetworkError:  # The refusal can come while the client still writes.
            return False
        finally:
            server.should_exit = True
            await serving

    return asyncio.run(ask())


@pytest.mark.parametrize(("protocol", "expected"), [(BoundedConnection, False), ("httptools", True)])
def test_endless_headers_are_cut_off(protocol, expected):
    assert is_answered(protocol, headers={"X-Long": "a" * 2 * MAX_HEADERS}) == expected


def test_bodies_and_earlier_requests_do_not_count():
    assert is_answered(BoundedConnection, content=bytes(2 * MAX_HEADERS), times=2)
    assert is_answered(BoundedConnection, headers={"X-Long": "a" * (MAX_HEADERS // 2)}, times=4)
