"""A wire format: how a chat request reaches a backend, and how the reply's bytes become chat chunks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from proxy.core.codec import Json, loads
from proxy.core.errors import bad_gateway
from proxy.core.frame_shape import FrameShape, TokenPath
from proxy.core.sse import EVENT_STREAM, Frame, SseParser
from proxy.dialects.errors import unlisted

_CHAT_PATH = "/v1/chat/completions"


class Decoder(Protocol):
    """Reads one reply: from its bytes to frames, and from a frame to the body of a chat chunk."""

    pending: bytearray  # the start of a frame that is still arriving

    @property
    def holds_whole_reply(self) -> bool:
        """Whether what came so far is one JSON body, which some backends send in place of a stream."""

    def feed(self, data: bytes) -> list[Frame]: ...

    def check_size(self) -> None:
        """Raise if the frame after those just returned is past the limit."""

    def close(self) -> Frame:
        """The last frame, if the backend did not end it."""

    def is_done(self, payload: bytes) -> bool:
        """Whether this frame only marks the end of the stream."""

    def body(self, payload: bytes) -> Json:
        """Raises ApiError."""

    def shape_of(self, raw: bytes, path: TokenPath, token: str, count_key: str | None) -> FrameShape | None:
        """The shape of a frame whose chunk holds this one token."""


@dataclass(frozen=True, slots=True)
class Wire:
    path: str  # where a conversation goes
    stream_type: str  # the content type of a reply that streams
    encode: Callable[[Json], tuple[str, Json]]  # from a chat request to the path and the body of a call
    decoder: Callable[[int], Decoder]  # it is given the size of the largest frame
    for_probes: "Wire | None" = None  # where `encode` adds more of a client's request than a probe may have


def object_from_backend(payload: bytes) -> Json:
    try:
        body = unlisted(loads(payload))
    except ValueError:
        body = None
    if type(body) is not dict:
        raise bad_gateway("The backend sent something that is not a JSON object.")
    return body


class ChatDecoder(SseParser):
    """Chat completions, as server-sent events."""

    __slots__ = ()

    body = staticmethod(object_from_backend)
    shape_of = staticmethod(FrameShape.of)

    @property
    def holds_whole_reply(self) -> bool:
        return self.pending.startswith((b"{", b"["))

    def is_done(self, payload: bytes) -> bool:
        return payload[:6] == b"[DONE]"


CHAT_WIRE = Wire(_CHAT_PATH, EVENT_STREAM, lambda request: (_CHAT_PATH, request), ChatDecoder)
