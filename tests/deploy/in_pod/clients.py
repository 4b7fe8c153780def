"""Clients, run in a pod as `clients.py TRAFFIC URL HOST ARGUMENTS...`. It prints a count of outcomes."""

import asyncio
import collections
import json
import sys

import aiohttp

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
MEGABYTE = [{"role": role, "content": "word " * 400 + "→"} for role in ("user", "assistant")] * 250
MOST_STEADY_STREAMS = 1200  # five minutes' worth


def source_of(reply):
    """Only thinkgate sets a request id, so this tells its errors from an ingress's."""
    return f"{reply.status} from {'thinkgate' if 'X-Request-Id' in reply.headers else 'elsewhere'}"


def ending_of(path, lines):
    """The text of a stream that completed, or None."""
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    if path == RESPONSES:
        text = "".join(each["delta"] for each in events if each["type"] == "response.output_text.delta")
        return text if events and events[-1]["type"] == "response.completed" else None
    choices = [choice for each in events for choice in each.get("choices", ())]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    return text if "data: [DONE]" in lines and choices[-1]["finish_reason"] == "stop" else None


async def stream(session, number, seconds, history=()):
    path, field = (RESPONSES, "input") if number % 2 else (CHAT, "messages")
    body = {"model": "m", "stream": True, field: [*history, {"role": "user", "content": str(seconds)}]}
    try:
        async with session.post(path, json=body) as reply:
            if reply.status != 200:
                return source_of(reply)
            text = ending_of(path, (await reply.text()).splitlines())
    except (aiohttp.ClientError, TimeoutError) as error:
        return type(error).__name__
    return "completed" if text == "tick " * 10 * seconds else "lost"


async def get(session, path):
    async with session.get(path) as reply:
        return [source_of(reply)]


async def one(session):
    return [await stream(session, 0, 1)]


async def crowd(session, count):
    """Requests of 1 MB, whose replies last long enough for all of them to overlap."""
    return await asyncio.gather(*(stream(session, number, 10, MEGABYTE) for number in range(int(count))))


async def steady(session, seconds):
    """Four new streams a second, until standard input closes."""
    closed, streams = asyncio.create_task(asyncio.to_thread(sys.stdin.read)), []
    while not closed.done() and len(streams) < MOST_STEADY_STREAMS:
        streams.append(asyncio.create_task(stream(session, len(streams), int(seconds))))
        await asyncio.sleep(0.25)
        if len(streams) == 8:
            print("under way", flush=True)
    return await asyncio.gather(*streams)


async def main(traffic, url, host, *arguments):
    # A Service balances connections, so a kept one would stay with a pod that is draining.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    options = {"connector": connector, "headers": {"Host": host}, "timeout": aiohttp.ClientTimeout(90)}
    async with aiohttp.ClientSession(url, **options) as session:
        outcomes = await {"get": get, "one": one, "crowd": crowd, "steady": steady}[traffic](
            session, *arguments
        )
    print(json.dumps(collections.Counter(outcomes)))


asyncio.run(main(*sys.argv[1:]))
