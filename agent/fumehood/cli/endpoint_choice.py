"""The questions of `setup`. A flag answers its own; without a terminal, defaults answer the rest."""

import dataclasses
import getpass
import os
import sys
from argparse import Namespace
from pathlib import Path

from fumehood.models.settings import LOCAL, PRESETS, Endpoint, Preset, resolve_endpoint
from fumehood.policy import Policy
from fumehood_sandbox.errors import UsageError


def choose_endpoint(arguments: Namespace, policy: Policy) -> Endpoint:
    interactive = sys.stdin.isatty()
    try:
        preset = _choose_provider(arguments, interactive)
        if preset.base_url == LOCAL:
            return _built_in(arguments, policy)
        address = arguments.base_url or _ask("Base URL", preset.base_url, "--base-url", interactive)
        model = arguments.model or _ask("Model", preset.model, "--model", interactive)
        # Checks the address, and that the policy allows it, before anyone types a key for it.
        endpoint = resolve_endpoint(
            policy,
            model=model,
            base_url=address,
            api_key="-",
            api=arguments.api or policy.model.api or "chat",
        )
        return dataclasses.replace(endpoint, api_key=_choose_key(arguments, preset, endpoint, interactive))
    except (EOFError, UnicodeDecodeError):
        raise UsageError("No answer could be read, so nothing was saved.") from None


def _built_in(arguments: Namespace, policy: Policy) -> Endpoint:
    if arguments.base_url or arguments.key_stdin:
        raise UsageError("The built-in model takes no --base-url and no key.")
    model = arguments.model or LOCAL
    if model != LOCAL:
        source = model.removeprefix(f"{LOCAL}:")
        # It is saved, and must be found from any folder.
        file = Path(source).expanduser()
        model = f"{LOCAL}:{file.absolute() if file.exists() else source}"
    return resolve_endpoint(policy, model=model, base_url=LOCAL, api=arguments.api)


def _choose_provider(arguments: Namespace, interactive: bool) -> Preset:
    name = (arguments.provider or ("custom" if arguments.base_url else "")).lower()
    if arguments.local and arguments.provider and name != LOCAL:
        raise UsageError("Give --local or --provider, not both.")
    if arguments.local or (not name and (arguments.model or "").partition(":")[0] == LOCAL):
        name = LOCAL
    if name in PRESETS:
        return PRESETS[name]
    if name or not interactive:
        raise UsageError(
            f"Give --local; or --provider with one of {', '.join(PRESETS)}; or give --base-url and --model."
        )
    numbered = {str(number): preset for number, preset in enumerate(PRESETS.values(), 1)}
    print("Which model provider? It will see your questions and what the code prints.", file=sys.stderr)
    for number, preset in numbered.items():
        print(f"  {number:>2}  {preset.title}", file=sys.stderr)
    choices = {**numbered, **PRESETS}
    while (answer := _ask("Provider", "1", "--provider", interactive).lower()) not in choices:
        print(f"Type a number from 1 to {len(numbered)}.", file=sys.stderr)
    return choices[answer]


def _ask(subject: str, default: str, flag: str, interactive: bool) -> str:
    if not interactive and not default:
        raise UsageError(f"Give {flag} too, or run `fumehood setup` in a terminal.")
    while interactive:
        print(f"{subject} [{default}]: " if default else f"{subject}: ", end="", file=sys.stderr, flush=True)
        if answer := input().strip() or default:
            return answer
    return default


def _choose_key(arguments: Namespace, preset: Preset, endpoint: Endpoint, interactive: bool) -> str | None:
    # A key that lies in the shell goes only where `ask` would send it, not to whichever provider is picked.
    its_address = os.environ.get("OPENAI_BASE_URL", "").rstrip("/") or PRESETS["openai"].base_url
    belongs = arguments.base_url or endpoint.base_url == its_address
    key = os.environ.get("OPENAI_API_KEY", "") if belongs and not arguments.key_stdin else ""
    if interactive:
        blank = "; Enter takes OPENAI_API_KEY" if key else "" if preset.needs_key else "; Enter for none"
        key = getpass.getpass(f"API key (hidden{blank}): ").strip() or key
    elif arguments.key_stdin:
        key = sys.stdin.buffer.readline().decode("utf-8-sig").strip()
    if not key and (preset.needs_key or arguments.key_stdin):
        raise UsageError("No API key was given. Type it at the prompt, or pipe it in with --key-stdin.")
    return key or None
