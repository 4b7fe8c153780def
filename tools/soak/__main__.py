"""A bounded soak on loopback, then a rolling restart behind nginx. A fault makes it exit with 1."""

import argparse
import asyncio
import contextlib
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from tests.support.backend import Backend, Stream
from tests.support.nginx import nginx
from tests.support.process import free_port, thinkgate
from tests.support.wire import CHAT, RESPONSES, stream_of
from tools.soak.chaos import ANSWER, BEHAVIOURS, THOUGHT, ask, misbehave

CLIENTS = 64
MOST_GROWTH = 1.1
TRY_THE_OTHER = "proxy_next_upstream error http_503 non_idempotent;"


@contextlib.asynccontextmanager
async def serving(script):
    backend = Backend()

    def forgetful(body):
        backend.seen.clear()
        backend.requests.clear()
        return script(body)

    backend.script = forgetful
    runner = web.AppRunner(backend.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def soak(total, folder):
    chance, tally, memory = random.Random(0), Counter(), []
    prompts = chance.choices(list(BEHAVIOURS), [weight for weight, *_ in BEHAVIOURS.values()], k=total)
    jobs = enumerate((prompt, chance.choice([CHAT, RESPONSES]), chance.random() < 0.8) for prompt in prompts)

    async def client(session):
        for number, (prompt, path, stream) in jobs:
            ending = await ask(session, proxy.url, prompt, path, stream)
            tally["untrue" if ending != BEHAVIOURS[prompt][1] else ending or "left"] += 1
            if (number + 1) % (total // 10) == 0:
                memory.append(round(process.memory_info().rss / 2**20, 1))

    async with serving(misbehave) as url:
        flags = ("--upstream", url, "--idle-timeout", 3, "--heartbeat", 1)
        with thinkgate(*flags, store=f"sqlite:///{folder}/soak.db", log=folder / "soak.log") as proxy:
            process = psutil.Process(proxy.pid)
            before, start = await settled_descriptors(process), time.monotonic()
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
            seconds, after = time.monotonic() - start, await settled_descriptors(process)
    tracebacks = (folder / "soak.log").read_text().count("Traceback")
    print(f"{total} requests in {seconds:.0f} s: {dict(tally)}")
    print(
        f"tracebacks: {tracebacks}; descriptors: {before} before, {after} after; MB at each tenth: {memory}"
    )
    return not (tally["untrue"] or tracebacks or after > before or memory[-1] > memory[1] * MOST_GROWTH)


async def settled_descriptors(process):
    await asyncio.sleep(9)  # until idle connections to the backend are closed
    return process.num_fds()


class Pause:
    async def wait(self):
        await asyncio.sleep(0.05)


async def rolling_restart(rounds, folder):
    tally, exits, done = Counter(), [], asyncio.Event()
    paced = Stream([step for frame in stream_of(THOUGHT + ANSWER) for step in (frame, Pause())])
    ports = [free_port(), free_port()]

    async def client(session, path):
        while not done.is_set():
            try:
                tally[await ask(session, front, "fine", path, True)] += 1
            except (aiohttp.ClientError, AssertionError, ValueError):
                tally["lost"] += 1

    async with serving(lambda _: paced) as url, contextlib.AsyncExitStack() as stack:

        async def start(port):
            instance = thinkgate("--upstream", url, port=port, store=f"sqlite:///{folder}/rolling.db")
            return await asyncio.to_thread(stack.enter_context, instance)

        instances = {port: await start(port) for port in ports}
        front = stack.enter_context(nginx(free_port(), ports, TRY_THE_OTHER))
        session = await stack.enter_async_context(aiohttp.ClientSession())
        clients = asyncio.gather(*(client(session, (CHAT, RESPONSES)[n % 2]) for n in range(CLIENTS)))
        for port in ports * rounds:
            await asyncio.sleep(2)
            instances[port].terminate()
            exits.append(await asyncio.to_thread(instances[port].wait, 30))
            instances[port] = await start(port)
        done.set()
        await clients
    print(f"{len(exits)} restarts, exit statuses {set(exits)}, streams: {dict(tally)}")
    return set(tally) == {"completed"} and set(exits) == {0}


async def main(options):
    with tempfile.TemporaryDirectory() as folder:
        async with asyncio.timeout(3600):
            return all([await soak(options.requests, Path(folder)), await rolling_restart(3, Path(folder))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    raise SystemExit(0 if uvloop.run(main(parser.parse_args())) else 1)
