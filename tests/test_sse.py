from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.core.sse import Keepalive, SseParser
from tests.support import pure
from tests.support.wire import joined, stream_of, tokens


def data_of(*reads, limit=1000):
    parser = SseParser(limit)
    frames = [frame for read in reads for frame in parser.feed(read)]
    parser.check_size()
    return [data for _, data in [*frames, parser.close()] if data]


def split(wire, cuts):
    edges = [0, *sorted(cut % (len(wire) + 1) for cut in cuts), len(wire)]
    return [wire[start:end] for start, end in pairwise(edges) if start < end]


@pytest.mark.parametrize(
    "wire, expected",
    [
        (b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
        (b"data:a\r\n\r\ndata:  b\r\r", [b"a", b" b"]),
        (b"data: a\r\ndata: b\r\n\r\n", [b"a\nb"]),
        (b":\n\n: ping\nevent: x\nid: 1\ndata: a\n\n\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
        ("data: a\u2028b\x0bc\n\n".encode(), ["a\u2028b\x0bc".encode()]),
        (b"data: a\n\ndata: unended", [b"a", b"unended"]),
    ],
)
def test_framing_whole_and_byte_by_byte(wire, expected):
    assert data_of(wire) == expected
    assert data_of(*(wire[at : at + 1] for at in range(len(wire)))) == expected


@given(
    st.lists(st.sampled_from([b"data: ", b"data:", b"x", b":", b"\n", b"\r", b"\r\n"])),
    st.lists(st.integers(0)),
)
def test_any_split_gives_the_same_data(pieces, cuts):
    wire = b"".join(pieces)
    assert data_of(*split(wire, cuts)) == data_of(wire)


@given(st.sampled_from([b"\n", b"\r", b"\r\n"]), st.lists(st.integers(0), max_size=30))
def test_any_split_gives_the_same_reply(line_end, cuts):
    wire = b"".join(stream_of([*tokens("reasoning", 5), {"content": "é🌍"}])).replace(b"\n", line_end)
    whole, pieces = pure.chat([wire]), pure.chat(split(wire, cuts))
    assert (pieces.events, pieces.outcome) == (whole.events, whole.outcome)
    assert joined(pieces.events, "content") == "é🌍"


@pytest.mark.parametrize(
    "reads", [[b"data: " + b"x" * 30], [b"data: " + b"x" * 30 + b"\n\n"], [b"x" * 8] * 4]
)
def test_an_event_past_the_limit_is_refused(reads):
    with pytest.raises(ApiError, match="more than 20 bytes"):
        data_of(*reads, limit=20)


def test_the_limit_is_for_one_event_not_one_read():
    assert data_of(b"data: abc\n\n" * 10, limit=20) == [b"abc"] * 10


def test_after_a_frame_with_an_id_the_heartbeat_has_no_blank_line():
    keepalive = Keepalive()
    keepalive.notice(b'data: {"text": "id: 1"}\n\n')
    assert keepalive.comment.endswith(b"\n\n")
    keepalive.notice(b"event: a\nid: 1\ndata: {}\n\n")
    assert keepalive.comment == b": keep-alive\n"
