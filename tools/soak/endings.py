"""Reading a reply's one ending and its text, in each protocol. A reply of the wrong shape raises."""

from orjson import loads

from tests.support.wire import DONE, final_response, joined, output_text

_BY_FINISH = {
    "stop": "completed",
    "length": "incomplete",
    "end_turn": "completed",
    "max_tokens": "incomplete",
}


def of_error(status, body):
    assert body["error"]["message"], body
    return "failed" if status in (502, 504) else f"refused {status}", None


def of_chat(raw, streams):
    if not streams:
        (choice,) = loads(raw)["choices"]
        return _BY_FINISH[choice["finish_reason"]], choice["message"]["content"]
    events = _events_before_done(raw)
    (terminal,) = (event for event in events if "response" in event)
    status = terminal["response"]["status"]
    # A client that knows nothing of the terminal event must learn the same from the usual fields.
    finishes = [c["finish_reason"] for e in events for c in e.get("choices", ()) if c.get("finish_reason")]
    if status == "failed":
        assert any(event.get("error") for event in events), raw
    else:
        assert [_BY_FINISH[finish] for finish in finishes] == [status], raw
    return status, joined(events, "content")


def of_responses(raw, streams):
    return _of_response(final_response(_events_before_done(raw)) if streams else loads(raw))


def of_socket(events):
    if events[0]["type"] == "error":
        return of_error(events[0]["status"], events[0])
    return _of_response(final_response(events))


def of_messages(raw, streams):
    if not streams:
        message = loads(raw)
        return _BY_FINISH[message["stop_reason"]], "".join(b.get("text", "") for b in message["content"])
    events = _events(raw)
    last = [event["type"] for event in events if event["type"] in ("error", "message_delta", "message_stop")]
    assert last in (["error"], ["message_delta", "message_stop"]) and events[-1]["type"] == last[-1], raw
    text = "".join(event.get("delta", {}).get("text", "") for event in events)
    return "failed" if last == ["error"] else _BY_FINISH[events[-2]["delta"]["stop_reason"]], text


def _of_response(response):
    is_interrupted = (response["incomplete_details"] or {}).get("reason") == "interrupted"
    return "interrupted" if is_interrupted else response["status"], output_text(response)


def _events(raw):
    return [loads(line[6:]) for line in raw.split(b"\n") if line.startswith(b"data: ")]


def _events_before_done(raw):
    assert raw.endswith(DONE), raw
    return _events(raw.removesuffix(DONE))
