"""What users may rely on is recorded in promised/. A release may add to it, and never take from it."""

import os
from pathlib import Path

import pytest
import surface
from mcp_client import over_http

PROMISED = Path(__file__).with_name("promised")
BROKEN = "Users rely on these, which are gone or changed. Restore them:"
ADDED = """These are new, and will be promised for good. If they are meant to be public, record them with
    RECORD_SURFACE=1 make test ARGS=tests/release/test_surface.py"""


def check(record, lines):
    promised, present = set(record.read_text("utf-8").splitlines()), set(lines)
    assert promised <= present, "\n".join([BROKEN, *sorted(promised - present)])
    if os.environ.get("RECORD_SURFACE"):
        record.write_text("".join(f"{line}\n" for line in sorted(present)), "utf-8")
    else:
        assert present <= promised, "\n".join([ADDED, *sorted(present - promised)])


@pytest.mark.parametrize("part", ["python", "commands", "policy", "tools"])
def test_the_library_and_the_command(part):
    check(PROMISED / f"{part}.txt", getattr(surface, part)())


def test_the_server(make_server, tmp_path):
    # `attach_file` is listed only with roots.
    with make_server(server={"warm_sandboxes": 0}, files={"roots": [str(tmp_path)]}) as server:
        client = server.client("ann")
        # A metric shows its labels only once it has a sample.
        assert client.post("/v1/tools/calculate", json={"arguments": {"expression": "1"}}).json()["ok"]
        check(PROMISED / "http.txt", surface.http(client.get("/v1/openapi.json").json()))
        check(PROMISED / "metrics.txt", surface.metrics(client.get("/v1/metrics").text))
        listed = over_http(server.url, client.token, lambda mcp: mcp.list_tools())
        check(PROMISED / "mcp.txt", surface.mcp(listed.tools))


def test_an_addition_can_be_recorded_and_a_removal_cannot(tmp_path, monkeypatch):
    monkeypatch.delenv("RECORD_SURFACE", raising=False)
    (record := tmp_path / "record.txt").write_text("old\n")
    with pytest.raises(AssertionError, match="RECORD_SURFACE=1"):
        check(record, ["old", "new"])
    monkeypatch.setenv("RECORD_SURFACE", "1")
    check(record, ["old", "new"])
    with pytest.raises(AssertionError, match="gone or changed"):
        check(record, ["new"])
    assert record.read_text() == "new\nold\n"
