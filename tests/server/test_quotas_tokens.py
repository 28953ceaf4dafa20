"""The daily count of the model's tokens."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from fumehood import Policy
from fumehood.policy.caller import Caller
from fumehood.server import quotas
from fumehood.server.errors import ApiError
from fumehood.server.quotas import DailyTokens
from fumehood_sandbox import paths

POLICY = Policy(server={"quotas": {"daily_tokens": 2000}}, roles={"guest": {"quotas": {"daily_tokens": 100}}})
ANN, GUEST = Caller("key:ann"), Caller("user:ann", "guest")


@pytest.fixture(autouse=True)
def set_clock(monkeypatch):
    def set_to(time):
        monkeypatch.setattr(quotas, "_now", lambda: datetime.fromisoformat(time))

    set_to("2026-03-01T23:00:00Z")
    return set_to


@pytest.fixture
def path():
    return paths.home() / "daily-tokens.json"


def test_the_quota_lasts_until_midnight_and_through_a_restart(set_clock):
    counts = DailyTokens(POLICY)
    counts.add(GUEST, 99)
    assert (counts.check(GUEST), counts.check(ANN)) == (1, 2000)
    counts.add(GUEST, 1)
    with pytest.raises(ApiError, match=r"roles\.guest\.quotas\.daily_tokens") as raised:
        DailyTokens(POLICY).check(GUEST)
    reply = raised.value.response()
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "3600")
    set_clock("2026-03-02T00:00:00Z")
    counts.add(GUEST, 5)
    assert counts.check(GUEST) == 95


def test_no_count_is_lost_between_threads_or_servers():
    servers = [DailyTokens(POLICY), DailyTokens(POLICY)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda counts: counts.add(ANN, 1), servers * 25))
    assert DailyTokens(POLICY).used(ANN) == 50


def test_version_1_is_read(path):
    shutil.copy(Path(__file__).parent / "access_samples" / "daily-tokens-v1.json", path)
    assert DailyTokens(POLICY).used(Caller("key:王芳")) == 1200


@pytest.mark.parametrize("content", ['{"version": 2}', "{"])
def test_an_unreadable_file_fails_closed_and_is_kept(path, content, caplog):
    path.write_text(content)
    counts = DailyTokens(POLICY)
    counts.add(ANN, 7)
    with pytest.raises(ApiError, match="cannot read its counts") as raised:
        counts.check(ANN)
    assert raised.value.status == 503 and str(path) in caplog.text and path.read_text() == content
    path.unlink()
    assert counts.used(ANN) == 7


def test_tokens_that_cannot_be_written_still_count(path):
    (obstacle := path.with_suffix(".lock")).mkdir()
    counts = DailyTokens(POLICY)
    counts.add(ANN, 7)
    assert counts.used(ANN) == 7 and not path.exists()
    obstacle.rmdir()
    counts.add(ANN, 1)
    assert counts.used(ANN) == DailyTokens(POLICY).used(ANN) == 8
