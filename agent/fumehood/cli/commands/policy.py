"""`fumehood policy` writes, checks and explains policy files."""

import os
import shlex
from argparse import Namespace
from dataclasses import asdict

from fumehood.diagnostics.policy.check import review
from fumehood.diagnostics.policy.explain import explain
from fumehood.diagnostics.policy.schema import schema_text
from fumehood_sandbox.errors import FileError, UsageError
from fumehood_sandbox.paths import shipped
from fumehood_sandbox.units import counted

from .. import status
from ..environment import load_env_file, load_policy
from ..terminal.screen import Screen
from . import POLICY_KINDS, POLICY_TEMPLATES

# The options that only some actions have. Ignoring one would give an answer to another question.
_OPTIONS = {
    "template": ("init",),
    "role": ("explain",),
    "tool": ("check", "explain"),
    "policy": ("check", "explain"),
}


def run(arguments: Namespace) -> int:
    """Carry out one action on a policy."""
    action = arguments.action
    for option, actions in _OPTIONS.items():
        if getattr(arguments, option) is not None and action not in actions:
            raise UsageError(
                f"--{option} goes with `policy {'` or `policy '.join(actions)}`, not with {action}."
            )
    commands = {"init": (_init, 1), "check": (_check, 1), "explain": (_explain, 2), "schema": (_schema, 0)}
    command, max_operands = commands[action]
    if extra := arguments.operands[max_operands:]:
        raise UsageError(f"policy {action} does not take {extra[0]}. See `fumehood policy --help`.")
    return command(arguments, Screen(json=arguments.json))


def _init(arguments: Namespace, screen: Screen) -> int:
    template, (path,) = arguments.template or "default", arguments.operands or ["policy.toml"]
    if path in POLICY_TEMPLATES:
        raise UsageError(f"To start from that template, write --template {path}.")
    content = (shipped("policies") / f"{template}.toml").read_bytes()
    try:
        with open(os.path.expanduser(path), "xb") as file:
            file.write(content)
    except FileExistsError:
        raise FileError(f"{path} exists already, and is left as it is. Name another file.") from None
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    quoted = shlex.quote(path)
    screen.report(
        {"path": os.path.abspath(os.path.expanduser(path)), "template": template},
        f"Wrote the {template} policy to {path}. Edit it, then:",
        f"  fumehood policy check {quoted}",
        f"  fumehood doctor --policy {quoted}",
        "It applies only where --policy or FUMEHOOD_POLICY names it.",
    )
    return status.DONE


def _check(arguments: Namespace, screen: Screen) -> int:
    if arguments.env_file is not None:
        load_env_file(arguments.env_file)
    named = arguments.operands + ([] if arguments.policy is None else [arguments.policy])
    path, *others = named or [os.environ.get("FUMEHOOD_POLICY")]
    if not path or others:
        raise UsageError("Name one file, as in `fumehood policy check policy.toml`.")
    found = review(path, arguments.tool or ())
    lines = [
        ": ".join(filter(None, [label, remark.key, remark.message]))
        for label, remarks in (("error", found.problems), ("warning", found.warnings))
        for remark in remarks
    ]
    counts = {"error": len(found.problems), "warning": len(found.warnings)}
    tally = ", ".join(counted(count, label) for label, count in counts.items() if count)
    lines.append(f"{path} is {'not ' * bool(found.problems)}valid{tally and f' ({tally})'}.")
    screen.report({"ok": not found.problems, "path": path, **asdict(found)}, *lines)
    return status.USAGE if found.problems else status.DONE


def _explain(arguments: Namespace, screen: Screen) -> int:
    if len(arguments.operands) != 2 or arguments.operands[0] not in POLICY_KINDS:
        raise UsageError(
            f"Say what to explain, as in `fumehood policy explain file sales.csv`. "
            f"The kinds are {', '.join(POLICY_KINDS)}."
        )
    kind, subject = arguments.operands
    policy = load_policy(arguments).for_role(arguments.role)
    with screen:
        decision = explain(policy, kind, subject, arguments.tool or ())
    verdict = "allowed" if decision.allowed else "denied"
    verdict += ", with a person's approval" if decision.needs_approval else ""
    source = "the policy" if policy.source else "the default policy"
    scope = f"the role {policy.role}" if policy.role else source
    end = "" if decision.rule.endswith("?") else "."
    screen.report(
        {"kind": kind, "subject": subject, "role": policy.role, **asdict(decision)},
        f"Under {scope}, the {kind} {subject} is {verdict}: {decision.rule}{end}",
    )
    return status.DONE if decision.allowed else status.FAILED


def _schema(arguments: Namespace, screen: Screen) -> int:
    print(schema_text(), end="")
    return status.DONE
