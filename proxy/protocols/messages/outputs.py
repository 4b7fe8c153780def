"""The two forms of a reply: a stream of events, and one JSON body. The writer drives either in the same way.

A block is started, filled and stopped before the next. `take` returns the bytes that are ready to send.
"""

from typing import Literal

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError
from proxy.core.events import Repeater
from proxy.protocols.framing import SSE, Template, encode, escape_line_breaks
from proxy.protocols.messages.errors import error_event
from proxy.protocols.parts import Part, collector

BlockType = Literal["text", "thinking"]

_EMPTY_BLOCKS: dict[BlockType, Json] = {
    "text": {"type": "text", "text": "", "citations": None},
    "thinking": {"type": "thinking", "thinking": "", "signature": ""},
}


class _StreamedText:
    def __init__(self, template: Template, frames: list[bytes]) -> None:
        self._template = template
        self._frames = frames

    def add(self, text: str) -> None:
        self._frames.append(self._template((encode(text),)))

    def repeater(self) -> Repeater:
        template = self._template

        def repeat(_count: bytes, literal: bytes, _token: str) -> bytes:
            return template((literal if literal.isascii() else escape_line_breaks(literal),))

        return repeat


class EventOutput:
    def __init__(self, message: Json) -> None:
        self._frames: list[bytes] = []
        self._index = 0
        # This waits until there is a chunk or a heartbeat to send it with.
        self._emit({"type": "message_start", "message": message | {"content": []}})

    def start_block(self, kind: BlockType) -> Part:
        self._emit_for_block("start", content_block=_EMPTY_BLOCKS[kind])
        delta = f'"delta":{{"type":"{kind}_delta","{kind}":%b}}'.encode()
        template = SSE.template({"type": "content_block_delta", "index": self._index}, delta)
        return _StreamedText(template, self._frames)

    def stop_block(self, signature: str | None = None) -> None:
        if signature:
            self._emit_for_block("delta", delta={"type": "signature_delta", "signature": signature})
        self._emit_for_block("stop")
        self._index += 1

    def add_call(self, block: Json, input_json: str) -> None:
        self._emit_for_block("start", content_block=block | {"input": {}})
        self._emit_for_block("delta", delta={"type": "input_json_delta", "partial_json": input_json})
        self.stop_block()

    def ping(self) -> None:
        self._emit({"type": "ping"})

    def end(self, stop: Json, totals: Json) -> None:
        self._emit({"type": "message_delta", "delta": stop, **totals})
        self._emit({"type": "message_stop"})

    def fail(self, error: ApiError) -> None:
        self._emit(error_event(error))

    def take(self) -> bytes:
        out = b"".join(self._frames)
        self._frames.clear()
        return out

    def _emit_for_block(self, stage: str, **fields: Json) -> None:
        self._emit({"type": f"content_block_{stage}", "index": self._index, **fields})

    def _emit(self, event: Json) -> None:
        self._frames.append(SSE.frame(event))


class _CollectedText:
    def __init__(self, kind: BlockType) -> None:
        self._kind = kind
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def repeater(self) -> Repeater:
        return collector(self._pieces)

    def block(self) -> Json:
        return _EMPTY_BLOCKS[self._kind] | {self._kind: "".join(self._pieces)}


class BodyOutput:
    def __init__(self, message: Json) -> None:
        self._message = message
        self._text = _CollectedText("text")
        self._blocks: list[bytes] = []
        self._body = b""

    def start_block(self, kind: BlockType) -> Part:
        self._text = _CollectedText(kind)
        return self._text

    def stop_block(self, signature: str | None = None) -> None:
        self._blocks.append(dumps(self._text.block() | ({"signature": signature} if signature else {})))

    def add_call(self, block: Json, input_json: str) -> None:
        # The model's own JSON goes in, as on a stream, because parsing it would round very large numbers.
        # The error handler writes half an emoji as the escape that JSON has for it.
        self._blocks.append(_with_member(block, b"input", input_json.encode(errors="backslashreplace")))

    def ping(self) -> None:
        """A body has no place for a sign of life."""

    def end(self, stop: Json, totals: Json) -> None:
        self._body = _with_member(
            self._message | stop | totals, b"content", b"[%b]" % b",".join(self._blocks)
        )

    def fail(self, error: ApiError) -> None:
        """A body cannot say that it failed, so the client must get an HTTP error."""
        raise error

    def take(self) -> bytes:
        return self._body


def _with_member(fields: Json, name: bytes, encoded: bytes) -> bytes:
    return b'%b,"%b":%b}' % (dumps(fields).removesuffix(b"}"), name, encoded)
