"""One reply, from the backend's bytes to the client's. It is a list of backend calls, and one state.

    TO_SEND -> READING -> ENDED
       ^----------'           the backend refused a field that thinkgate added, or a rule cut the reasoning

A generation does no I/O. `drive` looks at its state and does what that asks for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from proxy.core.codec import Json, loads
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import Chunk, Writer, own_chunk
from proxy.core.sse import SseParser
from proxy.reasoning.accounting import Account
from proxy.reasoning.continuation import continuation_request, stitch
from proxy.reasoning.ending import ending_of, failed, has_finished
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.plan import Plan
from proxy.reasoning.reader import CallReader
from proxy.reasoning.repeats import Pattern, around_token
from proxy.reasoning.watch import ChunkCounter, Watch

_MOST_UNUSED_PATTERNS = 8


class State(Enum):
    TO_SEND = auto()  # the last call in the list has not been sent yet
    READING = auto()  # its reply is being fed in
    ENDED = auto()


@dataclass(slots=True)
class Call:
    request: Json
    reader: CallReader
    parser: SseParser
    cap: int | None
    continues: bool = False  # it is the call after a cut
    error: ApiError | None = None
    saw_done: bool = False


class Generation:
    def __init__(
        self, plan: Plan, writer: Writer, max_event_bytes: int, count_chunk: ChunkCounter = chunk_tokens
    ) -> None:
        self._writer = writer
        self._max_event_bytes = max_event_bytes
        self._count_chunk = count_chunk
        self._pattern: Pattern | None = None
        self._unused_patterns = 0
        self._mid_frame = False
        self._began = False  # a chunk has reached the writer
        self.on_first_token: Callable[[], None] | None = None
        self.calls: list[Call] = []
        self._start(plan)

    @property
    def upstream_id(self) -> str | None:
        reply_id = self._first.reader.head.get("id") or self.call.reader.head.get("id")
        return reply_id if isinstance(reply_id, str) else None

    def begin_call(self) -> Json:
        """The request to send now."""
        self._enter(State.READING)
        return self.call.request

    def feed(self, data: bytes) -> bytes:
        """Take bytes of an event stream, and return what the client should get now."""
        # A read is nearly always one frame, and a frame nearly always a repeat.
        if self._pattern and not self._mid_frame and (repeated := self._pattern.take(data)) is not None:
            self._unused_patterns = 0
            return repeated
        out, parser = [], self.call.parser
        try:
            for raw, payload in parser.feed(data):
                out.append(self._frame(raw, payload))
                if self.stopped:
                    break
            else:
                parser.check_size()
        except ApiError as error:
            out.append(self._end_call(error))
        self._mid_frame = bool(self.call.parser.pending)
        return b"".join(out)

    def feed_end(self) -> bytes:
        """Take the clean end of an event stream."""
        parser = self.call.parser
        if not self._began and parser.pending.startswith(b"{"):
            return self.feed_whole(bytes(parser.pending))
        try:
            out = self._frame(*parser.close())
        except ApiError as error:
            # Unless it is the backend's own error, this is a last frame that was cut short.
            return self._end_call(error) if error.quotes_backend else self.broke_off(error)
        return out if self.stopped else out + self._end_call()

    def feed_whole(self, raw: bytes) -> bytes:
        """Take a reply that came as one JSON body."""
        try:
            out = self._chunk(raw, raw, whole=True)
        except ApiError as error:
            return self._end_call(error)
        return out if self.stopped else out + self._end_call()

    def broke_off(self, error: ApiError) -> bytes:
        """The call broke off. That fails the reply, unless only the trailing usage was lost."""
        if self.stopped:
            return b""
        return self._end_call(None if has_finished(self.call.reader, self.plan.choices) else error)

    def account(self) -> Account:
        first, last = self._first, self.call
        ending = failed(last.error) if last.error else ending_of(last.reader, last.cap)
        readers, cut_by = (
            ([first.reader, last.reader], self._watch) if last.continues else ([last.reader], None)
        )
        return Account(self.plan, readers, cut_by, ending, self.upstream_id)

    def _enter(self, state: State) -> None:
        self.state = state
        self.stopped = state is not State.READING  # an attribute, since the pump reads it for every token

    def _start(self, plan: Plan) -> None:
        self.plan = plan
        self._watch = Watch(plan, self._count_chunk)
        self._first = self._add_call(
            plan.body, CallReader(starts_inside=plan.starts_in_think_block), plan.cap
        )

    def _add_call(self, request: Json, reader: CallReader, cap: int | None, continues: bool = False) -> Call:
        self.call = Call(request, reader, SseParser(self._max_event_bytes), cap, continues)
        self.calls.append(self.call)
        self._enter(State.TO_SEND)
        return self.call

    def _end_call(self, error: ApiError | None = None) -> bytes:
        self.call.error = error
        if error and not self._began and len(self.calls) == 1 and (blamed := self.plan.blamed_by(error)):
            self._start(self.plan.without(blamed))
            return b""
        self._enter(State.ENDED)
        return b"".join(self._writer.write(chunk) for chunk in self.call.reader.held_back())

    def _cut(self) -> bytes:
        first, spent = self._first, self._watch.spent
        index, choice = next(iter(first.reader.choices.items()))
        request = continuation_request(self.plan, "".join(choice.reasoning), choice.reasoning_field, spent)
        self._add_call(
            request, CallReader(continuation=True), first.cap and first.cap - spent, continues=True
        )
        if choice.reasoning_field or not choice.closing:
            return b""
        return self._writer.write(own_chunk(first.reader.head, index, {"content": choice.closing}))

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        if self._pattern and (repeated := self._pattern.take(raw)) is not None:
            self._unused_patterns = 0
            return repeated
        if not payload:
            return self._writer.comment(raw) if self._began and raw.strip() else b""
        if payload[:6] == b"[DONE]":
            self.call.saw_done = True
            return self._end_call()
        return self._chunk(raw, payload, whole=False)

    def _chunk(self, raw: bytes, payload: bytes, whole: bool) -> bytes:
        try:
            body = loads(payload)
        except ValueError:
            body = None
        if type(body) is not dict:
            raise bad_gateway("The backend sent something that is not a JSON object.")
        call = self.call
        chunk = call.reader.decode(body, raw, whole)
        if call.continues:
            stitch(chunk, self._first.reader.head)
        elif self._watch.rules and self._watch.judge(chunk):
            return self._cut()
        self._remove_running_count(chunk)
        call.reader.record(chunk)
        self._began = True
        if self.on_first_token and any(d.reasoning or d.text or d.calls for d in chunk.deltas):
            self.on_first_token()
            self.on_first_token = None
        out = self._writer.write(chunk)
        self._pattern = self._pattern_of(chunk)
        return out

    def _pattern_of(self, chunk: Chunk) -> Pattern | None:
        """Where every frame differs in more than its token, as with logprobs, it soon stops looking."""
        if not chunk.raw or chunk.whole or self._unused_patterns > _MOST_UNUSED_PATTERNS or self._watch.rules:
            return None
        if not (field := self.call.reader.token_field(chunk)):
            return None
        self._unused_patterns += 1
        delta = chunk.deltas[0]
        choice = self.call.reader.choices[delta.index]
        tally = choice.answer.add if delta.text else choice.reasoning.append
        if (write := self._writer.repeater(chunk)) and (around := around_token(chunk, field)):
            return Pattern(*around, tally, write, self._max_event_bytes)
        return None

    def _remove_running_count(self, chunk: Chunk) -> None:
        """Remove it if the client did not ask for it. After a cut, it would cover only the second call."""
        running = self.plan.dialect.running_count
        unwanted = running and (self.call.continues or running.switch in self.plan.added)
        if running and unwanted and chunk.deltas and not chunk.whole and running.container in chunk.body:
            del chunk.body[running.container]
            chunk.raw = None
