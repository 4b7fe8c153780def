"""A backend that misbehaves as its prompt says, and a client that knows what ending is true."""

import json

import aiohttp

from tests.support.backend import RESET, Stream, forever
from tests.support.wire import (
    CHAT,
    DONE,
    RESPONSES,
    chunk,
    events_in,
    final_response,
    joined,
    output_text,
    sse,
    stream_of,
    tokens,
)

THOUGHT, ANSWER = tokens("reasoning", 6), tokens("content", 6, "a")
START = [chunk(delta) for delta in THOUGHT + ANSWER[:2]]
WHOLE_ANSWER = "".join(delta["content"] for delta in ANSWER)

# Each behaviour's weight, its true ending, and what the backend sends.
BEHAVIOURS = {
    "fine": (55, "completed", lambda: stream_of(THOUGHT + ANSWER)),
    "overthinks": (10, "completed", lambda: [*map(chunk, tokens("reasoning", 30)), forever()]),
    "capped": (8, "incomplete", lambda: stream_of(THOUGHT + ANSWER, "length")),
    "resets": (5, "failed", lambda: [*START, RESET]),
    "stops": (4, "failed", lambda: START),
    "garbles": (5, "failed", lambda: [*START, b'data: {"choices": [{\n\n', chunk(finish="stop"), DONE]),
    "errs": (4, "failed", lambda: [*START, sse({"error": {"message": "out of memory"}}), DONE]),
    "stalls": (1, "failed", lambda: [*START, forever()]),
    "is left": (8, None, lambda: [*START, forever()]),
}


def misbehave(body):
    if body["messages"][-1]["role"] == "assistant":
        return Stream(stream_of(ANSWER))
    return Stream(BEHAVIOURS[body["messages"][0]["content"]][2]())


async def ask(session, url, prompt, path, stream):
    """The reply's one ending, once its shape has been checked. None if the client left."""
    conversation = {"input" if path == RESPONSES else "messages": [{"role": "user", "content": prompt}]}
    body = {"model": "m", "stream": stream, **conversation} | (
        {"thinking_budget": 8} if prompt == "overthinks" else {}
    )
    options = {"json": body, "headers": {"X-Thinkgate-Terminal-Event": "true"}}
    if prompt == "is left":
        try:
            async with session.post(url + path, timeout=aiohttp.ClientTimeout(0.2), **options) as reply:
                await reply.content.readany()
        except TimeoutError:
            pass
        return None

    async with session.post(url + path, **options) as reply:
        raw = await reply.read()
    if reply.status != 200:
        assert reply.status in (502, 504) and json.loads(raw)["error"]["message"], raw
        return "failed"
    status, text = _read(raw, path, stream)
    assert status == "failed" or text == WHOLE_ANSWER, raw
    return status


def _read(raw, path, stream):
    if stream:
        assert raw.endswith(DONE) and raw.count(DONE) == 1, raw
    if path != CHAT:
        response = final_response(events_in(raw)) if stream else json.loads(raw)
        return response["status"], output_text(response)
    if stream:
        events = events_in(raw)
        (terminal,) = (event for event in events if "response" in event)
        return terminal["response"]["status"], joined(events, "content")
    (choice,) = json.loads(raw)["choices"]
    return {"stop": "completed", "length": "incomplete"}[choice["finish_reason"]], choice["message"][
        "content"
    ]
