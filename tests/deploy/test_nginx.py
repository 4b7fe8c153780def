"""thinkgate behind a real nginx."""

import asyncio

import aiohttp
import pytest

from tests.support.backend import Stream
from tests.support.nginx import nginx
from tests.support.process import free_port
from tests.support.wire import CHAT, HI, chunk

pytestmark = pytest.mark.deploy


async def test_behind_nginx_with_default_buffering_tokens_arrive_one_by_one(proxy, backend):
    gates = [asyncio.Event() for _ in range(5)]
    backend.replies(Stream([step for gate in gates for step in (chunk({"content": "x"}), gate)]))
    with nginx(free_port(), [proxy.port]) as url:
        async with aiohttp.ClientSession() as session, asyncio.timeout(10):
            reply = await session.post(url + CHAT, json={"model": "m", "messages": [HI], "stream": True})
            for gate in gates:
                assert await reply.content.readuntil(b"\n\n") == chunk({"content": "x"})
                gate.set()
