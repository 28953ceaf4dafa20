"""The manual's snippets, used as each application would use them."""

import json
import re
import shutil
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def snippet(heading):
    page = (CHECKOUT / "docs/guide/mcp.md").read_text("utf-8")
    return json.loads(re.search(rf"(?s)### {heading}\n.*?```json\n(.*?)```", page)[1])


def test_claude_desktop(launch, command, tmp_path):
    entry, given = snippet("Claude Desktop")["mcpServers"]["fumehood"], command()
    shutil.copy(CHECKOUT / "examples/sales.csv", tmp_path)
    given.command = entry["command"].replace("/path/to/.venv/bin", str(Path(sys.executable).parent))
    given.args = [each.replace("/path/to", str(tmp_path)) for each in entry["args"]]
    with launch(given, "old") as peer:
        assert not peer.call("run_code", code="load_table('sales.csv').head(2).to_csv('two.csv')").failed
    assert len((tmp_path / "results/two.csv").read_text().splitlines()) == 3


def test_cursor(server, connect):
    entry, key = snippet("Cursor")["mcpServers"]["fumehood"], server.key("cursor")
    headers = {name: value.replace("${env:FUMEHOOD_KEY}", key) for name, value in entry["headers"].items()}
    with connect(server, "old", url=entry["url"].replace("8000", str(server.port)), headers=headers) as peer:
        assert peer.call("calculate", expression="6 * 7").text == "42"


def test_open_webui(server, connect):
    [entry] = snippet("Open WebUI")
    headers = {
        "Authorization": f"{entry['auth_type'].title()} {entry['key'].replace('KEY', server.key('webui'))}"
    }
    with connect(server, "old", url=entry["url"].replace("8000", str(server.port)), headers=headers) as peer:
        assert peer.call("calculate", expression="6 * 7").text == "42"
