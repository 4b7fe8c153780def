"""What an operator reads of a proxy in this process, and a model whose replies a test can hold open."""

import asyncio
import contextlib
import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.backend import Stream, forever
from tests.support.wire import chunk, completion, stream_of, usage


def as_key(name):
    return {"Authorization": f"Bearer sk-{name}"}


def keys(*names, **options):
    return {name: {"key": f"sk-{name}", **options} for name in names}


def thinks(body):
    """It reasons for `seed` tokens whatever its budget, and for the `user` "stall" it never answers."""
    count = 0 if body["messages"][-1]["role"] == "assistant" else body.get("seed", 0)
    thought, counts = [{"reasoning": " hm"}] * count, usage(10, count + 1, count)
    if body.get("user") == "stall":
        return Stream([*map(chunk, thought), chunk({"reasoning": " omega"}), forever()])
    if body.get("stream"):
        return Stream(stream_of([*thought, {"content": "ok"}], counts=counts))
    return completion({"reasoning": " hm" * count, "content": "ok"}, counts=counts)


async def eventually(read, expected=True):
    for _ in range(1000):
        value = read()
        if (value := await value if asyncio.iscoroutine(value) else value) == expected:
            return
        await asyncio.sleep(0.01)
    assert value == expected


@contextlib.asynccontextmanager
async def stalled(proxy, headers=None, **fields):
    """A stream that is still thinking. Its client leaves when the block ends."""
    reply = await proxy.chat(headers, stream=True, user="stall", **fields)
    assert reply.status == 200
    await reply.content.readuntil(b"omega")
    before = len(proxy.gateway.register.running)
    try:
        yield
    finally:
        reply.close()
    await eventually(lambda: len(proxy.gateway.register.running) < before)


async def request_lines(proxy, capsys):
    await eventually(lambda: proxy.gateway.drain.in_flight, 0)
    proxy.gateway.reporter.flush()
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    return [line for line in lines if line["event"] == "request"]


def sum_of(exposition, name, **labels):
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())


async def metric(proxy, name, **labels):
    await eventually(lambda: proxy.gateway.drain.in_flight, 0)
    proxy.gateway.reporter.flush()
    return sum_of(proxy.gateway.metrics.exposition({}).decode(), name, **labels)


async def budget_of(proxy, headers=None, **fields):
    """A request's budget, and why it was lowered."""
    reply = await proxy.chat(headers, **fields)
    assert reply.status == 200
    report = (await reply.json()).get("thinkgate", {})
    return report.get("budget"), report.get("budget_lowered")
