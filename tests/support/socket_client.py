"""A client of the Responses WebSocket, for tests."""

import asyncio

import aiohttp

from tests.support.wire import RESPONSES

ENDS = ("response.completed", "response.incomplete", "response.failed", "error")


class Client:
    def __init__(self, ws):
        self.ws = ws

    async def send(self, **fields):
        await self.ws.send_json({"type": "response.create", "model": "m", "input": "hi", **fields})

    async def read(self, until=ENDS):
        events = [await self.ws.receive_json(timeout=10)]
        while events[-1]["type"] not in (*until, *ENDS):
            events.append(await self.ws.receive_json(timeout=10))
        return events

    async def last(self, **fields):
        await self.send(**fields)
        return (await self.read())[-1]

    async def turn(self, **fields):
        return (await self.last(**fields))["response"]

    async def refused(self, **fields):
        event = await self.last(**fields)
        return event["status"], event["error"]["code"]

    async def close_code(self):
        message = await self.ws.receive(timeout=10)
        assert message.type is aiohttp.WSMsgType.CLOSE
        return message.data


async def connect(proxy, **options):
    return Client(await proxy.ws_connect(RESPONSES, max_msg_size=0, **options))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)
