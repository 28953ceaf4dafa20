"""One question from start to end, for `ask` and `chat`."""

from argparse import Namespace
from contextlib import closing, suppress

from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation, check_question
from fumehood.agent.output_type import Output, output_type
from fumehood.events import Answer
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import FileError, FumehoodError

from .approval import terminal_approver
from .environment import load_policy
from .interrupts import ctrl_c_calls
from .render import describe_usage, show_question
from .saving import Saver
from .screen import Screen


def start_agent(arguments: Namespace, screen: Screen, resume: str | None = None) -> ActiveConversation:
    """Start the conversation that the command's arguments describe."""
    policy = load_policy(arguments).for_role(arguments.role)
    agent = ActiveConversation(
        policy,
        record=policy.agent.store,
        resume=resume,
        model=arguments.model,
        base_url=arguments.base_url,
        files=arguments.files,
    )
    agent.start()
    agent.restore(CallContext("model", terminal_approver(screen)))
    return agent


def stored_id(agent: ActiveConversation) -> str | None:
    """The conversation's id, once there is a record to go with it."""
    return agent.id if agent.is_stored else None


def show_id(screen: Screen, agent: ActiveConversation) -> None:
    if name := stored_id(agent):
        screen.line(
            f"Conversation {name}: `fumehood export`, `replay` and `chat --resume` take this id", style="dim"
        )


def put_question(
    agent: ActiveConversation, question: str, screen: Screen, saver: Saver, output: Output | None = None
) -> Answer:
    check_question(question)
    policy, before = agent.session.policy, set(agent.artifacts.all)
    budget = Budget(policy.agent)
    events = agent.ask(question, budget, terminal_approver(screen), output_type(output, policy))
    try:
        with ctrl_c_calls(budget.token.set), closing(events):
            answer = show_question(screen, events)
    except (FumehoodError, KeyboardInterrupt):
        # The endpoint failing at the last step should not cost the charts of the earlier ones.
        screen.settle()
        saver.save_files([file for file in agent.artifacts.all if file not in before], agent.open_output)
        with suppress(FileError):
            saver.report()
        raise
    saver.save_files(answer.files, agent.open_output)
    screen.line(f"\n{describe_usage(answer.usage)}", style="dim")
    return answer
