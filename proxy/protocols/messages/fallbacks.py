"""Which of a backend's refusals are worth a second try in another form."""

import re
import zlib

from proxy.core.errors import CONTEXT_OVERFLOW, ApiError
from proxy.dialects.errors import from_reply

_CAP = re.compile(r"\bmax_(completion_|new_)?tokens\b")
_TOO_LARGE = re.compile(r"too (large|big|high)|(greater|larger|more|less) than|exceed|at most|<=", re.I)
_ANOTHER_MISSING_THING = re.compile(r"\bmodel\b|\b(file|container)_\w", re.I)
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
_MOST_DECODED_BYTES = 64 * 1024


def may_fit_without_cap(error: ApiError) -> bool:
    """Whether the context has no room for the cap. Clients send 32000 or more, whatever the model."""
    refuses_cap = error.is_refusal and _CAP.search(error.message) and _TOO_LARGE.search(error.message)
    return error.code == CONTEXT_OVERFLOW or bool(refuses_cap)


def is_about_the_route(not_found: bytes, coding: str, model: str) -> bool:
    """Whether the body of a 404 says that the route is missing, and not something that the request names."""
    if coding.lower() != "identity":
        try:
            not_found = zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(not_found, _MOST_DECODED_BYTES)
        except zlib.error:
            return False  # what cannot be read is left for the client to judge
    error = from_reply(404, not_found, None)
    names_model = model and re.search(rf"(?<![\w/]){re.escape(model)}(?![\w/])", error.message)
    blames_model = error.code == "model_not_found" or error.param == "model"
    return not (names_model or blames_model or _ANOTHER_MISSING_THING.search(error.message))
