"""With the shortcut for repeated frames, the client and the backend get what the full parser gives them."""

import dataclasses
import json
import re

from proxy.core.codec import object_in
from proxy.core.sse import SseParser
from tests.support.pure import count_words, drive, plan, without_shortcut
from tests.support.wire import DONE, chunk, usage, usage_chunk
from tests.test_repeats import COUNTS, DELTAS, ODD, PLAIN, POLICIES, WRITERS
from tools.fuzz.drawing import damaged, pick, rarely, some, split

_WORDS = [
    b'"',
    b"\\",
    b",",
    b"}",
    b"{",
    b" ",
    b"\n",
    b"\r",
    b"\n\n",
    b"9",
    b"-",
    b".5",
    b"\\u0000",
    b"data: ",
]
_WORDS += [b'","reasoning":"', b'"usage":', b'},"error":{"a":1', b',"completion_tokens":1', b"9" * 20]
_RANDOM_ID = re.compile(rb"(msg|toolu|call)_[0-9A-Za-z]{16,}")


def _reads(source, dialect):
    reads, total = [], 0
    style = {"ensure_ascii": source.ConsumeBool(), "separators": pick(source, [(",", ":"), (", ", ": ")])}
    blank_line = pick(source, [b"\n\n", b"\n\n", b"\r\n\r\n", b"\r\r"])
    for _ in some(source, 4):
        delta = DELTAS[pick(source, DELTAS)]
        for _ in some(source, 12):
            total += pick(source, [3, 0, 40, -1]) if rarely(source) else 1
            token = pick(source, ODD if rarely(source) else PLAIN)
            body = json.loads(chunk(delta(token), **COUNTS[dialect](total))[6:])
            frame = b"data: " + json.dumps(body, **style).encode(errors="backslashreplace") + blank_line
            frame = damaged(source, frame, _WORDS) if rarely(source) else frame
            pieces = split(source, frame, 2) if rarely(source) else [frame]
            if reads and rarely(source):
                reads[-1] += pieces.pop(0)
            reads += pieces
    return reads if rarely(source) else [*reads, chunk(finish="stop"), usage_chunk(usage(7, total + 3)), DONE]


def seen(writer_name, reads, dialect, fields, policy):
    """Events are compared as JSON, since the shortcut may keep a backend's spaces and escapes."""
    writer, finish = WRITERS[writer_name](fields)
    planned = plan(dialect, policy, stream=True)
    transcript = drive(planned, writer, [reads] * 4, count_words, clock=lambda: 1)
    raw = _RANDOM_ID.sub(b"id", transcript.raw + finish(transcript.outcome))
    events = [object_in(data) or data for _, data in SseParser(1 << 24).feed(raw) if data]
    outcome = dataclasses.replace(transcript.outcome, ending=transcript.outcome.ending.fields())
    return events or object_in(raw), transcript.sent, outcome


def check(source):
    writer, dialect = pick(source, WRITERS), pick(source, COUNTS)
    fields = {"stream": source.ConsumeBool()} | ({"include_reasoning": False} if rarely(source) else {})
    policy = {"default_budget": pick(source, [None, 2, 24, 60, 5000])} | pick(source, POLICIES)
    arguments = (writer, _reads(source, dialect), dialect, fields, policy)
    with without_shortcut():
        careful = seen(*arguments)
    assert seen(*arguments) == careful, arguments
