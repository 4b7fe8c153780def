"""However JSON is sliced, the counter finds as many values as a real parse does."""

import json

from proxy.core.values import ValueCounter
from tools.fuzz.drawing import damaged, noise, pick, rarely, some, split

_IN_STRINGS = [b"x", b"\\\\", b'\\"', b"\\n", b"\\u0022", b",", b"[", b"]", b"{", b"}", b" ", "é".encode()]
_ANYWHERE = [*_IN_STRINGS, b'"', b"\\", b":", b"0"]


def _value(source, depth):
    def space():
        return pick(source, [b"", b"", b" ", b"\r\n\t"])

    def string():
        return b'"%b"' % noise(source, _IN_STRINGS, 4)

    def children(key):
        return b",".join(space() + key() + _value(source, depth - 1) for _ in some(source, 3)) + space()

    match source.ConsumeIntInRange(0, 3 if depth else 1):
        case 0:
            return pick(source, [b"0", b"null", b"-1.5e3"])
        case 1:
            return string()
        case 2:
            return b"[%b]" % children(bytes)
        case _:
            return b"{%b}" % children(lambda: string() + b":")


def _count(value):
    return 1 + (sum(map(_count, value)) if isinstance(value, list) else 0)


def check(source):
    raw = _value(source, 4)
    raw = damaged(source, raw, _ANYWHERE) if rarely(source) else raw
    counter, slices = ValueCounter(), split(source, raw)
    for piece in slices:
        counter.feed(piece)
    try:
        # A repeated key costs the parser a value all the same.
        parsed = json.loads(raw.decode(), object_pairs_hook=lambda pairs: [value for _, value in pairs])
    except ValueError:
        return
    assert counter.values == _count(parsed), (slices, counter.values)
