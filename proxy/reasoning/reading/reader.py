"""Reading one backend call: each JSON body becomes a Chunk, and is added to its choice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from proxy.core.codec import Json, object_in
from proxy.core.events import Chunk, Delta, identity, own_chunk
from proxy.core.frame_shape import TokenPath
from proxy.dialects.errors import error_in
from proxy.dialects.finishes import words_in
from proxy.dialects.wire import Decoder
from proxy.reasoning.reading.choice import INLINE, Choice
from proxy.reasoning.reading.extraction import call_parts, misshapen, reasoning_in, text_of
from proxy.reasoning.think_tags import KNOWN_TAGS, LeadingTag, Style, Tags, TagSpotter, ThinkSplitter

_HAS_REASONED, _HAS_ANSWERED = attrgetter("has_reasoned"), attrgetter("has_answered")


class CallReader:
    """Makes chunks of one call's reply, and keeps what they add up to.

    The reply to an `answering` call may open with a stray closing tag, which is dropped. A call that
    `resumes` goes on with a thought that an earlier call left open.
    """

    __slots__ = (
        "_known",
        "_spots_tags",
        "_starts_inside",
        "_stray_tag",
        "choices",
        "head",
        "may_guess_counts",
        "resumes",
        "streamed",
        "usage",
    )

    def __init__(
        self,
        known: Sequence[Tags] = KNOWN_TAGS,
        *,
        starts_inside: bool = False,
        answering: bool = False,
        resumes: bool = False,
        spots_tags: bool = False,
    ) -> None:
        self._known, self._starts_inside, self._spots_tags = known, starts_inside, spots_tags
        self._stray_tag = LeadingTag([pair.closing for pair in known]) if answering else None
        self.choices: dict[int, Choice] = {}
        self.head: Json = {}  # the fields that name the reply
        self.usage: Json | None = None
        self.streamed, self.resumes = True, resumes
        self.may_guess_counts = False  # it came through a gateway that makes up a missing reasoning count

    @property
    def has_reasoned(self) -> bool:
        return any(map(_HAS_REASONED, self.choices.values()))

    @property
    def has_answered(self) -> bool:
        return any(map(_HAS_ANSWERED, self.choices.values()))

    @property
    def has_tag_in_answer(self) -> bool:
        return any(choice.spotter and choice.spotter.seen for choice in self.choices.values())

    @property
    def is_mid_thought(self) -> bool:
        """False once a think block in the content has closed, or may be closing."""
        splitters = (choice.splitter for choice in self.choices.values() if choice.source == INLINE)
        return all(splitter.inside and not splitter.partial for splitter in splitters)

    @property
    def reasoning(self) -> str:
        return "".join(piece for choice in self.choices.values() for piece in choice.reasoning)

    @property
    def style(self) -> Style:
        choice = next(iter(self.choices.values()))
        return Style(choice.reasoning_field, choice.splitter.tags)

    def estimated_tokens(self) -> int:
        """The tokens of a call that broke off before its usage. Each chunk is taken for one."""
        return sum(c.thought.chunks + c.answer.chunks + c.tool_text.chunks for c in self.choices.values())

    def ending_the_thought(self, head: Json, notice: str | None) -> Iterator[Chunk]:
        """The chunks that mark a cut: the notice, and the closing tag of a block in the content."""
        index, choice = next(iter(self.choices.items()))
        if notice and (choice.reasoning_field or choice.closing.startswith(choice.splitter.tags.closing)):
            line = f"\n\n{notice}" if choice.reasoning or self.resumes else notice
            yield own_chunk(head, index, {choice.reasoning_field or "content": line}, reasoning=line)
        if choice.closing:
            yield own_chunk(head, index, {"content": choice.closing})

    def decode(self, body: Json, raw: bytes, whole: bool) -> Chunk:
        """Interpret the next body; `record` then counts it. Raises the error that it reports or is."""
        choices = body.get("choices")
        if error := error_in(body, raw):
            raise error
        usage = body.get("usage")
        chunk = Chunk(body, raw, [], usage if usage and type(usage) is dict else None, whole)
        if choices:
            if type(choices) is not list:
                raise misshapen("choices")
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
                choice.add_reasoning([delta.reasoning])
            if delta.text:
                choice.add_answer([delta.text])
            for part in delta.tool_calls:
                choice.add_to_call(part)
            if delta.finish:
                # OpenRouter may say `stop`, and give the provider's own word beside it.
                choice.finishes.update(
                    words_in(f"{delta.finish}:{delta.choice.get('native_finish_reason') or delta.finish}")
                )
            choice.has_answered = choice.has_answered or bool(delta.refusal)
            choice.closing = "" if choice.splitter.finished else choice.splitter.closing()

    def token_in(self, chunk: Chunk) -> tuple[TokenPath, str] | None:
        """The one token of a recorded chunk and its place, if any other there would be read alike."""
        if len(chunk.deltas) != 1 or (delta := chunk.deltas[0]).finish:
            return None
        choice, message = self.choices[delta.index], delta.message
        filled = [name for name, value in message.items() if value and name != "role"]
        if filled == ["tool_calls"] and len(delta.tool_calls) == 1 and choice.splitter.finished:
            arguments = delta.tool_calls[0].arguments
            continues = choice.tool_calls and choice.tool_calls.continued_by(delta.tool_calls[0])
            return (
                (("tool_calls", 0, "function", "arguments"), arguments) if arguments and continues else None
            )
        if len(filled) != 1 or type(token := message[name := filled[0]]) is not str:
            return None
        if name == "content" and choice.splitter.finished:
            return (((name,), token)) if delta.text == token else None
        is_inline = name == "content" and choice.source == INLINE and not choice.splitter.partial
        is_reasoning = (is_inline or name == choice.source) and delta.reasoning == token
        return ((name,), token) if is_reasoning and choice.has_reasoned else None

    def tag_start(self, chunk: Chunk) -> str:
        """The character with which a token like this chunk's could begin to close a think block."""
        splitter = self.choices[chunk.deltas[0].index].splitter
        return splitter.tags.closing[0] if splitter.inside and chunk.token_path == ("content",) else ""

    def record_run(self, delta: Delta, tokens: list[str], usage: Json | None) -> None:
        """Count tokens that each stood where this delta's did."""
        choice, self.usage = self.choices[delta.index], usage or self.usage
        if delta.reasoning:
            choice.add_reasoning(tokens)
        elif delta.text:
            choice.add_answer(tokens)
        else:
            for token in tokens:
                choice.add_to_call(replace(delta.tool_calls[0], arguments=token))

    def unfinished_tags(self) -> Iterator[Chunk]:
        """What might have become a tag, had the call not broken off."""
        for index, choice in self.choices.items():
            stray = self._stray_tag
            unsent = stray.feed("", last=True) if stray and stray.found is None else ""
            if not choice.splitter.finished and any(held := choice.splitter.feed(unsent, last=True)):
                yield own_chunk(self.head, index, {"content": unsent} if unsent else {}, *held)

    def _delta(self, source: Any, chunk: Chunk) -> Delta:
        if type(source) is not dict:
            raise misshapen("choices")
        message = source.get("delta") or source.get("message") or {}
        index = source.get("index") or 0
        finish = source.get("finish_reason")
        if type(message) is not dict or type(index) is not int:
            raise misshapen("choices")
        if "usage" in source and type(source["usage"]) is dict:
            chunk.usage = chunk.usage or source["usage"]
        choice = self.choices.get(index)
        if choice is None:
            spotter = TagSpotter(self._known) if self._spots_tags else None
            choice = self.choices[index] = Choice(ThinkSplitter(self._starts_inside, self._known), spotter)
            choice.closing = choice.splitter.closing() if self.resumes else ""

        delta = Delta(index, source, message, finish=str(finish) if finish else None)
        in_field, field_name = reasoning_in(message, None if choice.source == INLINE else choice.source)
        if in_field and choice.source is None:
            choice.splitter.forget_prompts_block()
        if content := message.get("content"):
            delta.text = content if type(content) is str else text_of(content, "content")
        if refusal := message.get("refusal"):
            delta.refusal = text_of(refusal, "refusal")
        if calls := message.get("tool_calls"):
            delta.tool_calls = call_parts(calls, chunk.whole)
        in_tags = ""
        if not choice.splitter.finished and (delta.text or finish or calls):
            self._drop_stray_tag(delta, chunk)
            in_tags, delta.text = choice.splitter.feed(delta.text, bool(finish or calls))
        if in_field or in_tags:
            delta.reasoning = choice.without_echo(in_field, field_name, in_tags)
        return delta

    def _drop_stray_tag(self, delta: Delta, chunk: Chunk) -> None:
        if (stray := self._stray_tag) and stray.found is None:
            content = stray.feed(delta.text, bool(delta.finish or delta.tool_calls))
            if content != delta.text:
                delta.message["content"] = delta.text = content
                delta.choice["message" if chunk.whole else "delta"] = delta.message
                chunk.raw = None


class StreamReader:
    """Reads a reply that goes to no client, such as a probe's, into a CallReader."""

    def __init__(self, call: CallReader, decoder: Decoder, *, until_it_thinks: bool = False) -> None:
        self._call, self._decoder, self._until_it_thinks = call, decoder, until_it_thinks
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        for raw, payload in self._decoder.feed(data):
            self._take(raw, payload, whole=False)
        self._decoder.check_size()
        return b""

    def close(self) -> None:
        """Take the last frame, or the one JSON body with which a backend may answer instead."""
        if self._decoder.holds_whole_reply:
            rest = bytes(self._decoder.pending)
            self._take(rest, rest, whole=True)
        else:
            self._take(*self._decoder.close(), whole=False)

    def _take(self, raw: bytes, payload: bytes, whole: bool) -> None:
        if object_in(payload):
            self._call.record(self._call.decode(self._decoder.body(payload), raw, whole))
            self.stopped = self._until_it_thinks and self._call.has_reasoned
