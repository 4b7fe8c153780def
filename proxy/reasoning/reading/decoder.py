"""A backend's wire format: from its bytes to frames, and from a frame to a chat chunk's body."""

from proxy.core.codec import Json, loads
from proxy.core.errors import bad_gateway
from proxy.core.sse import SseParser
from proxy.dialects.errors import unlisted


class ChatDecoder(SseParser):
    """Chat completions, as server-sent events."""

    __slots__ = ()

    @property
    def holds_whole_reply(self) -> bool:
        """Whether what came so far is one JSON body, which some backends send in place of a stream."""
        return self.pending.startswith((b"{", b"["))

    def is_done(self, payload: bytes) -> bool:
        return payload[:6] == b"[DONE]"

    def body(self, payload: bytes) -> Json:
        try:
            body = unlisted(loads(payload))
        except ValueError:
            body = None
        if type(body) is not dict:
            raise bad_gateway("The backend sent something that is not a JSON object.")
        return body
