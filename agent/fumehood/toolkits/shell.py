"""Tools that run programs and set the working folder, inside the sandbox and under `commands.allow`."""

import shlex
import time
from typing import Annotated, Any

from pydantic import BaseModel, Field

from fumehood.tools.context import BuiltinContext, ToolDeniedError, ToolError, is_for_model
from fumehood.tools.decorator import tool
from fumehood.tools.definition import ToolTraits
from fumehood_sandbox.runtime import command_rules
from fumehood_sandbox.units import format_size

from .in_sandbox import perform, require_sandbox, runner_of

# Escaped as JSON, both streams must fit in one frame.
_MAX_KEPT = 2 * 2**20
_TIME_TO_ANSWER = 0.5
_IN_SANDBOX = ToolTraits(runs_in_sandbox=True, is_local=True)


class _CommandResult(BaseModel):
    """What the sandbox reports of a program. There is no exit code if it timed out."""

    refused: bool = False
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    dropped: int = 0


@_IN_SANDBOX
@tool
def run_command(
    command: Annotated[list[str], Field(min_length=1)] | Annotated[str, Field(min_length=1)],
    context: BuiltinContext,
    folder: str | None = None,
    timeout: Annotated[float, Field(gt=0)] | None = None,
    shell: bool = False,
) -> dict[str, Any]:
    """Run an allowed program in the sandbox.

    Args:
        command: The program and its arguments, as a list or as one line.
        folder: Where to run it. Default: the working folder.
        timeout: Seconds.
        shell: Give the line to /bin/sh, for pipes, redirection and wildcards.

    Returns:
        exit_code, stdout, stderr and timed_out.
    """
    arguments, limits = _arguments(command, shell), context.policy.limits
    keep = min(limits.output, _MAX_KEPT)
    with runner_of(context) as runner:
        ceiling = min(limits.cell_timeout, context.deadline - time.monotonic())
        seconds = min(timeout or ceiling, max(ceiling - _TIME_TO_ANSWER, ceiling / 2))
        task: dict[str, Any] = {"arguments": arguments, "folder": folder, "timeout": seconds, "keep": keep}
        ran = perform(context, _CommandResult, "run_command", runner, **task)
    allowed = command_rules.startable(context.policy.allowed_commands())
    if ran.refused:
        is_listed, rule = command_rules.decide(context.policy, arguments[0])
        if is_listed:
            raise ToolError(f"{arguments[0]} cannot be executed.")
        hint = command_rules.preset_hint(context.policy, arguments[:1])
        message = f"{arguments[0]} may not start: commands.allow has only {allowed}.{hint}"
        raise ToolDeniedError(message, rule=rule)
    if ran.dropped and not is_for_model(context):
        raise ToolError(
            f"It ran, but printed more than {format_size(keep)}. Send the output to a file, with shell=True."
        )
    result = ran.model_dump(include={"exit_code", "stdout", "stderr"}) | {"timed_out": ran.exit_code is None}
    if shell and "Permission denied" in ran.stderr and "*" not in context.policy.commands.allow:
        result["note"] = f"commands.allow lets only these programs start: {allowed}."
    return result


@_IN_SANDBOX
@tool(idempotent=True)
def system_info(context: BuiltinContext) -> dict[str, Any]:
    """The sandbox's system, Python, limits (in bytes and seconds), free disk and allowed programs."""
    with runner_of(context) as runner:
        seen = perform(context, dict[str, str | int], "system_info", runner)
    limits, commands = context.policy.limits, runner.hello.commands
    return {
        **seen,
        "python": runner.hello.python,
        "backend": runner.backend,
        "limits": limits.model_dump() | {"disk": limits.writable},
        "programs": ["*"] if commands is None else ["python", "sh", *command_rules.expand(commands)],
    }


@_IN_SANDBOX
@tool(idempotent=True)
def get_working_folder(context: BuiltinContext) -> str:
    """The sandbox's working folder."""
    return perform(context, str, "working_folder")


@_IN_SANDBOX
@tool
def set_working_folder(path: Annotated[str, Field(min_length=1)], context: BuiltinContext) -> str:
    """Change the sandbox's working folder, for later commands and cells. Only /mnt/data holds outputs."""
    require_sandbox(context, "set_working_folder")
    return perform(context, str, "working_folder", path=path)


def _arguments(command: list[str] | str, shell: bool) -> list[str]:
    if isinstance(command, list):
        # Quoted, so that each item stays one word of text.
        return ["/bin/sh", "-c", shlex.join(command)] if shell else command
    if shell:
        return ["/bin/sh", "-c", command]
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ToolError(f"The command cannot be read: {error}. Pass it as a list.") from None
    if not words:
        raise ToolError("The command is empty.")
    # The program would take these for arguments, and might give a wrong answer with no complaint.
    if operator := _unquoted_operator(command):
        raise ToolError(f"{operator!r} needs a shell. Pass shell=True, or quote it if it is text.")
    return words


def _unquoted_operator(line: str) -> str | None:
    characters, quote = iter(line.strip()), None
    for character in characters:
        if character == "\\" and quote != "'":
            next(characters, None)
        elif character in "'\"" and quote in (None, character):
            quote = None if quote else character
        elif not quote and character in "|&;<>`$*\n":
            return character
    return None
