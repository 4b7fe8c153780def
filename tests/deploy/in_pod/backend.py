"""A stand-in for a model server, run in a pod as `backend.py HOST`. It streams ten tokens a second."""

import asyncio
import json
import os
import signal
import sys

from aiohttp import web


def frame(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


async def models(_):
    return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})


async def chat(request):
    """The last message is the number of seconds that the reply takes."""
    seconds = int(json.loads(await request.content.read())["messages"][-1]["content"])
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(10 * seconds):
        await response.write(frame({"content": "tick "}))
        await asyncio.sleep(0.1)
    await response.write_eof(frame({}, "stop") + b"data: [DONE]\n\n")
    return response


# It does not drain, so stopping it before thinkgate loses streams.
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
app = web.Application()
app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", chat)])
web.run_app(app, host=sys.argv[1], port=8000, handle_signals=False)
