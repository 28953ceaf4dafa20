import asyncio
import concurrent.futures
import os
import threading
from pathlib import Path

import pytest

from fumehood import FileError, Policy, SandboxError, SandboxPool, UsageError
from support import eventually, ok, processes_of


def existing():
    return sorted(folder.name for folder in Path(os.environ["FUMEHOOD_HOME"], "run").iterdir())


@pytest.mark.warm_up
def test_warm_sandboxes_share_nothing(policy_for, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    look = """
        import os, random, sys
        warm = {"pandas", "matplotlib.pyplot"} <= sys.modules.keys()
        import numpy, matplotlib.pyplot as plt
        print(warm, "mine" in globals(), os.listdir(), os.path.exists("/tmp/mine"), plt.get_fignums())
        random.random(), numpy.random.rand(), hash("a")
    """
    with SandboxPool(policy_for(), size=1) as pool:
        pool.wait_ready()
        assert pool.counts() == {"warm": 1, "starting": 0, "in_use": 0, "waiting": 0}
        with pytest.raises(FileError):
            pool.acquire(files=[tmp_path / "missing.csv"])
        with pool.acquire(files=[tmp_path / "a.csv"]) as box:
            first = ok(box, look)
            assert (first.stdout, first.displays) == ("True False ['a.csv'] False []\n", [])
            ok(
                box,
                "mine = 1; open('/tmp/mine', 'w'); open('out', 'w'); random.seed(1); numpy.random.seed(1)",
            )
            assert len(ok(box, "plt.plot([1]);").displays) == 1
            eventually(lambda: pool.counts()["warm"] == 1)
        with pool.acquire() as box:
            second = ok(box, look)
    assert second.stdout == "True False [] False []\n"
    assert not set(eval(first.text)) & set(eval(second.text))
    assert existing() == []


def test_the_cap_the_queue_and_the_deadline(policy_for):
    served = []

    def wait_in_line(number):
        with pool.acquire():
            served.append((number, len(existing())))

    with SandboxPool(policy_for(), size=1, max_sandboxes=1) as pool:
        with pool.acquire():
            with pytest.raises(TimeoutError, match="1 of 1 are in use") as raised:
                pool.acquire(timeout=0.1)
            assert isinstance(raised.value, SandboxError)
            threads = [threading.Thread(target=wait_in_line, args=[number]) for number in range(3)]
            for count, thread in enumerate(threads, 1):
                thread.start()
                eventually(lambda count=count: pool.counts()["waiting"] == count)
        for thread in threads:
            thread.join()
    assert served == [(0, 1), (1, 1), (2, 1)]


def test_asyncio_waits_without_blocking_and_can_give_up(policy_for):
    async def use(pool, number):
        async with pool.acquire() as box:
            await box.aupload(str(number).encode(), name="n")
            return (await box.arun("int(open('n').read())")).text

    async def main():
        async with SandboxPool(policy_for(), size=1, max_sandboxes=1) as pool:
            async with pool.acquire():
                leaving, staying = (asyncio.create_task(use(pool, number)) for number in (1, 2))
                while pool.counts()["waiting"] < 2:
                    await asyncio.sleep(0.01)
                leaving.cancel()
                await asyncio.wait([leaving])
                assert pool.counts()["waiting"] == 1
            assert await staying == "2" and pool.counts()["in_use"] == 0

    asyncio.run(main())


def test_idle_and_dead_sandboxes_are_not_handed_out(policy_for):
    with SandboxPool(policy_for(), size=1, idle_timeout=0.5) as pool:
        pool.wait_ready()
        eventually(lambda: not existing())
        assert pool.counts()["warm"] == 0
        with pool.acquire() as box:
            ok(box, "1")
    with SandboxPool(policy_for(), size=1) as pool:
        pool.wait_ready()
        (name,) = existing()
        processes_of(name)[0].kill()
        eventually(lambda: name not in existing())
        with pool.acquire() as box:
            assert ok(box, "1").state == "kept"


def test_closing_ends_those_in_use_and_wakes_those_waiting(policy_for):
    pool = SandboxPool(policy_for(), size=0, max_sandboxes=1)
    box = pool.acquire()
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(pool.acquire)
        eventually(lambda: pool.counts()["waiting"])
        pool.close()
        assert isinstance(waiting.exception(), UsageError)
    assert existing() == []
    for use in (pool.acquire, lambda: box.run("1")):
        with pytest.raises(UsageError, match="closed"):
            use()


def test_a_start_that_fails_reaches_the_caller(policy_for, monkeypatch):
    monkeypatch.setattr("fumehood_sandbox.runtime.launch.payload", lambda settings: b"not a size")
    with SandboxPool(policy_for(), size=1) as pool:
        for use in (pool.wait_ready, pool.acquire):
            with pytest.raises(SandboxError, match="ValueError"):
                use()
        monkeypatch.undo()
        with pool.acquire() as box:
            ok(box, "1")


@pytest.mark.parametrize("options", [{"size": -1}, {"size": 3, "max_sandboxes": 2}, {"idle_timeout": "1m"}])
def test_senseless_settings_are_refused(options):
    with pytest.raises(UsageError, match=list(options)[-1]):
        SandboxPool(Policy(), **options)
