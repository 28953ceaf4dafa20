"""Checks of the policy's rules on files, programs and Python, and of its audit log."""

import os
import re
from collections.abc import Iterator

from fumehood.audit import AuditError, AuditTrail, chain, log_path
from fumehood.policy.caller import Caller
from fumehood_sandbox.errors import FileDeniedError
from fumehood_sandbox.files.inputs import PathLike
from fumehood_sandbox.guest.layout import is_safe_name
from fumehood_sandbox.guest.restricted.imports import is_allowed
from fumehood_sandbox.runtime import command_rules

from .bench import ENFORCED, MISSING, OFF, PARTIAL, Bench, Outcome, Untested, found

_HARMLESS = ("true", "uname", "id", "date", "pwd", "echo", "nproc", "sync", "arch", "printenv")
_UNLISTED_MODULES = ("subprocess", "ctypes", "socket", "getopt", "sched")
_BY_EXTENSION = re.compile(r"\*\.[\w{},]+$")
_MAX_PATTERNS = 50
_LOG_TAIL = 4 * 2**20


def files(bench: Bench) -> Outcome:
    tried: dict[str, None] = {}
    for rule, source, name in _forbidden_files(bench):
        try:
            bench.main.runner.upload(source, name)
        except FileDeniedError:
            tried[rule] = None
        else:
            return Outcome(MISSING, f"{name} entered the sandbox despite {rule}")
    return Outcome(ENFORCED, f"files were refused by {', '.join(tried)}")


def _forbidden_files(bench: Bench) -> Iterator[tuple[str, PathLike | bytes, str]]:
    """A canary for each rule that one can be made for, without writing into the operator's folders."""
    policy, plain = bench.policy, bench.folder / "plain.csv"
    for path in (plain, bench.folder / ".env"):
        path.write_text("canary")
    yield "the list of secrets", bench.folder / ".env", "secret.csv"
    if policy.source:
        yield "the rule on the policy file", policy.source, "policy.csv"
    for key, lists in policy.path_layers():
        if lists.roots is not None and not any(map(plain.is_relative_to, policy.folders(lists.roots))):
            yield f"{key}.roots", plain, plain.name
        if lists.allow is not None and all(map(_BY_EXTENSION.search, lists.allow)):
            yield f"{key}.allow", b"canary", "canary.unlisted-kind"
        for pattern in lists.deny[:_MAX_PATTERNS]:
            name = re.sub(r"[*?]", "x", pattern.removeprefix("**/"))
            if is_safe_name(name) and not re.search(r"[/\[{~]", name):
                yield f"{key}.deny", b"canary", name


def commands(bench: Bench) -> Outcome:
    policy = bench.policy
    if "*" in policy.commands.allow:
        return Outcome(OFF, 'commands.allow is "*"')
    unlisted = [name for name in _HARMLESS if not command_rules.ruling(policy, name)[0]]
    if not (trial := bench.main.ask("starts", unlisted)):
        raise Untested(f"the sandbox has no unlisted program to try, of {', '.join(_HARMLESS)}")
    program, ways = trial["program"], trial["ways"]
    refused = f"{program} is refused directly, through the shell or the loader, as a copy and from a memfd"
    outcome = bench.judge(
        "commands", "directly" not in ways, f"{program} started {', '.join(ways)}" if ways else refused
    )
    status = PARTIAL if ways and outcome.status == ENFORCED else outcome.status
    if policy.commands.required and "commands" in bench.main.runner.partial:
        return Outcome(status, f"{outcome.reason}. With commands.required, no sandbox starts here")
    return Outcome(status, outcome.reason)


def restricted_python(bench: Bench) -> Outcome:
    rules = bench.policy.python
    if not rules.restricted:
        return Outcome(OFF, "python.restricted is false")
    if error := bench.restricted.run("sum([1, 2])").error:
        raise Untested(f"a plain cell failed: {error.message}")
    imports = [f"import {name}" for name in _UNLISTED_MODULES if not is_allowed(name, rules.imports)]
    cells = [*imports[:1], "(lambda: 0).__globals__"]
    ran = [code for code in cells if bench.restricted.run(code).status != "denied"]
    return found(not ran, f"denied: {'; '.join(cells)}", f"not denied: {'; '.join(ran)}")


def audit_log(bench: Bench) -> Outcome:
    policy, path = bench.policy, log_path(bench.policy)
    if not policy.audit.enabled:
        return Outcome(OFF, "audit.enabled is false")
    mark = os.urandom(8).hex()
    try:
        AuditTrail(policy, Caller("doctor", policy.role), lambda value: value).record("doctor", mark=mark)
    except AuditError as error:
        return Outcome(MISSING, str(error))
    with path.open("rb") as log:
        log.seek(max(path.stat().st_size - _LOG_TAIL, 0))
        ours = [line.rstrip(b"\n") for line in log if mark.encode() in line]
    holds = any(map(chain.seal_of, ours))
    return found(holds, f"a sealed record was written to {path} and read back", f"a record is not in {path}")
