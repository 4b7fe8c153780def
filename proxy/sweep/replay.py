"""Continuing from a long run's reasoning, so that the thinking is paid for once."""

from collections.abc import Iterator

from proxy.core.codec import Json
from proxy.core.sse import frame
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.watching.meter import ChunkCounter
from proxy.sweep.reply import Reply
from proxy.upstream.http.response import NO_OUTLET
from proxy.upstream.link import BackendLink
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller


class ReplayLink(BackendLink):
    """A call that thinks reaches no backend, and streams the saved reasoning. An answering call is real."""

    def __init__(self, upstream: Upstream, caller: Caller, generation: Generation, long_run: Reply) -> None:
        super().__init__(upstream, caller, generation.plan, NO_OUTLET)
        self._generation = generation
        self._frames = _frames(long_run, generation.plan)

    async def send(self, request: Json) -> None:
        if self._generation.call.purpose == "answering":
            await super().send(request)

    async def read(self, generation: Generation) -> None:
        if generation.call.purpose == "answering":
            await super().read(generation)
        elif data := next(self._frames, None):
            generation.feed(data)
        else:
            generation.feed_end()


def replay_counter(long_run: Reply, count_chunk: ChunkCounter) -> ChunkCounter:
    """A replay has no running count, so its pieces are scaled to add up to the long run's count."""
    scale = long_run.reasoning_tokens / (sum(map(count_chunk, long_run.reasoning)) or 1)
    return lambda piece: count_chunk(piece) * scale


def _frames(long_run: Reply, plan: Plan) -> Iterator[bytes]:
    style = long_run.style
    opening = [] if style.field or plan.starts_in_think_block else [style.tags.opening]
    for piece in (*opening, *long_run.reasoning):
        yield frame({"choices": [{"index": 0, "delta": {style.field or "content": piece}}]})
    yield frame({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
