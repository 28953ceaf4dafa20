"""examples/shop, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import sqlalchemy

EXAMPLE = Path(__file__).parents[3] / "examples" / "shop"


def test_a_table_a_csv_and_a_document_make_a_chart(new_database, tmp_path):
    shop = new_database("postgres")
    shop.run((EXAMPLE / "shop.sql").read_text())
    done = subprocess.run(
        [sys.executable, EXAMPLE / "conversation.py"],
        cwd=tmp_path,
        env=os.environ | {"SHOP_URL": shop.url},
        capture_output=True,
        text=True,
    )
    assert "These met their target: South, West." in done.stdout, done.stderr
    assert "whose status is paid" in done.stderr
    (chart,) = tmp_path.glob("fumehood-out/*/*")
    assert chart.name == "targets.png" and chart.read_bytes().startswith(b"\x89PNG")
    log = Path(os.environ["FUMEHOOD_HOME"], "audit.jsonl").read_text()
    calls = [
        (each["tool"], each["outcome"])
        for each in map(json.loads, log.splitlines())
        if each["kind"] == "tool"
    ]
    assert calls == [
        (name, "ok") for name in ("knowledge_load", "knowledge_search", "sql_schema", "sql_query")
    ]
    assert sqlalchemy.make_url(shop.url).password not in log + done.stdout + done.stderr
