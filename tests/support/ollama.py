"""Ollama's own API: what it sends, and what its clients read."""

import json
from itertools import count
from types import SimpleNamespace

from tests.support.backend import Stream

API_CHAT, GENERATE = "/api/chat", "/api/generate"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

_nanoseconds = count(1, 7919)


def frame(message=None, generates=False, **root):
    """As with Ollama, no two frames have the same time, and the times differ in length."""
    said = {"content": "", **(message or {})}
    if generates:
        text = {"response": said.pop("content"), **said}
    else:
        text = {"message": {"role": "assistant", **said}}
    return {
        "model": "m",
        "created_at": f"2025-06-01T12:00:00.{next(_nanoseconds)}Z",
        **text,
        "done": False,
        **root,
    }


def last_frame(generated, generates=False, **root):
    counts = {"prompt_eval_count": 10, "eval_count": generated, "total_duration": 900, "eval_duration": 500}
    return frame(None, generates, **{"done": True, "done_reason": "stop", **counts, **root})


def line(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def lines_of(messages, generates=False, **last):
    return [
        *(line(frame(each, generates)) for each in messages),
        line(last_frame(len(messages), generates, **last)),
    ]


def streamed(lines):
    return Stream(lines, {"Content-Type": "application/x-ndjson"})


def read(raw):
    """A reply that did not fail, streamed or whole."""
    frames = [json.loads(each) for each in raw.decode().splitlines()]
    assert [each.get("done") for each in frames] == [False] * (len(frames) - 1) + [True], frames[-1]
    parts = [each.get("message") or each | {"content": each["response"]} for each in frames]
    return SimpleNamespace(
        thinking="".join(part.get("thinking", "") for part in parts),
        content="".join(part["content"] for part in parts),
        calls=[call for part in parts for call in part.get("tool_calls", ())],
        frames=frames,
        last=frames[-1],
        report=frames[-1].get("thinkgate", {}),
    )
