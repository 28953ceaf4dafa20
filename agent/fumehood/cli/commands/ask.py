"""`fumehood ask` answers one question, and checks it if asked. `chat` uses the same functions."""

import json
import os
from argparse import Namespace
from contextlib import closing, suppress
from typing import Any

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.output_type import MAX_CHARS, Output, OutputType, output_type
from fumehood.agent.questions import check_question
from fumehood.events import Answer
from fumehood.evidence.comparison import Check
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import FileError, FumehoodError, UsageError

from .. import status
from ..environment import load_policy
from ..saving import DownloadFolder, Saver
from ..terminal.events import format_usage, show_check, show_question
from ..terminal.keyboard import ctrl_c_calls, exit_on_termination, terminal_approver
from ..terminal.screen import Screen


def run(arguments: Namespace) -> int:
    """Answer the question, and save the files that the work produced."""
    stray_words = [word for word in arguments.files if word.isalpha() and not os.path.lexists(word)]
    unquoted = arguments.question.isalpha() and len(stray_words) > 1
    if unquoted or not arguments.question.strip() or os.path.isfile(arguments.question):
        raise UsageError('The question comes first, in quotes: fumehood ask "What stands out?" sales.csv')

    folder = DownloadFolder(arguments.out)
    schema = None if arguments.schema is None else _read_schema(arguments.schema)
    is_json = arguments.json or schema is not None
    with (
        exit_on_termination(),
        Screen(json=is_json) as screen,
        start_conversation(arguments, screen) as conversation,
    ):
        saver = Saver(screen, folder)
        answer = ask_question(conversation, arguments.question, screen, saver, schema)
        if answer.proposed_notes:
            screen.line("To keep it: fumehood project note PROJECT TEXT --title TITLE", style="dim")
        check = None
        try:
            if arguments.check and answer.limit:
                screen.warn("An answer that was cut short is not checked.")
            elif arguments.check:
                check = check_answer(conversation, screen)
        finally:  # The answer is worth having even if its check fails.
            show_id(screen, conversation)
            if arguments.json:
                stored_id = conversation.id if conversation.is_stored else None
                checked = {"check": check and check.to_dict()} if arguments.check else {}
                screen.report(
                    answer.to_dict() | checked | {"saved": saver.paths, "conversation_id": stored_id}
                )
            elif schema is not None and (answer.value is not None or not answer.limit):
                screen.report(answer.value)
            saver.report()
    return status.of_check(check.agrees, check.limit) if check else status.of_work(answer.limit)


def start_conversation(arguments: Namespace, screen: Screen, resume: str | None = None) -> ActiveConversation:
    """Start the conversation that the command's arguments describe."""
    policy = load_policy(arguments).for_role(arguments.role)
    conversation = ActiveConversation(
        policy,
        record=policy.agent.store,
        resume=resume,
        model=arguments.model,
        base_url=arguments.base_url,
        files=arguments.files,
        project=arguments.project,
        databases=list(policy.databases) if arguments.db else [],
    )
    conversation.start()
    conversation.restore(CallContext("model", terminal_approver(screen)))
    return conversation


def ask_question(
    conversation: ActiveConversation,
    question: str,
    screen: Screen,
    saver: Saver,
    output: Output | None = None,
) -> Answer:
    """Ask a question, show the work, save its files, and return the answer."""
    check_question(question)
    policy, before = conversation.session.policy, set(conversation.artifacts.all)
    budget = Budget(policy.agent)
    events = conversation.ask(question, budget, terminal_approver(screen), output_type(output, policy))
    try:
        with ctrl_c_calls(lambda: budget.stop("user")), closing(events):
            answer = show_question(screen, events)
    except (FumehoodError, KeyboardInterrupt):
        # The charts of earlier steps are saved even if the endpoint fails at the last one.
        screen.settle()
        new = [file for file in conversation.artifacts.all if file not in before]
        saver.save_files(new, conversation.open_output)
        with suppress(FileError):
            saver.report()
        raise
    saver.save_files(answer.files, conversation.open_output)
    screen.line(f"\n{format_usage(answer.usage)}", style="dim")
    return answer


def check_answer(conversation: ActiveConversation, screen: Screen) -> Check:
    """Check the last answer by a second attempt, show the work, and return how the two compare."""
    budget = Budget(conversation.session.policy.agent)
    events = conversation.check(budget, terminal_approver(screen))
    with ctrl_c_calls(lambda: budget.stop("user")), closing(events):
        check = show_check(screen, events)
    screen.line(f"\n{format_usage(check.usage)}", style="dim")
    return check


def show_id(screen: Screen, conversation: ActiveConversation) -> None:
    """Show the conversation's id, if it has been stored."""
    if conversation.is_stored:
        uses = "give this id to `fumehood export`, `replay` or `chat --resume`"
        screen.line(f"Conversation {conversation.id}: {uses}", style="dim")


def _read_schema(path: str) -> dict[str, Any]:
    """Read and check a JSON Schema, so that a mistake in it costs no sandbox and no request."""
    advice = "--schema takes a JSON Schema file."
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(50 * MAX_CHARS)
            if file.read(1):
                raise UsageError(f"{path} is too long. A schema can have {MAX_CHARS:,} characters.")
        schema = json.loads(content)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}). {advice}") from None
    if not isinstance(schema, dict):
        raise UsageError(f'{path} must hold a JSON Schema, such as {{"type": "number"}}.')
    return OutputType(schema).schema
