"""fumehood as the code tool of the OpenAI Agents SDK. Usage: with_openai_agents.py QUESTION [FILE...]"""

import asyncio
import base64
import os
import sys
import tempfile
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from fumehood import Sandbox

set_tracing_disabled(True)  # Traces would send your code's output to OpenAI, whoever serves the model.


async def main(question: str, *files: str) -> None:
    charts: list[str] = []
    in_order = asyncio.Lock()  # A cell may need the variables of the one before it.
    async with Sandbox(files=files) as box, AsyncOpenAI() as client:

        @function_tool
        async def run_code(code: str) -> str:
            """Run Python in the sandbox, and return its output."""
            async with in_order:
                result = await box.arun(code)
            charts.extend(shown["image/png"] for shown in result.displays if "image/png" in shown)
            return result.for_model()

        agent = Agent(
            name="Analyst",
            instructions=f"Answer by running code.\n{box.describe()}",
            model=OpenAIChatCompletionsModel(os.environ["FUMEHOOD_MODEL"], client),
            tools=[run_code],
        )
        print((await Runner.run(agent, question)).final_output)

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
    asyncio.run(main(*sys.argv[1:]))
