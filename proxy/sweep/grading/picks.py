"""Finding the letter, or the yes or no, that a reply picks."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from proxy.sweep.grading.latex import bare, last_box, plain
from proxy.sweep.grading.words import closes_with

_VERDICTS = {"yes": True, "true": True, "no": False, "false": False}

_MARKUP = r"""(?:[\s*_`"'$(\[:>#]|-(?![a-z])|\\[(\[]|\\\w+\{){0,16}"""
_STATED = (
    r"(?i:\b(?:answer|(?:correct|right|best|final|my) (?:choice|option))[*_\"]*"
    r"(?: (?:to|for) [^.:\n]{1,60}?)?(?: (?:is|would be|must be|should be)\b| ?[:=]| *\n)"
    r"|\bI(?:'d| would|'ll| will)? (?:choose|pick|select|go with)|<answer>"
    r"|答案[是为]?|故选|应选|正确选项[是为]?)"
    rf"{_MARKUP}(?i:(?:therefore|option|choice|letter)\b{_MARKUP})?"
)
# Not the C of C++, the first of "A or B", the article A or the pronoun I.
_LETTER = (
    r"(?<![A-Za-z0-9])(?![AI] (?!because|since|as\b|is\b|which|given)[a-z])([A-Z]|[a-z](?=[.)*<]|\s*$))"
    r"(?![A-Za-z0-9+#'’]|-\w|\.[A-Za-z]\.|[)*]* (?:or|and) [(*]*[A-Z]\b|, ?[A-Z]\b(?! [a-z]))"
)
_STATED_LETTER = re.compile(rf"{_STATED}{_LETTER}|{_LETTER}[)*]* is (?:the )?(?:correct|right|best|answer)\b")
_LONE_LETTER = re.compile(rf"{_MARKUP}(?i:(?:option|choice) )?([A-Za-z])(?:[\W_]*$|[*]*[.):](?:\s|\*))")
_CLOSING_LETTER = re.compile(r"(?<!not )(?<![A-Za-z0-9'’.°])([A-Z])[\s.!。*_`$)\]}\"]*\Z")
_REJECTED = re.compile(r"\b[A-Z][.)*]* (?:is|are) (?:wrong|incorrect|false|not|too)\b")
# From the most telling to the least. A reply that marks several letters alike is only going through them.
_MARKED_LETTER = [
    re.compile(r"\*\*(?i:option |choice )?\(?([A-Z])(?:[.):]|\*\*)"),
    re.compile(r"(?m)^[ *_>#-]{0,8}(?i:option |choice )?\(?([A-Z])(?:[.):,](?:\s|$)|$| [-—] )"),
    re.compile(r"(?:(?<!\w)\(|(?i:\b(?:option|choice) ))([A-Z])\b"),
    re.compile(r"(?:\bis|'s|:) ([A-Z])[.),] "),
]

# "No" is a verdict only where no noun follows it.
_VERDICT = (
    r"(yes\b(?! or\b)|(?:no|true|false)"
    r"(?=[ *_]*(?:[^\w\s*_/-]|-\s|\n|$)| (?:it|because|since|as|I|they|that|this)\b))"
)
_VERDICT_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        _STATED + _VERDICT,
        r"(?:[.,:\n]|\b(?:so|but|actually))[\s*_]{1,8}(yes|no)[\W_]*\Z",
        rf"\A{_MARKUP}{_VERDICT}",
        rf"(?:\*\*|[.!?:]\s|\n|\b(?:so|therefore|thus|hence),? ){_VERDICT}",
        r"(?<!not )(?<!n't )\b(yes|no|true|false)[\W_]*\Z",
        rf"\bis {_VERDICT}",
    )
]


def as_letter(answer: str) -> str | None:
    """The letter, if an answer is only that, as `B` and `(B)` are."""
    found = re.fullmatch(r"([A-Ja-j])[.)]?|\(([A-Z])\)", answer)
    return (found[1] or found[2]).upper() if found else None


def as_verdict(answer: str) -> bool | None:
    return _VERDICTS.get(answer.casefold())


def letter_in(reply: str, options: Sequence[str] = ()) -> str | None:
    """The letter that a reply picks, by naming it or by giving its option's text."""
    letters = ascii_uppercase[: len(options)] or ascii_uppercase
    if (box := last_box(reply)) is not None:
        found = _LONE_LETTER.match(text := bare(box))
        if found and found[1].upper() in letters and not text.startswith("-"):
            return found[1].upper()
        return _only(letter for letter, option in zip(letters, options, strict=False) if _alike(text, option))
    reply = plain(reply)
    stated = [(found[1] or found[2]).upper() for found in _STATED_LETTER.finditer(reply)]
    if stated := [letter for letter in stated if letter in letters]:
        return stated[-1]
    if len(reply) < 8 and (found := _LONE_LETTER.match(reply)) and found[1].upper() in letters:
        return found[1].upper()
    reply = _REJECTED.sub("", reply)
    for pattern in _MARKED_LETTER:
        if letter := _only(each for each in pattern.findall(reply) if each in letters):
            return letter
    # Of "Paris" and "New Paris", the longer is meant. The last line of a list of all the options is no pick.
    named = [
        (len(option), letter)
        for letter, option in zip(letters, options, strict=False)
        if closes_with(reply, option)
    ]
    if named and len(set(_MARKED_LETTER[1].findall(reply))) < 2:
        return max(named)[1]
    found = _CLOSING_LETTER.search(reply[-100:])
    return found[1] if found and found[1] in letters else None


def verdict_in(reply: str) -> bool | None:
    """True for yes or true, and False for no or false."""
    if (box := last_box(reply)) is not None:
        reply = bare(box)
    for place in _VERDICT_PLACES:
        if found := place.findall(reply.strip()):
            return as_verdict(found[-1])
    return None


def _only(letters: Iterable[str]) -> str | None:
    distinct = set(letters)
    return distinct.pop() if len(distinct) == 1 else None


def _alike(text: str, option: str) -> bool:
    return "".join(text.casefold().split()) == "".join(bare(option).casefold().split())
