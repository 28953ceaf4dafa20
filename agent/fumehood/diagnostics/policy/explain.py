"""Says whether a policy allows something, and by which rule, by asking the code that enforces it."""

import difflib
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fumehood.policy import Policy, base_policy
from fumehood.policy.name_rules import Decision, decide
from fumehood.toolkits.sql.access import table_rules
from fumehood.toolkits.sql.guard.tables import decide_table
from fumehood.tools.registry import Registry
from fumehood_sandbox.errors import FileDeniedError, FileError, UsageError
from fumehood_sandbox.files import datasets
from fumehood_sandbox.files.inputs import Inputs
from fumehood_sandbox.files.rules import FileRules
from fumehood_sandbox.guest.layout import DATASETS
from fumehood_sandbox.guest.restricted.imports import is_allowed
from fumehood_sandbox.runtime import command_rules
from fumehood_sandbox.units import counted, format_size

_EMPTY_FILE = os.stat_result((0,) * 10)


def explain(policy: Policy, kind: str, subject: str, offered: Collection[str] = ()) -> Decision:
    """Decide on a file, tool, command, database, dataset, table or import.

    `offered` names the program's tools.
    """
    if not subject.strip():
        raise UsageError(f"Name the {kind} to explain.")
    if kind == "tool":
        return _tool(policy, subject, subject in offered)
    if kind == "database":
        return policy.ruling_on_database(subject)
    deciders = {"file": _file, "command": _command, "dataset": _dataset, "table": _table, "import": _import}
    return deciders[kind](policy, subject)


def _dataset(policy: Policy, subject: str) -> Decision:
    """Decide on NAME, or on NAME/PATH for something in the dataset."""
    name, _, below = subject.removeprefix(f"{DATASETS}/").strip("/").partition("/")
    if name not in base_policy(policy).datasets:
        return Decision(False, f"there is no [datasets.{name}] section")
    layers = [(f"roles.{policy.role}.datasets", policy.roles[policy.role].datasets)] if policy.role else []
    if not (decision := decide(name, layers, f"it is declared as [datasets.{name}]")).allowed:
        return decision
    try:
        dataset = datasets.check(policy, name)
    except FileError as error:
        return Decision(False, str(error).removeprefix(f"The dataset {name} is denied: ").removesuffix("."))
    if not below:
        held = f"{counted(len(dataset.files), 'file')} of {format_size(dataset.size)}"
        return Decision(True, f"{decision.rule}; it exposes {held}, and {dataset.describe_withheld()}")
    for each in dataset.withheld:
        if f"{below}/".startswith(f"{each.name}/"):
            return Decision(False, each.reason)
    if below in dataset.files or below in dataset.folders:
        return Decision(True, f"{decision.rule}, and no file rule refuses it")
    return Decision(False, "the dataset has no such file or folder; for a link, name its target")


def _file(policy: Policy, path: str) -> Decision:
    given, rules = os.path.expanduser(path), FileRules(policy)
    named, real = Path(os.path.abspath(given)), Path(os.path.realpath(given))
    grounds = " and ".join(rules.allowing_rules(real)) or "no rule in [files] refuses it"
    if not os.path.exists(real):
        refusal = rules.refusal(named, real, _EMPTY_FILE)
        return Decision(not refusal, f"{refusal or grounds}; it does not exist, so only its path was judged")
    try:
        admitted = Inputs(policy).select([path])
    except FileDeniedError as error:
        return Decision(False, str(error).removeprefix(f"{path} is denied: ").removesuffix("."))
    return Decision(
        True, f"{grounds}; {len(admitted):,} of its files may enter" if real.is_dir() else grounds
    )


def _tool(policy: Policy, name: str, offered: bool) -> Decision:
    registry = Registry.load(policy)
    tool = registry.get(name)
    decision = policy.ruling_on_tool(name, offered=offered, asks_approval=bool(tool and tool.approval))
    if decision.allowed and not offered and name not in registry.names:
        if outage := registry.outage_of(name):
            return replace(decision, rule=f"{decision.rule}; whether it exists is unknown. {outage[:-1]}")
        close = difflib.get_close_matches(name.lower(), sorted(registry.names), n=1)
        advice = f"did you mean {close[0]}?" if close else "if your program passes it, add --tool " + name
        return Decision(False, f"there is no such tool, though {decision.rule}; {advice}")
    remark = "; it lets data out" if tool and tool.sends_data else ""
    return replace(decision, rule=decision.rule + remark)


def _command(policy: Policy, name: str) -> Decision:
    if len(name.split()) > 1 and not name.startswith("/"):
        raise UsageError(
            f"Name only the program, as in {name.split()[0]}. The policy does not judge arguments."
        )
    allowed, rule = command_rules.decide(policy, name)
    return Decision(allowed, rule.replace("commands.allow", policy.key_of("commands", "allow"), 1))


def _import(policy: Policy, module: str) -> Decision:
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"{module!r} is not the name of a module. Write one like scipy.stats.")
    if not policy.python.restricted:
        return Decision(True, "python.restricted is false, so any module in the sandbox may be imported")
    imports, key = policy.python.imports, policy.key_of("python", "imports")
    listed = f"the default list of {key}" if imports is None else f"{key} ({', '.join(imports) or 'empty'})"
    allowed = is_allowed(module, imports)
    restricted = policy.key_of("python", "restricted")
    covered = "covered" if allowed else "not covered"
    return Decision(allowed, f"{restricted} is true, and it is {covered} by {listed}")


def _table(policy: Policy, subject: str) -> Decision:
    """Decide on DATABASE.TABLE or DATABASE.SCHEMA.TABLE. The name of a sole database may be left out."""
    declared = list(base_policy(policy).databases)
    name = next((each for each in declared if subject.startswith(f"{each}.")), None)
    if name is not None:
        subject = subject.removeprefix(f"{name}.")
    elif len(declared) == 1:
        name = declared[0]
    else:
        known = f"The databases are {', '.join(declared)}." if declared else "The policy declares none."
        raise UsageError(f"Write the table as DATABASE.TABLE. {known}")
    if not (decision := policy.ruling_on_database(name)).allowed:
        return Decision(False, f"the database {name} is denied, as {decision.rule}")
    try:
        address = policy.databases[name].address(policy.folder)
    except ValueError as error:
        return Decision(False, f"databases.{name}.url {error}")
    default = {"sqlite": "main", "postgres": "public", "mysql": address.name}[address.dialect]
    rules = table_rules(policy, name)
    schema, _, table = subject.rpartition(".")
    decision = decide_table(schema or default, table, address.dialect, rules, default, writes=False)
    if address.dialect == "postgres" and rules.restricts:
        return Decision(decision.allowed, f"{decision.rule}, taking {default} as the default schema")
    return decision
