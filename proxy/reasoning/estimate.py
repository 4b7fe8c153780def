"""Token counts with no tokenizer."""

import re
from dataclasses import dataclass
from typing import Any

from proxy.core.codec import Json

_PIECES = re.compile(r"[A-Za-z]{1,10}|\S|\n+")
_SAMPLE_CHARS = 16_384
_BYTES_PER_WIDE_TOKEN = 3
_TAGS_AND_END = 3
_TOKENS_AROUND_A_CALL = 14
_TOKENS_AROUND_A_MESSAGE = 4
_TOKENS_OF_AN_IMAGE = 768
_MEDIA = ("image_url", "input_audio", "video_url", "file")


@dataclass(slots=True)
class Span:
    """Enough about a run of text to estimate it, in bounded memory."""

    chunks: int = 0
    chars: int = 0
    sample: str = ""

    def add(self, pieces: list[str]) -> None:
        text = "".join(pieces)
        if self.chars < _SAMPLE_CHARS:
            self.sample += text[:_SAMPLE_CHARS]
        self.chunks += len(pieces)
        self.chars += len(text)

    def extend(self, other: "Span") -> None:
        self.chunks += other.chunks
        self.chars += other.chars
        self.sample += other.sample

    def measure(self) -> tuple[float, float, float]:
        """Its words, its likely tokens, and its bytes outside ASCII."""
        text = self.sample[:_SAMPLE_CHARS]
        scale = self.chars / len(text) if text else 0
        return len(text.split()) * scale, text_tokens(text) * scale, _wide_bytes(text) * scale


def text_tokens(text: str) -> int:
    """A guess from the text alone: a token for each word, digit, mark and wide character."""
    return len(_PIECES.findall(text))


def prompt_tokens(request: Json) -> int:
    """A guess at the size of a chat request's prompt."""
    text, media = Span(), 0
    pending: list[Any] = [request["messages"], request.get("tools")]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            text.add([value, " "])
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and value.get("type") in _MEDIA:
            media += 1
        elif isinstance(value, dict):
            pending += value.values()
    framing = (len(request["messages"]) + 1) * _TOKENS_AROUND_A_MESSAGE
    return round(text.measure()[1]) + framing + media * _TOKENS_OF_AN_IMAGE


def chunk_tokens(text: str) -> float:
    """A guess for one streamed chunk, which is a single token unless it looks like more."""
    words = text.split()
    if text.isascii():
        return max(1, len(words), len(text) // 10)
    wide = _wide_bytes(text)
    # A wide character that comes alone was often spelt in several byte tokens.
    alone = len(words) == 1 and len(words[0]) == 1
    return max(1, len(words), wide / (2 if alone else 6))


def reasoning_share(completion_tokens: int, reasoning: Span, answer: Span, calls: Span) -> int:
    """How many of a reply's tokens were reasoning."""
    words, tokens, wide = reasoning.measure()
    _, answer_tokens, answer_wide = answer.measure()
    call_tokens = calls.measure()[1] + (_TOKENS_AROUND_A_CALL if calls.chunks else 0)

    if reasoning.chunks > 1 and reasoning.chunks >= words:
        # Each chunk is at least a token. The rest hide in wide text, and in calls sent whole.
        unexplained = completion_tokens - _TAGS_AND_END - reasoning.chunks - answer.chunks - calls.chunks
        elsewhere = answer_wide + max(0, call_tokens - calls.chunks) * _BYTES_PER_WIDE_TOKEN
        return reasoning.chunks + (round(max(0, unexplained) * wide / (wide + elsewhere)) if wide else 0)

    # The tags, the blank lines around them and the end take tokens that no text shows.
    framing = _TAGS_AND_END + 2 if answer_tokens or call_tokens else 2
    return round(max(words, completion_tokens * tokens / (tokens + answer_tokens + call_tokens + framing)))


def _wide_bytes(text: str) -> int:
    return len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
