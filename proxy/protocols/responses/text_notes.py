"""The logprobs and citations of a reply's text. They wait here until there is a part to put them in."""

import math
from typing import NamedTuple

from proxy.core.codec import Json
from proxy.core.events import Delta
from proxy.core.fields import count_at
from proxy.protocols.logprobs import answer_logprobs

_LEAST_LOGPROB = -9999.0  # This is OpenAI's stand-in for minus infinity, which JSON lacks.


class _Citation(NamedTuple):
    url: str
    title: str
    start: int
    end: int


class TextNotes:
    def __init__(self, wants_logprobs: bool) -> None:
        self._wants_logprobs = wants_logprobs
        self._logprobs: list[Json] = []
        self._citations: dict[_Citation, None] = {}  # This is an ordered set, since a stream may repeat one.
        self._earlier_text = 0

    def are_in(self, delta: Delta) -> bool:
        return bool((delta.text and self._wants_logprobs) or delta.message.get("annotations"))

    def add(self, delta: Delta) -> None:
        if delta.text and self._wants_logprobs:
            for entry in answer_logprobs(delta):
                alternatives = [_logprob(other) for other in _objects_in(entry.get("top_logprobs"))]
                self._logprobs.append(_logprob(entry) | {"top_logprobs": alternatives})
        for annotation in _objects_in(delta.message.get("annotations")):
            cited = annotation.get("url_citation")
            if isinstance(cited, dict) and isinstance(url := cited.get("url"), str):
                start, end = (count_at(cited, name) or 0 for name in ("start_index", "end_index"))
                self._citations[_Citation(url, str(cited.get("title") or ""), start, end)] = None

    def take_logprobs(self) -> list[Json]:
        taken, self._logprobs = self._logprobs, []
        return taken

    def take_annotations(self, text: str) -> list[Json]:
        """The annotations of a finished part. A backend counts from the reply's start, not the part's."""
        annotations = [
            {
                "type": "url_citation",
                "url": citation.url,
                "title": citation.title,
                "start_index": max(0, citation.start - self._earlier_text),
                "end_index": max(0, citation.end - self._earlier_text),
            }
            for citation in self._citations
        ]
        self._citations = {}
        self._earlier_text += len(text)
        return annotations


def _objects_in(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _logprob(entry: Json) -> Json:
    value = entry.get("logprob")
    finite = isinstance(value, int | float) and math.isfinite(value)
    return {
        "token": entry.get("token", ""),
        "logprob": value if finite else _LEAST_LOGPROB,
        "bytes": entry.get("bytes") or [],
    }
