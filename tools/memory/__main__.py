"""The peak resident memory of one worker under `max_memory`, with each of the worst mixes of requests.

It exits with 1 if a mix passes `max_memory`, or does not go as it was meant to. It needs Linux.
"""

import argparse
import asyncio
import resource
import signal
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import uvloop

from tests.support.process import peak_mib, status_of, thinkgate
from tools.memory.backend import serving
from tools.memory.clients import Clients
from tools.memory.mixes import MAX_MEMORY_MIB, MIXES

PATIENCE_S = 400
KILL_AT_MIB = 2 * MAX_MEMORY_MIB  # so that a broken bound cannot take the machine down


async def kill_if_runaway(process):
    while peak_mib(process.pid) < KILL_AT_MIB:
        await asyncio.sleep(0.05)
    process.kill()


async def measure(name, folder):
    """The peak in MiB, the clients' statuses, and what went wrong, if anything."""
    run, expected, is_narrow = MIXES[name]
    log, store, fault = folder / "log", f"sqlite:///{folder}/store.db", None
    async with serving(is_narrow) as backend:
        flags = ("--upstream", backend, "--max-memory", f"{MAX_MEMORY_MIB}MiB")
        with thinkgate(*flags, store=store, log=log) as proxy:
            clients, watching = Clients(proxy, is_narrow), asyncio.create_task(kill_if_runaway(proxy))
            try:
                await asyncio.wait_for(run(clients), PATIENCE_S)
            except (OSError, aiohttp.ClientError, psutil.Error) as error:
                fault = f"the mix broke off: {error!r}"
            statuses = clients.statuses()
            peak = KILL_AT_MIB if watching.done() else peak_mib(proxy.pid)
            watching.cancel()
            await clients.close()
            is_healthy = await asyncio.to_thread(status_of, f"{proxy.url}/healthz") == 200
    if peak > MAX_MEMORY_MIB:
        fault = "it passed max_memory"
    elif not is_healthy or "Traceback" in log.read_text():
        fault = f"the worker failed: {log.read_text()[-300:]}"
    elif missing := expected - set(statuses):
        fault = fault or f"no client got {sorted(missing)}"
    return peak, statuses, fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixes", nargs="*", metavar="MIX", help=f"some of: {', '.join(MIXES)}")
    options = parser.parse_args()
    if unknown := set(options.mixes) - set(MIXES):
        parser.error(f"there is no mix {sorted(unknown)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    faults = 0
    for name in options.mixes or MIXES:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            peak, statuses, fault = uvloop.run(measure(name, Path(folder)))
        faults += bool(fault)
        figures = f"{name:26}{peak:6} MiB {time.monotonic() - start:4.0f} s  {dict(statuses)}"
        print(figures, f"FAILED: {fault}" if fault else "", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    raise SystemExit(main())
