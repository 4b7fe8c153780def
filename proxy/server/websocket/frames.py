"""WebSocket frames (RFC 6455), with no extensions. Nothing here does I/O.

aiohttp has its own frame reader and writer. Its reader hides a half-received message, which has to count
against `max_held_bytes`, and its writer would cost an `await` for each token.
"""

import base64
import codecs
import hashlib
import struct
from dataclasses import dataclass
from enum import IntEnum

from proxy.protocols.framing import Framing

VERSION = "13"

_HANDSHAKE_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_FINAL, _RESERVED, _OPCODE = 0x80, 0x70, 0x0F  # These are the bits of a frame's first byte.
_MASKED, _LENGTH = 0x80, 0x7F  # These are the bits of its second.
_LONGEST_SHORT = 125
_LENGTH_BYTES = {126: 2, 127: 8}  # These two lengths say that the real one follows, in so many bytes.
_MASK_BYTES = 4


class Opcode(IntEnum):
    CONTINUATION = 0
    TEXT = 1
    BINARY = 2
    CLOSE = 8
    PING = 9
    PONG = 10


class CloseCode(IntEnum):
    NORMAL = 1000
    GOING_AWAY = 1001
    PROTOCOL_ERROR = 1002
    INVALID_TEXT = 1007
    POLICY_VIOLATION = 1008


class BadFrame(Exception):
    """The client broke the WebSocket protocol, so nothing more of what it sends can be read."""

    def __init__(self, reason: str, code: CloseCode = CloseCode.PROTOCOL_ERROR) -> None:
        super().__init__(reason)
        self.code = code


class TextCheck:
    """Raises BadFrame for text that is not UTF-8. A character may be split between two pieces."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def feed(self, piece: bytes, *, is_last: bool = False) -> None:
        try:
            self._decoder.decode(piece, is_last)
        except UnicodeDecodeError:
            raise BadFrame("The text is not UTF-8.", CloseCode.INVALID_TEXT) from None


def check_close(payload: bytes) -> None:
    """A client's close frame is empty, or has a code that may be sent and then a reason."""
    if payload and not (len(payload) >= 2 and _may_be_sent(int.from_bytes(payload[:2]))):
        raise BadFrame("The close frame has no valid code.")
    TextCheck().feed(payload[2:], is_last=True)


def _may_be_sent(code: int) -> bool:
    return 1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code <= 4999


@dataclass(frozen=True, slots=True)
class Head:
    """The start of a client's frame."""

    opcode: Opcode
    is_final: bool
    length: int
    mask: bytes

    @staticmethod
    def size_after(start: bytes) -> int:
        """How many bytes of the head follow its first two."""
        if not start[1] & _MASKED:
            raise BadFrame("A client's frames must be masked.")
        return _LENGTH_BYTES.get(start[1] & _LENGTH, 0) + _MASK_BYTES

    @classmethod
    def read(cls, start: bytes, rest: bytes) -> "Head":
        try:
            opcode = Opcode(start[0] & (_RESERVED | _OPCODE))
        except ValueError:
            raise BadFrame("The frame has an unknown opcode, or uses an extension.") from None
        long_length, mask = rest[:-_MASK_BYTES], rest[-_MASK_BYTES:]
        length = int.from_bytes(long_length) if long_length else start[1] & _LENGTH
        head = cls(opcode, bool(start[0] & _FINAL), length, mask)
        if head.is_control and (length > _LONGEST_SHORT or not head.is_final):
            raise BadFrame("A control frame must be short and whole.")
        return head

    @property
    def is_control(self) -> bool:
        return self.opcode >= Opcode.CLOSE

    def unmask(self, data: bytes, offset: int = 0) -> bytes:
        """`data` is the piece of the payload that starts at `offset`."""
        shift, size = offset % _MASK_BYTES, len(data)
        mask = (self.mask * (size // _MASK_BYTES + 2))[shift : shift + size]
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(size)


def frame(opcode: Opcode, payload: bytes) -> bytes:
    first, size = _FINAL | opcode, len(payload)
    if size <= _LONGEST_SHORT:
        return struct.pack("!BB", first, size) + payload
    if size < 2**16:
        return struct.pack("!BBH", first, 126, size) + payload
    return struct.pack("!BBQ", first, 127, size) + payload


def close_frame(code: CloseCode, reason: str) -> bytes:
    return frame(Opcode.CLOSE, code.to_bytes(2) + reason.encode())


def accept_key(key: str) -> str:
    """The answer to a client's `Sec-WebSocket-Key`."""
    digest = hashlib.sha1(key.encode() + _HANDSHAKE_SUFFIX, usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class SocketFraming(Framing):
    """Each event is one text message."""

    def wrap(self, name: str, payload: bytes) -> bytes:
        return frame(Opcode.TEXT, payload)
