"""The `fumehood setup` command, which chooses, tests and saves a model endpoint."""

from argparse import ArgumentParser, Namespace

from fumehood_sandbox.errors import FumehoodError

from .. import options, status

SUMMARY = "choose a model, test it, and save it for this user"


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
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
    # There is no --api-key: other users can read a command line, and the shell's history keeps it.
    parser.add_argument("--key-stdin", action="store_true", help="read the API key from standard input")
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    """Run the command, and return its exit status."""
    from fumehood.models.settings import resolve_endpoint, save_endpoint

    from ..endpoint_choice import choose_endpoint, verify_endpoint
    from ..environment import load_policy
    from ..screen import Screen

    policy = load_policy(arguments)
    with Screen() as screen:
        endpoint = verify_endpoint(choose_endpoint(arguments, policy), policy, screen)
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
