"""Reloads and restarts under load. Neither may lose a stream."""

import asyncio
import contextlib
import itertools
import signal

import aiohttp
import psutil
import yaml

from tests.support.nginx import nginx
from tests.support.process import free_port, thinkgate
from tools.soak.backend import serving
from tools.soak.client import SOCKET, Client, Job
from tools.soak.endurance import CLIENTS

RELOADS, RESTARTS = 20, 6

_PACE_S = 0.2
_TRY_THE_OTHER = "proxy_next_upstream error http_503 non_idempotent;"


@contextlib.asynccontextmanager
async def _under_load(url, backend, routes, faults):
    """Keep slow streams running. Half are cut, so that a second call meets the disruption too."""
    done, numbers = asyncio.Event(), itertools.count()

    async def work(route):
        async with Client(url, backend) as client:
            while not done.is_set():
                number = next(numbers)
                if fault := await client.fault_in(Job(number, ("paced", "overthinks")[number % 2], route)):
                    faults.append(fault)

    working = asyncio.gather(*(work(routes[n % len(routes)]) for n in range(CLIENTS)))
    try:
        yield
    finally:
        done.set()
        await working
    print(f"  {next(numbers)} streams, {len(faults)} faults")


async def reload(routes, folder):
    """The targets that were missed."""
    config, log, faults = folder / "reload.yaml", folder / "reload.log", []

    def configure(version):
        settings = {"upstream": backend.url, "workers": 2, "aliases": {f"v{version}": {"model": "m"}}}
        config.write_text(yaml.safe_dump(settings))

    print(f"{RELOADS} reloads of two workers:")
    async with serving(_PACE_S) as backend:
        configure(0)
        with thinkgate("--config", config, store=f"sqlite:///{folder}/reload.db", log=log) as proxy:
            async with _under_load(proxy.url, backend, routes, faults):
                await asyncio.sleep(2)
                workers = psutil.Process(proxy.pid).children()
                for version in range(1, RELOADS + 1):
                    configure(version)
                    proxy.send_signal(signal.SIGHUP)
                    if not await _is_listed_everywhere(proxy.url, f"v{version}"):
                        faults.append(f"reload {version} did not reach every worker")
                    await asyncio.sleep(0.5)
            if len(workers) != 2 or set(psutil.Process(proxy.pid).children()) != set(workers):
                faults.append("the two workers did not last")
    errors = [line[-600:] for line in log.read_text().splitlines() if '"level":"error"' in line]
    return faults + errors


async def _is_listed_everywhere(url, alias):
    """Each new connection may go to either worker, so many in a row must show the alias."""
    in_a_row = 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(15):
            while in_a_row < 20:
                async with aiohttp.request("GET", f"{url}/v1/models") as reply:
                    is_listed = any(model["id"] == alias for model in (await reply.json())["data"])
                in_a_row = in_a_row + 1 if is_listed else 0
                await asyncio.sleep(0.01)
    return in_a_row == 20


async def restart(routes, folder):
    """The targets that were missed. A restart closes idle WebSockets by design, so none is used here."""
    ports, faults = [free_port(), free_port()], []
    print(f"{RESTARTS} restarts of two instances behind nginx:")
    async with serving(_PACE_S) as backend, contextlib.AsyncExitStack() as stack:

        async def start(port):
            instance = thinkgate("--upstream", backend.url, port=port, store=f"sqlite:///{folder}/restart.db")
            return await asyncio.to_thread(stack.enter_context, instance)

        instances = {port: await start(port) for port in ports}
        front = stack.enter_context(nginx(free_port(), ports, _TRY_THE_OTHER))
        async with _under_load(front, backend, [route for route in routes if route != SOCKET], faults):
            for port in ports * (RESTARTS // 2):
                await asyncio.sleep(2)
                instances[port].terminate()
                if status := await asyncio.to_thread(instances[port].wait, 30):
                    faults.append(f"an instance exited with {status}")
                instances[port] = await start(port)
    return faults
