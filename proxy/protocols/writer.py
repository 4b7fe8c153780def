"""What a writer must say, besides its chunks, for its reply to go out over HTTP."""

from typing import Protocol

from proxy.core.events import Outcome, Writer
from proxy.core.sse import EVENT_STREAM

SSE_TYPE = f"{EVENT_STREAM}; charset=utf-8"


class HttpWriter(Writer, Protocol):
    @property
    def stream_type(self) -> str | None:
        """The content type of its stream. None if it does not stream, and the reply is one JSON body."""

    def heartbeat(self) -> bytes:
        """A sign of life for a silent stream."""

    def finish(self, outcome: Outcome) -> bytes:
        """The end of the stream, or the whole body."""
