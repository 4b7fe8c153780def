"""Many requests to one worker. Every ending must be the true one, and nothing may pile up."""

import asyncio
import os
import random
import time
from collections import Counter

import orjson
import psutil

from tests.support.process import peak_mib, thinkgate
from tools.soak.backend import serving
from tools.soak.behaviours import BEHAVIOURS, HEARTBEAT_S
from tools.soak.client import SOCKET, Client, Job

CLIENTS = 64
ROUNDS = 20
MOST_DRIFT_MB = 2
MAX_MEMORY_MIB = 256

_FLAGS = ("--idle-timeout", 6, "--heartbeat", HEARTBEAT_S, "--max-memory", f"{MAX_MEMORY_MIB}MiB")
_SETTINGS = {"THINKGATE_CLIENT_TIMEOUT": "4", "THINKGATE_STORE_MAX_BYTES": "50000000"}
_UNTIL_IDLE_CONNECTIONS_CLOSE_S = 9


async def endure(total, minutes, routes, folder):
    """The targets that were missed."""
    chance, sent, faults, memory = random.Random(0), Counter(), [], []
    names = [name for name in BEHAVIOURS if SOCKET in routes or name != "is-interrupted"]
    drawn = chance.choices(names, [BEHAVIOURS[name].weight for name in names], k=total)

    async def work(jobs):
        async with Client(proxy.url, backend) as client:
            for job in jobs:
                if time.monotonic() - start > minutes * 60:
                    return
                sent[job.name] += 1
                if fault := await client.fault_in(job):
                    faults.append(fault)
                    if len(faults) <= 3:
                        print(f"  {fault}", flush=True)

    log, store = folder / "soak.log", f"sqlite:///{folder}/soak.db"
    async with serving() as backend:
        with thinkgate(
            "--upstream", backend.url, *_FLAGS, store=store, log=log, env=os.environ | _SETTINGS
        ) as proxy:
            process = psutil.Process(proxy.pid)
            before, start = await _descriptors(process), time.monotonic()
            for part in range(ROUNDS):
                numbers = range(total * part // ROUNDS, total * (part + 1) // ROUNDS)
                jobs = iter([Job.drawn(number, drawn[number], routes, chance) for number in numbers])
                await asyncio.gather(*(work(jobs) for _ in range(CLIENTS)))
                # With nothing running, the figure does not depend on which requests happen to be open.
                await asyncio.sleep(1.5)
                memory.append(process.memory_info().rss / 1e6)
                print(f"  {sent.total()} requests, {len(faults)} faults, {memory[-1]:.1f} MB", flush=True)
                if sent.total() < numbers.stop:
                    break
            seconds, after = time.monotonic() - start, await _descriptors(process)
            peak = peak_mib(proxy.pid)

    endings = Counter(BEHAVIOURS[name].ending for name in sent.elements())
    last_half = memory[(len(memory) - 1) // 2 :]
    drift = max(last_half) - min(last_half)
    print(f"{sent.total()} requests in {seconds:.0f} s, {len(faults)} with a fault.")
    print(f"True endings: {dict(endings)}")
    print(f"Memory in the last half: {min(last_half):.1f} to {max(last_half):.1f} MB. Its peak: {peak} MiB.")
    print(f"Descriptors: {before} before, {after} after.")
    if sent.total() < total:
        faults.insert(0, f"the time ran out before {total} requests")
    if drift > MOST_DRIFT_MB:
        faults.insert(0, f"memory moved by {drift:.1f} MB in the last half")
    if peak > MAX_MEMORY_MIB:
        faults.insert(0, f"memory passed max_memory, at {peak} MiB")
    if after > before:
        faults.insert(0, f"{after - before} descriptors stayed open")
    return [*_faults_in_log(log, sent), *faults]


async def _descriptors(process):
    await asyncio.sleep(_UNTIL_IDLE_CONNECTIONS_CLOSE_S)
    return process.num_fds()


def _faults_in_log(log, sent):
    """Each request must have one line, and that must have the true status too."""
    logged, errors = Counter(), []
    with log.open("rb") as lines:
        for line in lines:
            entry = orjson.loads(line) if line.startswith(b"{") else {"level": "error"}
            if entry["level"] == "error":
                errors.append(f"the log has {line[-600:]!r}")
            elif entry["event"] == "request" and entry.get("model"):
                logged[entry["model"], entry.get("status")] += 1
    true = Counter({(name, BEHAVIOURS[name].logged): count for name, count in sent.items()})
    if logged != true:
        errors.insert(0, f"the log lacks {dict(true - logged)}, and has {dict(logged - true)} besides")
    return errors
