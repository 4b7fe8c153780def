"""One reply, from the backend's bytes to the client's. It is a list of backend calls, and one state.

    From      To        When
    TO_SEND   READING   the last call in the list has been sent
    READING   TO_SEND   the backend refused a field that thinkgate added, so the request goes without it
    READING   PAUSED    a rule wants a cut, the reply needs a rescue, or an answering call failed its trial
    READING   TO_PEEK   the thought has reached a place for a peek
    READING   ENDED     the call is over, or a rule fired again after the cut
    PAUSED    TO_SEND   there is a form of answering call to try
    PAUSED    READING   there is none, so the reply runs on
    PAUSED    ENDED     there is none, and the reply cannot or may not run on
    TO_PEEK   READING   the peek runs beside the stream, or cannot be made
    TO_PEEK   PAUSED    thinkgate hung up to peek, and the model is sure
    TO_PEEK   TO_SEND   it is not, so another call resumes the thought

A generation does no I/O. `drive` looks at its state and does what that asks for.
"""

import time
from collections.abc import Callable, Iterator
from enum import Enum, auto

from proxy.core.charges import FREE, Chargeable
from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Chunk, Ending, Writer, own_chunk
from proxy.core.sse import Frame
from proxy.dialects.wire import Wire
from proxy.reasoning.call import Call, Equipment
from proxy.reasoning.continuing.continuation import (
    Handover,
    Options,
    fits,
    keep_only_the_answer,
    remove_running_count,
    second_request,
    stitch,
    suits,
    without_ending,
)
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.open_thought import OpenThought
from proxy.reasoning.counting.accounting import Account
from proxy.reasoning.counting.tally import Tally
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.charging import Charger
from proxy.reasoning.reading.ending import OUT_OF_TOKENS, ending_of, failed, has_finished
from proxy.reasoning.reading.peek import Peek
from proxy.reasoning.reading.reader import CallReader
from proxy.reasoning.think_tags import Style
from proxy.reasoning.watching.meter import ChunkCounter
from proxy.reasoning.watching.rules import Decision
from proxy.reasoning.watching.sure import SureRule
from proxy.reasoning.watching.watch import Watch


class State(Enum):
    TO_SEND = auto()
    READING = auto()
    PAUSED = auto()  # nothing is read or written until `resolve` is told which forms there are
    TO_PEEK = auto()  # the same, until `read_on` or `go_on_after_peek`
    ENDED = auto()


class Generation:
    """Every method that returns bytes returns what the client should get now."""

    def __init__(
        self,
        plan: Plan,
        writer: Writer,
        max_event_bytes: int,
        count_chunk: ChunkCounter = chunk_tokens,
        charges: Chargeable = FREE,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        charger = Charger(charges, keeps_reply=writer.keeps_reply)
        self._equipment = Equipment(max_event_bytes, count_chunk, clock, charger)
        self._writer = writer
        self._began = False  # a chunk has reached the writer
        self._handover: Handover | None = None  # of the cut that is being considered, or was made
        self._left_open: OpenThought | None = None  # set once thinkgate has hung up on the call to peek
        self._own_ending: Ending | None = None  # where thinkgate ended the reply itself
        self.on_first_token: Callable[[Generation], None] | None = None
        self.calls: list[Call] = []
        self._start(plan)

    # What others ask about it

    @property
    def upstream_id(self) -> str | None:
        reply_id = self._first.reader.head.get("id") or self.call.reader.head.get("id")
        return reply_id if isinstance(reply_id, str) else None

    @property
    def saw_done(self) -> bool:
        return self.call.saw_done

    @property
    def may_need_cut(self) -> bool:
        return self.plan.is_watched and bool(self._watch.rules) and self._first.reader.has_reasoned

    @property
    def style(self) -> Style:
        return self._first.reader.style

    @property
    def must_not_run_on(self) -> bool:
        """While PAUSED: whether `strict_budget` forbids any more of this call's reasoning."""
        return self.plan.is_strict and self._handover is not None and self._handover.reason == "budget"

    def tally(self) -> Tally:
        """This may be asked at any time between two reads."""
        self.call.shortcut.end_run()
        return Tally.of(self.calls)

    def account(self) -> Account:
        last = self.call
        ending = failed(last.error) if last.error else ending_of(last.reader, last.meter.cap)
        cut = self._handover if last.form or self._own_ending else None
        calls = [call for call in self.calls if not call.was_replaced]
        return Account(self.plan, calls, self._watch, cut, self._own_ending or ending, self.upstream_id)

    # What happens to it

    def begin_call(self) -> Json:
        """The request to send now."""
        self._enter(State.READING)
        return self._request

    def feed(self, data: bytes) -> bytes:
        """Take bytes of a stream."""
        call = self.call
        # A read is nearly always one frame, and a frame nearly always a repeat.
        if (run := call.shortcut.run) and not call.decoder.pending and (out := run.take(data)) is not None:
            return out
        return self._read(iter(call.decoder.feed(data)))

    def feed_end(self) -> bytes:
        """Take the clean end of a stream."""
        call = self.call
        if not (call.reader.head or call.withheld) and call.decoder.holds_whole_reply:
            return self.feed_whole(bytes(call.decoder.pending))
        call.exhausted = True
        try:
            out = self._frame(*call.decoder.close())
        except ApiError as error:
            # Unless it is the backend's own error, this is a last frame that was cut short.
            return self._end_call(error) if error.quotes_backend else self.broke_off(error)
        return out if self.stopped else out + self._end_call()

    def feed_whole(self, raw: bytes) -> bytes:
        """Take a reply that came as one JSON body."""
        self.call.exhausted = True
        try:
            out = self._take(self.call.decode(raw, raw, whole=True))
        except ApiError as error:
            return self._end_call(error)
        return out if self.stopped else out + self._end_call()

    def broke_off(self, error: ApiError) -> bytes:
        """The call broke off. That fails the reply, unless only the trailing usage was lost."""
        if self.state in (State.PAUSED, State.TO_PEEK):
            return self._end(error)
        if self.stopped:
            return b""
        return self._end_call(None if has_finished(self.call.reader, self.plan.choices) else error)

    def resolve(self, options: Options) -> bytes:
        """Leave PAUSED: make the next call, or else run on or end."""
        if form := self._next_form(options):
            return self._ask_for_the_answer(form, options.wire)
        if self.call.error or self.call.last_chunks:
            return self._end(self.call.error)
        if self.must_not_run_on:
            return self._stop_at_the_limit()
        if self._handover and not self.call.form:
            self._watch.waive(self._handover.reason)
        return self._resume(self._left_open) if self._left_open else self.read_on()

    def read_on(self) -> bytes:
        """Go on with the same call, from where it stopped."""
        call = self.call
        self._enter(State.READING)
        out = self._release()
        if not self.stopped:
            out += self._read(call.unread)
        return out + self._end_call() if call.exhausted and not self.stopped else out

    # Peeks

    @property
    def sure(self) -> SureRule:
        assert self._watch.sure
        return self._watch.sure

    def begin_peek(self) -> str:
        """The thought to peek with."""
        return self.sure.begin_peek(self._thought())

    def end_peek(self, peek: Peek | None) -> None:
        """If the stream is still running and the model is sure, its next chunk of reasoning is cut."""
        self.call.shortcut.end_run()
        self.sure.end_peek(peek)

    def give_up_peeking(self) -> None:
        self.sure.skipped = "model"
        self._watch.waive("sure")

    def go_on_after_peek(self, left_open: OpenThought) -> bytes:
        """Leave TO_PEEK, having hung up on the call."""
        self._left_open = left_open
        return self._consider(self.sure.decision) if self.sure.decision else self._resume(left_open)

    # From a frame to the writer

    def _read(self, frames: Iterator[Frame]) -> bytes:
        out, call = [], self.call
        try:
            for raw, payload in frames:
                out.append(self._frame(raw, payload))
                if self.stopped:
                    call.unread = frames
                    break
            else:
                call.decoder.check_size()
                readers = [each.reader for each in self.calls]
                self._equipment.charger.charge_reading(readers, len(call.decoder.pending))
        except ApiError as error:
            out.append(self._end_call(error))
        return b"".join(out)

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        call = self.call
        if (run := call.shortcut.run) and (out := run.take(raw)) is not None:
            return out
        if not payload:
            return self._writer.comment(raw) if self._began and raw.strip() else b""
        if call.decoder.is_done(payload):
            call.saw_done = True
            return self._end_call()
        return self._take(call.decode(raw, payload, whole=False))

    def _take(self, chunk: Chunk) -> bytes:
        call, watch, out = self.call, self._watch, b""
        if call.on_trial:
            return self._take_on_trial(chunk)
        if watch.rules and not chunk.whole:
            if decision := watch.judge(chunk):
                call.withheld = [chunk]
                # A reply has one answering call at most, so a rule that fires in it ends the reply.
                return self._stop_at_the_limit() if call.form else self._consider(decision)
            if self.plan.policy.cut_notice and watch.backend_just_cut and self.style.field:
                out = self._mark_the_cut()
        call.record(chunk)
        if self.plan.rescues:
            if call.may_need_rescue:
                call.last_chunks.append(chunk)
                return out
            out += self._write_last_chunks()
        if watch.peek_is_due and call.reader.is_mid_thought and not call.meter.is_at_cap:
            self._enter(State.TO_PEEK)
        return out + self._write(chunk)

    def _take_on_trial(self, chunk: Chunk) -> bytes:
        """Chunks are withheld until one shows whether the model answers or thinks again."""
        call, chunk.raw = self.call, None
        call.withheld.append(chunk)
        if any(delta.reasoning.strip() for delta in chunk.deltas):
            self._enter(State.PAUSED)
        elif call.has_shown_enough(chunk):
            for each in call.withheld:
                keep_only_the_answer(each)
            return self._release()
        return b""

    def _release(self) -> bytes:
        """Let the withheld chunks go on their way."""
        call = self.call
        withheld, call.withheld, call.on_trial = call.withheld, [], False
        return b"".join([self._take(chunk) for chunk in withheld if not self._own_ending])

    def _write_last_chunks(self) -> bytes:
        chunks, self.call.last_chunks = self.call.last_chunks, []
        return b"".join(map(self._write, chunks))

    def _write(self, chunk: Chunk) -> bytes:
        call, self._began = self.call, True
        if call is not self._first:
            stitch(chunk, self._first.reader.head)
        remove_running_count(chunk, self.plan, is_first_call=call is self._first)
        chunk.awaits_report = self.plan.budget is not None or call.form is not None
        if self.on_first_token and not chunk.whole and _has_a_token(chunk):
            self.on_first_token(self)
            self.on_first_token = None
        out = self._writer.write(chunk)
        if chunk.shape and not self.on_first_token:  # a run would hide the first token from that callback
            call.shortcut.start_run(chunk, self._writer)
        return out

    # From one call to the next

    def _enter(self, state: State) -> None:
        self.state = state
        self.stopped = state is not State.READING  # an attribute, since the pump reads it for every token

    def _start(self, plan: Plan) -> None:
        self.plan, self._watch = plan, Watch(plan, self._equipment.clock)
        reader = CallReader(
            plan.policy.known_tags,
            starts_inside=plan.starts_in_think_block,
            spots_tags=plan.budget is not None,
        )
        self._first = self._add_call(plan.body, reader)

    def _add_call(
        self, request: Json, reader: CallReader, form: Form | None = None, wire: Wire | None = None
    ) -> Call:
        self._request = request
        self._left_open = None
        spent = self._spent() if self.calls else 0
        self.call = Call(self.plan, reader, self._watch, self._equipment, spent, form, wire)
        self.calls.append(self.call)
        self._watch.follow(self.call.meter)
        self._enter(State.TO_SEND)
        return self.call

    def _spent(self) -> int:
        return sum(call.spent for call in self.calls if not call.was_replaced)

    def _thought(self) -> str:
        return "".join(call.reader.reasoning for call in self.calls if call.purpose == "thinking")

    def _resume(self, left_open: OpenThought) -> bytes:
        self._watch.go_on_after_peek()
        style, known = self.style, self.plan.policy.known_tags
        reader = CallReader(
            (style.tags, *known), starts_inside=not style.field, resumes=True, spots_tags=True
        )
        self._add_call(left_open.resuming_request(self._thought(), self._spent()), reader)
        return b""

    def _end_call(self, error: ApiError | None = None) -> bytes:
        call, error = self.call, error and error.bare()
        call.shortcut.end_run()
        if error and not self._began and not call.form and (blamed := self.plan.blamed_by(error)):
            call.was_replaced = True
            self._start(self.plan.without(blamed))
        elif error and call.on_trial and error.is_refusal:
            call.error = error
            self._enter(State.PAUSED)
        elif not error and call.last_chunks and self._can_be_rescued():
            return self._consider(Decision("no_answer"))
        else:
            return self._end(error)
        return b""

    def _can_be_rescued(self) -> bool:
        has_room = self.plan.cap is None or self._spent() < self.plan.cap
        return has_room and ending_of(self.call.reader, self.call.meter.cap).status == "completed"

    def _end(self, error: ApiError | None) -> bytes:
        call = self.call
        call.error = error and error.bare()
        out = self._release() if not error and (call.withheld or call.on_trial) else b""
        if call.last_chunks:
            out += self._write_last_chunks()
        self._enter(State.ENDED)
        return out + b"".join(map(self._writer.write, call.reader.unfinished_tags()))

    # A cut

    def _consider(self, decision: Decision) -> bytes:
        thought, line = self._thought(), self.plan.policy.closing_line
        kept = decision.keep(thought)
        tokens = round((self._watch.thought.tokens or self._spent()) * len(kept) / (len(thought) or 1))
        self._handover = Handover(decision.reason, kept, tokens, decision.last_words or line)
        self._enter(State.PAUSED)
        return b""

    def _next_form(self, options: Options) -> Form | None:
        assert self._handover
        if self.call.reader.has_answered or not fits(
            self.plan, self._handover.thought_tokens, options.context
        ):
            return None
        tried = [call.form for call in self.calls]
        return next((form for form in options.forms if form not in tried and suits(form, self.plan)), None)

    def _ask_for_the_answer(self, form: Form, wire: Wire | None) -> bytes:
        assert self._handover
        out = self._leave_call()
        self._watch.go_on_after_cut()
        reader = CallReader(self.plan.policy.known_tags, answering=True, spots_tags=True)
        request = second_request(self.plan, form, self._handover, self.style, self._spent())
        self._add_call(request, reader, form, wire)
        return out

    def _leave_call(self) -> bytes:
        call = self.call
        call.was_replaced = call.on_trial
        call.last_chunks = list(filter(None, map(without_ending, call.last_chunks)))
        out = self._write_last_chunks()
        return out if call.on_trial or call.reader.has_answered else out + self._mark_the_cut()

    def _mark_the_cut(self) -> bytes:
        """Write the notice, if there is one, and close a think block that is open in the content."""
        chunks = self.call.reader.ending_the_thought(self._first.reader.head, self.plan.policy.cut_notice)
        return b"".join(map(self._writer.write, chunks))

    def _stop_at_the_limit(self) -> bytes:
        out, first = self._leave_call(), self._first.reader
        self._own_ending = OUT_OF_TOKENS
        self._enter(State.ENDED)
        last = own_chunk(first.head, next(iter(first.choices)), {}, finish="length")
        last.awaits_report = True
        return out + self._writer.write(last)


def _has_a_token(chunk: Chunk) -> bool:
    return any(delta.reasoning.strip() or delta.text or delta.tool_calls for delta in chunk.deltas)
