"""Noticing that a text has stopped saying anything new, though it never repeats itself exactly.

A word is stale if it ends a phrase of eight words that has come three times before. A text is stale when
nine tenths of its last 4,000 characters are, white space apart. A table or a count is not, since each
new number makes eight phrases new, and neither is a second draft.

Many sentences in a changing order go on making new phrases where they meet. So a passage is also stale,
all of it, if every sentence in it has come three times before.
"""

import re
from collections import deque
from itertools import islice
from typing import NamedTuple

SHORTEST_LOOP_WITHOUT_LETTERS = 10_000  # characters, which spares a blank grid

_WORDS_IN_A_PHRASE = 8
_TIMES_BEFORE = 3
_STALE_SHARE = 0.9
_PASSAGE = 400  # characters that are judged at a time
_IN_VIEW = 4000  # characters, white space apart
# Stale text with no letters is passed over for so long that filling the view then makes up the rest.
_SPARED_WITHOUT_LETTERS = SHORTEST_LOOP_WITHOUT_LETTERS - _IN_VIEW * _STALE_SHARE + _PASSAGE
_MOST_PHRASES = 16_384  # at this many, the older half is forgotten

# In Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese, each character is taken for a word.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3001-\u9fff\uff00-\uffef\U00020000-\U0003ffff"
_WORD = rf"[^\s{_UNSPACED}]{{1,64}}|\S"
_END_OF_SENTENCE = re.compile(r"[.!?。！？\n]")
_LETTER = re.compile(r"[^\W\d_]")


def has_letters(text: str) -> bool:
    return _LETTER.search(text) is not None


class _Passage(NamedTuple):
    end: int  # its place in the text
    size: int  # in characters, white space apart
    stale: int

    @property
    def is_stale(self) -> bool:
        return self.stale >= self.size * _STALE_SHARE


class Staleness:
    """It is given a text bit by bit, and reads each word once."""

    def __init__(self) -> None:
        self._unread = ""
        self._read = 0
        self._without_letters = 0  # characters since the last passage that had one
        self._last_words = [""] * _WORDS_IN_A_PHRASE  # the very last may go on in the next passage
        self._sentence = ""  # the end of one that has begun
        self._times: dict[int, int] = {}  # by the hash of a phrase or a sentence, oldest first
        self._in_view: deque[_Passage] = deque()
        self._size = self._stale = 0  # of the passages in view

    def add(self, text: str) -> None:
        text = self._unread + text
        whole = len(text) - len(text) % _PASSAGE
        for start in range(0, whole, _PASSAGE):
            self._read_passage(text[start : start + _PASSAGE])
        self._unread = text[whole:]

    def stale_ending(self) -> int:
        """How many characters at the end say nothing new, if the text is stale. Otherwise 0."""
        if self._size < _IN_VIEW or self._stale < self._size * _STALE_SHARE:
            return 0
        view = self._in_view
        last_news = max((each.end for each in view if not each.is_stale), default=view[0].end)
        return max(1, self._read + len(self._unread) - last_news)

    def _read_passage(self, text: str) -> None:
        self._read += len(text)
        self._without_letters = 0 if has_letters(text) else self._without_letters + len(text)
        size, stale = self._count_words(text)
        passage = _Passage(self._read, size, size if self._has_only_old_sentences(text) else stale)
        is_spared = passage.is_stale and 0 < self._without_letters < _SPARED_WITHOUT_LETTERS
        if passage.size and not is_spared:
            self._bring_into_view(passage)
        if len(self._times) >= _MOST_PHRASES:
            self._times = dict(islice(self._times.items(), _MOST_PHRASES // 2, None))

    def _bring_into_view(self, passage: _Passage) -> None:
        self._in_view.append(passage)
        self._size, self._stale = self._size + passage.size, self._stale + passage.stale
        while self._size - self._in_view[0].size >= _IN_VIEW:
            oldest = self._in_view.popleft()
            self._size, self._stale = self._size - oldest.size, self._stale - oldest.stale

    def _has_only_old_sentences(self, text: str) -> bool:
        *sentences, begun = _END_OF_SENTENCE.split(self._sentence + text)
        self._sentence, times, counts = begun[-_PASSAGE:], self._times, []
        for key in map(hash, filter(None, map(str.strip, sentences))):
            times[key] = seen = times.get(key, 0) + 1
            counts.append(seen)
        return min(counts, default=0) > _TIMES_BEFORE and not self._without_letters

    def _count_words(self, text: str) -> tuple[int, int]:
        """The characters in the words that this text completes, and those in the stale ones."""
        *before, begun = self._last_words
        is_plain = text.isascii() and " " in text  # then splitting is enough, and much quicker
        words = before + ((begun + text).split() if is_plain else re.findall(_WORD, begun + text))
        if text[-1].isspace():
            words.append("")
        self._last_words = words[-_WORDS_IN_A_PHRASE:]
        words.pop()
        times, stale = self._times, 0
        phrases = zip(*[words[start:] for start in range(_WORDS_IN_A_PHRASE)], strict=False)
        for key, word in zip(map(hash, phrases), completed := words[len(before) :], strict=True):
            times[key] = seen = times.get(key, 0) + 1
            if seen > _TIMES_BEFORE:
                stale += len(word)
        return len("".join(completed)), stale
