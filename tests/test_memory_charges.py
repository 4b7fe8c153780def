"""What each thing counts for against `max_held_bytes`, seen in what is served and what is refused."""

import json

import pytest

from tests.support.backend import Stream, forever, says_ok
from tests.support.wire import CHAT, HI, chunk, completion

KB = 1000


@pytest.fixture
async def half_full(start_proxy, backend):
    """A proxy with a limit of 1,000 kB, of which a running request holds 500."""
    proxy = await start_proxy(max_held_bytes=1000 * KB)
    backend.replies(Stream([chunk({"content": "a"}), forever()]))
    running = await proxy.chat(stream=True, filler="x" * 500 * KB)
    await running.content.readany()
    backend.script = says_ok
    yield proxy
    running.close()


async def status_with(proxy, filler, escaped=False):
    body = json.dumps({"model": "m", "messages": [HI], "filler": filler}, ensure_ascii=escaped)
    return (await proxy.post(CHAT, data=body.encode())).status


async def status_of_reply(proxy, backend, size):
    backend.replies(completion({"content": "x" * size}))
    return (await proxy.respond()).status


async def test_ascii_text_counts_once(half_full):
    assert [await status_with(half_full, "x" * size * KB) for size in (450, 550)] == [200, 503]


@pytest.mark.parametrize("escaped", [False, True], ids=["as UTF-8", "escaped"])
async def test_text_with_one_emoji_counts_three_times(half_full, escaped):
    statuses = [await status_with(half_full, "🌍" + "x" * size * KB, escaped) for size in (150, 180)]
    assert statuses == [200, 503]


async def test_each_json_value_counts_for_128_bytes(half_full):
    assert [await status_with(half_full, [0] * values) for values in (3500, 4200)] == [200, 503]


async def test_a_reply_that_is_held_counts_four_times(half_full, backend):
    assert [await status_of_reply(half_full, backend, size * KB) for size in (110, 170)] == [200, 503]


async def test_a_running_reply_may_pass_the_limit_where_a_new_request_may_not(half_full, backend):
    assert await status_with(half_full, "x" * 580 * KB) == 503
    assert await status_of_reply(half_full, backend, 580 * KB // 4) == 200


async def test_a_request_that_is_alone_may_count_for_eight_of_the_largest_bodies(start_proxy):
    proxy = await start_proxy(max_held_bytes=100 * KB, max_body_bytes=100 * KB)
    assert [await status_with(proxy, [0] * values) for values in (5700, 6500)] == [200, 413]
