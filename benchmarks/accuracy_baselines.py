"""The loops that fumehood's is compared with. Each takes an `openai` client and a sandbox with the table."""

import re
from dataclasses import replace

TRIES = 3
OPTIONS = {"temperature": 0, "max_tokens": 450}
_BLOCK = re.compile(r"```(?:python)?\n(.*?)(?:```|$)", re.DOTALL)
_FINAL_ANSWER = """\
class FinalAnswer(BaseException): pass
def final_answer(answer): raise FinalAnswer(str(answer))"""


def bare_loop(client, model, box, row, question):
    """Ask for code, run it, ask again after an error, then ask for the answer. Returns the messages."""
    messages = []

    def say(text):
        messages.append({"role": "user", "content": text})
        reply = client.chat.completions.create(model=model, messages=messages, **OPTIONS)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content or ""})
        return messages[-1]["content"]

    box.run(f"import pandas as pd; df = pd.read_csv({row['file_name']!r})")
    columns = box.run("print(df.dtypes.astype(str).to_dict())").stdout[:900]
    text = (
        f"A pandas DataFrame `df` is loaded, with these columns: {columns}\n{row['question']}\n"
        f"{row['constraints']}\nReply with one short python block that prints the result, and nothing else."
    )
    for _ in range(TRIES):
        block = _BLOCK.search(reply := say(text))
        # The notes hold fumehood's hints, which are part of what is being measured.
        if (result := replace(box.run(block[1] if block else reply), notes=[])).ok:
            break
        text = f"{result.for_model(max_chars=800)}\nFix the code."
    output = result.for_model(max_chars=1500)
    say(f"Output:\n{output}\nGive the answer in exactly this format, and nothing else: {row['format']}")
    return messages


def code_agent(client, model, box, row, question):
    """Run smolagents' CodeAgent with its own prompt. Returns the messages."""
    import smolagents
    from smolagents.local_python_executor import CodeOutput, PythonExecutor

    class InSandbox(PythonExecutor):
        def send_tools(self, tools):
            box.run(_FINAL_ANSWER)

        def send_variables(self, variables):
            """The task has none."""

        def __call__(self, code):
            result = box.run(code)
            self.state = {"_print_outputs": result.stdout}
            if not result.error:
                return CodeOutput(result.text, result.stdout, is_final_answer=False)
            if result.error.name == "FinalAnswer":
                return CodeOutput(result.error.message, result.stdout, is_final_answer=True)
            raise RuntimeError(f"{result.error.name}: {result.error.message}")

    agent = smolagents.CodeAgent(
        tools=[],
        model=smolagents.OpenAIModel(model, client=client, **OPTIONS),
        executor=InSandbox(),
        additional_authorized_imports=["*"],
        max_steps=TRIES + 1,
        verbosity_level=smolagents.LogLevel.OFF,
    )
    columns = box.run(
        f"import pandas; pandas.read_csv({row['file_name']!r}).dtypes.astype(str).to_dict()"
    ).text
    answer = agent.run(f"The file {row['file_name']!r} has these columns: {columns}\n\n{question.text}")
    steps = [
        {"role": each.role.value, "content": each.content[0]["text"]}
        for each in agent.write_memory_to_messages()[1:]
    ]
    return [*steps, {"role": "assistant", "content": str(answer)}]
