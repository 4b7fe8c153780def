import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.config.settings import Settings
from proxy.core.codec import dumps, loads, read_request
from proxy.core.errors import ApiError
from proxy.core.values import ValueCounter, depth_and_values, most_values_in, peak_cost
from proxy.server.gateway import Gateway
from proxy.server.parsing import SLICE_BYTES, parse_request


@pytest.mark.parametrize("raw", [b'{"p":-Infinity}', rb'{"t":"a\ud83d"}'])
def test_what_orjson_refuses_survives_a_round_trip(raw):
    assert dumps(loads(raw)) == raw


def test_half_an_emoji_in_a_request_is_replaced_for_the_backend():
    body, raw = read_request(rb'{"t": "\ud83c\udf0d\ud83d"}')
    assert body == loads(raw) == {"t": "🌍\ufffd"}


def test_a_request_with_a_byte_order_mark_reads_like_a_clean_one():
    assert read_request(b'\xef\xbb\xbf{"a": 1}') == ({"a": 1}, b'{"a":1}')


@pytest.mark.parametrize(
    "raw, cause",
    [(b"", "valid JSON"), (b'{"a":"\xff"}', "valid JSON"), (b"[]", "object"), (b"[" * 100_000, "deep")],
    ids=["empty", "not-utf8", "list", "bottomless"],
)
def test_a_bad_body_names_its_cause(raw, cause):
    with pytest.raises(ApiError, match=cause):
        read_request(raw)


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**40])
@pytest.mark.parametrize("shape", ['{"a":%d}', '{"a":[%d]}', '{"a": [1,\n %d]}'])
def test_an_integer_of_any_size_stays_an_integer(number, shape):
    raw = (shape % number).encode()
    assert str(number).encode() in dumps(loads(raw)) and dumps(read_request(raw)[0]) == dumps(
        loads(raw.decode())
    )


async def parsed_with(text, at):
    """A long body whose `text` starts this far from the end of a slice, and what it counts for."""
    raw = b'{"a":'.ljust(2 * SLICE_BYTES + at) + text + b"}"
    gateway = Gateway(Settings(upstream="http://127.0.0.1:1", store="none"))
    held = gateway.memory
    body, _ = await parse_request(raw, gateway.settings, gateway.new_charges())
    return body["a"], (held.total + len(raw)) // len(raw)


@pytest.mark.parametrize("at", [-30, -10, -1, 0, 50])
async def test_a_long_body_keeps_a_long_integer_wherever_a_slice_ends(at):
    assert await parsed_with(b"%d" % (2**64 + 1), at) == (2**64 + 1, 1)


@pytest.mark.parametrize("at", [-3, -2, -1])
async def test_a_long_bodys_wide_text_counts_wherever_a_slice_ends(at):
    assert await parsed_with(rb'"\u4e2d"', at) == ("中", 3)


VALUES = st.recursive(
    st.none() | st.integers(0, 9) | st.text('"\\,[]{}:a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('"\\,['), inner, max_size=3),
)


@given(st.lists(VALUES), st.integers(1, 9), st.sampled_from([None, 1]))
def test_values_are_counted_outside_strings_however_the_text_is_sliced(body, size, indent):
    raw, sliced, whole = json.dumps(body, indent=indent).encode(), ValueCounter(), ValueCounter()
    for start in range(0, len(raw), size):
        sliced.feed(raw[start : start + size])
    whole.feed(raw)
    assert whole.values == sliced.values == depth_and_values(body, 99)[1] <= most_values_in(raw)


@pytest.mark.parametrize("values", [10, 30_000, 40_000])
async def test_a_long_bodys_peak_is_the_same_whether_its_values_are_counted_before_or_after(values):
    raw = dumps({"text": "x" * 100_000, "list": [0] * values})
    gateway = Gateway(Settings(upstream="http://127.0.0.1:1", store="none", max_memory="64GiB"))
    await parse_request(raw, gateway.settings, charges := gateway.new_charges())
    assert charges.cost_of_saving == peak_cost(len(raw), values + 3, is_wide=False) // 2
