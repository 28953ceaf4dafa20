"""Providers' errors and streams, as their users reported them. docs/internals/design.md has the links."""

import json
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fumehood import ModelError, Policy
from fumehood.agent.budget import Budget
from fumehood.models import client, traits
from fumehood.models.api.failures import classify
from fumehood.models.messages import (
    AssistantMessage,
    Request,
    ToolCall,
    ToolDefinition,
    ToolMessage,
    UserMessage,
)
from fumehood.models.probing import probe
from fumehood.models.settings import PRESETS, Endpoint

TOOLS = [ToolDefinition("run_code", "Run Python.", {"type": "object"})]
QUESTION = UserMessage("How many?")
CALL = ToolCall("run_code", '{"code": "1"}', "call_1")
CALLING = {
    "tool_calls": [{"index": 0, "id": CALL.id, "function": {"name": CALL.name, "arguments": CALL.arguments}}]
}
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def stream(*deltas, **ending):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return 200, [*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}], **ending}]


def response(*items):
    done = [{"type": "response.output_item.done", "output_index": n, "item": x} for n, x in enumerate(items)]
    return 200, [*done, {"type": "response.completed", "response": {"status": "completed", "output": items}}]


def refusal(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def gemini_quota(period):
    details = [{"violations": [{"quotaId": f"GenerateRequests{period}PerProject"}]}, {"retryDelay": "28s"}]
    error = {"message": f"{QUOTA} Please retry in 28.9s.", "status": "RESOURCE_EXHAUSTED", "details": details}
    return 429, [{"error": error}]


WORDS = stream({"content": "Seven."})
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "first-providers-secret"}
ITEM = {"type": "function_call", "call_id": CALL.id, "name": CALL.name, "arguments": CALL.arguments}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.paths.append(self.path)
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, body = self.server.replies.pop(0)
        if status == 200:
            self.send(200, "text/event-stream", "".join(f"data: {json.dumps(each)}\n\n" for each in body))
        else:
            self.send(status, "application/json", json.dumps(body))

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.send(200 if page else 404, "application/json", json.dumps(page))

    def send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """Sends each reply exactly as it is given."""

    def __init__(self, replies, pages, api):
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies, self.pages, self.requests, self.paths = list(replies), pages, [], []
        self.endpoint = Endpoint("m", f"http://127.0.0.1:{self.server_port}/v1", None, api)
        self.budget = Budget(Policy().agent)

    def ask(self, *messages, **request):
        """Return the reply to a new client, as a later command would get it."""
        with closing(client.Model(self.endpoint, Policy().model)) as model:
            events = model.reply(Request("Be brief.", messages or [QUESTION], TOOLS, **request), self.budget)
            try:
                while True:
                    next(events)
            except StopIteration as end:
                return end.value


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(client, "_sleep", lambda seconds, _: waits.append(seconds))
    return waits


@pytest.fixture
def provider(waits):
    with ExitStack() as stack:

        def start(*replies, pages=None, api="chat"):
            server = stack.enter_context(Provider(replies, pages or {}, api))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def test_a_model_that_takes_tools_only_over_responses_gets_them_there_from_then_on(provider, monkeypatch):
    words = (
        "Function tools with reasoning_effort are not supported for gpt-5.6-terra in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    )
    openai = provider(refusal(400, words), response(ITEM), response(ITEM), WORDS)
    assert openai.ask().calls[0].arguments == openai.ask().calls[0].arguments == CALL.arguments
    assert openai.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]

    next_month = traits.time.time() + 30 * 86400
    monkeypatch.setattr(traits.time, "time", lambda: next_month)
    assert openai.ask().text == "Seven." and openai.paths[-1] == "/v1/chat/completions"


def test_a_request_that_ollama_cuts_is_sent_again_smaller(provider, caplog):
    def counted(text, tokens):
        usage = {"prompt_tokens": tokens, "completion_tokens": 3}
        return stream({"content": text}, usage=usage, system_fingerprint="fp_ollama")

    history = [UserMessage("Begin."), AssistantMessage("", (CALL,)), ToolMessage(CALL.id, "a word " * 4000)]
    history += [AssistantMessage("Begun."), QUESTION]
    ollama = provider(counted("What was the question?", 2051), counted("Seven.", 300), counted("Eight.", 300))
    assert ollama.ask(*history).text == "Seven."
    assert "OLLAMA_CONTEXT_LENGTH" in caplog.text
    assert ollama.ask(*history).text == "Eight."
    assert [len(json.dumps(each)) < 4096 for each in ollama.requests] == [False, True, True]
    assert ollama.requests[-1]["messages"][-1]["content"] == QUESTION.text

    roomy = provider(counted("Seven.", 8050))
    assert roomy.ask(*history).text == "Seven."


def test_a_limit_for_each_minute_is_waited_out(provider, waits):
    words = f"{QUOTA} For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit"
    assert provider(*[refusal(429, words, code="insufficient_quota")] * 3, WORDS).ask().text == "Seven."
    assert sum(waits) > 60
    assert provider(gemini_quota("PerMinute"), WORDS).ask().text == "Seven."
    assert waits[3:] == [29]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (refusal(429, QUOTA, code="insufficient_quota"), "out of credit"),
        (gemini_quota("PerDay"), "tomorrow"),
        (refusal(400, "Provider returned error", metadata={"raw": "top_k is too high"}), "top_k is too high"),
    ],
)
def test_a_failure_that_waiting_cannot_fix_is_raised_at_once(provider, reply, words):
    with pytest.raises(ModelError, match=words):
        (server := provider(reply)).ask()
    assert len(server.requests) == 1


def test_openrouters_fragments_of_reasoning_go_back_as_the_block_that_was_signed(provider):
    kind = {"type": "reasoning.text", "index": 0}
    fragments = [kind | {"text": "Count "}, kind | {"text": "them."}, kind | {"signature": "signed"}]
    router = provider(stream(*({"reasoning_details": [each]} for each in fragments), CALLING), WORDS)
    router.ask(QUESTION, router.ask(), ToolMessage(CALL.id, "7"))
    block = kind | {"text": "Count them.", "signature": "signed"}
    assert router.requests[1]["messages"][2]["reasoning_details"] == [block]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_private_fields_go_back_only_to_the_endpoint_that_sent_them(provider, api):
    first = provider(response(THOUGHT, ITEM), response(ITEM), api="responses")
    history = [QUESTION, first.ask(), ToolMessage(CALL.id, "7")]
    second = provider(WORDS if api == "chat" else response(ITEM), api=api)
    first.ask(*history)
    second.ask(*history)
    assert THOUGHT["encrypted_content"] in json.dumps(first.requests[1])
    assert THOUGHT["encrypted_content"] not in json.dumps(second.requests)
    assert CALL.id in json.dumps(second.requests)


def test_reasoning_that_can_no_longer_be_decrypted_is_left_out(provider):
    stale = refusal(400, "The encrypted content could not be verified.", code="invalid_encrypted_content")
    openai = provider(response(THOUGHT, ITEM), stale, response(ITEM), api="responses")
    assert openai.ask(QUESTION, openai.ask(), ToolMessage(CALL.id, "7")).calls
    assert ["rs_1" in json.dumps(each) for each in openai.requests] == [False, True, False]


def test_mistral_gets_no_user_message_straight_after_a_result(provider):
    mistral = provider(refusal(400, "Unexpected role 'user' after role 'tool'"), WORDS)
    history = [QUESTION, AssistantMessage("", (CALL,)), ToolMessage(CALL.id, "7"), UserMessage("Finish.")]
    assert mistral.ask(*history).text == "Seven."
    assert [each["role"] for each in mistral.requests[1]["messages"]][-3:] == ["tool", "assistant", "user"]


@pytest.mark.parametrize(("total", "written"), [(150, 50), (110, 10)], ids=["xAI", "OpenAI"])
def test_reasoning_is_counted_once(provider, total, written):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": 40 if total == 150 else 4}
    (server := provider(stream({"content": "Seven."}, usage=usage))).ask()
    assert (server.budget.usage.input_tokens, server.budget.usage.output_tokens) == (100, written)


def test_a_call_that_groq_could_not_parse_is_asked_for_again(provider):
    failed = refusal(400, "Failed to call a function. Please adjust your prompt.", code="tool_use_failed")
    assert provider(failed, stream(CALLING)).ask().calls


def test_openrouters_404_for_tool_choice_costs_only_that_field(provider):
    words = "No endpoints found that support the provided 'tool_choice' value."
    router = provider(refusal(404, words), stream(CALLING))
    assert router.ask(tool_choice="required").calls
    assert ["tool_choice" in each for each in router.requests] == [True, False]


def test_a_weak_model_that_repeats_itself_is_cut_off(provider):
    circles = stream({"content": "Let me see. "}, *[{"content": "So the total is the total. "}] * 300)
    rows = stream(*({"content": f"| Row {number} | the same | as before |\n"} for number in range(300)))
    server = provider(circles, circles, rows)
    assert server.ask().limit is None
    traits.save(server.endpoint, traits.ModelTraits(guesses=True))
    cut = server.ask()
    assert cut.limit == "length" and len(cut.text) < 1500
    assert server.ask().limit is None


def test_llama_cpp_is_held_to_a_grammar_once_it_is_known(provider):
    block = stream({"content": "```python\n1\n```"}, timings={"predicted_per_second": 9})
    llama = provider(block, block, WORDS, api="fenced")
    llama.ask(tool_choice="required")
    llama.ask(tool_choice="required")
    llama.ask()
    assert ["grammar" in each for each in llama.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("path", "page", "window"),
    [
        ("/props", {"default_generation_settings": {"n_ctx": 8192}}, 8192),
        ("/api/ps", {"models": [{"name": "m:latest", "context_length": 4096}]}, 4096),
        (
            "/api/v1/models",
            {"models": [{"key": "m", "loaded_instances": [{"config": {"context_length": 2048}}]}]},
            2048,
        ),
        (
            "/v1/models",
            {"data": [{"id": "x", "max_model_len": 4000}, {"id": "m", "max_model_len": 9000}]},
            9000,
        ),
        (
            "/v1/models",
            {"data": [{"id": "m", "context_length": 9000, "top_provider": {"context_length": 7000}}]},
            7000,
        ),
        ("/v1/models", {"data": [{"id": "m", "context_length": "large"}, None]}, None),
    ],
    ids=["llama.cpp", "Ollama", "LM Studio", "vLLM", "OpenRouter", "nonsense"],
)
def test_the_probe_makes_a_call_returns_its_result_and_finds_the_window(provider, path, page, window):
    server = provider(stream(CALLING), WORDS, pages={path: page})
    found = probe(server.endpoint, Policy())
    assert (found.writes_code, found.context_window) == (True, window)
    assert server.requests[0]["tools"] and server.requests[1]["messages"][-1]["role"] == "tool"


@pytest.mark.parametrize(
    "rest", ["", "/openai/deployments/mine/chat/completions?api-version=1", "/openai/v1/"]
)
def test_any_address_from_azures_portal_will_do(rest):
    assert Endpoint("m", f"https://our.openai.azure.com{rest}").base_url.endswith(".com/openai/v1")


def test_a_key_for_qwens_other_region_is_explained():

    error = classify(401, None).error(Endpoint("m", PRESETS["qwen"].base_url, "sk-1"))
    assert "qwen-intl" in str(error)
