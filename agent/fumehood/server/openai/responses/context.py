"""Works out what comes before a request's question, and turns that into the agent's history.

Stored responses give what the model really read and wrote. Other items come from a client that saw more than
the model may, so the privacy rule applies to them again.
"""

import json
import re
from dataclasses import dataclass, replace

from fumehood.agent.history import History
from fumehood.agent.replay.policy import ReplayPolicy
from fumehood.evidence import Source
from fumehood.models.messages import AssistantMessage, ToolCall, ToolMessage
from fumehood.privacy import withholding
from fumehood.tools.gate import Gate
from fumehood_sandbox.result import Result

from ...errors import ApiError
from .answers import FLAGS_HEADING
from .items import (
    CodeCall,
    FunctionCall,
    FunctionOutput,
    Item,
    Message,
    Reference,
    digest_after,
    read_items,
)
from .request import NewResponse
from .store import PREFIX, Details, ResponseStore, StoredResponse

_OUTPUT_ID = re.compile(r"(?:msg|ci|fc)_([0-9a-f]{12})_\d+")
_NO_WORDS = "(The user wrote nothing here. Do as your instructions and the conversation ask.)"
_HIDDEN = "(The policy hides this answer of mine from me.)"
_NO_OUTPUT = "[The output was not kept. Print it again if you need it.]"


@dataclass(frozen=True)
class Context:
    """The stored responses that a request goes on from, and the items that come after them."""

    chain: list[StoredResponse]
    items: list[Item]
    earlier: list[Item]
    """The input of the chain. Its files have their data only if the client has sent it again."""

    @property
    def last(self) -> Details:
        """The details of the last stored response, which are empty if there is none."""
        return self.chain[-1].details if self.chain else Details(body={}, input=[])

    @property
    def container(self) -> str | None:
        """The id of the container that was used last."""
        used = [item.container_id for item in self.items if isinstance(item, CodeCall)]
        return used[-1] if used else self.last.container


def find_context(store: ResponseStore, gate: Gate, request: NewResponse) -> Context:
    """Return a request's context. A history that is sent back unchanged counts as the stored responses."""
    items = _without_references(store, gate, request.input)
    if request.previous_response_id:
        chain = store.chain(gate.caller, request.previous_response_id)
        if why := _why_withheld(gate, chain):
            message = f"The policy now keeps an earlier response from the model: {why}."
            raise ApiError(403, "denied", f"{message} Ask without previous_response_id.")
        return Context(chain, items, [item for each in chain for item in read_items(each.details.input)])
    if not items:
        raise ApiError(400, "invalid", "The input is empty. Give a question as text, or a list of items.")
    ours = [(at + 1, id) for at, item in enumerate(items) if (id := _response_of(item))]
    for end, id in ours[-1:]:
        try:
            chain = store.chain(gate.caller, id)
        except ApiError:
            break
        is_whole = not chain[0].details.previous and chain[-1].details.digest == digest_after("", items[:end])
        if is_whole and not _why_withheld(gate, chain):
            return Context(chain, items[end:], items[:end])
    return Context([], items, [])


class Transcript:
    """A context as the agent takes it: the history, the instructions in it, and the question at its end."""

    def __init__(self, gate: Gate, context: Context) -> None:
        self._gate = gate
        self.history = History()
        self.instructions: list[str] = []
        for stored in context.chain:
            self._add_stored(stored)
        self.question = self._add_up_to_question(context.items, is_new=True)
        """None if the items end with a function's output, so that the last question goes on."""
        if self.question is None and (missing := self.history.open_calls):
            message = f"The call {missing[0].id!r:.80} has no function_call_output. Send one for each call."
            raise ApiError(400, "invalid", message)

    def _add_stored(self, stored: StoredResponse) -> None:
        history = self.history
        question = self._add_up_to_question(read_items(stored.details.input), is_new=False)
        for turn in stored.conversation.turns:
            if question is None:
                self._open()
            else:
                history.end_question()
                history.questions += (question,)
            history.messages += turn.messages
            history.sources += tuple(turn.sources())

    def _add_up_to_question(self, items: list[Item], *, is_new: bool) -> str | None:
        """Add all items but the user's last messages, and return the text of those."""
        asked: list[str] = []
        last = None
        for item in items:
            if isinstance(item, Message) and item.role in ("system", "developer"):
                self.instructions.append(item.text)
                continue
            if isinstance(last := item, Message) and last.role == "user":
                asked.append(last.text)
                continue
            if asked:
                self._ask(_question(asked))
                asked = []
            self._open()
            self._add(item, is_new)
        return None if isinstance(last, FunctionOutput) else _question(asked)

    def _ask(self, question: str) -> None:
        self.history.begin_question(question, asked=question, profile="")

    def _open(self) -> None:
        """Begin with a question, as every model's API demands."""
        if not self.history.messages:
            self._ask(_NO_WORDS)

    def _add(self, item: Item, is_new: bool) -> None:
        history, policy, redactor = self.history, self._gate.policy, self._gate.redactor
        withholds = withholding.withholds_values(policy)
        match item:
            case Message():
                # The outputs that the model could not read were a part of its answer.
                text = _HIDDEN if withholds else redactor.text(item.text.partition(FLAGS_HEADING)[0])
                self._reply(AssistantMessage(text.strip() or "..."))
            case FunctionCall():
                self._reply(AssistantMessage("", (ToolCall(item.name, item.arguments, item.call_id),)))
            case CodeCall():
                code, logs = item.code or "", "".join(each.logs or "" for each in item.outputs or ())
                call, result = (
                    ToolCall("run_code", json.dumps({"code": code})),
                    Result(status="ok", stdout=logs),
                )
                shared = withholding.protect(policy, redactor, result, code, 0)
                text = shared.for_model(max_chars=policy.agent.max_output_chars)
                self._reply(AssistantMessage("", (call,)))
                history.add(ToolMessage(call.id, _NO_OUTPUT if item.outputs is None else text))
                history.sources += (Source.from_cell(call.id, code, result),)
            case FunctionOutput():
                if asked := next((each for each in history.open_calls if each.id == item.call_id), None):
                    text = "[The result is hidden from you.]" if withholds else redactor.text(item.text)
                    history.add(ToolMessage(asked.id, text))
                    history.sources += (Source.from_call(asked.id, "", asked.arguments, item.text),)
                elif is_new:  # Otherwise the response with the call has been deleted.
                    message = f"No function_call with the call_id {item.call_id!r:.80} waits for an output."
                    raise ApiError(400, "invalid", f"{message} Send the call too, or previous_response_id.")

    def _reply(self, reply: AssistantMessage) -> None:
        """Add a reply. It joins one just before it, since each part of a reply is an item of its own."""
        history = self.history
        if isinstance(last := history.messages[-1], AssistantMessage):
            text = "\n\n".join(filter(None, [last.text, reply.text]))
            reply = replace(last.with_calls(last.calls + reply.calls), text=text)
            history.messages = history.messages[:-1]
        else:
            history.answer_open_calls()
        history.add(reply)


def _question(texts: list[str]) -> str:
    return "\n\n".join(texts).strip() or _NO_WORDS


def _response_of(item: Item) -> str | None:
    """Return the id of the response whose output had this item, if it is one of this server's."""
    found = _OUTPUT_ID.fullmatch(item.id or "")
    return PREFIX + found[1] if found else None


def _without_references(store: ResponseStore, gate: Gate, items: list[Item]) -> list[Item]:
    references = [item for item in items if isinstance(item, Reference)]
    known = {
        item.id: item
        for id in set(filter(None, map(_response_of, references)))
        for item in read_items(store.load(gate.caller, id).details.body["output"])
    }
    if unknown := [item.id for item in references if item.id not in known]:
        raise ApiError(
            404, "not_found", f"No stored response has the item {unknown[0]!r:.60}. Send it whole."
        )
    return [known[item.id] if isinstance(item, Reference) else item for item in items]


def _why_withheld(gate: Gate, chain: list[StoredResponse]) -> str | None:
    """Return why the model may no longer read some of these responses, or None."""
    turns = tuple(turn for stored in chain for turn in stored.conversation.turns)
    _, hidden = ReplayPolicy(gate).withheld_turns(replace(chain[-1].conversation, turns=turns), ())
    return next(iter(hidden.values()), None)
