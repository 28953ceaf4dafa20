"""Proves a draft: in a new sandbox it must compute the conversation's figures, and follow its parameters."""

import contextlib
import decimal
import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from fumehood.evidence import PROFILE, QUESTION, Source, incidental
from fumehood.evidence.figures import MAX_FIGURES, axes_of, labelled_numbers
from fumehood.evidence.literals import LiteralTracker
from fumehood.evidence.matching import Match, Matcher
from fumehood.evidence.numerals import EXACT
from fumehood.evidence.pairing import compare
from fumehood.evidence.statements import StatedNumber, stated_numbers
from fumehood.evidence.tracing import check
from fumehood.privacy import user_code, withholding
from fumehood.store.conversation import Turn
from fumehood_sandbox.errors import UsageError

from .definition import Definition, Parameter, Part, Value, read_definition
from .execution import Execution, Launch, execute
from .figures import Figure, Table, fill, is_number
from .origin import Origin
from .script import Flaw, Proposal, flaws_of, inputs_of, listed

_MAX_TEXT_CHARS = 50_000
_MAX_PROBED = 4
_RELIABLE_DIGITS = 13
_PROBE_YEARS = 12
"""Only the year of a time is moved, which also finds a filter that takes its month from every year."""
_BLOCK = re.compile(r"(?ms)^(`{3,})\w*\n.*?^\1")
_SENTENCE = re.compile(r".+?(?:[。！？]|[.!?](?=\s)|$)", re.MULTILINE)
_TAKES_BACK = re.compile(
    r"(?i)\b(?:earlier|previously|correct\w+|revised|instead of|rather than|(?:my|the) (?:first|previous) "
    r"(?:answer|figure|total|number|result))\b|之前|此前|先前|刚才|[更修纠]正|而不是"
)


class ComparedFigure(Part):
    """A figure of the conversation, beside what the script gave for it."""

    text: str
    """The figure as the conversation writes it."""
    label: str
    turn: int
    found: str | None = None
    """The same figure in the script's run, or None if that lacks it."""


@dataclass(frozen=True)
class Proof:
    """What became of a proposal. It may be saved only if there are no flaws."""

    proposal: Proposal
    figures: list[ComparedFigure]
    flaws: list[Flaw]
    execution: Execution | None = None
    """Its run, unless it was too wrong to run."""


@dataclass(frozen=True)
class Expected:
    """The figures that one turn computed, in the text that states them."""

    turn: int
    question: str
    text: str
    numbers: list[StatedNumber]
    is_answer: bool
    """Whether the text is the model's answer, and not a cell's output."""
    labels: dict[int, str] = field(default_factory=dict)
    """What each number is of, by its offset."""

    def compared(self, report: str, scalars: str) -> list[ComparedFigure]:
        """Look for each figure in a report. `scalars` is the same report without its tables."""
        source, by_value = Source("run", "", report), Matcher([], [Source("run", "", scalars)])
        findings = {each.number.start: each for each in check(self.text, [], [source])}
        # This finds two values that have changed places, as in a sentence about two regions.
        pairs = compare(self.question, self.text, report, [source]).figures if report else []
        swapped = {each.first.partition(" (")[0] for each in pairs if not each.agrees and " (" in each.first}
        figures = []
        for number in self.numbers:
            text, finding = self.text[number.start : number.end], findings.get(number.start)
            label, found = self.labels.get(number.start, ""), None
            if not (text in swapped or (finding and finding.flag and finding.flag.belongs_to)):
                # A small number needs a like label there, but a report may use other words.
                with decimal.localcontext(EXACT):
                    match = (finding and finding.match) or next(iter(by_value.find(number)), None)
                found = _written(match) or _but_for_noise(number, report)
            figures.append(ComparedFigure(text=text, label=label, turn=self.turn, found=found))
        return figures


class Prover:
    """Proves proposals against the chosen turns of one conversation."""

    def __init__(self, origin: Origin, launch: Launch) -> None:
        """Raise a `UsageError` if those turns have no figure that could prove anything."""
        self._origin, self._launch = origin, launch
        found = (_expected(origin.conversation.turns[: at + 1]) for at in origin.turns)
        self.expected = [each for each in found if each.numbers]
        if not self.expected:
            raise UsageError(
                "That answer has no computed figure, so nothing could prove a script. "
                "Ask for the figures, or choose another turn."
            )

    def prove(self, proposal: Proposal) -> Proof:
        """Check a proposal's text, run it on the conversation's inputs, and compare the figures."""
        origin = self._origin
        columns = {name: origin.conversation.columns.get(name, ()) for name in origin.files}
        try:
            inputs = inputs_of(proposal.script, columns, proposal.inputs)
            proposal = proposal.model_copy(update={"inputs": tuple(inputs)})
            definition = read_definition(proposal.model_dump())
        except UsageError as error:
            return Proof(proposal, self._compared(), [Flaw("invalid", str(error))])
        questions = "\n".join(_BLOCK.sub("", turn.question) for turn in origin.earlier)
        flaws, execution = flaws_of(definition, questions), self._run(definition, {})
        flaws += [Flaw(each.kind, each.message, is_private=True) for each in execution.problems]
        for each in execution.inputs:
            if origin.files[each.name].sha256 not in (None, each.sha256):
                raise UsageError(f"{each.name} has changed since the conversation. Ask again with that file.")
        figures = self._compared(definition, execution)
        if execution.ok:
            if missing := [each.text for each in figures if each.found is None]:
                message = f"The report lacks these figures of the conversation: {listed(missing)}."
                flaws.append(Flaw("mismatch", message, is_private=True))
            if typed := list(self._typed(definition, execution.figures)):
                message = f"These results are typed into the script: {listed(typed)}. Compute them."
                flaws.append(Flaw("typed", message, is_private=True))
        if not flaws:
            for name in self._ignored(definition, execution):
                message = (
                    f"The figures stay the same when {name} is moved. Choose the rows by it, year included."
                )
                flaws.append(Flaw("ignored", message, is_private=True))
        return Proof(proposal, figures, flaws, execution)

    def _run(self, definition: Definition, parameters: Mapping[str, Value]) -> Execution:
        files = {each.name: self._origin.input(each.name) for each in definition.inputs}
        project = self._origin.project
        execution = execute(project, definition, parameters=parameters, files=files, launch=self._launch)
        if execution.status == "interrupted":  # It must not pass for a run that gave other figures.
            raise UsageError("The drafting was stopped. Try again.")
        return execution

    def _compared(
        self, definition: Definition | None = None, execution: Execution | None = None
    ) -> list[ComparedFigure]:
        report = scalars = ""
        if definition and execution and execution.ok:
            # A parameter may label a figure, but is none itself.
            values: dict[str, Figure] = {
                k: "" if is_number(v) else v for k, v in execution.parameters.items()
            }
            values |= execution.figures
            report = _unrounded(definition.report, values)
            scalars = _unrounded(
                definition.report, {k: "" if isinstance(v, Table) else v for k, v in values.items()}
            )
        return [figure for each in self.expected for figure in each.compared(report, scalars)]

    def _typed(self, definition: Definition, figures: Mapping[str, Figure]) -> Iterator[str]:
        """Yield the conversation's figures that the script or a parameter holds as they are."""
        settings = "".join(f"{each.name} = {each.default!r}\n" for each in definition.parameters)
        code, tracker = settings + definition.script, LiteralTracker()
        tracker.typed_in(code)
        typed: set[Decimal] = set()
        for name, figure in figures.items():
            shown = set(tracker.typed_in(f"print({name})")) - {0}
            if is_number(figure) and abs(Decimal(str(figure))) in shown:
                yield str(figure)
            typed |= shown
        # Such as in an assert, which would stop every later run. A limit that a cell had is no result.
        known = user_code.constants_of(cell.code for turn in self._origin.earlier for cell in turn.cells)
        typed |= {Decimal(str(each)) for each in user_code.constants_of([code]) - known if is_number(each)}
        for each in self.expected:
            for number in each.numbers:
                value = number.readings[0].value
                if value in typed and len(value.normalize().as_tuple().digits) > 2:
                    yield each.text[number.start : number.end]

    def _ignored(self, definition: Definition, proved: Execution) -> Iterator[str]:
        """Yield each parameter that is a time, and changes none of the conversation's figures."""
        numbers = [number for each in self.expected for number in each.numbers]

        def states_one(name: str) -> bool:
            matcher = Matcher([], [Source("run", "", fill(f"{{{name}}}", proved.figures))])
            with decimal.localcontext(EXACT):
                return any(map(matcher.find, numbers))

        # The others may be mere labels, which follow the parameter whether or not the rows do.
        results = list(filter(states_one, proved.figures)) or list(proved.figures)
        free = tuple(each.model_copy(update={"choices": ()}) for each in definition.parameters)
        definition = definition.model_copy(update={"parameters": free})
        others = ((each.name, _other_times(each, proved.parameters)) for each in free)
        for name, values in [pair for pair in others if pair[1]][:_MAX_PROBED]:
            runs = (self._run(definition, {name: value}).figures for value in values)
            if all(run.get(each) == proved.figures[each] for run in runs for each in results):
                yield name


def _other_times(parameter: Parameter, values: Mapping[str, Value]) -> list[Value]:
    """Return a later and an earlier value of a parameter that is a time. A limit may bind in only one way."""
    value, name = values[parameter.name], parameter.name.lower()
    if parameter.type in ("month", "date"):
        with contextlib.suppress(ValueError):
            day = date.fromisoformat(f"{value}-15"[:10])
            days = (day.replace(year=day.year + sign * _PROBE_YEARS) for sign in (1, -1))
            return [each.isoformat()[: len(str(value))] for each in days]
    if parameter.type == "integer" and re.search("year$|年份?$", name) and int(value) > 1900:
        return [int(value) + 10, int(value) - 10]
    if parameter.type == "integer" and re.search("month$|月份?$", name) and 1 <= int(value) <= 12:
        return [int(value) % 12 + 1, (int(value) - 2) % 12 + 1]
    return []


def _expected(turns: tuple[Turn, ...]) -> Expected:
    """Return the last turn's figures: those of its answer, or else those that its last cell showed."""
    turn, at = turns[-1], len(turns) - 1
    sources = [source for each in turns for source in each.sources()]
    asked, texts = [each.asked for each in turns], []
    if turn.answer and turn.answer.claims:
        texts.append((turn.answer.text, True))
    # A model that may not read outputs states no figure, and the user's own cell has no answer.
    outputs = (withholding.shown_to_user(cell.result) for cell in reversed(turn.cells) if cell.status == "ok")
    texts += [(incidental.hide_in_output(each).replace("\0", " "), False) for each in outputs]
    own = {source.id for source in turn.sources()}
    for text, is_answer in texts:
        text = text[:_MAX_TEXT_CHARS].replace("\0", " ").encode(errors="replace").decode()
        taken_back = [each.span() for each in _SENTENCE.finditer(text) if _TAKES_BACK.search(each[0])]
        numbers = [
            each.number
            for each in check(text, asked, sources)
            if each.claim.source not in (None, QUESTION, PROFILE)
            and (each.claim.source in own or not any(a <= each.claim.start < b for a, b in taken_back))
        ]
        if numbers:
            with decimal.localcontext(EXACT):
                labelled = labelled_numbers(text, axes_of(sources, [text]), "")
            labels = {each.number.start: each.label for each in reversed(labelled)}
            return Expected(at, turn.question, text, numbers[:MAX_FIGURES], is_answer, labels)
    return Expected(at, turn.question, "", [], False)


def _unrounded(report: str, values: Mapping[str, Figure]) -> str:
    """Fill in a report with all the digits of its numbers, since it may round more than the answer did."""
    parts = []
    for text, name, spec, _ in string.Formatter().parse(report):
        is_numeric = name and (is_number(values[name]) or isinstance(values[name], Table))
        exact = ".10%" if is_numeric and (spec or "").endswith("%") else ""
        parts += [text, "\n\n" * isinstance(values.get(name or ""), Table)]
        if name:
            parts += [fill(f"{{{name}:{exact}}}", values), "\n\n" * isinstance(values[name], Table)]
    return "".join(parts)


def _but_for_noise(number: StatedNumber, report: str) -> str | None:
    """Find a number that was copied with all of a float's digits, whose last ones another sum may change."""
    if len((value := number.readings[0].value).as_tuple().digits) <= _RELIABLE_DIGITS:
        return None
    stated = (each.readings[0].value for each in stated_numbers(report) if {*each.signs} & {*number.signs})
    return next(
        (str(each) for each in stated if abs(each - value) <= abs(value).scaleb(-_RELIABLE_DIGITS)), None
    )


def _written(match: Match | None) -> str | None:
    if not match:
        return None
    printed = match.printed
    return f"{'-' * (printed.sign == '-')}{printed.size.normalize():f}{'%' * (printed.power == -2)}"
