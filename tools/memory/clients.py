"""Clients that send a request and never read the reply, so that thinkgate has to go on holding it."""

import asyncio
import contextlib
import socket
import time
from collections import Counter

import aiohttp
import psutil

from tools.memory.backend import narrow

_QUIET_S = 0.3


def head(path, length, method="POST", **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"{method} {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n{''.join(lines)}\r\n".encode()


def post(path, body, reply="silence", **headers):
    """The pieces of a request. The backend explains `reply`."""
    return head(path, len(body), X_Reply=reply, Content_Type="application/json", **headers), body


def on_socket(message, missing=0):
    """A WebSocket handshake and one text message, of which the last `missing` bytes never come."""
    key = {"Sec_WebSocket_Version": 13, "Sec_WebSocket_Key": "A" * 22 + "=="}
    upgrade = head("/v1/responses", 0, "GET", Upgrade="websocket", Connection="upgrade", **key)
    return upgrade, b"\x81\xff" + (len(message) + missing).to_bytes(8) + bytes(4), message


class Clients:
    def __init__(self, proxy, is_narrow):
        self._is_narrow = is_narrow
        self.url, self._process = proxy.url, psutil.Process(proxy.pid)
        self._address = ("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        self._sockets, self._sending = [], []

    async def send(self, pieces, count=1):
        """Send a request on each of `count` new connections, and wait until thinkgate has nothing to do."""
        loop = asyncio.get_running_loop()
        for _ in range(count):
            client = socket.socket()
            self._sockets.append(client)
            client.setblocking(False)
            if self._is_narrow:
                narrow(client)
            await loop.sock_connect(client, self._address)
            self._sending.append(loop.create_task(_send_all(client, pieces)))
        await self._settle()

    async def fill(self, pieces, step=1, most=40):
        """Send a request again and again, until thinkgate refuses one or `most` have gone."""
        for _ in range(most // step):
            await self.send(pieces, step)
            if _status(self._sockets[-1]) not in ("200", "101", "waiting"):
                return

    async def answered(self, path, body, reply="finished"):
        """Send a request as an ordinary client does, and return the reply."""
        headers = {"X-Reply": reply}
        async with aiohttp.request("POST", self.url + path, data=body, headers=headers) as response:
            response.raise_for_status()
            return await response.json()

    def statuses(self):
        return Counter(map(_status, self._sockets))

    async def close(self):
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        for client in self._sockets:
            client.close()

    async def _settle(self):
        """Both thinkgate and this process, which holds the backend, must be idle."""
        before = -1.0
        while (now := sum(self._process.cpu_times()[:2]) + time.process_time()) - before > _QUIET_S / 20 or (
            any(thread.status() in ("running", "disk-sleep") for thread in self._threads())
        ):
            before = now
            await asyncio.sleep(_QUIET_S)

    def _threads(self):
        return [psutil.Process(thread.id) for thread in self._process.threads()]


async def _send_all(client, pieces):
    with contextlib.suppress(OSError):  # thinkgate may refuse and hang up before the end
        for piece in pieces:
            await asyncio.get_running_loop().sock_sendall(client, piece)


def _status(client):
    try:
        return client.recv(12, socket.MSG_PEEK)[9:].decode() or "closed"
    except BlockingIOError:
        return "waiting"
    except OSError:
        return "closed"
