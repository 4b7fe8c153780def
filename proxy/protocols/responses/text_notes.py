"""What a backend says about its text. It waits here until the text has a part to go in."""

import math

from proxy.core.codec import Json
from proxy.core.events import Delta
from proxy.protocols.logprobs import answer_logprobs

_LEAST_LOGPROB = -9999.0  # This is OpenAI's stand-in for minus infinity, which JSON lacks.


class TextNotes:
    def __init__(self, wants_logprobs: bool) -> None:
        self._wants_logprobs = wants_logprobs
        self._logprobs: list[Json] = []

    def are_in(self, delta: Delta) -> bool:
        return bool(delta.text and self._wants_logprobs)

    def add(self, delta: Delta) -> None:
        if delta.text and self._wants_logprobs:
            for entry in answer_logprobs(delta):
                alternatives = [_logprob(other) for other in _objects_in(entry.get("top_logprobs"))]
                self._logprobs.append(_logprob(entry) | {"top_logprobs": alternatives})

    def take_logprobs(self) -> list[Json]:
        taken, self._logprobs = self._logprobs, []
        return taken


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
