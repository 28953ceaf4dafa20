"""Makes `sales_conversation/` again: a scripted model sends the cells of `sales_cells.py`."""

import json
import os
import shutil
import tempfile

from demo import HERE, QUESTION, SALES, STORED

from fumehood import Agent
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.store import ConversationStore

ANSWER = """\
**East grew fastest:** its revenue rose 91.2%, from $62,361 in 2024 to $119,231 in 2025.

West grew 28.8% and North 1.4%, while South fell 13.6%. The chart is revenue_by_region.png.
"""


def record() -> None:
    _, *cells = (HERE / "sales_cells.py").read_text(encoding="utf-8").split("# %%\n")
    replies = [*(Reply(code=cell.strip()) for cell in cells), Reply(text=ANSWER)]
    with (
        ScriptedServer(replies) as server,
        Agent(model="scripted", base_url=server.base_url, files=[SALES], caller="example") as agent,
    ):
        if unsupported := agent.ask(QUESTION).unsupported:
            raise SystemExit(f"The outputs no longer hold {unsupported}. Correct ANSWER.")
    shutil.rmtree(STORED, ignore_errors=True)
    shutil.copytree(ConversationStore().load_named().folder, STORED, ignore=shutil.ignore_patterns("lock"))
    # Relative, so that it replays in any checkout.
    lines = STORED / "record.jsonl"
    path = json.dumps(str(SALES), ensure_ascii=False)
    lines.write_text(lines.read_text(encoding="utf-8").replace(path, '"../sales.csv"'), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FUMEHOOD_HOME"]:
        record()
