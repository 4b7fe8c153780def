"""Building what a backend sends, and reading what a client gets."""

import json

CHAT, RESPONSES, BATCH = "/v1/chat/completions", "/v1/responses", "/v1/chat/completions/batch"
DONE = b"data: [DONE]\n\n"
HI = {"role": "user", "content": "hi"}
TOOL = {"type": "function", "name": "f", "parameters": {"type": "object", "properties": {}}}
TERMINAL = ("response.completed", "response.incomplete", "response.failed")


def sse(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def chunk(delta=None, finish=None, *, index=0, reply_id="cmpl-1", **root):
    choices = [{"index": index, "delta": delta or {}, "finish_reason": finish}]
    return sse(
        {
            "id": reply_id,
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": choices,
            **root,
        }
    )


def usage(prompt, completion, reasoning=None, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    if reasoning is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    return counts | more


def usage_chunk(counts, reply_id="cmpl-1"):
    return sse(
        {
            "id": reply_id,
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": [],
            "usage": counts,
        }
    )


def tokens(field, count, stem="t"):
    return [{field: f" {stem}{number}"} for number in range(count)]


def call(index=None, call_id=None, name=None, arguments=""):
    part = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"tool_calls": [{key: value for key, value in part.items() if value is not None}]}


def stream_of(deltas, finish="stop", counts=None, reply_id="cmpl-1"):
    """The frames of a whole streamed reply."""
    deltas = [{"role": "assistant"}, *deltas]
    return [
        *(chunk(delta, reply_id=reply_id) for delta in deltas),
        chunk(finish=finish, reply_id=reply_id),
        usage_chunk(counts or usage(10, len(deltas) + 2), reply_id),
        DONE,
    ]


def completion(message, finish="stop", counts=None):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    body = {"id": "cmpl-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return body | {"usage": counts or usage(10, 5)}


def events_in(raw):
    lines = [line.removeprefix(b"data:").strip() for line in raw.splitlines() if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def joined(events, field):
    return "".join(c["delta"].get(field) or "" for event in events for c in event.get("choices", ()))


def reasoning_tokens(counts):
    return (counts.get("completion_tokens_details") or counts["output_tokens_details"])["reasoning_tokens"]


def final_response(events):
    """The Response that ends a stream, once the stream is known to keep the rules."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert [event for event in events if event["type"] in TERMINAL] == events[-1:]
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    added, closed = [], set()
    for event in events:
        if event["type"] == "response.output_item.added":
            assert event["output_index"] == len(added)
            added.append(event["item"]["id"])
        elif "output_index" in event:
            assert added[event["output_index"]] == (event.get("item_id") or event["item"]["id"])
            assert event["output_index"] not in closed
            if event["type"] == "response.output_item.done":
                assert event["item"] == response["output"][event["output_index"]]
                closed.add(event["output_index"])
    assert added == [item["id"] for item in response["output"]]
    return response


def output_text(response):
    messages = [item for item in response["output"] if item["type"] == "message"]
    return "".join(part.get("text", "") for message in messages for part in message["content"])
