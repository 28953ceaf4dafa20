"""The model client, which gets one whole reply by retrying and adapting the request to the server."""

import random
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace

from fumehood.events import Retrying, TextDelta
from fumehood.policy import ModelSection
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT

from . import context
from . import traits as stored_traits
from .api.adapter import ApiAdapter, Delta, apply_options, as_object, find_refused_part, read_options
from .api.chat import ChatAdapter
from .api.failures import RequestFailure
from .api.responses import ResponsesAdapter
from .api.transport import Transport, UsageTracker
from .messages import AssistantMessage, Json, Request, with_echoes_of
from .settings import Endpoint
from .text import TextReader, fenced
from .traits import ModelTraits

FIRST_WAIT = 0.5
_FIRST_WAIT_AT_RATE_LIMIT = 10.0
"""Seconds. Three waits, each double the last, outlast a per-minute rate limit."""
_MAX_RETRY_WAIT = 60.0
_SHRINK_FACTOR = 0.6
_TRANSIENT_FAILURES = ("rate", "busy", "bad_call", "broken", "silent", "empty")


class Model:
    """A model at an endpoint. If `traits` is given, the stored traits are neither read nor changed."""

    def __init__(
        self,
        endpoint: Endpoint,
        settings: ModelSection,
        options: Mapping[str, object] | None = None,
        *,
        traits: ModelTraits | None = None,
    ) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._options = read_options(settings.options) | read_options({} if options is None else options)
        self._stores_traits = traits is None and not endpoint.is_local
        self.traits = stored_traits.load(endpoint) if self._stores_traits else traits or ModelTraits()
        known_window = settings.stated_window or self.traits.context_window or endpoint.context_window
        self._window = context.ContextWindow(known_window or settings.context_window)
        self._origin = stored_traits.key_of(endpoint)
        self._has_answered = self._has_called = self._starts_thinking = False
        self._is_loaded = not endpoint.is_local
        self._transport = Transport(endpoint, settings)

    @property
    def window(self) -> int:
        """The size of the model's context window in tokens, as far as it is known."""
        return self._window.tokens

    @property
    def name(self) -> str:
        """The model's name at its endpoint."""
        return self._endpoint.model

    @property
    def is_fenced(self) -> bool:
        """Whether it writes fenced code in place of calling tools, as far as is known."""
        return self._endpoint.api == "fenced" or self.traits.needs_fences

    def load(self) -> None:
        """Start the built-in model, if this is one, and ask its server what it can do."""
        if not self._is_loaded:
            properties = self.describe("../props")
            window = as_object(properties.get("default_generation_settings")).get("n_ctx")
            self._window = context.ContextWindow(window or self.window)
            # A template that leaves calls out of the history hides the model's own code from it.
            keeps_calls = as_object(properties.get("chat_template_caps")).get("supports_tool_calls")
            self.learn(needs_fences=not keeps_calls, takes_grammar=True, guesses=True)
            self._is_loaded = True

    def describe(self, path: str) -> Json:
        """Return the server's JSON at a path relative to the base URL, or an empty object."""
        return self._transport.get(path)

    def learn(self, **changes: object) -> None:
        """Update the model's traits, and store them for later conversations."""
        traits = self.traits.model_copy(update=changes)
        if traits != self.traits and self._stores_traits:
            stored_traits.save(self._endpoint, stored_traits.load(self._endpoint).model_copy(update=changes))
        self.traits = traits

    def reply(
        self, request: Request, tracker: UsageTracker
    ) -> Generator[Delta | Retrying, None, AssistantMessage]:
        """Stream a reply, and return it. Raises `ModelError` if no attempt gives text or calls."""
        self.load()
        room, overflowed, tries = self._window.room, False, 0
        messages = with_echoes_of(self._origin, context.keep_latest_images(request.messages))
        request = replace(request, messages=messages)
        while True:
            sent = self._prepare(request, room)
            adapter = ResponsesAdapter() if self._uses_responses else ChatAdapter(self.traits.refused)
            body = self._build_body(adapter, request, sent)
            reader = self._new_reader(request)
            try:
                reply = yield from self._attempt(adapter, body, reader, sent, tracker)
            except RequestFailure as raised:
                failure = raised
            else:
                self._learn_from(reply, reader, adapter)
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
            elif self._drop_refused_feature(failure, body):
                continue
            else:
                tries += 1
                reason, wait = failure.describe(self._endpoint), self._retry_delay(failure, tries)
            yield Retrying(reason)  # A server's callers read it, so it has no address.
            _sleep(wait, tracker)

    def whole_reply(self, request: Request, tracker: UsageTracker) -> AssistantMessage:
        """Wait for a reply that nobody watches, and return it."""
        events = self.reply(request, tracker)
        try:
            while True:
                next(events)
        except StopIteration as end:
            reply: AssistantMessage = end.value
            return reply
        finally:
            events.close()

    def close(self) -> None:
        """Cancel any request, and close the connection."""
        self._transport.close()

    @property
    def _uses_responses(self) -> bool:
        return self._endpoint.api == "responses" or self.traits.needs_responses

    @property
    def _uses_grammar(self) -> bool:
        is_accepted = self.traits.takes_grammar and "grammar" not in self.traits.refused
        return self.is_fenced and is_accepted and not self._uses_responses

    def _prepare(self, request: Request, room: int) -> Request:
        if not self.is_fenced:
            return replace(request, messages=context.move_images_to_end(context.fit(request, room).messages))
        # The rules for fences take the place of the tools' definitions.
        plain = replace(request, system=fenced.system_prompt(request), tools=())
        fitted = replace(request, messages=context.move_images_to_end(context.fit(plain, room).messages))
        return replace(
            fenced.without_tools(fitted, has_grammar=self._uses_grammar), max_tokens=request.max_tokens
        )

    def _build_body(self, adapter: ApiAdapter, request: Request, sent: Request) -> Json:
        body = {"model": self._endpoint.model, "stream": True, **adapter.encode(sent)}
        if self._uses_grammar and (grammar := fenced.grammar(request, may_think=not self._endpoint.is_local)):
            body["grammar"] = grammar
        return apply_options(body, self._options, self.traits.refused)

    def _new_reader(self, request: Request) -> TextReader:
        # A server may drop the tools unannounced, and its model then writes code in the only way left.
        may_fence = self.is_fenced or (request.needs_code and not self._has_called)
        names, fences = [tool.name for tool in request.tools], may_fence and request.tool_choice != "none"
        return TextReader(names, fences=fences, starts_thinking=self._starts_thinking)

    def _attempt(
        self, adapter: ApiAdapter, body: Json, reader: TextReader, sent: Request, tracker: UsageTracker
    ) -> Generator[Delta, None, AssistantMessage]:
        output: list[str] = []
        began, size = False, context.measure_request(sent)
        try:
            with closing(self._transport.stream(adapter.path, body, tracker)) as events:
                for event in events:
                    began = self._has_answered = True
                    for delta in adapter.feed(event):
                        output.append(delta.text)
                        yield from reader.feed(delta.text) if isinstance(delta, TextDelta) else [delta]
                    # A weak model would repeat itself up to its token limit, which takes minutes on a CPU.
                    if self.traits.guesses and reader.is_looping:
                        reply = AssistantMessage("", (), "length")
                        break
                else:
                    reply = adapter.finish()
            output += [call.arguments for call in reply.calls]
        finally:
            if adapter.usage:
                tracker.count(*adapter.usage, estimated=False)
                self._window.calibrate(estimated=size, counted=adapter.usage[0])
            elif began:
                tracker.count(size, context.estimate_tokens("".join(output)), estimated=True)
        self._check_not_truncated(adapter, sent)
        reply = reader.finish(reply)
        if not reply.text and not reply.calls:
            raise RequestFailure("empty", f"finish reason: {reply.limit}" if reply.limit else "")
        if rest := reader.unshown_text(reply):
            yield TextDelta(rest)
        return reply

    def _check_not_truncated(self, adapter: ApiAdapter, sent: Request) -> None:
        """Reject a reply if the server read only part of the request, as Ollama silently does."""
        # Hosted gateways are exempt, since some leave cached tokens out of the count.
        may_cut = adapter.server == "ollama" or self._endpoint.base_url.startswith("http://")
        if may_cut and adapter.usage and self._window.detect_truncation(sent, counted=adapter.usage[0]):
            failure = RequestFailure("cut", f"it counted {adapter.usage[0]:,} tokens")
            notice(f"{failure.error(self._endpoint)} Until then, less is sent.")
            self.learn(context_window=self.window)
            raise failure

    def _learn_from(self, reply: AssistantMessage, reader: TextReader, adapter: ApiAdapter) -> None:
        self._starts_thinking = reader.starts_thinking
        self._has_called = self._has_called or bool(reply.calls)
        if adapter.server == "llama.cpp":
            self.learn(takes_grammar=True)
        if reply.calls and not reader.used_fences:
            self.learn(calls_tools=True)
        elif reader.used_fences and not (self.is_fenced or self.traits.calls_tools):
            self._use_fences()

    def _simplify(self, request: Request, failure: RequestFailure) -> Request | None:
        """Return the request without a part that may have caused the failure, if it has one."""
        if failure.kind == "stale":
            # For the rest of the conversation, what was received so far counts as another endpoint's.
            plain = replace(request, messages=with_echoes_of(None, request.messages))
            self._origin += "+"
            return plain if plain != request else None
        if failure.kind in ("refused", "busy") and request.output_schema is not None:
            # Servers differ in which schemas they take, and the reply is validated anyway.
            return replace(request, output_schema=None)
        text_only = replace(request, messages=context.without_images(request.messages))
        # Servers word this in many ways, and the text alone is still worth sending.
        if text_only != request and (
            failure.kind in ("refused", "too_long") or "image" in failure.detail.lower()
        ):
            notice(f"The charts were not sent, as the request failed with them ({failure.detail:.200}).")
            return text_only
        return None

    def _smaller_room(self, request: Request, sent: Request, room: int) -> int | None:
        size = context.measure_request(sent)
        room = self._window.room if self._window.room < min(room, size) else int(size * _SHRINK_FACTOR)
        return room if context.measure_request(self._prepare(request, room)) < size else None

    def _drop_refused_feature(self, failure: RequestFailure, body: Json) -> bool:
        """Stop using whatever the server refused, and return whether there was such a thing."""
        if failure.kind == "needs_responses" and not self._uses_responses:
            self.learn(needs_responses=True)
            notice(f"{self._endpoint.model} takes tools only over the Responses API, so that is used.")
        elif failure.kind == "no_tools" and "tools" in body:
            self._use_fences()
        elif failure.kind == "refused" and (
            part := find_refused_part(body, failure.detail, self.traits.refused)
        ):
            self.learn(refused=(*self.traits.refused, part))
        else:
            return False
        return True

    def _use_fences(self) -> None:
        self.learn(needs_fences=True)
        notice(f"{self._endpoint.model} does not call tools here, so its fenced code is run instead.")

    def _retry_delay(self, failure: RequestFailure, tries: int) -> float:
        # An address that has never answered is far more often wrong than briefly down.
        is_transient = failure.kind in _TRANSIENT_FAILURES or (
            failure.kind == "unreachable" and self._has_answered
        )
        if not is_transient or tries > self._settings.retries or (failure.wait or 0) > _MAX_RETRY_WAIT:
            raise failure.error(self._endpoint, tries)
        if failure.wait is not None:
            return failure.wait
        first = _FIRST_WAIT_AT_RATE_LIMIT if failure.kind == "rate" else FIRST_WAIT
        return min(first * 2.0 ** (tries - 1) * random.uniform(0.9, 1.1), _MAX_RETRY_WAIT)


def _sleep(seconds: float, tracker: UsageTracker) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        tracker.check()
        tracker.token.wait(min(left, tracker.time_left, LONGEST_WAIT))
