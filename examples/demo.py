"""Answers one question about sales.csv for `make demo`, with the configured model or from a record."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from fumehood import ModelError, Policy, cli
from fumehood.agent.replay.replay import Replay
from fumehood.cli import status
from fumehood.cli.commands.replay import show_replay
from fumehood.cli.environment import load_policy
from fumehood.cli.saving import DownloadFolder, Saver, short_path
from fumehood.cli.terminal.screen import Screen
from fumehood.models.settings import resolve_endpoint
from fumehood.store import ConversationStore

HERE = Path(__file__).resolve().parent
SALES = HERE / "sales.csv"
STORED = HERE / "sales_conversation"
QUESTION = "Which region's revenue grew fastest from 2024 to 2025? Show it in a chart."


def demo() -> int:
    """Ask the model if one is configured, or else replay the stored conversation. Return the exit status."""
    policy = load_policy(Namespace(env_file=None, policy=None))
    try:
        endpoint = resolve_endpoint(policy)
    except ModelError:
        if os.environ.get("FUMEHOOD_MODEL") or policy.model.name:
            raise  # A model is named, and the message says what it lacks.
        return replay_stored(policy)
    print(f"Asking {endpoint.model} about {short_path(SALES)}: {QUESTION}", flush=True)
    return cli.main(["ask", QUESTION, str(SALES)])


def replay_stored(policy: Policy) -> int:
    """Run the stored conversation's cells again, and then say how to connect a model."""
    print("No model is configured, so this demo replays a stored conversation: its cells run, for real.")
    print(f"They read {short_path(SALES)}, in the sandbox.", flush=True)
    with Screen() as screen, closing(Replay(ConversationStore().load_named(STORED), policy)) as replay:
        saver = Saver(screen, DownloadFolder(None))
        # Without the differences, which would quote the record: every number shown is from this run.
        show_replay(screen, replay, saver, differences=False)
        saver.report()
    if any(outcome.fails_now for outcome in replay.outcomes):
        return status.FAILED
    command = short_path(Path(sys.executable).with_name("fumehood"))
    print(f"""
To have a model write the cells, connect one and run `make demo` again:
  Hosted (OpenAI, DeepSeek, Qwen):  {command} setup
  Local, with Ollama:               {command} setup --provider ollama
  Any OpenAI-compatible server:     {command} setup --base-url URL --model NAME""")
    return status.DONE


if __name__ == "__main__":
    sys.exit(cli.guarded(demo))
