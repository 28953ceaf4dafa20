"""Helpers for tests of OpenAI's Responses."""

import base64
import json

AUTO = [{"type": "code_interpreter", "container": {"type": "auto"}}]
OUTPUTS = ["code_interpreter_call.outputs"]
SALES = b"region,amount\neast,1250\nwest,3175\n"
RATE = {"type": "function", "name": "rate", "parameters": {"type": "object"}, "strict": False}


def ask(client, model, *replies, **fields):
    """Create a response, for which the model gives exactly these replies."""
    model.script.clear()
    model.script.extend(replies)
    response = client.responses.create(**{"model": "gpt-5", "input": "Go on.", "tools": AUTO} | fields)
    assert fields.get("stream") or fields.get("background") or not model.script
    return response


def with_file(question, name="sales.csv", content=SALES):
    """Return an input that has a question and a file."""
    data = f"data:text/csv;base64,{base64.b64encode(content).decode()}"
    parts = [{"type": "input_file", "filename": name, "file_data": data}]
    return [{"role": "user", "content": [*parts, {"type": "input_text", "text": question}]}]


def sent(model):
    """Return all that the model got in its last request, as text."""
    return json.dumps(model.requests[-1], ensure_ascii=False)


def logs(response):
    """Return what the first cell printed."""
    return response.output[0].outputs[0].logs


def as_input(response):
    """Return a response's output, as a client sends it back."""
    return [item.model_dump(exclude_unset=True) for item in response.output]
