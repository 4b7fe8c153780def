"""One call to the backend, as part of a generation."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Chunk
from proxy.core.sse import Frame, SseParser
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.reader import CallReader

_MOST_BLANK_CHUNKS = 64


@dataclass(slots=True)
class Call:
    request: Json
    reader: CallReader
    parser: SseParser
    cap: int | None
    form: Form | None = None  # None before a cut
    on_trial: bool = False  # a second call of which the client has seen nothing, so another may replace it
    withheld: list[Chunk] = field(default_factory=list)  # decoded, and not yet written
    unread: Iterator[Frame] = field(default_factory=lambda: iter(()))  # the rest of a read that was held
    exhausted: bool = False  # the backend has no more bytes
    saw_done: bool = False
    error: ApiError | None = None

    @classmethod
    def first(cls, plan: Plan, max_event_bytes: int) -> "Call":
        reader = CallReader(
            plan.policy.known_tags,
            starts_inside=plan.starts_in_think_block,
            spots_tags=plan.budget is not None,
        )
        return cls(plan.body, reader, SseParser(max_event_bytes), plan.cap)

    @classmethod
    def second(cls, plan: Plan, max_event_bytes: int, request: Json, form: Form, spent: int) -> "Call":
        reader = CallReader(plan.policy.known_tags, continuation=True, spots_tags=True)
        return cls(
            request, reader, SseParser(max_event_bytes), plan.cap and plan.cap - spent, form, on_trial=True
        )

    def has_shown_enough(self, chunk: Chunk) -> bool:
        """Whether a call on trial has begun its answer, or has been blank for too long to wait."""
        return any(delta.ends_reasoning for delta in chunk.deltas) or len(self.withheld) >= _MOST_BLANK_CHUNKS
