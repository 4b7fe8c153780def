"""Reading one backend call: each JSON body becomes a Chunk, and a tally is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import CallPart, Chunk, Delta, identity, own_chunk
from proxy.core.sse import SseParser
from proxy.dialects.errors import error_in
from proxy.reasoning.estimate import Span
from proxy.reasoning.forms import Style
from proxy.reasoning.think_tags import KNOWN_TAGS, LeadingTag, Tags, TagSpotter, ThinkSplitter


@dataclass(slots=True)
class Choice:
    """The tally of one choice."""

    splitter: ThinkSplitter
    spotter: TagSpotter | None  # looks for think tags in the answer
    reasoning_field: str | None = None  # None while the reasoning, if any, is inline
    reasoning: list[str] = field(default_factory=list)
    has_reasoned: bool = False  # in more than whitespace
    answer: Span = field(default_factory=Span)
    calls: Span = field(default_factory=Span)
    closing: str = ""  # ends the inline think block, as far as the recorded chunks have opened one
    finishes: set[str] = field(default_factory=set)  # Dynamo can send two

    def add_reasoning(self, text: str) -> None:
        self.reasoning.append(text)
        self.has_reasoned = self.has_reasoned or not text.isspace()

    def add_answer(self, text: str) -> None:
        self.answer.add(text)
        if self.spotter:
            self.spotter.feed(text)


class CallReader:
    """A `continuation` may open with a stray closing tag, which is dropped."""

    __slots__ = (
        "_known",
        "_spots_tags",
        "_starts_inside",
        "_stray_tag",
        "choices",
        "head",
        "streamed",
        "usage",
    )

    def __init__(
        self,
        known: Sequence[Tags] = KNOWN_TAGS,
        *,
        starts_inside: bool = False,
        continuation: bool = False,
        spots_tags: bool = False,
    ) -> None:
        self._known, self._starts_inside, self._spots_tags = known, starts_inside, spots_tags
        self._stray_tag = LeadingTag([pair.closing for pair in known]) if continuation else None
        self.choices: dict[int, Choice] = {}
        self.head: Json = {}  # the fields that name the reply
        self.usage: Json | None = None
        self.streamed = True

    @property
    def has_reasoned(self) -> bool:
        return any(choice.has_reasoned for choice in self.choices.values())

    @property
    def has_answered(self) -> bool:
        return any(choice.answer.chunks or choice.calls.chunks for choice in self.choices.values())

    @property
    def has_tag_in_answer(self) -> bool:
        return any(choice.spotter and choice.spotter.seen for choice in self.choices.values())

    @property
    def style(self) -> Style:
        choice = next(iter(self.choices.values()))
        return Style(choice.reasoning_field, choice.splitter.tags)

    def estimated_tokens(self) -> int:
        """The tokens of a call that broke off before its usage. Each chunk is taken for one."""
        return sum(len(c.reasoning) + c.answer.chunks + c.calls.chunks for c in self.choices.values())

    def ending_the_thought(self, notice: str | None) -> Iterator[Chunk]:
        """The chunks that mark a cut: the notice, and the closing tag of a block in the content."""
        index, choice = next(iter(self.choices.items()))
        if notice and (choice.reasoning_field or choice.closing.startswith(choice.splitter.tags.closing)):
            line = f"\n\n{notice}" if choice.reasoning else notice
            yield own_chunk(self.head, index, {choice.reasoning_field or "content": line}, reasoning=line)
        if choice.closing and not choice.reasoning_field:
            yield own_chunk(self.head, index, {"content": choice.closing})

    def decode(self, body: Json, raw: bytes, whole: bool) -> Chunk:
        """Interpret the next body; `record` then counts it. Raises the error that it reports or is."""
        choices = body.get("choices")
        if error := error_in(body, raw):
            raise error
        usage = body.get("usage")
        chunk = Chunk(body, raw, [], usage if usage and type(usage) is dict else None, whole)
        if choices:
            if type(choices) is not list:
                raise _misshapen("choices")
            for choice in choices:
                chunk.deltas.append(self._delta(choice, chunk))
        return chunk

    def record(self, chunk: Chunk) -> None:
        if not self.head.get("id"):
            self.head = identity(chunk.body)
            self.streamed = not chunk.whole
        if chunk.usage:
            self.usage = chunk.usage
        for delta in chunk.deltas:
            choice = self.choices[delta.index]
            if delta.reasoning:
                choice.add_reasoning(delta.reasoning)
            if delta.text:
                choice.add_answer(delta.text)
            for part in delta.calls:
                choice.calls.add(part.name + part.arguments)
            if delta.finish:
                choice.finishes.add(delta.finish)
            if not choice.splitter.finished:
                choice.closing = choice.splitter.closing()

    def token_field(self, chunk: Chunk) -> str | None:
        """The field of a chunk that is one plain token, if any other token there would be read alike."""
        if len(chunk.deltas) != 1 or chunk.usage:
            return None
        delta = chunk.deltas[0]
        choice = self.choices[delta.index]
        filled = [name for name, value in delta.message.items() if value and name != "role"]
        if len(filled) != 1 or delta.finish or type(delta.message[filled[0]]) is not str:
            return None
        is_answer = (
            filled == ["content"] and choice.splitter.finished and delta.text == delta.message["content"]
        )
        return filled[0] if is_answer or filled == [choice.reasoning_field] else None

    def held_back(self) -> Iterator[Chunk]:
        """What might have become a tag, had the call not broken off."""
        for index, choice in self.choices.items():
            if not choice.splitter.finished and any(held := choice.splitter.feed("", last=True)):
                yield own_chunk(self.head, index, {}, *held)

    def _delta(self, source: Any, chunk: Chunk) -> Delta:
        if type(source) is not dict:
            raise _misshapen("choices")
        message = source.get("delta") or source.get("message") or {}
        index = source.get("index") or 0
        finish = source.get("finish_reason")
        if type(message) is not dict or type(index) is not int:
            raise _misshapen("choices")
        if "usage" in source and type(source["usage"]) is dict:
            chunk.usage = chunk.usage or source["usage"]
        choice = self.choices.get(index)
        if choice is None:
            spotter = TagSpotter(self._known) if self._spots_tags else None
            choice = self.choices[index] = Choice(ThinkSplitter(self._starts_inside, self._known), spotter)

        delta = Delta(index, source, message, finish=str(finish) if finish else None)
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            delta.reasoning = reasoning if type(reasoning) is str else _text_of(reasoning, "reasoning")
            if choice.reasoning_field is None:
                choice.reasoning_field = (
                    "reasoning_content" if message.get("reasoning_content") else "reasoning"
                )
                choice.splitter.inside = False
        if content := message.get("content"):
            delta.text = content if type(content) is str else _text_of(content, "content")
        if refusal := message.get("refusal"):
            delta.refusal = _text_of(refusal, "refusal")
        if calls := message.get("tool_calls"):
            delta.calls = _call_parts(calls, chunk.whole)
        if not choice.splitter.finished and (content or finish or calls):
            self._split(delta, choice, chunk)
        return delta

    def _split(self, delta: Delta, choice: Choice, chunk: Chunk) -> None:
        last = bool(delta.finish or delta.calls)
        if (stray := self._stray_tag) and stray.found is None:
            content = stray.feed(delta.text, last)
            if content != delta.text:
                delta.message["content"] = delta.text = content
                delta.choice["message" if chunk.whole else "delta"] = delta.message
                chunk.raw = None
        if choice.reasoning_field:
            # Where the backend has split the reasoning off, a tag in the content is the answer's.
            choice.splitter.finished = not stray or stray.found is not None
            delta.text = choice.splitter.release() + delta.text
        else:
            delta.reasoning, delta.text = choice.splitter.feed(delta.text, last)


class StreamReader:
    """Reads a reply that goes to no client, such as a probe's, into a CallReader."""

    def __init__(self, call: CallReader, max_event_bytes: int, *, until_it_thinks: bool = False) -> None:
        self._call, self._parser, self._until_it_thinks = call, SseParser(max_event_bytes), until_it_thinks
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        for raw, payload in self._parser.feed(data):
            self._take(raw, payload, whole=False)
        self._parser.check_size()
        return b""

    def close(self) -> None:
        """Take the last frame, or the one JSON body with which a backend may answer instead."""
        if (rest := bytes(self._parser.pending)).startswith(b"{"):
            self._take(rest, rest, whole=True)
        else:
            self._take(*self._parser.close(), whole=False)

    def _take(self, raw: bytes, payload: bytes, whole: bool) -> None:
        if body := object_in(payload):
            self._call.record(self._call.decode(body, raw, whole))
            self.stopped = self._until_it_thinks and self._call.has_reasoned


def _text_of(value: Any, name: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        return "".join(part["text"] for part in value if isinstance(part.get("text"), str))
    raise _misshapen(name)


def _call_parts(calls: Any, whole: bool) -> list[CallPart]:
    if not isinstance(calls, list):
        raise _misshapen("tool_calls")
    parts = []
    for position, call in enumerate(calls):
        function = (call.get("function") or {}) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise _misshapen("tool_calls")
        index, arguments = position if whole else call.get("index"), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        name, call_id = str(function.get("name") or ""), str(call.get("id") or "")
        parts.append(CallPart(index if isinstance(index, int) else None, call_id, name, arguments, call))
    return parts


def _misshapen(name: str) -> ApiError:
    return bad_gateway(f"The backend sent a chunk whose `{name}` has the wrong shape.")
