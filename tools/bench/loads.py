"""The loads. Every reply is checked against what the backend was asked to say."""

import asyncio
import re
import statistics
import time
from itertools import pairwise

import aiohttp
import orjson

from tests.support.ollama import API_CHAT, read
from tests.support.wire import CHAT, RESPONSES, output_text
from tools.bench.backend import words
from tools.bench.contestants import KEY

MESSAGES = "/v1/messages"
CODE = 'def double(value):\n    return "twice" * 2\n' * 43  # about 2 kB once it is JSON


def request(path, tokens=16, ms=0, turns=0, **fields):
    messages = [{"role": "user", "content": f"tokens={tokens},ms={ms}"}]
    messages += [{"role": ("assistant", "user")[turn % 2], "content": CODE} for turn in range(turns)]
    if path == RESPONSES:
        fields = {"input": messages, "store": False, **fields}
    elif path == API_CHAT:
        fields = {"messages": messages, **fields}
    elif path == MESSAGES:
        fields = {"messages": messages, "max_tokens": 4096, **fields}
    else:
        usage = {"stream_options": {"include_usage": True}} if fields.get("stream") else {}
        fields = {"messages": messages, **usage, **fields}
    return orjson.dumps({"model": "bench", **fields})


def answer_in(raw):
    if raw.startswith(b'{"model":"bench","created_at"'):
        return read(raw).content
    if raw.startswith(b"{"):
        body = orjson.loads(raw)
        return output_text(body) if "output" in body else body["choices"][0]["message"]["content"]
    events = [orjson.loads(line[5:]) for line in raw.splitlines() if line.startswith(b"data: {")]
    pieces = [event["delta"] for event in events if event.get("type") == "response.output_text.delta"]
    pieces += [
        event["delta"].get("text", "") for event in events if event.get("type") == "content_block_delta"
    ]
    return "".join(pieces + [c["delta"].get("content") or "" for e in events for c in e.get("choices", ())])


class Loads:
    def __init__(self, session, contestant):
        self._session, self._proxy = session, contestant
        self._replies = []

    async def ask(self, path, data, tokens=16):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        async with self._session.post(
            self._proxy.url + path, data=data, headers=headers, raise_for_status=True
        ) as reply:
            raw = await reply.read()
        self._replies.append((raw, tokens))
        return raw

    def verify(self):
        """After a load, so that checking does not slow it."""
        while self._replies:
            raw, tokens = self._replies.pop()
            if answer_in(raw) != "".join(words(tokens)[tokens // 2 :]):
                raise ValueError(f"a wrong reply: {raw[-200:]!r}")

    async def wait_until_ready(self):
        async with asyncio.timeout(180):
            while True:
                try:
                    await self.ask(CHAT, request(CHAT))
                    return self.verify()
                except aiohttp.ClientError:
                    self._proxy.check_alive()
                    await asyncio.sleep(0.1)

    async def _streams(self, count, path, tokens, ms, **fields):
        async def one(number):
            await asyncio.sleep(number / max(count, 100) * max(1, count / 500))
            await self.ask(path, data, tokens)

        data = request(path, tokens, ms, stream=True, **fields)
        await asyncio.gather(*map(one, range(count)))

    async def cpu_per_token(self, path, streams=100, tokens=200, ms=20, **fields):
        await self._streams(20, path, 16, 0, **fields)
        before = self._proxy.cpu_us()
        await self._streams(streams, path, tokens, ms, **fields)
        spent = self._proxy.cpu_us() - before
        # After a cut, the client gets fewer tokens than the backend was asked for.
        relayed = sum(len(set(re.findall(rb" word\d+", raw))) for raw, _ in self._replies[-streams:])
        if fields.get("include_reasoning") is False:
            relayed += streams * (tokens // 2)  # these were read too, and then hidden
        self.verify()
        return spent / relayed

    async def per_request(self, path, count, **options):
        """The CPU in microseconds, and the median latency in milliseconds."""
        data, latencies = request(path, **options), []
        await self.ask(path, data)
        before = self._proxy.cpu_us()
        for _ in range(count):
            start = time.perf_counter()
            await self.ask(path, data)
            latencies.append(time.perf_counter() - start)
        spent = self._proxy.cpu_us() - before
        self.verify()
        return spent / count, statistics.median(latencies) * 1000

    async def memory_per_stream(self, count):
        """In kB, with every stream open at once."""
        ramp, before = max(1, count / 500), self._proxy.memory_kb()
        held = asyncio.ensure_future(self._streams(count, CHAT, 4 + int(ramp), 1000))
        await asyncio.sleep(ramp + 3)
        grown, finished = self._proxy.memory_kb() - before, len(self._replies)
        await held
        self.verify()
        if finished:
            raise ValueError("the streams were not all open at once")
        return grown / count

    async def pause_during(self, data):
        """The longest gap, in milliseconds, in a stream of a token every 5 ms while `data` goes through."""
        arrivals, url = [], self._proxy.url + CHAT

        async def listen():
            async with self._session.post(url, data=request(CHAT, 1000, 5, stream=True)) as reply:
                arrivals.extend([time.perf_counter() async for _ in reply.content.iter_any()])

        async def in_pieces():
            for start in range(0, len(data), 1 << 18):
                yield data[start : start + (1 << 18)]

        listening = asyncio.ensure_future(listen())
        await asyncio.sleep(0.5)
        await self.ask(CHAT, in_pieces())
        await listening
        self.verify()
        return max(later - earlier for earlier, later in pairwise(arrivals)) * 1000

    async def chain(self, turns):
        """The milliseconds that each turn of one stored chain takes."""
        times, previous = [], None
        for _ in range(turns):
            data = request(RESPONSES, store=True, previous_response_id=previous)
            start = time.perf_counter()
            raw = await self.ask(RESPONSES, data)
            times.append((time.perf_counter() - start) * 1000)
            previous = orjson.loads(raw)["id"]
        self.verify()
        return times
