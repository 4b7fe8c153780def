"""Which headers cross the proxy."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from multidict import CIMultiDict

from proxy.upstream.backend import CREDENTIALS

REQUEST_ID = "X-Request-Id"
BUDGET = "X-Thinkgate-Budget"
TERMINAL_EVENT = "X-Thinkgate-Terminal-Event"

_USABLE_REQUEST_ID = re.compile(r"[ -~]{1,200}")
_UUID_FIXED_BITS, _UUID_VERSION_4 = 0xF000_C000 << 48, 0x4000_8000 << 48
_BYTES_PER_HEADER, _USUAL_HEAD_BYTES = 256, 12 * 1024
_ONE_HOP = frozenset(
    """connection expect host keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade date server alt-svc x-request-id x-thinkgate-terminal-event
    x-thinkgate-budget x-thinkgate-probe
    access-control-allow-credentials access-control-allow-headers access-control-allow-methods
    access-control-allow-origin access-control-expose-headers access-control-max-age""".split()  # noqa: SIM905
)
# Where thinkgate reads a body and writes another, these would describe the wrong one.
_ONE_BODY = _ONE_HOP | {"accept-encoding", "content-encoding", "content-length", "content-type", "etag"}


def passed_on(headers: Mapping[str, str], *, same_body: bool) -> CIMultiDict[str]:
    dropped = _ONE_HOP if same_body else _ONE_BODY
    if connection := headers.get("Connection"):
        dropped = dropped.union(connection.lower().replace(" ", "").split(","))
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in dropped])


def size_of(raw_headers: Iterable[tuple[bytes, bytes]]) -> int:
    return sum(map(len, chain.from_iterable(raw_headers)))


def memory_beyond_the_usual(raw_headers: Sequence[tuple[bytes, bytes]]) -> int:
    """How much more memory these headers take than usual ones. aiohttp keeps three copies of each."""
    return max(0, 3 * size_of(raw_headers) + _BYTES_PER_HEADER * len(raw_headers) - _USUAL_HEAD_BYTES)


def request_id(headers: Mapping[str, str]) -> str:
    given = headers.get(REQUEST_ID)
    return given if given and _USABLE_REQUEST_ID.fullmatch(given) else new_uuid()


def new_uuid() -> str:
    """A version 4 UUID. The id is no secret, and `uuid.uuid4` would take several times as long."""
    digits = (random.getrandbits(128) & ~_UUID_FIXED_BITS | _UUID_VERSION_4).to_bytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def credentials(headers: Mapping[str, str]) -> list[str]:
    """The keys that a client presents."""
    values = filter(None, map(headers.get, CREDENTIALS))
    return [value[7:].strip() if value[:7].lower() == "bearer " else value for value in values]


def cors(headers: Mapping[str, str], origins: Sequence[str]) -> dict[str, str]:
    origin = headers.get("Origin")
    if not origin or not (origin in origins or "*" in origins):
        return {}
    allowed = {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Expose-Headers": f"{REQUEST_ID}, Retry-After",
        "Vary": "Origin",
    }
    if method := headers.get("Access-Control-Request-Method"):
        allowed["Access-Control-Allow-Methods"] = method
        allowed["Access-Control-Allow-Headers"] = headers.get("Access-Control-Request-Headers", "")
        allowed["Access-Control-Max-Age"] = "600"
    return allowed
