"""One reply, from the backend's bytes to the client's. It is a list of backend calls, and one state.

    From      To        When
    TO_SEND   READING   the last call in the list has been sent
    READING   TO_SEND   the backend refused a field that thinkgate added, so the request goes without it
    READING   PAUSED   a rule wants a cut, or a second call failed before the client saw any of it
    PAUSED   TO_SEND   there is a form of second call to try
    PAUSED   READING   there is none, so the reply runs on
    PAUSED   ENDED     there is none, and the reply cannot or may not run on
    READING   ENDED     the call is over

A generation does no I/O. `drive` looks at its state and does what that asks for.
"""

import time
from collections.abc import Callable, Iterator
from enum import Enum, auto

from proxy.core.charges import FREE, Chargeable
from proxy.core.codec import Json, loads
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import Chunk, Ending, Writer, own_chunk
from proxy.core.sse import Frame
from proxy.dialects.errors import unlisted
from proxy.reasoning.call import Call
from proxy.reasoning.continuing.continuation import (
    Options,
    fits,
    keep_only_the_answer,
    second_request,
    stitch,
    suits,
)
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.counting.accounting import Account
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.ending import OUT_OF_TOKENS, ending_of, failed, has_finished
from proxy.reasoning.think_tags import Style
from proxy.reasoning.watching.repeats import Run
from proxy.reasoning.watching.rules import Decision
from proxy.reasoning.watching.shortcut import Shortcut
from proxy.reasoning.watching.watch import ChunkCounter, Watch

_KEPT_STEP_BYTES = 8192
_BYTES_AROUND_A_TOKEN = 512  # the id, the model and the like, which every chunk repeats and no writer keeps


class State(Enum):
    TO_SEND = auto()
    READING = auto()
    PAUSED = auto()  # nothing is read or written until `resolve` is told which forms there are
    ENDED = auto()


class Generation:
    def __init__(
        self,
        plan: Plan,
        writer: Writer,
        max_event_bytes: int,
        count_chunk: ChunkCounter = chunk_tokens,
        charges: Chargeable = FREE,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._keep, self._kept = charges.running, 0
        self._hold = charges.reply if writer.keeps_reply else None
        self._clock = clock
        self._writer = writer
        self._max_event_bytes = max_event_bytes
        self._count_chunk = count_chunk
        self._run: Run | None = None
        self._mid_frame = False
        self._began = False  # a chunk has reached the writer
        self._decision: Decision | None = None  # the cut that is being considered, or was made
        self._own_ending: Ending | None = None  # where thinkgate ended the reply itself
        self.on_first_token: Callable[[Generation], None] | None = None
        self.calls: list[Call] = []
        self._start(plan)

    @property
    def upstream_id(self) -> str | None:
        reply_id = self._first.reader.head.get("id") or self.call.reader.head.get("id")
        return reply_id if isinstance(reply_id, str) else None

    @property
    def saw_done(self) -> bool:
        return self.call.saw_done

    @property
    def may_need_cut(self) -> bool:
        return bool(self._watch.rules) and self._first.reader.has_reasoned

    @property
    def style(self) -> Style:
        return self._first.reader.style

    def begin_call(self) -> Json:
        """The request to send now."""
        self._enter(State.READING)
        return self.call.request

    def feed(self, data: bytes) -> bytes:
        """Take bytes of an event stream, and return what the client should get now."""
        # A read is nearly always one frame, and a frame nearly always a repeat.
        if (run := self._run) and not self._mid_frame and (repeated := run.take(data)) is not None:
            return repeated
        return self._read(iter(self.call.parser.feed(data)))

    def feed_end(self) -> bytes:
        """Take the clean end of an event stream."""
        call = self.call
        if not call.reader.head and call.parser.pending.startswith((b"{", b"[")):
            return self.feed_whole(bytes(call.parser.pending))
        call.exhausted = True
        try:
            out = self._frame(*call.parser.close())
        except ApiError as error:
            # Unless it is the backend's own error, this is a last frame that was cut short.
            return self._end_call(error) if error.quotes_backend else self.broke_off(error)
        return out if self.stopped else out + self._end_call()

    def feed_whole(self, raw: bytes) -> bytes:
        """Take a reply that came as one JSON body."""
        self.call.exhausted = True
        try:
            out = self._chunk(raw, raw, whole=True)
        except ApiError as error:
            return self._end_call(error)
        return out if self.stopped else out + self._end_call()

    def broke_off(self, error: ApiError) -> bytes:
        """The call broke off. That fails the reply, unless only the trailing usage was lost."""
        if self.state is State.PAUSED:
            return self._end(error)
        if self.stopped:
            return b""
        return self._end_call(None if has_finished(self.call.reader, self.plan.choices) else error)

    def resolve(self, options: Options) -> bytes:
        """Leave PAUSED: make the next call, or else run on or end."""
        if form := self._next_form(options):
            return self._continue_with(form)
        if self.call.error:
            return self._end(self.call.error)
        if self.must_not_run_on:
            return self._stop_at_the_limit()
        return self._run_on()

    @property
    def must_not_run_on(self) -> bool:
        """While PAUSED: whether `strict_budget` forbids any more of this call's reasoning."""
        over_budget = self.call.form is not None or (self._decision and self._decision.reason == "budget")
        return self.plan.is_strict and bool(over_budget)

    def account(self) -> Account:
        last = self.call
        ending = self._own_ending or (failed(last.error) if last.error else ending_of(last.reader, last.cap))
        # A second call that was given up for another form sent the client nothing, so it does not count.
        second = last if last.form and not self._own_ending else None
        cut = self._decision if last.form or self._own_ending else None
        return Account(self.plan, self._first, second, self._watch, cut, ending, self.upstream_id)

    def _enter(self, state: State) -> None:
        self.state = state
        self.stopped = state is not State.READING  # an attribute, since the pump reads it for every token

    def _start(self, plan: Plan) -> None:
        self.plan = plan
        self._watch = Watch(plan, self._count_chunk, self._clock)
        self._first = self._add_call(Call.first(plan, self._max_event_bytes))

    def _add_call(self, call: Call) -> Call:
        self.call, self._mid_frame = call, False
        self._shortcut = Shortcut(
            call.reader, self.plan.dialect.running_count, self._max_event_bytes, self._clock
        )
        self.calls.append(call)
        self._enter(State.TO_SEND)
        return call

    def _end_call(self, error: ApiError | None = None) -> bytes:
        self._end_run()
        call, error = self.call, error and error.bare()
        if error and not self._began and not call.form and (blamed := self.plan.blamed_by(error)):
            self._start(self.plan.without(blamed))
        elif error and call.on_trial and error.is_refusal:
            call.error = error
            self._enter(State.PAUSED)
        else:
            return self._end(error)
        return b""

    def _end(self, error: ApiError | None) -> bytes:
        call = self.call
        call.error = error and error.bare()
        unsent = [] if error else call.withheld
        self._enter(State.ENDED)
        return b"".join([self._writer.write(chunk) for chunk in (*unsent, *call.reader.withheld_text())])

    def _next_form(self, options: Options) -> Form | None:
        assert self._decision
        watch, tried = self._watch, [call.form for call in self.calls]
        if watch.answer_began or not fits(self.plan, watch.tokens_in(self._kept_thought()), options.context):
            return None
        return next((form for form in options.forms if form not in tried and suits(form, self.plan)), None)

    def _kept_thought(self) -> str:
        assert self._decision
        return self._decision.keep("".join(self._watch.thought.pieces))

    def _continue_with(self, form: Form) -> bytes:
        is_the_cut, spent = self.call is self._first, self._watch.spent
        self._watch.rules = []
        request = second_request(self.plan, form, self._kept_thought(), self.style, spent)
        self._add_call(Call.second(self.plan, self._max_event_bytes, request, form, spent))
        return self._mark_the_cut() if is_the_cut else b""

    def _mark_the_cut(self) -> bytes:
        """Write the notice, if there is one, and close a think block that is open in the content."""
        return b"".join(
            map(self._writer.write, self._first.reader.ending_the_thought(self.plan.policy.cut_notice))
        )

    def _stop_at_the_limit(self) -> bytes:
        first = self._first.reader
        out = self._mark_the_cut() if self.call is self._first and not self._watch.answer_began else b""
        self._own_ending = OUT_OF_TOKENS
        self._enter(State.ENDED)
        last = own_chunk(first.head, next(iter(first.choices)), {}, finish="length")
        last.awaits_report = True
        return out + self._writer.write(last)

    def _run_on(self) -> bytes:
        call = self.call
        withheld, call.withheld = call.withheld, []
        self._enter(State.READING)
        if call.form:
            call.on_trial = False
            out = b"".join(map(self._write, withheld))
        else:
            assert self._decision
            self._watch.waive(self._decision)
            out = self._take_first(withheld[0])
        if not self.stopped:
            out += self._read(call.unread)
        return out + self._end_call() if call.exhausted and not self.stopped else out

    def _read(self, frames: Iterator[Frame]) -> bytes:
        out, call = [], self.call
        try:
            for raw, payload in frames:
                out.append(self._frame(raw, payload))
                if self.stopped:
                    call.unread = frames
                    break
            else:
                call.parser.check_size()
                self._count_kept()
        except ApiError as error:
            out.append(self._end_call(error))
        self._mid_frame = bool(self.call.parser.pending)
        return b"".join(out)

    def _count_kept(self) -> None:
        kept = len(self.call.parser.pending)
        for call in self.calls:
            for choice in call.reader.choices.values():
                kept += choice.kept_size(keeps_reply=self._hold is not None)
        if kept - self._kept >= _KEPT_STEP_BYTES:
            self._keep(kept - self._kept)
            self._kept = kept

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        if self._run and (repeated := self._run.take(raw)) is not None:
            return repeated
        if not payload:
            return self._writer.comment(raw) if self._began and raw.strip() else b""
        if payload[:6] == b"[DONE]":
            self.call.saw_done = True
            return self._end_call()
        return self._chunk(raw, payload, whole=False)

    def _chunk(self, raw: bytes, payload: bytes, whole: bool) -> bytes:
        size = self._end_run()
        try:
            body = unlisted(loads(payload))
        except ValueError:
            body = None
        if type(body) is not dict:
            raise bad_gateway("The backend sent something that is not a JSON object.")
        chunk = self.call.reader.decode(body, raw, whole)
        if self._hold and not whole:
            self._hold(size + _size_to_hold(chunk, payload))
        return self._take_second(chunk) if self.call.form else self._take_first(chunk)

    def _take_first(self, chunk: Chunk) -> bytes:
        watch, out = self._watch, b""
        if watch.rules and not chunk.whole:
            if decision := watch.judge(chunk):
                self._decision, self.call.withheld = decision, [chunk]
                self._enter(State.PAUSED)
                return b""
            if self.plan.policy.cut_notice and watch.backend_just_cut and self.style.field:
                out = self._mark_the_cut()
        self.call.reader.record(chunk)
        self._shortcut.find_shape(chunk)
        return out + self._write(chunk)

    def _take_second(self, chunk: Chunk) -> bytes:
        """Chunks are withheld until one shows whether the model answers or thinks again."""
        call = self.call
        call.reader.record(chunk)
        if not call.on_trial:
            self._shortcut.find_shape(chunk)
        stitch(chunk, self._first.reader.head)
        if not call.on_trial:
            return self._write(chunk)
        call.withheld.append(chunk)
        if call.reader.has_reasoned:
            self._enter(State.PAUSED)
        elif call.has_shown_enough(chunk):
            withheld, call.withheld, call.on_trial = call.withheld, [], False
            for each in withheld:
                keep_only_the_answer(each)
            return b"".join(map(self._write, withheld))
        return b""

    def _write(self, chunk: Chunk) -> bytes:
        self._began = True
        self._remove_running_count(chunk)
        chunk.awaits_report = self.plan.budget is not None or self.call.form is not None
        if self.on_first_token and any(d.reasoning.strip() or d.text or d.tool_calls for d in chunk.deltas):
            self.on_first_token(self)
            self.on_first_token = None
        out = self._writer.write(chunk)
        if chunk.shape and not self.on_first_token:
            self._run = self._shortcut.start(chunk, self._writer, self._watch)
        return out

    def _end_run(self) -> int:
        """Returns the size of the text that it let through."""
        run, self._run = self._run, None
        if run is None:
            return 0
        self._shortcut.catch_up(run, self._watch)
        return sum(map(len, run.tokens))

    def _remove_running_count(self, chunk: Chunk) -> None:
        """Remove it if the client did not ask for it. After a cut, it would cover only the second call."""
        running = self.plan.dialect.running_count
        unwanted = running and (self.call.form or running.switch in self.plan.added)
        if running and unwanted and chunk.deltas and not chunk.whole and running.container in chunk.body:
            del chunk.body[running.container]
            chunk.raw = None


def _size_to_hold(chunk: Chunk, payload: bytes) -> int:
    """Its text, or all of it but the usual envelope if that is more, as it is with logprobs."""
    texts = (
        len(d.reasoning)
        + len(d.text)
        + len(d.refusal)
        + sum(len(c.id + c.name + c.arguments) for c in d.tool_calls)
        for d in chunk.deltas
    )
    return max(sum(texts), len(payload) - _BYTES_AROUND_A_TOKEN)
