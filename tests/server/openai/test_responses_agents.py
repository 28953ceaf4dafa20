"""OpenAI's Agents SDK, and the examples of the guide, against a server."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import openai
import pytest
from agents import (
    Agent,
    CodeInterpreterTool,
    OpenAIProvider,
    RunConfig,
    Runner,
    function_tool,
    set_trace_processors,
)
from pydantic import BaseModel

from conversing import DONE
from fumehood.models.scripted import Call, Reply
from responding import AUTO, sent, with_file

CHECKOUT = Path(__file__).parents[3]
INTERPRETER = CodeInterpreterTool(tool_config=AUTO[0])


class Total(BaseModel):
    total: int


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(model=model.section) as server:
        yield server


@pytest.fixture(params=["run", "run_streamed"])
def run(request, server, connect, model):
    """Runs an agent with no tracing, while the model gives these replies."""
    set_trace_processors([])
    client = connect(server)

    async def run(agent, given):
        options = {"http_client": httpx2.AsyncClient(trust_env=False), "_strict_response_validation": True}
        async with openai.AsyncOpenAI(
            base_url=client.base_url, api_key=client.api_key, timeout=120, **options
        ) as other:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=other), tracing_disabled=True)
            if request.param == "run":
                return await Runner.run(agent, given, run_config=config)
            result = Runner.run_streamed(agent, given, run_config=config)
            assert [event async for event in result.stream_events()]
            return result

    def with_replies(agent, given, *replies):
        model.script.extend(replies)
        return asyncio.run(run(agent, given))

    return with_replies


def test_an_agent_runs_code_and_goes_on_from_its_history(run, model):
    agent = Agent(name="Analyst", instructions="Be terse.", tools=[INTERPRETER])
    first = run(agent, "Set x.", Reply(code="x = 25 * 177; print('total', x)"), DONE)
    assert (first.final_output, first.new_items[0].raw_item.type) == ("Done.", "code_interpreter_call")
    history = [*first.to_input_list(), {"role": "user", "content": "And?"}]
    second = run(agent.clone(output_type=Total), history, Reply(code="x + 1"), Reply(text='{"total": 4426}'))
    assert (second.final_output, second.new_items[-1].raw_item.evidence_flags) == (Total(total=4426), [])
    assert "total 4425" in sent(model)
    third = run(agent.clone(output_type=Total), history, *[Reply(text='{"total": 9999}')] * 2)
    assert [flag["text"] for flag in third.new_items[-1].raw_item.evidence_flags] == ["9999"]


def test_functions_and_handoffs(run, model):
    @function_tool
    def calculate(currency: str) -> float:
        """Return a rate. It has the name of one of fumehood's own tools."""
        return {"EUR": 1.25}[currency]

    analyst = Agent(name="Analyst", tools=[INTERPRETER, calculate], output_type=Total)
    replies = [
        Reply(calls=[Call("transfer_to_analyst", {})]),
        Reply(code="x = int(open('sales.csv').read())"),
        Reply(
            calls=[Call("calculate", {"currency": "EUR"})], reasoning="I need the rate.", signature="signed"
        ),
        Reply(code="print('total', x * 1.25)"),
        Reply(text='{"total": 500}'),
    ]
    result = run(Agent(name="Desk", handoffs=[analyst]), with_file("Convert it.", content=b"400"), *replies)
    assert (result.last_agent, result.final_output) == (analyst, Total(total=500))
    assert "total 500.0" in sent(model)


def test_the_guides_examples(server, model, tmp_path):
    chart = "df = load_table('sales.csv'); print('orders', len(df))\n"
    chart += "df.groupby('region').revenue.sum().plot.bar().figure.savefig('revenue.png')"
    model.script.extend([Reply(code=chart), Reply(text="There are 1846 orders. The chart is revenue.png.")])
    model.script.extend([Reply(code="sum(n * n for n in range(101))"), Reply(text="The sum is 338350.")])
    (tmp_path / "examples").mkdir()
    shutil.copy(CHECKOUT / "examples/sales.csv", tmp_path / "examples")
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"OPENAI_BASE_URL": f"{server.url}/openai/v1", "OPENAI_API_KEY": server.key("reports")}
    examples = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/guide/openai.md").read_text("utf-8"), re.DOTALL
    )
    assert len(examples) == 2
    for code in examples:
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", code), done.stderr
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")
