"""One whole reply from an endpoint, however many tries and concessions that takes."""

import random
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from fumehood.events import Retrying, TextDelta
from fumehood.policy import ModelSection
from fumehood_sandbox.log import notice

from . import context, fenced, images
from . import traits as stored_traits
from .chat import ChatExchange
from .failures import Failure
from .messages import AssistantMessage, Json, Request, with_echoes_of
from .options import Options, refused_part
from .responses import ResponsesExchange
from .settings import Endpoint
from .text import TextReader
from .traits import Traits
from .transport import POLL, Transport
from .wire import Delta, Exchange, as_object

FIRST_WAIT = 0.5
_FIRST_WAIT_AT_RATE_LIMIT = 10.0
"""Doubled twice, it outlasts a limit for each minute."""
_LONGEST_WAIT = 60.0
_SHRINK = 0.6
_PASSING = ("rate", "busy", "bad_call", "broken", "silent", "empty")


class Meter(Protocol):
    def check(self) -> None:
        """Called all through a reply. Raises to stop it."""

    def count(self, input_tokens: int, output_tokens: int, *, estimated: bool) -> None:
        """Called for every try that the server began to answer."""


class Model:
    """A model at an endpoint. Given `traits`, it neither reads nor changes the stored ones."""

    def __init__(
        self,
        endpoint: Endpoint,
        settings: ModelSection,
        options: Mapping[str, object] | None = None,
        *,
        traits: Traits | None = None,
    ) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._options = Options(settings.options, {} if options is None else options)
        self._remembers = traits is None and not endpoint.is_local
        self.traits = stored_traits.load(endpoint) if self._remembers else traits or Traits()
        self._window = context.ContextWindow(
            settings.stated_window
            or self.traits.context_window
            or endpoint.context_window
            or settings.context_window
        )
        self._origin = stored_traits.key_of(endpoint)
        self._has_answered = self._has_called = self._starts_thinking = False
        self._is_loaded = not endpoint.is_local
        self._transport = Transport(endpoint, settings)

    @property
    def window(self) -> int:
        """The tokens that the model can hold, as far as is known."""
        return self._window.tokens

    @property
    def _is_fenced(self) -> bool:
        return self._endpoint.api == "fenced" or self.traits.needs_fences

    def load(self) -> None:
        """Start the built-in model, if this is one, and ask its server what it can do."""
        if not self._is_loaded:
            told = self.describe("../props")
            window = as_object(told.get("default_generation_settings")).get("n_ctx")
            self._window = context.ContextWindow(window or self.window)
            # A template that leaves calls out of the history hides the model's own code from it.
            keeps_calls = as_object(told.get("chat_template_caps")).get("supports_tool_calls")
            self.learn(needs_fences=not keeps_calls, takes_grammar=True, guesses=True)
            self._is_loaded = True

    def describe(self, path: str) -> Json:
        """Return what the server says at a path relative to the base URL, or nothing."""
        return self._transport.get(path)

    def learn(self, **lessons: object) -> None:
        traits = self.traits.model_copy(update=lessons)
        if traits != self.traits and self._remembers:
            stored_traits.save(self._endpoint, stored_traits.load(self._endpoint).model_copy(update=lessons))
        self.traits = traits

    def reply(self, request: Request, meter: Meter) -> Generator[Delta | Retrying, None, AssistantMessage]:
        """Stream a reply that has words or calls. Raises `ModelError` if there is none to be had."""
        self.load()
        room, overflowed, tries = self._window.room, False, 0
        messages = with_echoes_of(self._origin, images.only_latest(request.messages))
        request = replace(request, messages=messages)
        while True:
            sent = self._prepare(request, room)
            exchange = ResponsesExchange() if self._uses_responses else ChatExchange(self.traits.refused)
            body = self._body(exchange, request, sent)
            reader = self._reader(request)
            try:
                reply = yield from self._try(exchange, body, reader, sent, meter)
            except Failure as raised:
                failure = raised
            else:
                self._learn_from(reply, reader, exchange)
                if overflowed:
                    self._window.narrow(room)
                    self.learn(context_window=self.window)
                return replace(reply, origin=self._origin)

            if simpler := self._simplify(request, failure):
                request = simpler
                continue
            if failure.kind in ("too_long", "cut") and (smaller := self._smaller_room(request, sent, room)):
                room, overflowed, wait = smaller, True, 0.0
                reason = "The conversation is too long for the model, so older parts are left out"
            elif self._concede(failure, body):
                continue
            else:
                tries += 1
                reason, wait = failure.describe(self._endpoint), self._wait_after(failure, tries)
            yield Retrying(reason)
            _sleep(wait, meter)

    def close(self) -> None:
        self._transport.close()

    @property
    def _uses_responses(self) -> bool:
        return self._endpoint.api == "responses" or self.traits.needs_responses

    @property
    def _uses_grammar(self) -> bool:
        is_taken = self.traits.takes_grammar and "grammar" not in self.traits.refused
        return self._is_fenced and is_taken and not self._uses_responses

    def _prepare(self, request: Request, room: int) -> Request:
        if not self._is_fenced:
            return replace(request, messages=images.as_users_message(context.fit(request, room).messages))
        # The rules for fences take the place of the tools' definitions.
        plain = replace(request, system=fenced.system_prompt(request), tools=())
        fitted = replace(request, messages=images.as_users_message(context.fit(plain, room).messages))
        return fenced.without_tools(fitted, has_grammar=self._uses_grammar)

    def _body(self, exchange: Exchange, request: Request, sent: Request) -> Json:
        body = {"model": self._endpoint.model, "stream": True, **exchange.encode(sent)}
        if self._uses_grammar and (grammar := fenced.grammar(request, may_think=not self._endpoint.is_local)):
            body["grammar"] = grammar
        return self._options.apply(body, self.traits.refused)

    def _reader(self, request: Request) -> TextReader:
        # A server may drop the tools unannounced, and its model then writes code in the only way left.
        fences = self._is_fenced or (request.needs_code and not self._has_called)
        return TextReader(
            [tool.name for tool in request.tools],
            fences=fences and request.tool_choice != "none",
            starts_thinking=self._starts_thinking,
        )

    def _try(
        self, exchange: Exchange, body: Json, reader: TextReader, sent: Request, meter: Meter
    ) -> Generator[Delta, None, AssistantMessage]:
        said: list[str] = []
        began, size = False, context.measure_request(sent)
        try:
            with closing(self._transport.stream(exchange.path, body, meter.check)) as events:
                for event in events:
                    began = self._has_answered = True
                    for delta in exchange.feed(event):
                        said.append(delta.text)
                        yield from reader.feed(delta.text) if isinstance(delta, TextDelta) else [delta]
                    # A weak model would go on to its limit, which on a processor takes minutes.
                    if self.traits.guesses and reader.is_looping:
                        reply = AssistantMessage("", (), "length")
                        break
                else:
                    reply = exchange.finish()
            said += [call.arguments for call in reply.calls]
        finally:
            if exchange.usage:
                meter.count(*exchange.usage, estimated=False)
                self._window.calibrate(estimated=size, counted=exchange.usage[0])
            elif began:
                meter.count(size, context.estimate_tokens("".join(said)), estimated=True)
        self._check_uncut(exchange, sent)
        reply = reader.finish(reply)
        if not reply.text and not reply.calls:
            raise Failure("empty", f"finish reason: {reply.limit}" if reply.limit else "")
        if rest := reader.unshown(reply):
            yield TextDelta(rest)
        return reply

    def _check_uncut(self, exchange: Exchange, sent: Request) -> None:
        """Refuse a reply for which the server read only part of the request, as Ollama silently does."""
        # Not for hosted gateways, of which some leave cached tokens out of the count.
        may_cut = exchange.server == "ollama" or self._endpoint.base_url.startswith("http://")
        if may_cut and exchange.usage and self._window.notice_cut(sent, counted=exchange.usage[0]):
            failure = Failure("cut", f"it counted {exchange.usage[0]:,} tokens")
            notice(f"{failure.error(self._endpoint)} Until then, less is sent.")
            self.learn(context_window=self.window)
            raise failure

    def _learn_from(self, reply: AssistantMessage, reader: TextReader, exchange: Exchange) -> None:
        self._starts_thinking = reader.starts_thinking
        self._has_called = self._has_called or bool(reply.calls)
        if exchange.server == "llama.cpp":
            self.learn(takes_grammar=True)
        if reply.calls and not reader.used_fences:
            self.learn(calls_tools=True)
        elif reader.used_fences and not (self._is_fenced or self.traits.calls_tools):
            self._use_fences()

    def _simplify(self, request: Request, failure: Failure) -> Request | None:
        """Return the request without a part that may have caused the failure, if it has one."""
        if failure.kind == "stale":
            # For the rest of the conversation, what was received so far counts as another endpoint's.
            plain = replace(request, messages=with_echoes_of(None, request.messages))
            self._origin += "+"
            return plain if plain != request else None
        if failure.kind in ("refused", "busy") and request.output_schema is not None:
            # Servers differ in which schemas they take, and the reply is validated anyway.
            return replace(request, output_schema=None)
        blind = replace(request, messages=images.without_images(request.messages))
        # Servers word this in many ways, and the text alone is still worth sending.
        if blind != request and (
            failure.kind in ("refused", "too_long") or "image" in failure.detail.lower()
        ):
            notice(f"The charts were not sent, as the request failed with them ({failure.detail:.200}).")
            return blind
        return None

    def _smaller_room(self, request: Request, sent: Request, room: int) -> int | None:
        size = context.measure_request(sent)
        room = self._window.room if self._window.room < min(room, size) else int(size * _SHRINK)
        return room if context.measure_request(self._prepare(request, room)) < size else None

    def _concede(self, failure: Failure, body: Json) -> bool:
        """Give up whatever the server refused, if the agent can do without it."""
        if failure.kind == "needs_responses" and not self._uses_responses:
            self.learn(needs_responses=True)
            notice(f"{self._endpoint.model} takes tools only over the Responses API, so that is used.")
        elif failure.kind == "no_tools" and "tools" in body:
            self._use_fences()
        elif failure.kind == "refused" and (part := refused_part(body, failure.detail, self.traits.refused)):
            self.learn(refused=(*self.traits.refused, part))
        else:
            return False
        return True

    def _use_fences(self) -> None:
        self.learn(needs_fences=True)
        notice(f"{self._endpoint.model} does not call tools here, so its fenced code is run instead.")

    def _wait_after(self, failure: Failure, tries: int) -> float:
        # An address that has never answered is far more often wrong than briefly down.
        may_pass = failure.kind in _PASSING or (failure.kind == "unreachable" and self._has_answered)
        if not may_pass or tries > self._settings.retries or (failure.wait or 0) > _LONGEST_WAIT:
            raise failure.error(self._endpoint, tries)
        if failure.wait is not None:
            return failure.wait
        first = _FIRST_WAIT_AT_RATE_LIMIT if failure.kind == "rate" else FIRST_WAIT
        return min(first * 2.0 ** (tries - 1) * random.uniform(0.9, 1.1), _LONGEST_WAIT)


def _sleep(seconds: float, meter: Meter) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        meter.check()
        time.sleep(min(left, POLL))
