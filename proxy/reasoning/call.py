"""One request to the backend whose output the client sees, with all that reads its reply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Chunk
from proxy.core.fields import count_at
from proxy.core.sse import Frame
from proxy.dialects.wire import Wire
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.charging import Charger
from proxy.reasoning.reading.ending import has_finished
from proxy.reasoning.reading.reader import CallReader
from proxy.reasoning.watching.meter import ChunkCounter, Meter
from proxy.reasoning.watching.shortcut import Shortcut
from proxy.reasoning.watching.watch import Watch

# A `thinking` call lets the model think, and it may go on to answer. An `answering` call follows a cut.
Purpose = Literal["thinking", "answering"]

_MOST_BLANK_CHUNKS = 64


@dataclass(slots=True)
class Equipment:
    """What all the calls of one generation share."""

    max_event_bytes: int
    count_chunk: ChunkCounter
    clock: Callable[[], float]
    charger: Charger


class Call:
    def __init__(
        self,
        plan: Plan,
        reader: CallReader,
        watch: Watch,
        equipment: Equipment,
        spent: int = 0,
        form: Form | None = None,
        wire: Wire | None = None,
    ) -> None:
        """`spent` is what earlier calls have used of the cap. `form` and `wire` are an answering call's."""
        running, self._charger = plan.dialect.running_count, equipment.charger
        self.purpose: Purpose = "answering" if form else "thinking"
        self.form, self.reader = form, reader
        self.decoder = (wire or plan.dialect.wire).decoder(equipment.max_event_bytes)
        self.meter = Meter(
            running, equipment.count_chunk, plan.cap and plan.cap - spent, resumes=reader.resumes
        )
        self.shortcut = Shortcut(
            self.decoder, reader, watch, running, equipment.max_event_bytes, equipment.clock
        )
        self.on_trial = form is not None  # the client has seen none of it, so another form may replace it
        self.was_replaced = False  # so it is no part of the reply
        self.withheld: list[Chunk] = []  # decoded, and not yet recorded or written
        self.last_chunks: list[Chunk] = []  # recorded and not written, while the reply may yet be rescued
        self.unread: Iterator[Frame] = iter(())  # the rest of the read in which the generation stopped
        self.exhausted = False  # the backend has no more bytes
        self.saw_done = False
        self.error: ApiError | None = None

    @property
    def usage_so_far(self) -> Json:
        """Whatever the backend has said of this call's usage, at its end or in a running count."""
        return self.meter.usage_so_far() | (self.reader.usage or {})

    @property
    def spent(self) -> int:
        """How much of the cap it has used."""
        if not has_finished(self.reader):
            return self.meter.spent
        return count_at(self.usage_so_far, "completion_tokens") or self.reader.estimated_tokens()

    @property
    def may_need_rescue(self) -> bool:
        """Whether it has finished a thought and given no answer."""
        reader = self.reader
        is_unanswered = (
            (reader.has_reasoned or reader.resumes) and not reader.has_answered and has_finished(reader)
        )
        return (
            is_unanswered and not self.form and reader.streamed and len(self.last_chunks) < _MOST_BLANK_CHUNKS
        )

    def decode(self, raw: bytes, payload: bytes, *, whole: bool) -> Chunk:
        """The full way for a frame that the shortcut did not take. Raises ApiError."""
        shortcut = self.shortcut
        shortcut.end_run()
        chunk = self.reader.decode(self.decoder.body(payload), raw, whole)
        repeated, shortcut.uncharged = shortcut.uncharged, 0
        self._charger.charge_chunk(chunk, len(payload), repeated)
        return chunk

    def record(self, chunk: Chunk) -> None:
        """The chunk has become part of the reply."""
        self.reader.record(chunk)
        self.shortcut.find_shape(chunk)

    def has_shown_enough(self, chunk: Chunk) -> bool:
        """Whether a call on trial has begun its answer, or has been blank for too long to wait."""
        return any(delta.ends_reasoning for delta in chunk.deltas) or len(self.withheld) >= _MOST_BLANK_CHUNKS
