"""A simulated backend for `--demo`. Like some real ones, it ignores budgets and counts no reasoning."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.core.sse import DONE, frame

MODEL = "simulated"

Script = Callable[[Json], tuple[str, str]]  # from a chat request to its reasoning and its answer

_SECONDS_PER_TOKEN = 0.02
_THOUGHT = (
    "I am a simulation, so these thoughts are the same for every prompt. A real model would weigh the "
    "question here, try an answer, doubt it, and try again. It might go on like that for thousands of "
    "tokens, whatever budget it was given, unless something in front of it were counting."
)
_ANSWER = "This is a simulated answer from the thinkgate demo. No model was run."


def invitation(url: str) -> str:
    return f"""
The backend is SIMULATED: no model runs. It takes a budget and then ignores it. thinkgate gives such a
backend 8 more tokens to stop by itself, so it cuts this reply's reasoning at 24:

  curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d '{{"model": "{MODEL}",
    "messages": [{{"role": "user", "content": "Hi"}}], "nvext": {{"max_thinking_tokens": 16}}}}'
"""


def _same_for_every_prompt(body: Json) -> tuple[str, str]:
    return "" if body.get("continue_final_message") else _THOUGHT, _ANSWER


@contextlib.asynccontextmanager
async def running(
    script: Script = _same_for_every_prompt, seconds_per_token: float = _SECONDS_PER_TOKEN
) -> AsyncIterator[str]:
    """Serve on a free loopback port, and give the URL."""
    app = web.Application(client_max_size=0)
    chat = partial(_chat, script, seconds_per_token)
    app.add_routes([web.get("/v1/models", _models), web.post("/v1/chat/completions", chat)])
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _models(_: web.Request) -> web.Response:
    model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "thinkgate-demo"}
    return web.json_response({"object": "list", "data": [model]})


async def _chat(script: Script, seconds_per_token: float, request: web.Request) -> web.StreamResponse:
    body = await request.json()
    texts = dict(zip(("reasoning_content", "content"), script(body), strict=True))
    whole = [(field, word) for field, text in texts.items() for word in _words(text)]
    tokens = whole[: count_at(body, "max_completion_tokens") or count_at(body, "max_tokens")]
    finish = "stop" if tokens == whole else "length"
    prompt = sum(len(_words(str(text))) for message in body["messages"] for text in message.values())
    usage = {"prompt_tokens": prompt, "completion_tokens": len(tokens), "total_tokens": prompt + len(tokens)}
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": int(time.time()), "model": MODEL}

    if not body.get("stream"):
        message = {name: "".join(word for field, word in tokens if field == name) for name, _ in whole}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    def chunk(delta: Json, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return frame({**head, "object": "chat.completion.chunk", "choices": [choice]})

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write(chunk({"role": "assistant"}))
        for field, word in tokens:
            await asyncio.sleep(seconds_per_token)
            await response.write(chunk({field: word}))
        last = frame({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
        await response.write_eof(chunk({}, finish) + last + DONE)
    return response


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)
