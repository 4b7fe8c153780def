"""One reply, from the backend's bytes to the client's. It spans two calls if the budget cuts it."""

from collections.abc import Callable

from proxy.core.codec import Json, loads
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import Chunk, Writer, own_chunk
from proxy.core.sse import SseParser
from proxy.reasoning.continuation import continuation_request, stitch
from proxy.reasoning.ending import ending_of, failed, has_finished
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.plan import Plan
from proxy.reasoning.reader import CallReader
from proxy.reasoning.repeats import Pattern, around_token
from proxy.reasoning.settlement import Settlement
from proxy.reasoning.watch import ChunkCounter, Watch

_MOST_UNUSED_PATTERNS = 8


class Generation:
    """Feed it a call's bytes until `stopped`. If `cut`, `resume` it and feed it again. Then settle it."""

    def __init__(
        self, plan: Plan, writer: Writer, max_event_bytes: int, count_chunk: ChunkCounter = chunk_tokens
    ) -> None:
        self._plan = plan
        self._writer = writer
        self._max_event_bytes = max_event_bytes
        self._parser = SseParser(max_event_bytes)
        self._pattern: Pattern | None = None
        self._unused_patterns = 0
        self._mid_frame = False
        self._first = self._call = CallReader(starts_inside=plan.starts_in_think_block)
        self._watch: Watch | None = None
        if plan.budget is not None and plan.cut_after is not None:
            self._watch = Watch(plan, plan.budget, plan.cut_after, count_chunk)
        self._cap = plan.cap
        self.began = False  # a chunk has reached the writer
        self.on_first_token: Callable[[], None] | None = None
        self.saw_done = False
        self.stopped = False  # the current call has nothing more to give
        self.cut = False
        self.error: ApiError | None = None

    @property
    def upstream_id(self) -> str | None:
        reply_id = self._first.head.get("id") or self._call.head.get("id")
        return reply_id if isinstance(reply_id, str) else None

    def feed(self, data: bytes) -> bytes:
        """Take bytes of an event stream, and return what the client should get now."""
        # A read is nearly always one frame, and a frame nearly always a repeat.
        if self._pattern and not self._mid_frame and (repeated := self._pattern.take(data)) is not None:
            self._unused_patterns = 0
            return repeated
        out = []
        try:
            for raw, payload in self._parser.feed(data):
                out.append(self._frame(raw, payload))
                if self.stopped:
                    break
            else:
                self._parser.check_size()
        except ApiError as error:
            self.fail(error)
        self._mid_frame = bool(self._parser.pending)
        return b"".join(out)

    def feed_end(self) -> bytes:
        """Take the clean end of an event stream."""
        if not self.began and self._parser.pending.startswith(b"{"):
            return self.feed_whole(bytes(self._parser.pending))
        try:
            return self._frame(*self._parser.close())
        except ApiError as error:
            # Unless it is the backend's own error, this is a last frame that was cut short.
            (self.fail if error.quotes_backend else self.interrupt)(error)
            return b""

    def feed_whole(self, raw: bytes) -> bytes:
        """Take a reply that came as one JSON body."""
        try:
            return self._chunk(raw, raw, whole=True)
        except ApiError as error:
            self.fail(error)
            return b""

    def fail(self, error: ApiError) -> None:
        self.error = self.error or error
        self.stopped = True

    def interrupt(self, error: ApiError) -> None:
        """The call broke off. That fails the reply, unless only the trailing usage was lost."""
        if not self.stopped and not has_finished(self._call, self._plan.choices):
            self.fail(error)

    def resume(self) -> tuple[Json, bytes]:
        """After a cut: the request for the second call, and what the client should get first."""
        assert self._watch
        index, choice = next(iter(self._first.choices.items()))
        spent = self._watch.spent
        request = continuation_request(self._plan, "".join(choice.reasoning), choice.reasoning_field, spent)
        self._parser = SseParser(self._max_event_bytes)
        self._call = CallReader(continuation=True)
        self._cap = self._cap and self._cap - spent
        self.stopped = False
        if choice.reasoning_field or not choice.closing:
            return request, b""
        return request, self._writer.write(own_chunk(self._first.head, index, {"content": choice.closing}))

    def flush(self) -> bytes:
        """After the last call: what the client should still get before the ending."""
        return b"".join(self._writer.write(chunk) for chunk in self._call.held_back())

    def settlement(self) -> Settlement:
        ending = failed(self.error) if self.error else ending_of(self._call, self._cap)
        calls, cut_by = ([self._first, self._call], self._watch) if self.cut else ([self._first], None)
        return Settlement(self._plan, calls, cut_by, ending, self.upstream_id)

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        if self._pattern and (repeated := self._pattern.take(raw)) is not None:
            self._unused_patterns = 0
            return repeated
        if not payload:
            return self._writer.comment(raw) if self.began and raw.strip() else b""
        if payload[:6] == b"[DONE]":
            self.stopped = self.saw_done = True
            return b""
        return self._chunk(raw, payload, whole=False)

    def _chunk(self, raw: bytes, payload: bytes, whole: bool) -> bytes:
        try:
            body = loads(payload)
        except ValueError:
            body = None
        if type(body) is not dict:
            raise bad_gateway("The backend sent something that is not a JSON object.")
        chunk = self._call.decode(body, raw, whole)
        if self._watch and not self._passes(chunk, self._watch):
            self.cut = self.stopped = True
            return b""
        self._call.record(chunk)
        self.began = True
        if self.on_first_token and any(
            delta.reasoning or delta.text or delta.calls for delta in chunk.deltas
        ):
            self.on_first_token()
            self.on_first_token = None
        out = self._writer.write(chunk)
        self._pattern = self._pattern_of(chunk)
        return out

    def _pattern_of(self, chunk: Chunk) -> Pattern | None:
        """Where every frame differs in more than its token, as with logprobs, it soon stops looking."""
        if (
            not chunk.raw
            or chunk.whole
            or self._unused_patterns > _MOST_UNUSED_PATTERNS
            or (self._watch and self._watch.active)
        ):
            return None
        if not (field := self._call.token_field(chunk)):
            return None
        self._unused_patterns += 1
        delta = chunk.deltas[0]
        choice = self._call.choices[delta.index]
        tally = choice.answer.add if delta.text else choice.reasoning.append
        if (write := self._writer.repeater(chunk)) and (around := around_token(chunk, field)):
            return Pattern(*around, tally, write, self._max_event_bytes)
        return None

    def _passes(self, chunk: Chunk, watch: Watch) -> bool:
        if self.cut:
            stitch(chunk, self._first.head)
        elif watch.active and not watch.admits(chunk):
            return False
        # Running counts go if only the watch wanted them, and if they now cover half the reply.
        running = self._plan.dialect.running_count
        unwanted = running and (self.cut or running.switch in self._plan.added)
        if running and unwanted and chunk.deltas and not chunk.whole and running.container in chunk.body:
            del chunk.body[running.container]
            chunk.raw = None
        return True
