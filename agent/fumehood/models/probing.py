"""Tests an endpoint, and asks its server how large a context the model has."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

from fumehood.policy import Policy

from .client import Model
from .messages import AssistantMessage, Json, Request, ToolDefinition, ToolMessage, UserMessage
from .settings import Endpoint, is_hosted, resolve_endpoint
from .traits import Traits
from .wire import as_object, as_objects

_SYSTEM = "This is a test of the connection."
_TASK = (
    "Call the run_code tool with the code `print(6 * 7)`, then tell me its output. "
    "If you have no such tool, reply with that code in a python block."
)
_TOOL = ToolDefinition(
    "run_code",
    "Run Python.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)
# vLLM's, OpenRouter's, DeepSeek's and Groq's, and Mistral's.
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


@dataclass(frozen=True)
class Findings:
    writes_code: bool
    traits: Traits
    context_window: int | None


class _Unmetered:
    def check(self) -> None:
        """Only the endpoint's timeout applies."""

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        """Nobody reads the count."""


def check_endpoint(endpoint: Endpoint, policy: Policy) -> None:
    """Make one tiny request, and hang up at the first word. Raises `ModelError` if there is none."""
    request = Request(_SYSTEM, [UserMessage("Say OK.")], tool_choice="none")
    with (
        closing(_open(endpoint, policy, retries=0)) as model,
        closing(model.reply(request, _Unmetered())) as events,
    ):
        next(events, None)


def probe(endpoint: Endpoint, policy: Policy) -> Findings:
    """Go through what a question needs: a call, then a reply to its result. Raises `ModelError`.

    Nothing runs, and nothing that was learnt before is assumed.
    """
    with closing(_open(endpoint, policy, retries=1, traits=Traits())) as model:
        question = UserMessage(_TASK)
        call = _finished(model.reply(Request(_SYSTEM, [question], [_TOOL], needs_code=True), _Unmetered()))
        if call.calls:
            results = [ToolMessage(each.id, "42") for each in call.calls]
            _finished(model.reply(Request(_SYSTEM, [question, call, *results], [_TOOL]), _Unmetered()))
        told = () if endpoint.is_local else _windows(endpoint, model.describe)
        window = next((each for each in told if type(each) is int and each >= 1024), None)
        return Findings(bool(call.calls), model.traits, window)


def _open(endpoint: Endpoint, policy: Policy, *, retries: int, traits: Traits | None = None) -> Model:
    if policy.model.base_url:
        # Raises if the policy binds another endpoint.
        resolve_endpoint(policy, model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key)
    return Model(endpoint, policy.model.model_copy(update={"retries": retries}), traits=traits)


def _finished(events: Generator[object, None, AssistantMessage]) -> AssistantMessage:
    while True:
        try:
            next(events)
        except StopIteration as end:
            reply: AssistantMessage = end.value
            return reply


def _windows(endpoint: Endpoint, get: Callable[[str], Json]) -> Iterator[object]:
    """Yield what the server says about the window. What it runs with comes before what the model allows."""

    def named(models: object, field: str) -> list[Json]:
        names = (endpoint.model, f"{endpoint.model}:latest")
        return [each for each in as_objects(models) if each.get(field) in names]

    if not is_hosted(endpoint.base_url):
        # llama.cpp, Ollama, then LM Studio.
        yield as_object(get("../props").get("default_generation_settings")).get("n_ctx")
        for model in named(get("../api/ps").get("models"), "name"):
            yield model.get("context_length")
        for model in named(get("../api/v1/models").get("models"), "key"):
            for instance in as_objects(model.get("loaded_instances")):
                yield as_object(instance.get("config")).get("context_length")
    for model in named(get("models").get("data"), "id"):
        yield as_object(model.get("top_provider")).get("context_length")
        yield as_object(model.get("meta")).get("n_ctx")
        yield from map(model.get, _WINDOW_FIELDS)
