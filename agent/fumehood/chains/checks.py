"""The faults of a chain under one policy, found before any step runs."""

from collections.abc import Iterator

from fumehood.tools.arguments import suggest
from fumehood.tools.context import ToolError
from fumehood.tools.gate import Gate
from fumehood.tools.values import plain

from .plan import Plan, Step, is_name


def faults_under(gate: Gate, plan: Plan, *, can_ask: bool) -> Iterator[str]:
    for step in plan.steps:
        computed = {*step.computed, *plan.unread.get(step.name, ())}
        yield from (f"step {step.name}: {fault}" for fault in _faults(gate, step, computed, can_ask))


def _faults(gate: Gate, step: Step, computed: set[str], can_ask: bool) -> Iterator[str]:
    ruling = gate.policy.ruling_on_tool(step.tool)
    if step.tool in gate.definitions:
        arguments = gate.definitions[step.tool].arguments
        known = arguments.schema["properties"]
        yield from (f"{name} is unknown{suggest(name, known)}" for name in sorted(computed - known.keys()))
        yield from arguments.read(step.arguments, later=computed)[1]
    elif step.tool == "run_code" and ruling.allowed:
        yield from _cell_faults(step, computed)
    else:
        missing = gate.outage_of(step.tool) or "none by that name is installed"
        rule = missing if ruling.allowed else ruling.rule
        gate.audit.record("denial", what="tool", subject=step.tool, rule=rule)
        hint = suggest(step.tool, [name for name in (*gate.definitions, "run_code") if name != step.tool])
        yield f"the tool {step.tool} is {'unknown' if ruling.allowed else 'not allowed'}{hint}: {rule}"
        return
    if gate.needs_approval(step.tool) and not can_ask and step.stops and not step.when:
        gate.audit.record("approval", tool=step.tool, outcome="unanswered")
        yield f"{step.tool} needs a person's approval. Run it at a terminal, or pass approve="


def _cell_faults(step: Step, computed: set[str]) -> Iterator[str]:
    if "code" not in computed and not isinstance(step.arguments.get("code"), str):
        yield "run_code needs the argument code, as text"
    for name in (*step.arguments, *computed):
        if not is_name(name):
            yield f"{name} cannot name a variable"
    try:
        plain(step.arguments)
    except ToolError as error:
        yield str(error)
