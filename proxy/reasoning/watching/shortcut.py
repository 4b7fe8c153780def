"""Starting and ending the runs of repeats.py, for one call."""

from collections.abc import Callable

from proxy.core.events import Chunk, Writer
from proxy.core.fields import count_at
from proxy.dialects.dialect import USAGE_AS_RUNNING_COUNT, RunningCount
from proxy.dialects.wire import Decoder
from proxy.reasoning.reading.reader import CallReader
from proxy.reasoning.watching.repeats import Run
from proxy.reasoning.watching.watch import Watch

_MOST_EMPTY_RUNS = 8
_SMALLEST_ALLOWANCE = 16  # bytes; a run with less would cost more to start than it saves


class Shortcut:
    """One call's runs. It soon gives up where frames differ in more than the token, as with logprobs."""

    def __init__(
        self,
        decoder: Decoder,
        reader: CallReader,
        watch: Watch,
        running: RunningCount | None,
        max_event_bytes: int,
        clock: Callable[[], float],
    ) -> None:
        self._decoder, self._reader, self._watch, self._running = decoder, reader, watch, running
        self._max_event_bytes, self._clock = max_event_bytes, clock
        self.run: Run | None = None
        self.uncharged = 0  # the size of the text that runs let through, until the call charges it
        self._empty_runs = 0
        self._count: tuple[str, int] | None = None  # the name and value of the latest shape's running count

    def find_shape(self, chunk: Chunk) -> None:
        """Give a chunk that is one plain token its `shape`. Call this before the chunk is edited."""
        if not chunk.raw or chunk.whole or self._empty_runs > _MOST_EMPTY_RUNS:
            return
        if (found := self._reader.token_in(chunk)) is None:
            return
        body, known = chunk.body, (self._running, USAGE_AS_RUNNING_COUNT)
        running = {
            each.container: each.generated for each in known if each and body.get(each.container) is not None
        }
        if len(running) > 1 or "usage" in chunk.deltas[0].choice:
            return
        self._count = None
        if running:
            chunk.count_key, name = running.popitem()
            if not (number := count_at(body, f"{chunk.count_key}.{name}")):
                return
            self._count = (name, number)
        chunk.token_path, chunk.token = found
        chunk.shape = self._decoder.shape_of(chunk.raw, *found, chunk.count_key)

    def start_run(self, chunk: Chunk, writer: Writer) -> None:
        """Expect more frames like this chunk's, which has just been written."""
        count = self._count[1] if self._count and self._has_watched_count(chunk) else None
        allowance = self._watch.allowance(chunk.deltas[0], count)
        if not chunk.shape or allowance.size < _SMALLEST_ALLOWANCE:
            return
        self._empty_runs += 1  # it counts as empty until `end_run` finds tokens in it
        if tag_start := self._reader.tag_start(chunk):
            allowance.marks += (tag_start,)
        if write := writer.repeater(chunk):
            self.run = Run(
                chunk,
                chunk.shape,
                write,
                allowance,
                count=self._count,
                max_event_bytes=self._max_event_bytes,
                clock=self._clock,
            )

    def end_run(self) -> None:
        """Tell the reader and the watch what the run has let through. The next frame goes the full way."""
        run, self.run = self.run, None
        if run and run.tokens:
            self._empty_runs = 0
            self.uncharged += sum(map(len, run.tokens))
            first, delta = run.first, run.first.deltas[0]
            self._reader.record_run(delta, run.tokens, run.counts if first.count_key == "usage" else None)
            if self._watch.rules:
                counts = run.counts if self._has_watched_count(first) else None
                self._watch.count_run(run.tokens if delta.reasoning else [], counts)

    def _has_watched_count(self, chunk: Chunk) -> bool:
        """The watch believes only the running count that the dialect names."""
        return self._running is not None and chunk.count_key == self._running.container
