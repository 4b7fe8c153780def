"""The frames of Ollama's replies, and its errors."""

import time
from functools import lru_cache

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Repeater
from proxy.protocols.framing import encode, escape_line_breaks

_HOLE = "\0"


def error_reply(error: ApiError, request_id: str = "") -> tuple[Json, int]:
    """The body and the status of an HTTP error. The body is also the last line of a stream that failed."""
    return {"error": error.message}, error.status


def line(frame: Json) -> bytes:
    return encode(frame) + b"\n"


@lru_cache(maxsize=1)
def timestamp(seconds: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)).encode()


class Frames:
    """Chat has its text in a `message`, and generate has it at the root."""

    def __init__(self, model: str, is_generate: bool) -> None:
        self._model, self._is_generate = model, is_generate

    def make(self, message: Json, fields: Json | None = None) -> Json:
        """`message` has any of `content`, `thinking` and `tool_calls`, and `fields` go at the root."""
        head = {"model": self._model, "created_at": timestamp(int(time.time())).decode()}
        return head | self._holding(message) | {"done": False} | (fields or {})

    def repeater(self, key: str) -> Repeater:
        """Makes the line for one token of `content` or `thinking`."""
        opening = b'{"model":%b,"created_at":"' % encode(self._model)
        before, _, after = line(self._holding({key: _HOLE}) | {"done": False}).partition(encode(_HOLE))
        before, now = b'",' + before[1:], time.time

        def repeat(_count: bytes, literal: bytes, _token: str) -> bytes:
            if not literal.isascii():
                literal = escape_line_breaks(literal)
            return b"".join((opening, timestamp(int(now())), before, literal, after))

        return repeat

    def _holding(self, message: Json) -> Json:
        if not self._is_generate:
            return {"message": {"role": "assistant", "content": "", **message}}
        rest = dict(message)
        return {"response": rest.pop("content", ""), **rest}
