"""The sandbox routes that run commands. Foreground and background differ only in whether the SDK waits."""

import base64
import contextlib
import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import Base64Bytes, Field

from fumehood.policy import Policy
from fumehood.session.files import absolute
from fumehood.session.packages import install, pip_requirements
from fumehood.session.programs import Exit, Output, Program, Programs
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import PackageError
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import ApiError
from ..responses import Json
from .common import Message, SandboxAccess, SandboxDep
from .home import check_user, real_path, shown_path
from .refusals import missing
from .rpc import CONNECT_JSON, Emit, MessageStream, encode_reply, read_message, read_messages

router = APIRouter(prefix="/process.Process", dependencies=[Depends(check_user)])

_LOGIN_SHELL = ["/bin/bash", "-l", "-c"]
_NO_PID = 0
_Deadline = Annotated[int | None, Header(alias="connect-timeout-ms", gt=0, lt=10**10)]


class _Command(Message):
    """A program with its arguments."""

    cmd: str
    args: list[str] = Field(default_factory=list)
    envs: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None


class _Start(Message):
    """A command to start."""

    process: _Command
    stdin: bool = False
    pty: dict[str, Any] | None = None


class _Pid(Message):
    """Names a running command."""

    pid: int = _NO_PID


class _Target(Message):
    """A call that acts on a running command."""

    process: _Pid


class _Signal(_Target):
    """The signal to send, of which the SDKs know one."""

    signal: Literal["SIGNAL_SIGKILL"]


class _Input(Message):
    """Bytes for a command."""

    stdin: Base64Bytes = b""
    pty: str | None = None


class _Data(Message):
    """A message that holds input."""

    input: _Input


class _SentInput(_Target, _Data):
    """Input for a running command."""


class _StreamedInput(Message):
    """One message of a stream of input. The first names the command."""

    start: _Target | None = None
    data: _Data | None = None


@router.post("/Start")
async def start(request: Request, access: SandboxDep, deadline: _Deadline = None) -> Response:
    """Start a command, and stream its output. It goes on if the connection ends, until its deadline."""
    asked, timeout = await read_message(request, _Start), deadline and deadline / 1000
    if asked.pty is not None:
        raise missing("terminals")
    _check_git(asked.process, access.services.policy.for_role(access.caller.role))
    access.services.storage.check(access.caller)
    context = CallContext("api", access.services.approvals.approver(access.caller, None))

    async def work(emit: Emit) -> None:
        async with access.using(context.cancel) as session:
            launch = functools.partial(_launch, session, asked, context, timeout)
            printed, started = await aio.call(launch, context.cancel.set)
        await emit({"event": {"start": {"pid": started.pid if isinstance(started, Program) else _NO_PID}}})
        if printed:
            await emit(_output(Output("stdout", printed.encode())))
        await (_follow(access, started, emit) if isinstance(started, Program) else _end(started, emit))

    return MessageStream(work, timeout)


@router.post("/Connect")
async def connect(request: Request, access: SandboxDep, deadline: _Deadline = None) -> Response:
    """Stream the output of a running command, from what nobody has read yet."""
    program = await _find(access, await read_message(request, _Target))

    async def work(emit: Emit) -> None:
        await emit({"event": {"start": {"pid": program.pid}}})
        await _follow(access, program, emit)

    return MessageStream(work, deadline and deadline / 1000)


@router.post("/List")
async def list_commands(access: SandboxDep) -> Response:
    """List the running commands."""
    async with access.using(changes=False) as session:
        return Json({"processes": list(map(_describe, Programs(session).running()))})


@router.post("/SendSignal")
async def kill(target: _Signal, access: SandboxDep) -> Response:
    """Kill a command, with all that it started."""
    await aio.call((await _find(access, target)).kill)
    return Json({})


@router.post("/SendInput")
async def send_input(sent: _SentInput, access: SandboxDep) -> Response:
    """Write to a command's stdin."""
    await _send(access, await _find(access, sent), sent.input)
    return Json({})


@router.post("/StreamInput")
async def stream_input(request: Request, access: SandboxDep) -> Response:
    """Write each message to a command's stdin as it comes."""
    program = None
    async for message in read_messages(request, _StreamedInput):
        if message.start:
            program = await _find(access, message.start)
        if message.data:
            if not program:
                raise ApiError(400, "invalid", "A stream of input must begin with `start`.")
            await _send(access, program, message.data.input)
    return Response(encode_reply({}), media_type=CONNECT_JSON)


@router.post("/CloseStdin")
async def close_stdin(target: _Target, access: SandboxDep) -> Response:
    """End a command's input."""
    await _call(access, (await _find(access, target)).close_stdin)
    return Json({})


def _check_git(command: _Command, policy: Policy) -> None:
    """Refuse the SDKs' `git` methods where git cannot start, since some of them would hide that."""
    is_git = "GIT_TERMINAL_PROMPT" in command.envs and any("'git' " in word for word in command.args)
    if is_git and "git" not in (*policy.commands.allow, *policy.sandbox.system_packages):
        raise missing("git")


def _launch(
    session: Session, asked: _Start, context: CallContext, timeout: float | None
) -> tuple[str, Program | Exit]:
    """Start a command. The host does a leading `pip install` first, and what that printed is returned too."""
    command, printed = asked.process, ""
    arguments = [command.cmd, *command.args]
    if arguments[:-1] == _LOGIN_SHELL:
        script = arguments[-1]
        first, _, rest = script.partition("&&")
        if (requirements := pip_requirements(first)) is not None:
            try:
                printed, script = install(session, requirements, context), rest
            except PackageError as error:
                return "", Exit(1, str(error), "error")
            if not script.strip():
                return printed, Exit(0)
        arguments = ["bash", "-c", script]  # A login shell would reset PATH, and lose the sandbox's Python.
    folder = absolute(real_path(command.cwd or "~"))
    env = command.envs | {"PWD": shown_path(folder)}  # This is what `pwd` prints.
    return printed, Programs(session).start(
        arguments, context, env=env, folder=folder, has_stdin=asked.stdin, timeout=timeout
    )


async def _follow(access: SandboxAccess, program: Program, emit: Emit) -> None:
    cancel = CancellationToken()
    async with contextlib.aclosing(
        aio.iterate((each for each in program.events(cancel)), cancel.set)
    ) as events:
        async for event in events:
            if isinstance(event, Output):
                await emit(_output(event))
                continue
            if event.outcome in ("cancelled", "crashed"):
                access.check_running()
            await _end(event, emit)


async def _end(ending: Exit, emit: Emit) -> None:
    if ending.outcome == "timeout":
        raise ApiError(504, "timeout", ending.note.removesuffix("."))
    if ending.note:  # The SDKs' exception shows stderr, and not the error.
        await emit(_output(Output("stderr", f"{ending.note}\n".encode())))
    status = f"exit status {ending.code}"
    error = {"error": ending.note or status} if ending.code else {}
    await emit({"event": {"end": {"exitCode": ending.code, "exited": True, "status": status, **error}}})


def _output(output: Output) -> dict[str, Any]:
    return {"event": {"data": {output.stream: base64.b64encode(output.data).decode()}}}


def _describe(program: Program) -> dict[str, Any]:
    cmd, *args = program.arguments
    envs = {name: value for name, value in program.env.items() if name != "PWD"}
    config = {"cmd": cmd, "args": args, "envs": envs, "cwd": shown_path(program.folder)}
    return {"pid": program.pid, "config": config}


async def _find(access: SandboxAccess, target: _Target) -> Program:
    async with access.using(changes=False) as session:
        if program := Programs(session).find(target.process.pid):
            return program
    raise ApiError(404, "not_found", f"No command with the PID {target.process.pid} runs. It may have ended.")


async def _send(access: SandboxAccess, program: Program, given: _Input) -> None:
    if given.pty is not None:
        raise missing("terminals")
    await _call(access, lambda: program.send(given.stdin))


async def _call(access: SandboxAccess, function: Callable[[], None]) -> None:
    """Run what may wait for a command, as one of the sandbox's limited number of requests."""
    async with access.using(changes=False):
        await aio.call(function)
