import signal
import socket
import threading
import time
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fumehood import ModelError, Policy, UsageError
from fumehood.agent.budget import Stopped
from fumehood.models import check_endpoint, client
from fumehood.models.api.failures import RequestFailure
from fumehood.models.messages import Request, UserMessage
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.models.settings import Endpoint

DONE = Reply(text="Done.")
KEY = "sk-very-secret"
PASSING = {
    "429": Reply(status=429, retry_after=0),
    "500": Reply(status=500),
    "no_finish_reason": Reply(text="It is", code="1", breaks="ends"),
    "dropped": Reply(text="It is", breaks="drops"),
    "error_in_stream": Reply(text="It is", breaks="errors"),
    "empty": Reply(),
    "only_thoughts": Reply(text="<think>Hm", finish="length"),
}
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


@both_apis
@pytest.mark.parametrize("fault", PASSING.values(), ids=PASSING)
def test_retries_succeed_or_end_in_an_error(talk, api, fault):
    chat = talk(fault, fault, DONE, fault, fault, fault, DONE, api=api, retries=2)
    reply = chat.next()
    assert (reply.text, reply.calls, len(chat.retries)) == ("Done.", (), 2)
    with pytest.raises(ModelError, match="Tried 3 times"):
        chat.next()
    assert len(chat.server.requests) == 6


def test_a_reply_that_the_server_gave_up_on_is_retried(talk):
    assert talk(Reply(text="It", finish="insufficient_system_resource"), DONE).next().text == "Done."


def test_retry_after_is_obeyed_within_reason(talk, monkeypatch):
    waits = []
    monkeypatch.setattr(client, "_sleep", lambda seconds, tracker: waits.append(seconds))
    chat = talk(Reply(status=429, retry_after=7), Reply(status=429, retry_after=3600), DONE)
    with pytest.raises(ModelError, match="429"):
        chat.next()
    assert waits == [7]


@pytest.mark.parametrize("breaks", ["silent", "stalls"])
def test_silence_names_the_timeout(talk, breaks):
    with pytest.raises(ModelError, match=r"model\.timeout"):
        talk(Reply(text="It", breaks=breaks), timeout="300ms", retries=0).next()


@pytest.mark.parametrize("breaks", ["silent", "stalls"])
def test_cancelling_hangs_up(talk, breaks):
    chat = talk(Reply(text="It", breaks=breaks))
    threading.Thread(target=lambda: chat.server.stalled.wait(60) and chat.budget.token.set()).start()
    with pytest.raises(Stopped):
        chat.next()
    assert chat.server.hung_up.wait(60)


def test_running_out_of_time_ends_the_wait_for_a_reply(talk):
    chat = talk(Reply(breaks="silent"), timeout=60, retries=0)
    chat.budget.start_clock(0.3)
    with pytest.raises(Stopped):
        chat.next()


def test_cancelling_ends_the_wait_before_a_retry(talk):
    chat = talk(Reply(status=429, retry_after=50), DONE)
    events = chat.model.reply(Request("Be brief.", [UserMessage("How many?")]), chat.budget)
    assert next(events).type == "retry"
    began = time.monotonic()
    threading.Timer(0.1, chat.budget.token.set).start()
    with pytest.raises(Stopped):
        next(events)
    assert time.monotonic() - began < 30


def test_a_slow_signal_handler_can_cancel(talk):
    chat = talk(Reply(breaks="silent"), timeout=20, retries=0)

    def handler(*_):
        time.sleep(0.2)
        chat.budget.token.set()

    def send():
        chat.server.stalled.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, handler)
    threading.Thread(target=send).start()
    try:
        with pytest.raises(Stopped):
            chat.next()
    finally:
        signal.signal(signal.SIGUSR1, previous)


@both_apis
@pytest.mark.parametrize(
    ("key", "server", "reply", "words"),
    [
        (KEY, {"api_key": "other"}, DONE, "refused the API key.*fumehood setup"),
        (None, {"api_key": "other"}, DONE, "needs an API key"),
        (KEY, {"model": "large"}, DONE, "does not serve the model 'tiny'"),
        (KEY, {}, Reply(status=429, error="You exceeded your current quota"), "out of credit"),
        (KEY, {}, Reply(status=400, error=f"Bad temperature for {KEY}\x1b[2J"), r"for \*\*\*\[2J"),
        (KEY, {}, Reply(status=403, error="Key sk-very****cret is blocked"), r"Key \*\*\* is blocked"),
    ],
)
def test_a_permanent_failure_is_one_request_and_one_error(talk, api, key, server, reply, words):
    chat = talk(reply, DONE, api=api, key=key, server=server)
    with pytest.raises(ModelError, match=words) as raised:
        chat.next()
    assert len(chat.server.requests) == 1
    assert "sk-very" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None


def test_a_retry_does_not_quote_the_key(talk):
    chat = talk(Reply(status=500, error=f"Upstream refused {KEY}"), DONE, key=KEY)
    chat.next()
    assert "Upstream refused ***" in chat.retries[0]


def test_an_unreachable_endpoint():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"Cannot reach {url}.*server is running"):
            check_endpoint(Endpoint("m", url), Policy())


def test_a_server_that_goes_away_is_retried_but_one_that_never_answered_is_not(talk):
    known, unknown = talk(DONE, retries=1), talk(retries=1)
    known.next()
    for chat, retries in ((known, 1), (unknown, 0)):
        chat.server.__exit__()
        with pytest.raises(ModelError, match="Cannot reach"):
            chat.next()
        assert len(chat.retries) == retries


@contextmanager
def answering(status, headers, body=b""):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield Endpoint("m", f"http://127.0.0.1:{server.server_port}")


@pytest.mark.parametrize(
    ("kind", "body", "words"),
    [
        ("text/html", b"<html>Welcome</html>", "ends in /v1"),
        ("application/json", b'{"error": "no such route"}', "no such route"),
        ("text/event-stream", b"data: {broken\n\n", "broke off"),
        ("text/event-stream", b'data: 3\n\ndata: {"choices": [{"delta": 3}], "usage": []}\n\n', "broke off"),
    ],
)
def test_a_server_that_is_no_api_is_explained(kind, body, words):
    with answering(200, {"Content-Type": kind}, body) as endpoint, pytest.raises(ModelError, match=words):
        check_endpoint(endpoint, Policy())


def test_a_redirect_does_not_take_the_data_elsewhere():
    with ScriptedServer([DONE]) as other:
        moved = {"Location": f"{other.base_url}/chat/completions"}
        with answering(307, moved) as endpoint, pytest.raises(ModelError, match="redirects to"):
            check_endpoint(endpoint, Policy())
    assert other.requests == []


def test_a_proxy_and_a_key_in_the_environment_are_not_used_for_a_local_server(talk, monkeypatch):
    with ScriptedServer([]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.base_url.removesuffix("/v1"))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
        chat = talk(DONE)
        assert chat.next().text == "Done."
    assert KEY not in str(chat.server.headers)


@pytest.mark.parametrize("api", ["chat", "responses", "fenced"])
def test_checking_an_endpoint_is_one_small_request(api):
    with ScriptedServer([Reply(text="OK, and more", breaks="stalls")], api_key=KEY) as server:
        check_endpoint(Endpoint("m", server.base_url, KEY, api), Policy())
        assert len(server.requests) == 1
        assert len(str(server.requests[0])) < 400
        with pytest.raises(ModelError, match="refused the API key"):
            check_endpoint(Endpoint("m", server.base_url, "wrong", api), Policy())
        with pytest.raises(UsageError, match="binds"):
            check_endpoint(Endpoint("m", server.base_url), Policy(model={"base_url": f"{server.base_url}/x"}))


@pytest.mark.parametrize(
    "complaint",
    [
        "library/smollm2:latest does not support tools",
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "tools param requires --jinja flag",
    ],
)
@both_apis
def test_a_server_without_tools_carries_on_with_fenced_code(talk, api, complaint, caplog):
    chat = talk(Reply(text="```python\n1\n```"), DONE, api=api, server={"refuses": {"tools": complaint}})
    assert chat.next().calls[0].parse() == {"code": "1"}
    assert chat.next().text == "Done."
    assert ["tools" in request for request in chat.server.requests] == [True, False, False]
    assert "fenced code" in caplog.text


@pytest.mark.parametrize(
    ("api", "field", "complaint"),
    [
        ("chat", "stream_options", "Extra inputs are not permitted, field: 'stream_options'"),
        ("chat", "tool_choice", "Thinking mode does not support this tool_choice"),
        ("chat", "reasoning_content", "property 'reasoning_content' is unsupported"),
        ("responses", "include", "Encrypted content is not supported with this model."),
    ],
)
def test_a_refused_optional_field_is_not_sent_again(talk, api, field, complaint):
    chat = talk(*[Reply(text="Done.", reasoning="Hm.")] * 3, api=api, server={"refuses": {field: complaint}})
    assert [chat.next(tool_choice="required").text for _ in range(3)] == ["Done."] * 3
    assert len(chat.server.requests) == 4


@both_apis
def test_usage_is_the_servers_or_else_an_estimate(talk, api):
    chat = talk(Reply(text="a", usage=(100, 7)), Reply(text="销" * 50, quirks=["no_usage"]), api=api)
    chat.next()
    assert (chat.budget.usage.total_tokens, chat.budget.usage.estimated) == (107, False)
    chat.next()
    assert chat.budget.usage.estimated
    assert chat.budget.usage.output_tokens >= 57


def test_options_are_layered_and_sent(talk):
    chat = talk(DONE, options={"temperature": 0, "seed": None, "extra_body": {"enable_thinking": False}})
    chat.next()
    sent = chat.server.requests[0]
    assert (sent["temperature"], sent["enable_thinking"], "seed" in sent) == (0, False, False)


@pytest.mark.parametrize("options", [{"store": True}, {"stream": False}, {"seed": object()}, "hot"])
def test_bad_options_are_refused(talk, options):
    with pytest.raises(UsageError, match="options"):
        talk(options=options)


def test_text_that_utf8_cannot_carry_is_still_sent(talk):
    chat = talk(DONE)
    chat.messages.append(UserMessage("caf\udce9.csv"))
    chat.next()
    assert chat.server.requests[0]["messages"][1]["content"] == "caf?.csv"


def test_an_old_llama_server_refuses_tools_with_a_500(talk):
    chat = talk(Reply(status=500, error="Unsupported param: tools"), DONE, retries=0)
    assert chat.next().text == "Done."
    assert "tools" not in chat.server.requests[1]


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Invalid URL (POST /team-7/v1/chat/completions)", "Invalid URL (POST [address])"),
        ("Pool(host='GPU-3.corp.example', port=8443): closed", "Pool(host='[address]', [address]): closed"),
        (r'{"url": "https:\/\/gpu-3.corp.example\/team-7"}', '{"url": "[address]"}'),
        ("next=https%3A%2F%2Fgpu-3.corp.example", "[address]"),
        ("gpu-3 has no tenant team-7", "[address] has no tenant [address]"),
        (
            "upstream 10.1.2.3:80, [fd00::1] or vllm:8000 is down",
            "upstream [address], [address] or [address] is down",
        ),
        ("The v1 API takes 8192 tokens of qwen3:14b", "The v1 API takes 8192 tokens of qwen3:14b"),
    ],
)
def test_callers_of_a_server_read_a_providers_words_without_any_address(said, shown):
    endpoint = Endpoint("m", "https://gpu-3.corp.example:8443/team-7/v1")
    error = RequestFailure("busy", said).error(endpoint)
    assert error.for_callers == f"The model's endpoint is busy or failing ({shown}). Try again later."
    assert endpoint.base_url in str(error) and said in str(error)
