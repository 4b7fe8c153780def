"""Token counts with no tokenizer."""

import re
from dataclasses import dataclass, field
from typing import Any

from proxy.core.codec import Json

_PIECES = re.compile(r"[A-Za-z]{1,10}|\S|\n+| (?=\d)")
# Tokenizers give the space before a digit a token of its own, and some servers send the two as one chunk.
_SPACE_THEN_DIGIT = re.compile(r" \d")
_SEAM = "\0"
_JOINED_CHUNK = re.compile(_SEAM + _SPACE_THEN_DIGIT.pattern)
_SAMPLE_CHARS = 16_384
_BYTES_PER_WIDE_TOKEN = 3
_TAGS_AND_END = 3
_NEWLINES_AROUND_TAGS = 3
_TOKENS_AROUND_A_CALL = 14
_TOKENS_AROUND_A_MESSAGE = 4
_TOKENS_OF_AN_IMAGE = 768
_MEDIA = ("image_url", "input_audio", "video_url", "file")


@dataclass(slots=True)
class Span:
    """Enough about a run of text to estimate it, in bounded memory."""

    chunks: int = 0
    joined: int = 0  # the chunks that look like two tokens
    chars: int = 0
    sample: str = ""

    def add(self, pieces: list[str]) -> None:
        text = "".join(pieces)
        if self.chars < _SAMPLE_CHARS:
            self.sample += text[:_SAMPLE_CHARS]
        self.chunks += len(pieces)
        if len(pieces) == 1:
            self.joined += text[:1] == " " and text[1:2].isdecimal()
        else:
            self.joined += len(_JOINED_CHUNK.findall(_SEAM + _SEAM.join(pieces)))
        self.chars += len(text)

    def extend(self, other: "Span") -> None:
        self.chunks += other.chunks
        self.joined += other.joined
        self.chars += other.chars
        self.sample += other.sample

    def measure(self) -> tuple[float, float, float]:
        """Its words, its likely tokens, and its bytes outside ASCII."""
        text = self.sample[:_SAMPLE_CHARS]
        scale = self.chars / len(text) if text else 0
        return len(text.split()) * scale, text_tokens(text) * scale, _wide_bytes(text) * scale


def text_tokens(text: str) -> int:
    """A guess from the text alone: a token for each word, digit, mark, wide character and lone space."""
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
        if len(text) < 20 and len(words) == 1 and not words[0][0].isdigit():
            return 1  # nearly every chunk, so it is spared the rest
        return max(1, len(words) + len(_SPACE_THEN_DIGIT.findall(text)), len(text) // 10)
    wide = _wide_bytes(text)
    # A wide character that comes alone was often spelt in several byte tokens.
    alone = len(words) == 1 and len(words[0]) == 1
    return max(1, len(words), wide / (2 if alone else 6))


@dataclass(slots=True)
class Output:
    """All that a call generated, over all its choices."""

    reasoning: Span = field(default_factory=Span)
    answer: Span = field(default_factory=Span)
    tool_text: Span = field(default_factory=Span)
    tool_calls: int = 0
    choices: int = 0


def reasoning_share(completion_tokens: int, output: Output) -> int:
    """How many of a reply's tokens were reasoning."""
    reasoning, answer, calls = output.reasoning, output.answer, output.tool_text
    words, tokens, wide = reasoning.measure()
    answer_words, answer_tokens, answer_wide = answer.measure()
    call_tokens = calls.measure()[1] + output.tool_calls * _TOKENS_AROUND_A_CALL

    if reasoning.chunks <= output.choices or reasoning.chunks < words:
        # Chunks say nothing about tokens here, so the texts are weighed. Tags and the end are in no text.
        framing = output.choices * (_TAGS_AND_END + 2 if answer_tokens or call_tokens else 2)
        return round(
            max(words, completion_tokens * tokens / (tokens + answer_tokens + call_tokens + framing))
        )

    # Each chunk is at least a token. The rest go to the likeliest places first, as many as each can hold.
    chunks = reasoning.chunks + answer.chunks + calls.chunks
    unexplained: float = completion_tokens - output.choices * _TAGS_AND_END - chunks
    sent_whole = max(0, call_tokens - calls.chunks)
    if answer.chunks < answer_words:
        sent_whole += answer_tokens - answer.chunks
    places = (  # in the reasoning, and elsewhere
        (reasoning.joined, answer.joined + calls.joined),
        (wide, answer_wide + sent_whole * _BYTES_PER_WIDE_TOKEN),
        (0, output.choices * _NEWLINES_AROUND_TAGS),
    )
    share: float = reasoning.chunks
    for ours, others in places:
        if (taken := min(unexplained, ours + others)) > 0:
            share += taken * ours / (ours + others)
            unexplained -= taken
    by_size = reasoning.chars / (reasoning.chars + answer.chars + calls.chars)
    return round(share + max(0, unexplained) * by_size)


def _wide_bytes(text: str) -> int:
    return len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
