"""However content is split, it has the reasoning and the answer that a plain reading of the whole gives."""

from proxy.reasoning.think_tags import KNOWN_TAGS, TagSpotter, ThinkSplitter
from tools.fuzz.drawing import pick, rarely, some, split

_TAGS = [tag for pair in KNOWN_TAGS for tag in pair]
_WORDS = [*_TAGS, " ", "\n", "\u2028", "x", "<", "</", ">"]


def _plain_reading(text, starts_inside):
    for opening, closing in KNOWN_TAGS:
        if text.lstrip().startswith(opening):
            return text.lstrip().removeprefix(opening).partition(closing)[::2]
    return text.partition(KNOWN_TAGS[0].closing)[::2] if starts_inside else ("", text)


def check(source):
    words = (pick(source, _WORDS) for _ in some(source, 12))
    text = "".join(
        word[: source.ConsumeIntInRange(0, len(word))] if rarely(source) else word for word in words
    )
    pieces, starts_inside = split(source, text, 12), source.ConsumeBool()
    splitter, spotter, parts = ThinkSplitter(starts_inside), TagSpotter(KNOWN_TAGS), []
    for piece, is_last in [*((piece, False) for piece in pieces), ("", True)]:
        parts.append(("", piece) if splitter.finished else splitter.feed(piece, is_last))
        spotter.feed(piece)
    found = tuple(map("".join, zip(*parts, strict=True)))
    assert found == _plain_reading(text, starts_inside), (pieces, starts_inside, found)
    assert spotter.seen == any(tag in text for tag in _TAGS), pieces
