"""A cut beside a format, on an Ollama model whose chat would drop the format from the second call."""

import json

import pytest

from tests.support.backend import Stream
from tests.support.model import form_of
from tests.support.wire import HI, TOOL, events_in, joined, stream_of, tokens

SCHEMA = {"type": "object"}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
DONE = {"response": "", "done": True, "done_reason": "stop", "prompt_eval_count": 40, "eval_count": 3}


def lines(*said):
    """In two reads, of which the first ends inside a line."""
    raw = b"".join(json.dumps(each).encode() + b"\n" for each in said)
    return Stream([raw[:9], raw[9:]], {"Content-Type": "application/x-ndjson"})


@pytest.fixture
async def backend(start_backend):
    backend = await start_backend("library")
    backend.modelfile = "FROM m\nPARSER qwen3.5\n"
    backend.generated = lines({"response": "{"}, {"response": "}"}, DONE)

    def script(body):
        if "raw" in body:
            return backend.generated
        if "messages" not in body:
            return {"modelfile": backend.modelfile}
        if "_debug_render_only" in body:
            return {"_debug_info": {"rendered_template": json.dumps(body["messages"])}}
        thought = [] if form_of(body)[0] else tokens("reasoning", 30)
        return Stream(stream_of([*thought, {"content": "late" if thought else "prose"}]))

    backend.script = script
    return backend


async def ask(proxy, **fields):
    return await (await proxy.chat(**{"thinking_budget": 4, "response_format": FORMAT, **fields})).json()


async def test_the_second_call_is_a_raw_generation_with_the_format_and_the_sampling(proxy, backend):
    reply = await ask(proxy, max_tokens=50, temperature=0, stop="END")
    [choice], sent = reply["choices"], backend.seen[-1]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("{}", "stop")
    assert (reply["usage"]["completion_tokens"], reply["thinkgate"]["budget_outcome"]) == (4 + 3, "cut")
    assert sent["format"] == SCHEMA and "t0 t1 t2 t3" in sent["prompt"]
    assert sent["options"] == {"temperature": 0, "top_p": 1, "num_predict": 46, "stop": ["END"]}


async def test_a_stream_reads_as_one_reply(proxy, backend):
    asked = {"thinking_budget": 4, "stream": True, "response_format": {"type": "json_object"}}
    events = events_in(await (await proxy.chat(**asked)).read())
    assert (joined(events, "content"), backend.seen[-1]["format"]) == ("{}", "json")
    assert {(event["id"], event["object"]) for event in events} == {("cmpl-1", "chat.completion.chunk")}


@pytest.mark.parametrize(
    "last, status, finish",
    [
        (DONE | {"done_reason": "length"}, 200, "length"),
        ({"response": "x"}, 502, None),
        ({"error": "no memory"}, 502, None),
        ([], 502, None),
    ],
)
async def test_its_ending_is_true(proxy, backend, last, status, finish):
    backend.generated = lines({"response": "{"}, last)
    reply = await proxy.chat(thinking_budget=4, response_format=FORMAT)
    choices = (await reply.json()).get("choices", [{}])
    assert (reply.status, choices[0].get("finish_reason")) == (status, finish)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": TOOL}]},
        {"messages": [HI | {"content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    ],
    ids=["tools", "an-image"],
)
async def test_a_request_that_cannot_be_raw_is_not_cut(proxy, fields):
    reply = await ask(proxy, **fields)
    assert (reply["choices"][0]["message"]["content"], reply["thinkgate"]["budget_outcome"]) == (
        "late",
        "overrun",
    )


@pytest.mark.parametrize(
    "modelfile, fields", [("FROM m\n", {}), ("PARSER qwen3.5\n", {"response_format": None})]
)
async def test_any_other_second_call_is_a_chat_request(proxy, backend, modelfile, fields):
    backend.modelfile = modelfile
    assert (await ask(proxy, **fields))["choices"][0]["message"]["content"] == "prose"
