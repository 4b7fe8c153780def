"""A headless Chromium, driven over its own DevTools protocol."""

import contextlib
import os
import shutil
from itertools import count

import aiohttp
import pytest

from tests.support.process import started, wait_until

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-port=0"),
)


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()

    async def call(self, method, **params):
        await self._socket.send_json({"id": (asked := next(self._ids)), "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=30)).get("id") != asked:
            pass
        return message.get("result", {})

    async def value(self, expression):
        """None if it throws, as it does while the page loads."""
        result = await self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return result.get("result", {}).get("value")


@contextlib.asynccontextmanager
async def browser(profile):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed, so the page is not tested in a browser")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with started([program, *_FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"]):
        ports = profile / "DevToolsActivePort"
        wait_until(lambda: ports.exists() and "\n" in ports.read_text(), "Chromium")
        async with aiohttp.ClientSession() as session:
            made = await session.put(f"http://127.0.0.1:{ports.read_text().split()[0]}/json/new")
            async with session.ws_connect((await made.json())["webSocketDebuggerUrl"]) as socket:
                yield Tab(socket)
