"""Tests an endpoint, and asks its server for the size of the model's context window."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from fumehood.policy import ModelSection, Policy
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .api.adapter import as_object, as_objects
from .client import Model
from .messages import Json, Request, ToolDefinition, ToolMessage, UserMessage
from .settings import Endpoint, is_hosted, resolve_endpoint
from .traits import ModelTraits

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
# The names that vLLM, OpenRouter, DeepSeek, Groq and Mistral give the context window.
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


@dataclass(frozen=True)
class ProbeResult:
    """What `probe` found out about a model."""

    writes_code: bool
    traits: ModelTraits
    context_window: int | None


class _NoBudget:
    """Stands in for a question's budget while an endpoint is tested."""

    token, time_left = CancellationToken(), math.inf

    def check(self) -> None:
        """Do nothing, since only the endpoint's timeout applies."""

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        """Discard the count."""


def check_endpoint(endpoint: Endpoint, policy: Policy) -> None:
    """Make one tiny request, and hang up at the first word. Raises `ModelError` if there is none."""
    request = Request(_SYSTEM, [UserMessage("Say OK.")], tool_choice="none")
    with (
        closing(Model(endpoint, _settings_for(endpoint, policy, retries=0))) as model,
        closing(model.reply(request, _NoBudget())) as events,
    ):
        next(events, None)


def probe(endpoint: Endpoint, policy: Policy) -> ProbeResult:
    """Test a tool call and a reply to its result, or raise ModelError. Stored traits are ignored."""
    with closing(Model(endpoint, _settings_for(endpoint, policy, retries=1), traits=ModelTraits())) as model:
        question = UserMessage(_TASK)  # No code runs: its result is made up below.
        call = model.whole_reply(Request(_SYSTEM, [question], [_TOOL], needs_code=True), _NoBudget())
        if call.calls:
            results = [ToolMessage(each.id, "42") for each in call.calls]
            model.whole_reply(Request(_SYSTEM, [question, call, *results], [_TOOL]), _NoBudget())
        reported = () if endpoint.is_local else _reported_windows(endpoint, model.describe)
        window = next((each for each in reported if type(each) is int and each >= 1024), None)
        return ProbeResult(bool(call.calls), model.traits, window)


def _settings_for(endpoint: Endpoint, policy: Policy, *, retries: int) -> ModelSection:
    if policy.model.base_url:
        # Raises if the policy binds another endpoint.
        resolve_endpoint(policy, model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key)
    return policy.model.model_copy(update={"retries": retries})


def _reported_windows(endpoint: Endpoint, get: Callable[[str], Json]) -> Iterator[object]:
    """Yield the window sizes that the server reports: the configured one first, then the model's maximum."""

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
