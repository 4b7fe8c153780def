import pytest

from proxy.core.codec import dumps, loads, read_request
from proxy.core.errors import ApiError


@pytest.mark.parametrize("raw", [b'{"p":-Infinity}', rb'{"t":"a\ud83d"}'])
def test_what_orjson_refuses_survives_a_round_trip(raw):
    assert dumps(loads(raw)) == raw


def test_half_an_emoji_in_a_request_is_replaced_for_the_backend():
    body, raw = read_request(rb'{"t": "\ud83c\udf0d\ud83d"}', 5)
    assert body == loads(raw) == {"t": "🌍\ufffd"}


def test_a_request_with_a_byte_order_mark_reads_like_a_clean_one():
    assert read_request(b'\xef\xbb\xbf{"a": 1}', 5) == ({"a": 1}, b'{"a":1}')


@pytest.mark.parametrize(
    "raw, cause",
    [(b"", "valid JSON"), (b'{"a":"\xff"}', "valid JSON"), (b"[]", "object"), (b"[" * 100_000, "deep")],
    ids=["empty", "not-utf8", "list", "bottomless"],
)
def test_a_bad_body_names_its_cause(raw, cause):
    with pytest.raises(ApiError, match=cause):
        read_request(raw, 200)


def test_the_nesting_limit_is_exact():
    def nested(depth):
        return b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    assert read_request(nested(200), 200)[0]
    with pytest.raises(ApiError, match="200 levels"):
        read_request(nested(201), 200)
