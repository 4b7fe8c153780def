"""The peak resident memory of one worker with default limits, under each of the worst mixes of requests.

It exits with 1 if a mix passes the chart's memory limit, or does not go as it was meant to. It needs Linux.
"""

import argparse
import asyncio
import re
import resource
import signal
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import uvloop
import yaml

from tests.support.process import status_of, thinkgate
from tools.memory.backend import serving
from tools.memory.clients import Clients
from tools.memory.mixes import MIB, MIXES

CHART_VALUES = Path(__file__).parents[2] / "deploy/helm/thinkgate/values.yaml"
PATIENCE_S = 400


def chart_limit():
    limit = yaml.safe_load(CHART_VALUES.read_text())["resources"]["limits"]["memory"]
    return int(limit[:-2]) * {"Mi": 1, "Gi": 1024}[limit[-2:]]


class Gauge:
    """Follows a process's peak, and kills it past the limit, as a container's runtime would."""

    def __init__(self, process, limit):
        self._process, self._limit = process, limit
        self.peak = 0

    def read(self):
        """The kernel keeps the peak, so none is missed between two readings."""
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text()):
            self.peak = int(found[1]) // 1024
        if self.peak > self._limit:
            self._process.kill()

    async def follow(self):
        while self.peak <= self._limit:
            self.read()
            await asyncio.sleep(0.05)


async def measure(name, options, folder):
    """The peak in MiB, the clients' statuses, and what went wrong, if anything."""
    run, expected, is_narrow = MIXES[name]
    log, fault = folder / "log", None
    async with serving(is_narrow) as backend:
        with thinkgate("--upstream", backend, store=f"sqlite:///{folder}/store.db", log=log) as proxy:
            if options.rlimit:
                resource.prlimit(proxy.pid, resource.RLIMIT_DATA, (options.rlimit * MIB,) * 2)
            clients, gauge = Clients(proxy, is_narrow), Gauge(proxy, options.limit)
            following = asyncio.create_task(gauge.follow())
            try:
                await asyncio.wait_for(run(clients), PATIENCE_S)
            except (OSError, aiohttp.ClientError, psutil.Error) as error:
                fault = f"the mix broke off: {error!r}"
            statuses = clients.statuses()
            is_healthy = await asyncio.to_thread(status_of, f"{proxy.url}/healthz") == 200
            following.cancel()
            gauge.read()
        await clients.close()
    if gauge.peak > options.limit:
        fault = "killed past the limit"
    elif not is_healthy or "Traceback" in log.read_text():
        fault = f"the worker failed: {log.read_text()[-300:]}"
    elif missing := expected - set(statuses):
        fault = fault or f"no client got {sorted(missing)}"
    return gauge.peak, statuses, fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixes", nargs="*", metavar="MIX", help=f"some of: {', '.join(MIXES)}")
    parser.add_argument("--limit", type=int, default=chart_limit(), help="MiB of resident memory")
    parser.add_argument("--rlimit", type=int, help="MiB of RLIMIT_DATA, which counts untouched pages too")
    options = parser.parse_args()
    if unknown := set(options.mixes) - set(MIXES):
        parser.error(f"there is no mix {sorted(unknown)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    faults = 0
    for name in options.mixes or MIXES:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            peak, statuses, fault = uvloop.run(measure(name, options, Path(folder)))
        faults += bool(fault)
        figures = f"{name:26}{peak:6} MiB {time.monotonic() - start:4.0f} s  {dict(statuses)}"
        print(figures, f"FAILED: {fault}" if fault else "", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    raise SystemExit(main())
