"""Comparing text by its words, whatever its case and punctuation."""

import re

from proxy.sweep.grading.latex import plain

# Chinese and Japanese have no spaces, so each of their characters is a word. So is a sign before a term.
_WORD = re.compile(
    r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+[+#]*(?!\w)|[^\W_\u3040-\u9fff]+"
    r"|[-+<>=](?= ?\d)|(?<= )[+<>=](?= )|(?<![^\s($])-(?=[a-z]\b)"
)
_NEGATIONS = {"not", "t", "non", "-"}  # the t is that of "isn't"
_END_OF_A_SENTENCE = re.compile(r"[.!?]\s|[。\n]")


def words(text: str) -> list[str]:
    return _WORD.findall(plain(text).casefold())


def last_sentence(text: str) -> str:
    return next(filter(_WORD.search, reversed(_END_OF_A_SENTENCE.split(text))), text)


def closes_with(text: str, closing: str) -> bool:
    """Whether a text ends in these words, and does not deny them as "not valid" does."""
    if re.search(r"[^\W_]", closing):
        said, wanted = words(text), words(closing)
        before = said[: -len(wanted)]
        return said[-len(wanted) :] == wanted and _NEGATIONS.isdisjoint(before[-1:])
    # It is all symbols, as a row of brackets is, and a longer row must not pass for it.
    tail = re.split(
        r"[^\W_]|[:\n]", text.rstrip(".*`$ \n") if closing.strip(".*`$") == closing else text.rstrip(".")
    )[-1]
    return bool(closing) and "".join(tail.split()).lstrip("*`$") == "".join(closing.split()).lstrip("*`$")
