"""fumehood as the code tool of a LangChain agent. Usage: with_langchain.py QUESTION [FILE...]"""

import base64
import os
import sys
import tempfile
from pathlib import Path

import langsmith
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from fumehood import Sandbox

langsmith.configure(enabled=False)  # With LANGSMITH_TRACING set, your code's output would go to LangSmith.


def main(question: str, *files: str) -> None:
    charts: list[str] = []
    with Sandbox(files=files) as box:

        @tool
        def run_code(code: str) -> str:
            """Run Python in the sandbox, and return its output."""
            result = box.run(code)
            charts.extend(shown["image/png"] for shown in result.displays if "image/png" in shown)
            return result.for_model()

        agent = create_agent(
            ChatOpenAI(model=os.environ["FUMEHOOD_MODEL"]),
            tools=[run_code],
            system_prompt=f"Answer by running code.\n{box.describe()}",
        )
        # One call at a time, since a cell may need the variables of the one before it.
        limits = {"max_concurrency": 1, "recursion_limit": 40}
        print(agent.invoke({"messages": [("user", question)]}, limits)["messages"][-1].text)

        # A new folder, since the model chooses the files' names.
        folder = Path(tempfile.mkdtemp(prefix="results-", dir="."))
        saved = {f"chart-{number}.png": base64.b64decode(png) for number, png in enumerate(charts, 1)}
        saved |= {f"files/{file.name}": box.download(file.name) for file in box.outputs}
        for name, content in saved.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            print("Saved", folder / name)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not os.environ.get("FUMEHOOD_MODEL"):
        sys.exit("Set FUMEHOOD_MODEL, and give a question and its files.")
    main(*sys.argv[1:])
