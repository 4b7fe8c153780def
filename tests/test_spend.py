"""Every token that a backend was seen to spend is counted, however the turn ended."""

import gzip
import json
import sys
import zlib

import pytest
from aiohttp import web

from proxy.server.routes.relayed_usage import UsageFinder, accept_only_readable
from proxy.telemetry.record import tokens_in
from tests.support.backend import RESET, Stream, forever
from tests.support.model import Model
from tests.support.operating import as_key, keys, metric, request_lines, stalled, thinks
from tests.support.peeking import Thinker
from tests.support.wire import DONE, HI, chunk, completion, sse, usage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OVERHEAD = "thinkgate_overhead_tokens_total"


async def test_a_client_that_leaves_is_charged_what_was_seen(start_proxy, backend, capsys):
    proxy, backend.script = await start_proxy(keys=keys("a")), thinks
    async with stalled(proxy, as_key("a"), seed=199):
        pass
    (line,) = await request_lines(proxy, capsys)
    assert (line["http_status"], line["usage_estimated"], line["usage"]["reasoning"]) == (499, True, 200)
    assert await metric(proxy, "thinkgate_key_tokens_total", key="a", model="m", type="output") == 200


async def test_a_running_count_serves_where_a_stream_breaks_off(proxy, backend, capsys):
    counted = [chunk({"reasoning": " a"}, usage=usage(5000, count)) for count in range(1, 31)]
    backend.replies(Stream([*counted, sse({"error": {"message": "boom"}})]))
    await proxy.chat(thinking_token_budget=99)
    (line,) = await request_lines(proxy, capsys)
    assert (line["usage"]["input"], line["usage"]["output"], line["usage_estimated"]) == (5000, 30, True)


async def test_a_whole_reply_with_no_usage_is_estimated_from_its_text(proxy, backend, capsys):
    backend.replies(completion({"reasoning": " word" * 300, "content": "ok"}) | {"usage": None})
    assert not (await (await proxy.chat()).json()).get("usage")
    (line,) = await request_lines(proxy, capsys)
    assert (line["usage"]["reasoning"], line["usage_estimated"]) == (300, True)


@pytest.mark.parametrize("reply", [RESET, "refusal"])
async def test_nothing_is_charged_where_nothing_was_seen(proxy, backend, capsys, reply):
    backend.script = lambda _: RESET if reply is RESET else web.json_response({"error": "no"}, status=400)
    await proxy.chat()
    assert not {"usage", "usage_estimated"} & set((await request_lines(proxy, capsys))[0])


async def test_a_failed_batch_is_charged_for_what_ran(start_proxy, backend, capsys):
    proxy = await start_proxy(batch_concurrency=1)
    backend.replies(*[completion({"content": "ok"}, counts=usage(10, 7))] * 2, web.Response(status=500))
    await proxy.post("/v1/chat/completions/batch", json={"model": "m", "messages": [[HI]] * 3})
    assert (await request_lines(proxy, capsys))[0]["usage"] == {"input": 20, "output": 14}


async def test_a_cut_has_its_overhead_and_its_pause_and_no_key_pays_for_probes(start_proxy, backend):
    backend.script = backend.probe_script = Model()
    proxy = await start_proxy(dialect="generic", keys=keys("a"))
    used = (await (await proxy.chat(as_key("a"), thinking_token_budget=16)).json())["usage"]
    assert await metric(proxy, OVERHEAD, purpose="second_call", type="input") > 16
    assert await metric(proxy, OVERHEAD, purpose="second_call", type="output") == 0
    assert await metric(proxy, OVERHEAD, model="m", purpose="probe", type="output") > 0
    assert await metric(proxy, "thinkgate_key_tokens_total", type="output") == used["completion_tokens"]
    assert await metric(proxy, "thinkgate_key_cuts_total", key="a", reason="budget") == 1
    assert await metric(proxy, "thinkgate_cut_pause_seconds_count") == 1


async def test_peeks_are_overhead(start_proxy, backend):
    Thinker(backend)
    proxy = await start_proxy(stop_when_sure=True, sure_interval=20, dialect="llamacpp")
    sure = (await (await proxy.chat()).json())["thinkgate"]["sure"]
    assert await metric(proxy, OVERHEAD, purpose="peek", type="output") == sure["peek_tokens"] > 0


def test_an_impossible_count_is_left_out():
    assert tokens_in(usage(7, 2**63)) == {"input": 7}


REPLIES = {
    "text that looks like a usage": (
        json.dumps({"usage": usage(7, 9), "text": '"usage": {"prompt_tokens": 999}'}, indent=2).encode(),
        {"input": 7, "output": 9},
    ),
    "running counts": (
        b"".join([sse({"usage": None}), *(sse({"usage": usage(7, n, 2)}) for n in (3, 9)), DONE]),
        {"input": 7, "output": 9, "reasoning": 2},
    ),
    "messages": (
        sse({"usage": {"input_tokens": 7, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 3}})
        + sse({"usage": {"input_tokens": 0, "output_tokens": 9}}),
        {"input": 60, "output": 9, "cached": 50},
    ),
    "responses, with a tool that has a parameter of that name": (
        sse(
            {
                "usage": {
                    "input_tokens": 7,
                    "output_tokens": 9,
                    "input_tokens_details": {"cached_tokens": 4},
                },
                "tools": [{"properties": {"usage": {"type": "string"}}}],
            }
        ),
        {"input": 7, "output": 9, "cached": 4},
    ),
    "a reranker": (b'{"usage":{"total_tokens":7}}', {"input": 7, "output": 0}),
    "ollama": (b'{"prompt_eval_count":17,"eval_count":19}\n', {"input": 17, "output": 19}),
    "a broken one first": (
        b'data: {"usage": {oops\n\n' + sse({"usage": usage(7, 9)}),
        {"input": 7, "output": 9},
    ),
    "none": (b'{"data": []}', {}),
}
CODINGS = {"": bytes, "gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("name", REPLIES)
def test_a_relayed_usage_is_found_however_it_is_split_or_compressed(name, coding, size):
    finder, raw = UsageFinder(coding), CODINGS[coding](b" " * 200_000 * bool(coding) + REPLIES[name][0])
    for at in range(0, len(raw), size):
        finder.feed(raw[at : at + size])
    assert tokens_in(finder.usage() or {}) == REPLIES[name][1]


@pytest.mark.parametrize("coding", ["gzip", "zstd", "br"])
def test_a_body_that_cannot_be_decoded_has_no_usage(coding):
    finder = UsageFinder(coding)
    finder.feed(sse({"usage": usage(7, 9)}))
    assert finder.usage() is None


@pytest.mark.parametrize(("offer", "left"), [("gzip, br;q=1, zstd", "gzip, zstd"), ("br", "identity")])
def test_a_coding_that_would_hide_the_usage_is_not_offered(offer, left):
    accept_only_readable(headers := {"Accept-Encoding": offer})
    assert headers == {"Accept-Encoding": left}


async def test_a_relayed_post_is_charged_to_its_model_and_a_get_is_not(start_proxy, backend):
    proxy, reply = await start_proxy(keys=keys("a")), {"usage": usage(7, 90)}
    backend.replies(reply)
    await (await proxy.get("/v1/things/1", headers=as_key("a"))).read()
    assert (
        await (await proxy.post("/v1/completions", json={"model": "m"}, headers=as_key("a"))).json() == reply
    )
    assert await metric(proxy, "thinkgate_key_tokens_total", type="output") == 90
    assert await metric(proxy, "thinkgate_key_tokens_total", model="m", type="output") == 90


async def test_a_backends_own_responses_api_is_charged(start_proxy, backend, capsys):
    proxy = await start_proxy(responses="relay")
    backend.replies({"id": "r", "status": "completed", "usage": {"input_tokens": 7, "output_tokens": 9}})
    await proxy.respond()
    assert (await request_lines(proxy, capsys))[0]["usage"] == {"input": 7, "output": 9}


def _block(kind, text):
    return sse({"type": "content_block_delta", "delta": {"type": f"{kind}_delta", kind: text}})


def _event(kind, **fields):
    return sse({**fields, "type": f"response.{kind}"})


PIECE = sse({"choices": [{"text": ' "\u732b"'}]})
UNFINISHED = {
    "completions": ("/v1/completions", [PIECE] * 300, {"output": 300}),
    "a running count": (
        "/v1/completions",
        [sse({"choices": [{"text": " long" * 99}], "usage": usage(7, n)}) for n in range(1, 301)],
        {"input": 7, "output": 300},
    ),
    "messages": (
        "/v1/messages",
        [
            sse({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}),
            *[_block("thinking", " hm")] * 200,
            *[_block("text", " one two six ten")] * 25,
        ],
        {"input": 7, "output": 301, "reasoning": 200},
    ),
    "responses": (
        "/v1/responses",
        [
            _event("created", response={"id": "r", "instructions": "x" * 20_000, "usage": None}),
            *[_event("reasoning_text.delta", delta=" hm")] * 200,
            _event("reasoning_text.done", text=" hm" * 200),
            *[_event("output_text.delta", delta=" ok")] * 100,
        ],
        {"output": 300, "reasoning": 200},
    ),
}


@pytest.mark.parametrize("name", UNFINISHED)
async def test_a_relayed_stream_that_is_left_before_its_usage_is_estimated(
    start_proxy, backend, capsys, name
):
    path, events, expected = UNFINISHED[name]
    proxy = await start_proxy(messages="relay", responses="relay")
    backend.replies(Stream([*events, b": omega\n\n", forever()]))
    body = {"model": "m", "stream": True, "prompt": "word " * 400, "image": "QUJD" * 9000}
    reply, seen = await proxy.post(path, json=body), b""
    while b"omega" not in seen:
        seen += await reply.content.readany()
    reply.close()
    (line,) = await request_lines(proxy, capsys)
    assert line["usage"] == pytest.approx({"input": 520} | expected, rel=0.05)
    assert (line["model"], line["usage_estimated"]) == ("m", True)


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("coding", CODINGS)
def test_an_estimate_is_close_however_the_stream_is_split_or_compressed(coding, size):
    _, events, expected = UNFINISHED["messages"]
    finder, raw = UsageFinder(coding, may_estimate=True), CODINGS[coding](b"".join(events))
    for at in range(0, len(raw), size):
        finder.feed(raw[at : at + size])
    assert tokens_in(finder.estimate(b"")) == pytest.approx(expected, rel=0.1)


async def test_half_an_emoji_in_a_relayed_models_name_does_not_break_the_metrics(proxy, backend):
    backend.replies({"usage": usage(7, 90)})
    headers = {"Content-Type": "application/json"}
    await (await proxy.post("/v1/completions", data=rb'{"model": "m\ud83d"}', headers=headers)).read()
    assert await metric(proxy, "gen_ai_client_token_usage_sum", gen_ai_token_type="output") == 90


@pytest.mark.parametrize(("name", "output"), [("messages", 301), ("completions", 0)])
async def test_a_relayed_stream_that_ends_cleanly_counts_only_if_it_had_a_usage(
    start_proxy, backend, capsys, name, output
):
    proxy, (path, events, _) = await start_proxy(messages="relay"), UNFINISHED[name]
    backend.replies(Stream(events))
    await (await proxy.post(path, json={"model": "m", "stream": True})).read()
    (line,) = await request_lines(proxy, capsys)
    assert line.get("usage", {}).get("output", 0) == pytest.approx(output, rel=0.1)
    assert ("usage_estimated" in line) == bool(output)


@pytest.mark.parametrize(("reasoning", "uncut"), [(100, 1), (200, 0)])
async def test_a_backends_own_response_at_its_budget_is_not_taken_for_uncut(
    start_proxy, backend, reasoning, uncut
):
    proxy = await start_proxy(responses="relay", default_budget=200)
    used = {"input_tokens": 7, "output_tokens": 209, "output_tokens_details": {"reasoning_tokens": reasoning}}
    backend.replies({"id": "r", "status": "completed", "usage": used})
    await proxy.respond()
    assert await metric(proxy, "gen_ai_client_token_usage_sum", gen_ai_token_type="reasoning") == reasoning
    assert len(proxy.gateway.board.totals().lengths) == uncut


async def test_a_cut_counts_even_if_its_client_leaves_during_the_answer(start_proxy, backend, capsys):
    proxy = await start_proxy(keys=keys("a"))
    thought, answer = [chunk({"reasoning": " hm"})] * 100, [chunk({"content": " omega"})] * 50
    backend.replies(Stream([*thought, forever()]), Stream([*answer, forever()]))
    async with stalled(proxy, as_key("a"), thinking_token_budget=16):
        pass
    (line,) = await request_lines(proxy, capsys)
    assert (line["http_status"], line["cut_by"], line["cut_reason"]) == (499, "thinkgate", "budget")
    assert await metric(proxy, "thinkgate_key_cuts_total", key="a", reason="budget") == 1
    assert proxy.gateway.board.totals().overall().cuts == 1
