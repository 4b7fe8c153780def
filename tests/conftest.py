import os

import pytest
from hypothesis import settings

from proxy.config.settings import Settings
from proxy.server.app import create_app
from proxy.server.gateway import Gateway
from proxy.telemetry.logs import configure_logs
from tests.support.backend import Backend
from tests.support.wire import CHAT, HI, RESPONSES

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")
configure_logs("info", "json")


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("THINKGATE_", "OTEL_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def start_backend(aiohttp_server):
    async def start(*args, port=None, ssl=None, **kwargs):
        backend = Backend(*args, **kwargs)
        backend.server = await aiohttp_server(backend.app, port=port, ssl=ssl)
        backend.url = str(backend.server.make_url(""))
        return backend

    return start


@pytest.fixture
async def backend(start_backend):
    return await start_backend()


@pytest.fixture
def start_proxy(backend, aiohttp_client):
    """A client of a proxy in this process, with `chat` and `respond` for short."""

    async def start(**options):
        source = {} if {"upstream", "upstreams"} & set(options) else {"upstream": backend.url}
        gateway = Gateway(Settings(**{"store": "none", **source, **options}))
        client = await aiohttp_client(create_app(gateway))
        client.gateway = gateway
        client.chat = lambda headers=None, **fields: client.post(
            CHAT, json={"model": "m", "messages": [HI], **fields}, headers=headers
        )
        client.respond = lambda headers=None, **fields: client.post(
            RESPONSES, json={"model": "m", "input": "hi", **fields}, headers=headers
        )
        return client

    return start


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()
