"""`fumehood setup` chooses a model endpoint, tests it, and saves it for this user."""

import dataclasses
import getpass
import os
import sys
from argparse import Namespace
from pathlib import Path

from fumehood.models import local, traits
from fumehood.models.probing import probe
from fumehood.models.settings import LOCAL, PRESETS, Endpoint, Preset, resolve_endpoint, save_endpoint
from fumehood.policy import Policy
from fumehood_sandbox.errors import FumehoodError, ModelError, UsageError

from .. import status
from ..environment import load_policy
from ..terminal.screen import Screen

_MIN_USEFUL_WINDOW = 8192


def run(arguments: Namespace) -> int:
    """Choose an endpoint, test it, and save it."""
    policy = load_policy(arguments)
    with Screen() as screen:
        endpoint = _verify_endpoint(_choose_endpoint(arguments, policy), policy, screen)
        screen.result(f"Saved in {save_endpoint(endpoint)}", style="green")
        try:
            in_force = resolve_endpoint(policy) == endpoint
        except FumehoodError:
            in_force = False
        if not in_force:
            screen.warn(
                "Other settings override these. To use what was saved, unset FUMEHOOD_MODEL, "
                "OPENAI_BASE_URL and OPENAI_API_KEY, and check the policy's [model] section."
            )
        screen.line('Next: fumehood ask "What stands out in this file?" YOUR_FILE.csv')
    return status.DONE


def _choose_endpoint(arguments: Namespace, policy: Policy) -> Endpoint:
    """Return the endpoint given by the flags and the user's answers. Without a terminal, use defaults."""
    try:
        preset = _choose_provider(arguments)
        if preset.base_url == LOCAL:
            return _built_in(arguments, policy)
        address = arguments.base_url or _ask("Base URL", preset.base_url, "--base-url")
        model = arguments.model or _ask("Model", preset.model, "--model")
        # This checks the address, and that the policy allows it, before anyone types a key for it.
        endpoint = resolve_endpoint(
            policy,
            model=model,
            base_url=address,
            api_key="-",
            api=arguments.api or policy.model.api or "chat",
        )
        return dataclasses.replace(endpoint, api_key=_choose_key(arguments, preset, endpoint))
    except (EOFError, UnicodeDecodeError):
        raise UsageError("No answer could be read, so nothing was saved.") from None


def _built_in(arguments: Namespace, policy: Policy) -> Endpoint:
    if arguments.base_url or arguments.key_stdin:
        raise UsageError("The built-in model takes no --base-url and no key.")
    model = arguments.model or LOCAL
    if model != LOCAL:
        source = model.removeprefix(f"{LOCAL}:")
        # The path is made absolute, since the saved setting is used from any folder.
        file = Path(source).expanduser()
        model = f"{LOCAL}:{file.absolute() if file.exists() else source}"
    return resolve_endpoint(policy, model=model, base_url=LOCAL, api=arguments.api)


def _choose_provider(arguments: Namespace) -> Preset:
    name = (arguments.provider or ("custom" if arguments.base_url else "")).lower()
    if arguments.local and arguments.provider and name != LOCAL:
        raise UsageError("Give --local or --provider, not both.")
    if arguments.local or (not name and (arguments.model or "").partition(":")[0] == LOCAL):
        name = LOCAL
    if name in PRESETS:
        return PRESETS[name]
    if name or not sys.stdin.isatty():
        raise UsageError(
            f"Give --local, or --base-url with --model, or --provider with one of {', '.join(PRESETS)}."
        )
    numbered = {str(number): preset for number, preset in enumerate(PRESETS.values(), 1)}
    print("Which model provider? It will see your questions and what the code prints.", file=sys.stderr)
    for number, preset in numbered.items():
        print(f"  {number:>2}  {preset.title}", file=sys.stderr)
    choices = {**numbered, **PRESETS}
    while (answer := _ask("Provider", "1", "--provider").lower()) not in choices:
        print(f"Type a number from 1 to {len(numbered)}.", file=sys.stderr)
    return choices[answer]


def _ask(subject: str, default: str, flag: str) -> str:
    if not sys.stdin.isatty():
        if default:
            return default
        raise UsageError(f"Give {flag} too, or run `fumehood setup` in a terminal.")
    while True:
        print(f"{subject} [{default}]: " if default else f"{subject}: ", end="", file=sys.stderr, flush=True)
        if answer := input().strip() or default:
            return answer


def _choose_key(arguments: Namespace, preset: Preset, endpoint: Endpoint) -> str | None:
    # A key in the environment goes only where `ask` would send it, not to whichever provider is picked.
    key_address = os.environ.get("OPENAI_BASE_URL", "").rstrip("/") or PRESETS["openai"].base_url
    is_for_endpoint = arguments.base_url or endpoint.base_url == key_address
    key = os.environ.get("OPENAI_API_KEY", "") if is_for_endpoint and not arguments.key_stdin else ""
    if sys.stdin.isatty():
        blank = "; Enter takes OPENAI_API_KEY" if key else "" if preset.needs_key else "; Enter for none"
        key = getpass.getpass(f"API key (hidden{blank}): ").strip() or key
    elif arguments.key_stdin:
        key = sys.stdin.buffer.readline().decode("utf-8-sig").strip()
    if not key and (preset.needs_key or arguments.key_stdin):
        raise UsageError("No API key was given. Type it at the prompt, or pipe it in with --key-stdin.")
    return key or None


def _verify_endpoint(endpoint: Endpoint, policy: Policy, screen: Screen) -> Endpoint:
    """Test an endpoint, and return it with the API that works and with its context window."""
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
        screen.result("It works: the model asks to run code, and reads the result.")
    else:
        screen.warn("The model replies, but did not ask to run code. Its answers may be guesses.")
    if endpoint.is_local:
        return endpoint

    window = found.context_window
    if window:
        screen.result(f"Its context window is {window:,} tokens.")
    elif not policy.model.stated_window:
        screen.line(
            f"The server does not report its context window, so {policy.model.context_window:,} tokens are "
            "assumed. To change that, set model.context_window in the policy."
        )
    if window and window < _MIN_USEFUL_WINDOW:
        screen.warn(
            "That is too little for longer work. Raise it (for Ollama, with OLLAMA_CONTEXT_LENGTH=16384), "
            "then run `fumehood setup` again."
        )
    api = "responses" if found.traits.needs_responses else endpoint.api
    api = "fenced" if found.traits.needs_fences and api == "chat" else api
    endpoint = dataclasses.replace(endpoint, api=api, context_window=window)
    traits.save(endpoint, found.traits)
    return endpoint
