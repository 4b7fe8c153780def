"""Reasoning that arrives in the content, between tags that may be split anywhere."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple


class Tags(NamedTuple):
    opening: str
    closing: str


THINK = Tags("<think>", "</think>")
KNOWN_TAGS = (
    THINK,
    Tags("<seed:think>", "</seed:think>"),  # Seed-OSS
    Tags("[THINK]", "[/THINK]"),  # Magistral
    Tags("◁think▷", "◁/think▷"),  # Kimi-VL
    Tags("<|channel>thought", "<channel|>"),  # Gemma 4
)

_OPENING = attrgetter("opening")


@dataclass(frozen=True, slots=True)
class Style:
    """How a reply carries its reasoning: in a `field`, or else in the content between `tags`."""

    field: str | None
    tags: Tags = THINK


class LeadingTag:
    """Holds the start of a text back until it is known whether one of some tags opens it."""

    __slots__ = ("_blanks", "_tags", "found", "partial")

    def __init__(self, tags: Iterable[str]) -> None:
        self._tags = tuple(tags)
        self._blanks: list[str] = []
        self.partial = ""
        self.found: str | None = None  # the tag, or "" once it is known that there is none

    def feed(self, text: str, last: bool) -> str:
        """The text that can be released: without the tag, if one is `found`."""
        if not self.partial:
            visible = text.lstrip()
            self._blanks.append(text[: len(text) - len(visible)])
            text = visible
        text = self.partial + text
        if text.startswith(self._tags):
            self.found = next(filter(text.startswith, self._tags))
            return text[len(self.found) :]
        if not last and any(tag.startswith(text) for tag in self._tags):
            self.partial = text
            return ""
        self.found = ""
        return "".join(self._blanks) + text


class ThinkSplitter:
    """Splits one choice's content into the think block that opens it, and the answer.

    `known` has the pairs to look for. A block that the prompt opened ends with the first pair's tag.
    """

    __slots__ = ("_known", "_opening", "finished", "inside", "partial", "tags")

    def __init__(self, inside: bool, known: Sequence[Tags] = KNOWN_TAGS) -> None:
        self._known = known
        self._opening = LeadingTag(map(_OPENING, known))
        self.tags = known[0]
        self.partial = ""  # what may be the start of the closing tag
        self.inside = inside
        self.finished = False  # from here on, content is all answer

    def closing(self) -> str:
        """The content that would end the think block as it stands, if one has begun."""
        if self.inside:
            return f"{self.tags.closing}\n\n"
        if self._opening.found is not None or not (begun := self._opening.partial):
            return ""
        tags = next(pair for pair in self._known if pair.opening.startswith(begun))
        return f"{tags.opening.removeprefix(begun)}{tags.closing}\n\n"

    def feed(self, content: str, last: bool = False) -> tuple[str, str]:
        """(reasoning, answer). With `last`, nothing is held back."""
        if self._opening.found is None:
            content = self._opening.feed(content, last)
            if self._opening.found is None:
                return "", ""
            if self._opening.found:
                self.tags = next(pair for pair in self._known if pair.opening == self._opening.found)
                self.inside = True
        if not self.inside:
            self.finished = True
            return "", content

        closing = self.tags.closing
        reasoning, closed, answer = (self.partial + content).partition(closing)
        self.partial = ""
        if closed:
            self.inside, self.finished = False, True
        elif not last and closing[0] in reasoning:
            starts = range(max(0, len(reasoning) - len(closing) + 1), len(reasoning))
            at = next((at for at in starts if closing.startswith(reasoning[at:])), len(reasoning))
            reasoning, self.partial = reasoning[:at], reasoning[at:]
        return reasoning, answer

    def forget_prompts_block(self) -> None:
        """The backend split the reasoning off, so a block that the prompt opened is not in the content."""
        self.inside = self.inside and bool(self._opening.found)


class TagSpotter:
    """Notices a think tag anywhere in a text that comes in pieces."""

    __slots__ = ("_overlap", "_tags", "_tail", "seen")

    def __init__(self, known: Sequence[Tags]) -> None:
        self._tags = [tag for pair in known for tag in pair]
        self._overlap = max(map(len, self._tags))
        self._tail = ""
        self.seen = False

    def feed(self, text: str) -> None:
        window = self._tail + text
        self.seen = self.seen or any(tag in window for tag in self._tags)
        self._tail = window[-self._overlap :]
