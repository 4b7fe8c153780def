"""A client that plays its part in each behaviour, and says what ending it saw."""

import asyncio
import gzip
import socket
import time
from typing import NamedTuple

import aiohttp
import orjson

from tests.support.wire import CHAT, RESPONSES, TERMINAL
from tools.memory.backend import narrow
from tools.soak import endings
from tools.soak.behaviours import BEHAVIOURS, BUDGET, HEARTBEAT_S

MESSAGES, SOCKET = "/v1/messages", "socket"

_READERS = {CHAT: endings.of_chat, RESPONSES: endings.of_responses, MESSAGES: endings.of_messages}
_STALLED_READERS = ("is-read-late", "is-never-read")
_BUDGETS = {"overthinks": BUDGET, "bad-budget": "lots"}
_PATIENCE_S = 60


class Job(NamedTuple):
    number: int
    name: str
    route: str
    streams: bool = True

    @classmethod
    def drawn(cls, number, name, routes, chance):
        if name == "is-interrupted":
            return cls(number, name, SOCKET)
        if name in _STALLED_READERS:
            return cls(number, name, chance.choice([route for route in routes if route != SOCKET]))
        (route,) = chance.choices(routes, [3 if route == CHAT else 1 for route in routes])
        return cls(number, name, route, chance.random() < 0.7)

    @property
    def prompt(self):
        """A large one has 0.1 to 2 MB."""
        return f"{self.number}" + "x" * (100_000 * (1 + self.number % 20) if self.name == "large" else 0)

    def body(self):
        body = {"model": self.name, "stream": self.streams}
        said = [{"role": "user", "content": self.prompt}]
        if self.route in (RESPONSES, SOCKET):
            body |= {"input": said, "store": self.number % 2 == 0}
        else:
            body |= {"messages": said, "max_tokens": 1000}
        return body | ({"thinking_budget": _BUDGETS[self.name]} if self.name in _BUDGETS else {})


def _narrow_socket(address):
    narrow(sock := socket.socket(*address[:3]))
    return sock


class Client:
    """It sends one request at a time, and keeps its connection and its WebSocket between them."""

    def __init__(self, url, backend):
        self._url, self._backend = url, backend
        self._session = aiohttp.ClientSession(url)
        self._socket = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._close_socket()
        await self._session.close()

    async def fault_in(self, job):
        """What was wrong with the reply, or None if it had the true ending and the whole text."""
        behaviour, start = BEHAVIOURS[job.name], time.monotonic()
        try:
            async with asyncio.timeout(_PATIENCE_S):
                ending, text = await (self._take_turn(job) if job.route == SOCKET else self._ask(job))
        except Exception as error:
            await self._close_socket()
            return f"{job}: {error!r:.600}"
        # Once a heartbeat has begun the stream, a backend's refusal can only be told as a failure.
        is_late = (job.streams or job.route == SOCKET) and time.monotonic() - start > HEARTBEAT_S
        if is_late and job.name.startswith("backend-") and ending == "failed":
            return None
        if ending != behaviour.ending:
            return f"{job}: the ending was {ending}"
        if ending in ("completed", "incomplete") and text != behaviour.answer:
            return f"{job}: the text was {text!r:.200}"
        return None

    async def _ask(self, job):
        if job.name in _STALLED_READERS:
            return await self._stall(job)
        if job.name != "is-left":
            async with await _post(self._session, job) as reply:
                return await _ending_of(reply, job)
        serving = self._backend.task_serving(job.prompt)
        asking = asyncio.create_task(_post(self._session, job))
        try:
            task = await serving
            if job.streams:
                (await asking).close()
        finally:
            asking.cancel()
        await asyncio.wait([task])
        return "left", None

    async def _stall(self, job):
        serving = self._backend.task_serving(job.prompt)
        connector = aiohttp.TCPConnector(socket_factory=_narrow_socket)
        async with aiohttp.ClientSession(self._url, connector=connector, read_bufsize=1024) as session:
            reply = await _post(session, job)
            await (asyncio.sleep(0.5) if job.name == "is-read-late" else asyncio.wait([await serving]))
            try:
                return await _ending_of(reply, job)
            except aiohttp.ClientPayloadError:
                return "dropped", None

    async def _take_turn(self, job):
        self._socket = ws = self._socket or await self._session.ws_connect(RESPONSES)
        serving = self._backend.task_serving(job.prompt) if job.name.startswith("is-") else None
        await ws.send_str(orjson.dumps({"type": "response.create", **job.body()}).decode())
        events = [await ws.receive_json(loads=orjson.loads)]
        if job.name == "is-left":
            await self._close_socket()
            await asyncio.wait([await serving])
            return "left", None
        if job.name == "is-interrupted":
            await ws.send_json({"type": "response.interrupt", "response_id": events[0]["response"]["id"]})
            await asyncio.wait([await serving])
        while events[-1]["type"] not in TERMINAL and events[0]["type"] != "error":
            events.append(await ws.receive_json(loads=orjson.loads))
        return endings.of_socket(events)

    async def _close_socket(self):
        if ws := self._socket:
            self._socket = None
            await ws.close()


async def _post(session, job):
    data = orjson.dumps(job.body())
    headers = {"Content-Type": "application/json", "X-Thinkgate-Terminal-Event": "true"}
    if job.name == "large" and job.number % 3 == 0:
        data, headers["Content-Encoding"] = gzip.compress(data, 1), "gzip"
    return await session.post(job.route, data=data, headers=headers)


async def _ending_of(reply, job):
    raw = await reply.read()
    if reply.status != 200:
        return endings.of_error(reply.status, orjson.loads(raw))
    return _READERS[job.route](raw, job.streams)
