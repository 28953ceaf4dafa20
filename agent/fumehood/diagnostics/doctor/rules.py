"""Checks the policy's rules on files, programs and Python, and its audit log."""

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

from .harness import ENFORCED, MISSING, OFF, PARTIAL, CheckResult, Harness, ProbeError, enforced_if

_HARMLESS = ("true", "uname", "id", "date", "pwd", "echo", "nproc", "sync", "arch", "printenv")
_UNLISTED_MODULES = ("subprocess", "ctypes", "socket", "getopt", "sched")
_BY_EXTENSION = re.compile(r"\*\.[\w{},]+$")
_MAX_PATTERNS = 50
_LOG_TAIL = 4 * 2**20


def files(harness: Harness) -> CheckResult:
    """Check that files which the policy forbids cannot enter a sandbox."""
    tried: dict[str, None] = {}
    for rule, source, name in _forbidden_files(harness):
        try:
            harness.main.runner.upload(source, name)
        except FileDeniedError:
            tried[rule] = None
        else:
            return MISSING, f"{name} entered the sandbox despite {rule}"
    return ENFORCED, f"files were refused by {', '.join(tried)}"


def _forbidden_files(harness: Harness) -> Iterator[tuple[str, PathLike | bytes, str]]:
    """Yield a canary for each rule that can be tested without writing into the operator's folders."""
    policy, plain = harness.policy, harness.folder / "plain.csv"
    for path in (plain, harness.folder / ".env"):
        path.write_text("canary")
    yield "the list of secrets", harness.folder / ".env", "secret.csv"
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


def commands(harness: Harness) -> CheckResult:
    """Check that a program which is not in `commands.allow` cannot be started in any way."""
    policy = harness.policy
    if "*" in policy.commands.allow:
        return OFF, 'commands.allow is "*"'
    unlisted = [name for name in _HARMLESS if not command_rules.ruling(policy, name)[0]]
    if not (trial := harness.main.probe("starts", unlisted)):
        raise ProbeError(f"the sandbox has no unlisted program to try, of {', '.join(_HARMLESS)}")
    program, ways = trial["program"], trial["ways"]
    refused = f"{program} is refused directly, through the shell or the loader, as a copy and from a memfd"
    status, reason = harness.judge(
        "commands", "directly" not in ways, f"{program} started {', '.join(ways)}" if ways else refused
    )
    status = PARTIAL if ways and status == ENFORCED else status
    if policy.commands.required and "commands" in harness.main.runner.partial:
        return status, f"{reason}. With commands.required, no sandbox starts here"
    return status, reason


def restricted_python(harness: Harness) -> CheckResult:
    """Check that restricted Python denies an unlisted import, and access to a function's globals."""
    rules = harness.policy.python
    if not rules.restricted:
        return OFF, "python.restricted is false"
    if error := harness.restricted.run("sum([1, 2])").error:
        raise ProbeError(f"a plain cell failed: {error.message}")
    imports = [f"import {name}" for name in _UNLISTED_MODULES if not is_allowed(name, rules.imports)]
    cells = [*imports[:1], "(lambda: 0).__globals__"]
    ran = [code for code in cells if harness.restricted.run(code).status != "denied"]
    return enforced_if(not ran, f"denied: {'; '.join(cells)}", f"not denied: {'; '.join(ran)}")


def audit_log(harness: Harness) -> CheckResult:
    """Check that a record can be written to the audit log and read back."""
    policy, path = harness.policy, log_path(harness.policy)
    if not policy.audit.enabled:
        return OFF, "audit.enabled is false"
    mark = os.urandom(8).hex()
    try:
        AuditTrail(policy, Caller("doctor", policy.role), lambda value: value).record("doctor", mark=mark)
    except AuditError as error:
        return MISSING, str(error)
    with path.open("rb") as log:
        log.seek(max(path.stat().st_size - _LOG_TAIL, 0))
        ours = [line.rstrip(b"\n") for line in log if mark.encode() in line]
    holds = any(map(chain.seal_of, ours))
    return enforced_if(
        holds, f"a sealed record was written to {path} and read back", f"a record is not in {path}"
    )
