"""Whether a reply gives the expected answer, or the same answer as another reply."""

import re
import unicodedata
from decimal import Decimal

# A hyphen is a minus sign only where nothing comes before it, so "16-3" ends in 3.
_NUMBER = re.compile(
    r"(?P<minus>(?<![0-9A-Za-z)-])-)?[$€£¥]?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)
# As spreadsheets write numbers in much of Europe: 18,5 or 1.234,5 or 1 234.
_CONTINENTAL_NUMBER = re.compile(r"-?(\d{1,3}([. ']\d{3})+|\d+)(,\d+)?")
_CONTINENTAL_TO_PLAIN = str.maketrans(",", ".", ". '")
_LATEX_IN_A_NUMBER = re.compile(r"\{(?=,\})|(?<=\{,)\}|\\[!,]|\\(?=\$)")
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+[+#]*")
_END_OF_A_SENTENCE = re.compile(r"[.!?]\s|[。\n]")


def final_answer(answer: str) -> str:
    """What follows `####` in a worked solution, or else the whole text."""
    return answer.rpartition("####")[2].strip()


def is_right(reply: str, answer: str) -> bool:
    reply, answer = _plain(reply), _plain(final_answer(answer))
    bare = answer.rstrip(".").strip("$€£¥%+ ")
    if _NUMBER.fullmatch(bare):
        return _last_number(reply) == _last_number(bare)
    if _CONTINENTAL_NUMBER.fullmatch(bare):
        is_equal = _last_number(reply) == Decimal(bare.translate(_CONTINENTAL_TO_PLAIN))
        return is_equal or _closes_with(reply, answer)
    return _closes_with(reply, answer)


def agrees(reply: str, reference: str) -> bool:
    """They have the same last number. Unless the reference closes on it, they also close alike."""
    reply, reference = _plain(reply), _plain(reference)
    if _last_number(reply) != _last_number(reference):
        return False
    closing = _last_sentence(reference)
    if _NUMBER.search(closing):
        return True
    return _closes_with(reply, closing) or _closes_with(reference, _last_sentence(reply))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return _LATEX_IN_A_NUMBER.sub("", text).casefold().strip()


def _last_number(text: str) -> Decimal | None:
    if not (numbers := _NUMBER.findall(text)):
        return None
    minus, digits = numbers[-1]
    return Decimal(minus + digits.replace(",", ""))


def _last_sentence(text: str) -> str:
    return next(filter(_WORD.search, reversed(_END_OF_A_SENTENCE.split(text))), text)


def _closes_with(text: str, closing: str) -> bool:
    if words := _WORD.findall(closing):
        return _WORD.findall(text)[-len(words) :] == words
    return bool(closing) and text.rstrip(".").endswith(closing)
