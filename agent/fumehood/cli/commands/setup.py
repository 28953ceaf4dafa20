"""`fumehood setup`"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import FumehoodError, ModelError

from .. import options, status

if TYPE_CHECKING:
    from fumehood.models.settings import Endpoint
    from fumehood.policy import Policy

    from ..screen import Screen

_LEAST_USEFUL_WINDOW = 8192

SUMMARY = "choose a model, test it, and save it for this user"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--local", action="store_true", help="use the built-in model, which needs no key")
    parser.add_argument(
        "--provider",
        metavar="NAME",
        help="openai, anthropic, gemini, deepseek, qwen, qwen-intl, openrouter, azure, ollama, vllm, "
        "lmstudio, local or custom",
    )
    parser.add_argument("--base-url", metavar="URL", help="the endpoint (default: the provider's)")
    parser.add_argument("--model", metavar="NAME", help="the model (default: the provider's usual one)")
    parser.add_argument(
        "--api",
        choices=["chat", "responses", "fenced"],
        help="how to talk to the endpoint (default: what works)",
    )
    # No --api-key: other users can read a command line, and the shell's history keeps it.
    parser.add_argument("--key-stdin", action="store_true", help="read the API key from standard input")
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    from fumehood.models.settings import resolve_endpoint, save_endpoint

    from ..endpoint_choice import choose_endpoint
    from ..environment import load_policy
    from ..screen import Screen

    policy = load_policy(arguments)
    with Screen() as screen:
        endpoint = _tested(choose_endpoint(arguments, policy), policy, screen)
        screen.line(f"Saved in {save_endpoint(endpoint)}", screen.results, style="green")
        try:
            in_force = resolve_endpoint(policy) == endpoint
        except FumehoodError:
            in_force = False
        if not in_force:
            screen.warn(
                "Other settings come before these. To use what was saved, unset FUMEHOOD_MODEL, "
                "OPENAI_BASE_URL and OPENAI_API_KEY, and check the policy's [model] section."
            )
        screen.line('Next: fumehood ask "What stands out in this file?" YOUR_FILE.csv')
    return status.DONE


def _tested(endpoint: "Endpoint", policy: "Policy", screen: "Screen") -> "Endpoint":
    """Return the endpoint with the API that works, and with its context window."""
    from fumehood.models import local, traits
    from fumehood.models.probing import probe

    try:
        if endpoint.is_local:
            local.start(endpoint.model, policy.model)
        screen.line(f"Testing {endpoint.model}" + ("" if endpoint.is_local else f" at {endpoint.base_url}"))
        screen.busy("Waiting for its reply")
        found = probe(endpoint, policy)
    except ModelError as error:
        raise ModelError(f"Nothing was saved. {error}") from None
    screen.settle()
    if found.writes_code:
        screen.line("It works: the model asks to run code, and reads the result.", screen.results)
    else:
        screen.warn("The model replies, but did not ask to run code. Its answers may be guesses.")
    if endpoint.is_local:
        return endpoint

    window = found.context_window
    if window:
        screen.line(f"Its context window is {window:,} tokens.", screen.results)
    elif not policy.model.stated_window:
        screen.line(
            f"The server does not tell its context window, so {policy.model.context_window:,} tokens are "
            "assumed. To change that, set model.context_window in the policy."
        )
    if window and window < _LEAST_USEFUL_WINDOW:
        screen.warn(
            "That is too little for longer work. Raise it (for Ollama, with OLLAMA_CONTEXT_LENGTH=16384), "
            "then run `fumehood setup` again."
        )
    api = "responses" if found.traits.needs_responses else endpoint.api
    api = "fenced" if found.traits.needs_fences and api == "chat" else api
    endpoint = replace(endpoint, api=api, context_window=window)
    traits.save(endpoint, found.traits)
    return endpoint
