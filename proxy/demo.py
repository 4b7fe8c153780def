"""A simulated backend for `--demo`. Like some real ones, it ignores budgets and counts no reasoning.

It answers as llama.cpp does, so that it can be peeked at.
"""

import asyncio
import contextlib
import math
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.core.sse import DONE, frame
from proxy.reasoning.planning.switches import is_thinking_off
from proxy.reasoning.think_tags import THINK

MODEL = "simulated"


@dataclass(frozen=True)
class Mind:
    """What the simulated model makes of one question."""

    thought: str
    answer: str
    needs: float = 0  # the words of thought after which it has the answer, and is sure of it


Script = Callable[[Json], Mind]  # from a chat request

_SECONDS_PER_TOKEN = 0.004
_THOUGHT = (
    "I am a simulation, so these thoughts are the same for every prompt. A real model would weigh the "
    "question here, try an answer, doubt it, and try again. It might go on like that for thousands of "
    "tokens, whatever budget it was given, unless something in front of it were counting."
) + "".join(f"\n\nWait, let me check that once more. Check {n} gives the same answer." for n in range(1, 33))
_ANSWER = "This is a simulated answer from the thinkgate demo. No model was run."
_NO_ANSWER = "The simulated model had too little time, and gives up."
_SURE, _UNSURE = 0.995, 0.5


def invitation(url: str) -> str:
    return f"""
The backend is SIMULATED: no model runs. It takes a budget and then ignores it. thinkgate gives such a
backend 8 more tokens to stop by itself, so it cuts this reply's reasoning at 24:

  curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d '{{"model": "{MODEL}",
    "messages": [{{"role": "user", "content": "Hi"}}], "nvext": {{"max_thinking_tokens": 16}}}}'

To stop the thinking once the model is sure instead, ask for "{MODEL}@think-auto" and leave out "nvext".
"""


def _same_for_every_prompt(body: Json) -> Mind:
    return Mind(_THOUGHT, _ANSWER)


@contextlib.asynccontextmanager
async def running(
    script: Script = _same_for_every_prompt, seconds_per_token: float = _SECONDS_PER_TOKEN
) -> AsyncIterator[str]:
    """Serve on a free loopback port, and give the URL."""
    app = web.Application(client_max_size=0)
    chat = partial(_chat, script, seconds_per_token)
    app.add_routes([web.get("/v1/models", _models), web.post("/v1/chat/completions", chat)])
    app.add_routes([web.post("/apply-template", _render)])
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


async def _render(request: web.Request) -> web.Response:
    body = await request.json()
    finished = body["messages"][: -1 if body.get("continue_final_message") else None]
    turns = "".join(f"<|{each.get('role')}|>{each.get('content')}<|end|>" for each in finished)
    return web.json_response({"prompt": f"{turns}<|assistant|>{_turn_so_far(body)}"})


def _turn_so_far(body: Json) -> str:
    """How the prompt begins the assistant's turn. A thought with no content after it is left open."""
    if not body.get("continue_final_message"):
        return THINK.opening + THINK.closing if is_thinking_off(body) else ""
    last = body["messages"][-1]
    thought, content = last.get("reasoning_content"), str(last.get("content") or "")
    return f"{THINK.opening}\n{thought}{content and THINK.closing}{content}" if thought else content


def _what_follows(mind: Mind, turn: str) -> tuple[str, str]:
    """The reasoning and the answer."""
    if not turn or (turn.startswith(THINK.opening) and THINK.closing not in turn):
        return mind.thought.removeprefix(turn.removeprefix(f"{THINK.opening}\n")), mind.answer
    return "", mind.answer if len(_words(turn)) >= mind.needs else _NO_ANSWER


def _peek(mind: Mind, turn: str) -> Json:
    chance = _SURE if len(_words(turn)) >= mind.needs else _UNSURE
    tokens = {"{": 1, "simulated": chance, "}": 1, THINK.closing: 1}
    logprobs = [{"token": token, "logprob": math.log(each)} for token, each in tokens.items()]
    message = {"role": "assistant", "content": "", "reasoning_content": "{simulated}"}
    return {"index": 0, "message": message, "logprobs": {"content": logprobs}, "finish_reason": "stop"}


async def _chat(script: Script, seconds_per_token: float, request: web.Request) -> web.StreamResponse:
    body = await request.json()
    mind, turn = script(body), _turn_so_far(body)
    if body.get("logprobs") and body.get("continue_final_message") and not body.get("stream"):
        return web.json_response({"object": "chat.completion", "choices": [_peek(mind, turn)]})
    texts = dict(zip(("reasoning_content", "content"), _what_follows(mind, turn), strict=True))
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

    def chunk(delta: Json, generated: int, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        counts = {"timings": {"prompt_n": prompt, "predicted_n": generated}}
        asked = counts if body.get("timings_per_token") else {}
        return frame({**head, "object": "chat.completion.chunk", "choices": [choice], **asked})

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write(chunk({"role": "assistant"}, 0))
        for generated, (field, word) in enumerate(tokens, start=1):
            await asyncio.sleep(seconds_per_token)
            await response.write(chunk({field: word}, generated))
        last = frame({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
        await response.write_eof(chunk({}, len(tokens), finish) + last + DONE)
    return response


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)
