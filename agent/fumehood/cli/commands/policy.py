"""Implements `fumehood policy`, which writes, checks and explains policy files."""

import os
import shlex
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter

from fumehood_sandbox.errors import FileError, UsageError

from .. import options, status
from ..text import printable

SUMMARY = "write a policy file, check one, or ask why it allows or denies something"

_KINDS = ("file", "tool", "command", "database", "table", "import")
_ACTIONS = f"""actions:
  init [FILE]         write a commented policy (default: policy.toml); never overwrites
  check [FILE]        list every problem with its key, and warn of risks
  explain KIND NAME   allowed or denied, and by which rule; KIND is {", ".join(_KINDS)}
                      (a table is DATABASE.TABLE or DATABASE.SCHEMA.TABLE)
  schema              print a JSON Schema for editors"""
# The options that only some actions have. Ignoring one would give an answer to another question.
_OPTIONS = {
    "template": ("init",),
    "role": ("explain",),
    "tool": ("check", "explain"),
    "policy": ("check", "explain"),
}


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.formatter_class, parser.epilog = RawDescriptionHelpFormatter, _ACTIONS
    parser.add_argument("action", choices=["init", "check", "explain", "schema"], help="what to do")
    parser.add_argument("operands", metavar="ARG", nargs="*", default=[], help="see the actions below")
    parser.add_argument("--template", choices=["default", "strict", "team"], help="what init starts from")
    parser.add_argument("--role", metavar="NAME", help="explain for this role")
    parser.add_argument(
        "--tool", metavar="NAME", action="append", help="a tool that your program passes; repeat for more"
    )
    options.add_json(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    """Run the chosen action, and return the exit status."""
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
    return command(arguments)


def _init(arguments: Namespace) -> int:
    from fumehood_sandbox.paths import shipped

    template, (path,) = arguments.template or "default", arguments.operands or ["policy.toml"]
    if path in ("default", "strict", "team"):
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
    return _report(
        arguments,
        {"path": os.path.abspath(os.path.expanduser(path)), "template": template},
        f"Wrote the {template} policy to {path}. Edit it, then:",
        f"  fumehood policy check {quoted}",
        f"  fumehood doctor --policy {quoted}",
        "It applies only where --policy or FUMEHOOD_POLICY names it.",
    )


def _check(arguments: Namespace) -> int:
    from dataclasses import asdict

    from fumehood.diagnostics.policy.check import review

    from ..environment import load_env_file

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
    tally = ", ".join(f"{count} {label}{'s' * (count > 1)}" for label, count in counts.items() if count)
    lines.append(f"{path} is {'not ' * bool(found.problems)}valid{tally and f' ({tally})'}.")
    _report(arguments, {"ok": not found.problems, "path": path, **asdict(found)}, *lines)
    return status.USAGE if found.problems else status.DONE


def _explain(arguments: Namespace) -> int:
    from dataclasses import asdict

    from fumehood.diagnostics.policy.explain import explain

    from ..environment import load_policy
    from ..screen import Screen

    if len(arguments.operands) != 2 or arguments.operands[0] not in _KINDS:
        raise UsageError(
            f"Say what to explain, as in `fumehood policy explain file sales.csv`. "
            f"The kinds are {', '.join(_KINDS)}."
        )
    kind, subject = arguments.operands
    policy = load_policy(arguments).for_role(arguments.role)
    with Screen(json=arguments.json):
        decision = explain(policy, kind, subject, arguments.tool or ())
    verdict = "allowed" if decision.allowed else "denied"
    verdict += ", with a person's approval" if decision.needs_approval else ""
    source = "the policy" if policy.source else "the default policy"
    scope = f"the role {policy.role}" if policy.role else source
    end = "" if decision.rule.endswith("?") else "."
    _report(
        arguments,
        {"kind": kind, "subject": subject, "role": policy.role, **asdict(decision)},
        f"Under {scope}, the {kind} {subject} is {verdict}: {decision.rule}{end}",
    )
    return status.DONE if decision.allowed else status.FAILED


def _schema(arguments: Namespace) -> int:
    from fumehood.diagnostics.policy.schema import schema_text

    print(schema_text(), end="")
    return status.DONE


def _report(arguments: Namespace, fields: dict[str, object], *lines: str) -> int:
    from fumehood.tools.result import to_json

    print(to_json(fields) if arguments.json else printable("\n".join(lines)))
    return status.DONE
