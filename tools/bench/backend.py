"""A synthetic backend: `python -m tools.bench.backend PORT`.

A prompt that holds `tokens=N,ms=M` gets N tokens, one write every M milliseconds as an engine would
send them. The first half is reasoning. Like vLLM, it puts a running count in every frame when asked to,
and goes on from an unfinished assistant message. It ignores budgets, and is too busy for probes.
It also streams Ollama's /api/chat, where every frame has a time of its own.
"""

import asyncio
import contextlib
import re
import sys
from functools import cache

import orjson
import uvloop
from aiohttp import web

from tests.support.ollama import API_CHAT, lines_of

ORDER = re.compile(rb"tokens=(\d+),ms=(\d+)")
HEAD = {"id": "chatcmpl-0123456789abcdef", "created": 1_800_000_000, "model": "bench"}


def words(count):
    return [f" word{number}" for number in range(count)]


def usage(count, reasoning):
    details = {"completion_tokens_details": {"reasoning_tokens": reasoning}}
    return {"prompt_tokens": 20, "completion_tokens": count, "total_tokens": count + 20, **details}


@cache
def frames(count, running_usage, continues):
    def event(choices, **more):
        return b"data: %b\n\n" % orjson.dumps(
            {**HEAD, "object": "chat.completion.chunk", "choices": choices, **more}
        )

    def chunk(delta, so_far, finish=None):
        running = {"usage": usage(so_far, min(so_far, count // 2))} if running_usage else {}
        return event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}], **running)

    fields = ["reasoning_content"] * (count // 2) + ["content"] * (count - count // 2)
    tokens = [chunk({fields[at]: word}, at + 1) for at, word in enumerate(words(count))]
    if continues:
        tokens = tokens[count // 2 :]
    last = chunk({}, count, "stop") + event([], usage=usage(count, count // 2)) + b"data: [DONE]\n\n"
    return [chunk({"role": "assistant", "content": ""}, 0), *tokens, last]


@cache
def lines(count):
    keys = ["thinking"] * (count // 2) + ["content"] * (count - count // 2)
    return lines_of([{key: word} for key, word in zip(keys, words(count), strict=True)])


@cache
def whole(count):
    said = words(count)
    message = {"reasoning_content": "".join(said[: count // 2]), "content": "".join(said[count // 2 :])}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return orjson.dumps(
        {**HEAD, "object": "chat.completion", "choices": [choice], "usage": usage(count, count // 2)}
    )


async def chat(request):
    raw = await request.read()
    if "X-Thinkgate-Probe" in request.headers:
        return web.Response(status=503)
    order = ORDER.search(raw)
    count, milliseconds = map(int, order.groups()) if order else (2, 0)
    # The benchmark's large requests never stream, and parsing them here would take the proxy's time.
    body = orjson.loads(raw) if len(raw) < 100_000 else {}
    if not body.get("stream"):
        return web.Response(body=whole(count), content_type="application/json")
    running_usage = "continuous_usage_stats" in (body.get("stream_options") or {})
    *steps, last = frames(count, running_usage, body["messages"][-1]["role"] == "assistant")
    return await paced(request, "text/event-stream", steps, last, milliseconds)


async def ollama_chat(request):
    if "X-Thinkgate-Probe" in request.headers:
        return web.Response(status=503)
    count, milliseconds = map(int, ORDER.search(await request.read()).groups())
    *steps, last = lines(count)
    return await paced(request, "application/x-ndjson", steps, last, milliseconds)


async def paced(request, content_type, steps, last, milliseconds):
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):  # a cut hangs up
        for step in steps if milliseconds else [b"".join(steps)]:
            await response.write(step)
            await asyncio.sleep(milliseconds / 1000)
        await response.write_eof(last)
    return response


async def tokenize(request):
    prompt = orjson.loads(await request.read()).get("prompt")
    return web.json_response({"count": len(prompt.split())}) if prompt else web.Response(status=404)


async def models(_):
    return web.json_response(
        {"object": "list", "data": [{"id": "bench", "object": "model", "owned_by": "vllm"}]}
    )


if __name__ == "__main__":
    app = web.Application(client_max_size=0)
    app.add_routes(
        [
            web.post("/v1/chat/completions", chat),
            web.post(API_CHAT, ollama_chat),
            web.post("/tokenize", tokenize),
            web.get("/{path:.*}", models),
        ]
    )
    options = {"host": "127.0.0.1", "port": int(sys.argv[1]), "backlog": 8192, "access_log": None}
    web.run_app(app, loop=uvloop.new_event_loop(), **options)
