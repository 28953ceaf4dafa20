"""Has a model draft an analysis from a conversation, and tells it what is wrong until the draft is proved."""

from fumehood.agent.budget import Budget, Stopped
from fumehood.models.client import Model
from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.errors import ModelError, UsageError

from .definition import Parameter
from .execution import Launch
from .origin import Origin
from .prompt import Prompts
from .proof import Proof, Prover
from .saved import SavedAnalysis
from .script import Flaw, Proposal, read_reply, with_result

MAX_ATTEMPTS = 4


def draft(
    origin: Origin,
    model: Model,
    budget: Budget,
    launch: Launch,
    *,
    instructions: str,
    repaired: SavedAnalysis | None,
) -> Proof:
    """Return the first attempt that is proved, or else the one that came nearest."""
    policy, (turns, tools) = origin.policy, origin.for_model(launch)
    prover = Prover(origin, launch)
    redactor = Redactor(policy, launch.options.get("secrets", ()))
    prompts = Prompts(
        origin, prover, turns, redactor, tools=tools, instructions=instructions, repaired=repaired
    )
    model.load()
    budget.start_clock(policy.agent.max_time)
    proofs: list[Proof] = []
    with launch.cancel.on_cancel(lambda: budget.stop("shutdown")):
        while len(proofs) < MAX_ATTEMPTS and not budget.limit:
            try:
                request = prompts.request(model.window, proofs[-1] if proofs else None)
                text = model.whole_reply(request, budget).text
            except Stopped:
                break
            except ModelError:
                if not proofs:
                    raise
                break  # A person can still mend what there is.
            budget.count_step()
            proofs.append(proof := _proved(prover, read_reply(text), repaired, proofs))
            if not prompts.feedback(proof, model.window):
                break
    if budget.cancelled or launch.cancel.is_set():
        raise UsageError("The drafting was stopped. Try again.")
    if not proofs:
        raise UsageError(f"The {budget.limit} limit was reached before the model wrote a draft. Try again.")
    return min(reversed(proofs), key=_distance)


def _proved(
    prover: Prover, proposal: Proposal, repaired: SavedAnalysis | None, earlier: list[Proof]
) -> Proof:
    """Prove a reply. A block that it leaves out is taken from the attempt before, which needed no change."""
    last = earlier[-1].proposal if earlier else Proposal()
    written = proposal if proposal.script else last
    parameters = tuple(_as_before(each, repaired) for each in written.parameters)
    proposal = Proposal(script=written.script, parameters=parameters, report=proposal.report or last.report)
    if not (proposal.script and proposal.report):
        flaw = Flaw("invalid", "The model's reply lacks the python block or the markdown block.")
        return Proof(proposal, [], [flaw])
    return prover.prove(with_result(proposal))


def _as_before(new: Parameter, repaired: SavedAnalysis | None) -> Parameter:
    """Keep the label and the choices that a person gave to a parameter of a repaired analysis."""
    for old in repaired.definition.parameters if repaired else ():
        if (old.name, old.type) == (new.name, new.type):
            choices = old.choices if new.default in old.choices else ()
            return new.model_copy(update={"label": old.label or new.label, "choices": choices})
    return new


def _distance(proof: Proof) -> tuple[int, ...]:
    found = sum(each.found is not None for each in proof.figures)
    return bool(proof.flaws), not proof.execution, -found, len(proof.flaws)
