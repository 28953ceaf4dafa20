"""The log from which clients read a piece of work."""

import asyncio
import json
import tracemalloc

import pytest

from fumehood.server.event_log import MEMORY_BYTES, EventLog


async def read_all(log, position=0):
    while await log.wait(position):
        events, position = await log.read(position)
        for event in events:
            yield event


@pytest.mark.parametrize("has_disk", [True, False])
def test_readers_get_every_event_once_while_another_thread_writes(tmp_path, monkeypatch, has_disk):
    monkeypatch.setenv("FUMEHOOD_HOME", str(tmp_path if has_disk else tmp_path / "missing"))
    sizes = [1, 3 * MEMORY_BYTES, 0, *range(0, 90_000, 700)]
    sent = [{"type": "stdout", "text": "数 \n" * (size // 9), "number": at} for at, size in enumerate(sizes)]

    async def run():
        log = EventLog()

        async def collect(position=0):
            return [event async for event in read_all(log, position)]

        early = asyncio.create_task(collect())
        await asyncio.to_thread(lambda: list(map(log.add, sent[:-1])))
        log.end(sent[-1])
        log.add({"type": "too_late"})
        events = await early
        assert [json.loads(event.json) for event in events] == sent
        assert await collect(log.position_after(events[1].id)) == events[2:]
        name, position = events[1].id.split("-")
        wrong = ["", f"x-{position}", f"{name}-{int(position) + 1}", f"{name}-²", f"{name}-{'9' * 5000}"]
        assert {log.position_after(id) for id in wrong} == {None}

    asyncio.run(run())
    assert list(tmp_path.iterdir()) == []


def test_a_long_log_stays_out_of_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_HOME", str(tmp_path))

    async def run():
        log, event = EventLog(), {"type": "stdout", "text": "x" * 50_000}
        for _ in range(1000):
            log.add(event)
        log.end(event)
        return sum([1 async for _ in read_all(log)])

    tracemalloc.start()
    try:
        assert asyncio.run(run()) == 1001
        assert tracemalloc.get_traced_memory()[1] < 20 * MEMORY_BYTES
    finally:
        tracemalloc.stop()
