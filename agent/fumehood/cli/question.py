"""One question from start to end, for `ask` and `chat`."""

from argparse import Namespace
from contextlib import closing, suppress

from fumehood.agent.agent import Agent
from fumehood.agent.output_type import Output
from fumehood.events import Answer
from fumehood_sandbox.errors import FileError, FumehoodError

from .approval import terminal_approver
from .environment import load_policy
from .interrupts import ctrl_c_calls
from .render import describe_usage, show_question
from .saving import Saver
from .screen import Screen


def start_agent(arguments: Namespace, screen: Screen, resume: str | None = None) -> Agent:
    return Agent(
        policy=load_policy(arguments),
        model=arguments.model,
        base_url=arguments.base_url,
        files=arguments.files,
        role=arguments.role,
        approve=terminal_approver(screen),
        resume=resume,
    )


def stored_id(agent: Agent) -> str | None:
    """The conversation's id, once there is a record to go with it."""
    return agent.conversation_id if agent._keeping.is_stored else None


def show_id(screen: Screen, agent: Agent) -> None:
    if name := stored_id(agent):
        screen.line(
            f"Conversation {name}: `fumehood export`, `replay` and `chat --resume` take this id", style="dim"
        )


def put_question(
    agent: Agent, question: str, screen: Screen, saver: Saver, output: Output | None = None
) -> Answer:
    before = set(agent.outputs)
    try:
        with ctrl_c_calls(agent.interrupt), closing(agent.stream(question, output=output)) as events:
            answer = show_question(screen, events)
    except (FumehoodError, KeyboardInterrupt):
        # The endpoint failing at the last step should not cost the charts of the earlier ones.
        screen.settle()
        saver.save_files([file for file in agent.outputs if file not in before], agent.open_output)
        with suppress(FileError):
            saver.report()
        raise
    saver.save_files(answer.files, agent.open_output)
    screen.line(f"\n{describe_usage(answer.usage)}", style="dim")
    return answer
