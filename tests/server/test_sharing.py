"""Orders of events that a real server meets only now and then."""

import asyncio
import threading

import pytest

from fumehood import Policy, Sandbox
from fumehood.caller import Caller
from fumehood.server.leases import Leases
from fumehood.server.problems import Problem
from fumehood.server.shares import AT_ONCE, Shares

ANN, BOB = Caller("key:ann"), Caller("key:bob")


def test_one_callers_long_work_leaves_threads_for_the_others():
    shares, release, begun = Shares(), threading.Event(), []

    def long_work():
        begun.append(True)
        release.wait(60)

    async def main():
        queued = asyncio.gather(*(shares.call(ANN, long_work) for _ in range(50)))
        while len(begun) < AT_ONCE:
            await asyncio.sleep(0.01)
        seen = await shares.call(BOB, lambda: len(begun))
        release.set()
        await queued
        return seen

    assert (asyncio.run(main()), len(begun)) == (AT_ONCE, 50)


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
        with pytest.raises(Problem, match="stopping"):
            await opening
        await leases.close_all()

    asyncio.run(main())
    assert not boxes[0]._runner.is_alive
