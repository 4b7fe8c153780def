"""Helpers for the tests of the two translated protocols, Responses and Messages."""

import json
import re

from hypothesis import strategies as st

from proxy.core.events import Chunk, Delta, ToolCallPart
from proxy.dialects.known import DIALECTS
from proxy.protocols.messages.request import read_message_request, translate
from tests.support.wire import HI, call, chunk, sse, usage, usage_chunk

TEXTS = st.sampled_from(["", " ", "\n\n", "a", "é🌍", "%s\u2028", "<think>", "</think>", "<", "\ud83d"])
CALLS = st.builds(
    call,
    st.sampled_from([None, 0, 1]),
    st.sampled_from([None, "a", "b"]),
    st.sampled_from([None, "f", "g"]),
    st.sampled_from(["", " ", "{", '"a":1', "}", "{}"]),
)
BLOCKS = st.sampled_from([{"type": "reasoning.text", "signature": "s"}, {"type": "reasoning.encrypted"}])
DELTAS = st.one_of(
    CALLS,
    st.dictionaries(st.sampled_from(["content", "reasoning", "refusal"]), TEXTS),
    st.builds(lambda block: {"reasoning_details": [block]}, BLOCKS),
)
ENDINGS = st.sampled_from(
    [
        *(
            [chunk(finish=reason), usage_chunk(usage(3, 9))]
            for reason in ("stop", "tool_calls", "length", "content_filter", "abort")
        ),
        [],
        [sse({"error": {"message": "boom"}})],
        [b"data: {\n\n"],
    ]
)


def message_request(dialect="vllm", **fields):
    """The fields of a Messages request, and its translation."""
    body = {"model": "m", "max_tokens": 100, "messages": [HI], **fields}
    read = read_message_request(body)
    return read, translate(body, read, DIALECTS[dialect])


def spoiled(value, data, is_root=True):
    """A copy with one value, at any depth, replaced by something of another shape."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or (not is_root and data.draw(st.integers(0, 3)) == 0):
        return data.draw(st.sampled_from([None, 0, 1.5, True, "", "x", [], [None], [[]], {}, {"type": []}]))
    copy, key = value.copy(), data.draw(st.sampled_from(keys))
    copy[key] = spoiled(value[key], data, is_root=False)
    return copy


def token_chunk(kind, token):
    """A chunk with one token. `kind` is "reasoning", "text", or the index, id and name beside arguments."""
    if isinstance(kind, str):
        delta = Delta(0, {}, {"content" if kind == "text" else kind: token}, **{kind: token})
    else:
        delta = Delta(0, {}, {}, tool_calls=[ToolCallPart(*kind, token, {})])
    return Chunk({}, None, [delta])


# Each run is some tokens of one kind.
TOKEN_RUNS = st.lists(
    st.tuples(
        st.sampled_from(["reasoning", "text"])
        | st.tuples(
            st.sampled_from([None, 0, 1]), st.sampled_from(["", "a", "b"]), st.sampled_from(["", "f"])
        ),
        st.lists(st.sampled_from([" ", "x", "{}", "{", "}", '"%d', "é\u2028"]), min_size=1, max_size=4),
    ),
    max_size=6,
)


def write_runs(writer, runs, *, shortcuts):
    """What the writer returns for each token, and how many tokens took a repeater."""
    out, repeated = [], 0
    for kind, tokens in runs:
        repeat = None
        for token in tokens:
            if repeat:
                out.append(repeat(b"", json.dumps(token, ensure_ascii=False).encode(), token))
                repeated += 1
            else:
                out.append(writer.write(token_chunk(kind, token)))
                repeat = shortcuts and writer.repeater(token_chunk(kind, token))
    return out, repeated


def without_random_ids(data):
    return re.sub(rb"(call|toolu|msg)_[0-9a-f]{24}\b", b"id", data)
