"""An estimate of what a relayed stream has generated, for when it ends before its usage."""

import re

from proxy.core.codec import Json, object_in
from proxy.core.fields import count_at, put
from proxy.reasoning.counting.tally import CHARS_IN_A_TOKEN, rough_tokens
from proxy.reasoning.counting.usage import REASONING_TOKENS
from proxy.reasoning.estimate import Span

# The field with an event's new text: in completions, Messages, Responses, and the chat of any server.
_PIECE = re.compile(
    rb'"(text|thinking|partial_json|delta|content|response|reasoning|reasoning_content)"'
    rb': ?("(?!")[^"\\]*(?:\\.[^"\\]*)*")'
)
_BATCH_BYTES = 8 * 1024  # a longer line repeats a request or a whole reply
# Reading every line would make each token dearer. This step suits events of one, two or three lines.
_SAMPLE_EVERY = 7
_ENCODED_MEDIA = re.compile(rb"[A-Za-z0-9+/]{100,}")
_MOST_REQUEST_BYTES = 1024 * 1024


class SeenText:
    """Measures the text in a stream's events, from a sample of each batch, and keeps none of it."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._reasoning, self._answer = Span(), Span()
        self._to_skip = 0  # lines before the next sample

    def feed(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > _BATCH_BYTES:
            self._read(_SAMPLE_EVERY)

    def restart(self, rest: bytes) -> None:
        """A usage has covered everything but the `rest`."""
        self._unread[:] = rest
        self._reasoning.chunks = self._reasoning.chars = self._answer.chunks = self._answer.chars = 0

    def added_to(self, usage: Json | None, request: bytes) -> Json | None:
        """`usage` is the backend's last word before this text. With none, the `request` gives the input."""
        self._read(every=1)
        reasoning, answer = rough_tokens(self._reasoning), rough_tokens(self._answer)
        if not reasoning + answer:
            return usage
        usage = dict(usage or {"prompt_tokens": _tokens_in(request)})
        usage["completion_tokens"] = (count_at(usage, "completion_tokens") or 0) + reasoning + answer
        if reasoning:
            put(usage, REASONING_TOKENS, (count_at(usage, REASONING_TOKENS) or 0) + reasoning)
        return usage

    def _read(self, every: int) -> None:
        *lines, rest = bytes(self._unread).split(b"\n")
        self._unread[:] = rest if len(rest) <= _BATCH_BYTES else b""
        reasoning: list[bytes] = []
        answer: list[bytes] = []
        sample = lines[self._to_skip % every :: every]
        self._to_skip = (self._to_skip - len(lines)) % every
        for line in sample:
            if not (found := line.startswith((b"data:", b"{")) and _PIECE.search(line)):
                continue
            if found[1] == b"delta":
                (reasoning if b'"response.reasoning' in line else answer).append(found[2])
            elif b'"response.' not in line:  # the other events of Responses repeat its deltas
                (reasoning if found[1].startswith((b"thinking", b"reasoning")) else answer).append(found[2])
        for span, pieces in ((self._reasoning, reasoning), (self._answer, answer)):
            texts = (object_in(b'{"texts":[%b]}' % b",".join(pieces)) or {}).get("texts", ())
            span.chunks += every * len(texts)
            span.chars += every * sum(map(len, texts))


def _tokens_in(request: bytes) -> int:
    return len(_ENCODED_MEDIA.sub(b"", request[:_MOST_REQUEST_BYTES])) // CHARS_IN_A_TOKEN
