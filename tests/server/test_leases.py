"""Tests leases and the concurrency limiter under orders of events that a real server rarely meets."""

import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import Policy, Sandbox, SandboxPool
from fumehood.policy.caller import Caller
from fumehood.server.errors import ApiError
from fumehood.server.leases import Leases
from fumehood.server.quotas import THREADS_PER_CALLER, ConcurrencyLimiter

ANN, BOB = Caller("key:ann"), Caller("key:bob")


def test_one_callers_long_work_leaves_threads_for_the_others():
    limiter, release, begun = ConcurrencyLimiter(), threading.Event(), []

    def long_work():
        begun.append(True)
        release.wait(60)

    async def main():
        queued = asyncio.gather(*(limiter.call(ANN, long_work) for _ in range(50)))
        while len(begun) < THREADS_PER_CALLER:
            await asyncio.sleep(0.01)
        seen = await limiter.call(BOB, lambda: len(begun))
        release.set()
        await queued
        return seen

    assert (asyncio.run(main()), len(begun)) == (THREADS_PER_CALLER, 50)


def test_a_sandbox_that_is_still_opening_when_the_server_stops_is_ended(make_policy):
    leases, release, boxes = Leases(Policy()), threading.Event(), []

    def start():
        release.wait(60)
        boxes.append(Sandbox(make_policy()))
        return boxes[0]

    async def main():
        opening = asyncio.create_task(leases.open(ANN, start))
        await asyncio.sleep(0)
        await leases.close_all()
        release.set()
        with pytest.raises(ApiError, match="stopping"):
            await opening
        await leases.close_all()

    asyncio.run(main())
    assert not boxes[0]._session.runner.is_alive


@pytest.mark.parametrize(
    ("evictable", "asker", "makes_room"),
    [("never", ANN, False), ("by_owner", ANN, True), ("by_owner", BOB, False), ("by_anyone", BOB, True)],
)
def test_who_may_evict_an_idle_sandbox_on_a_full_server(evictable, asker, makes_room):
    leases = Leases(Policy(server={"max_sandboxes": 1}))

    async def main():
        first = await leases.open(ANN, io.BytesIO, evictable=evictable)
        (second,) = await asyncio.gather(leases.open(asker, io.BytesIO), return_exceptions=True)
        await leases.wait_closed(first.id)
        return first.held.closed, isinstance(second, ApiError)

    assert asyncio.run(main()) == (makes_room, not makes_room)


@pytest.mark.warm_up
def test_a_backlog_is_served_without_the_warm_up(make_policy):
    def is_warm(_):
        box = pool.acquire(timeout=240)
        return box, box.run("import sys; 'pandas' in sys.modules").text

    with SandboxPool(make_policy(), size=0) as pool, ThreadPoolExecutor(4) as threads:
        pool._source.pool._parallel_starts = 1
        assert {text for _, text in list(threads.map(is_warm, range(4)))} == {"True", "False"}
