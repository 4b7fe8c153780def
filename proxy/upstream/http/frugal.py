"""Encoding a request so that it takes no more memory afterwards than it did before.

orjson leaves a UTF-8 copy inside each string outside ASCII that it writes, for as long as the string lives.
A request lives until its reply ends, so long strings are encoded by the slower standard library.
"""

import json
from typing import Any

import orjson

from proxy.core.codec import Json, dumps_for_backend

# A shorter string is not worth the time, and encoding a longer one this way has too high a peak.
_SHORTEST, _LONGEST = 256, 1024 * 1024


def dumps_frugally(body: Json) -> bytes:
    try:
        return orjson.dumps(_with_texts_encoded(body))
    except (orjson.JSONEncodeError, UnicodeEncodeError, RecursionError):
        return dumps_for_backend(body)


def _with_texts_encoded(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_texts_encoded(each) for key, each in value.items()}
    if type(value) is list:
        return [_with_texts_encoded(each) for each in value]
    if type(value) is str and not value.isascii() and _SHORTEST <= len(value) <= _LONGEST:
        return orjson.Fragment(json.dumps(value, ensure_ascii=False).encode())
    return value
