import asyncio
import json

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from proxy.reasoning.reading.reader import CallReader
from proxy.telemetry.metrics import MOST_MODEL_LABELS
from tests.support.backend import Stream
from tests.support.wire import chunk, events_in, stream_of, tokens, usage


def request_lines(proxy, capsys):
    proxy.gateway.reporter.flush()
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    return [line for line in lines if line["event"] == "request"]


async def samples_of(proxy):
    text = await (await proxy.get("/metrics")).text()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def test_one_line_says_what_happened(proxy, backend, capsys):
    backend.replies(Stream(stream_of(tokens("reasoning", 3), "length", usage(10, 5, 3))))
    reply = await proxy.chat({"X-Request-Id": "r-1", "traceparent": "00-ab-cd-01"}, thinking_budget=9)
    sent = backend.requests[0][0].headers
    assert (reply.headers["X-Request-Id"], sent["X-Request-Id"], sent["traceparent"]) == (
        "r-1",
        "r-1",
        "00-ab-cd-01",
    )
    (line,) = request_lines(proxy, capsys)
    expected = {
        "request_id": "r-1",
        "upstream_id": "cmpl-1",
        "model": "m",
        "status": "incomplete",
        "budget": 9,
    }
    assert line.items() >= expected.items() and line["usage"] == {"input": 10, "output": 5, "reasoning": 3}


async def test_logs_hold_no_prompt_or_key_even_when_an_error_quotes_them(proxy, backend, capsys):
    backend.replies(web.json_response({"error": {"message": "cannot do secret-prompt"}}, status=500))
    await proxy.chat({"Authorization": "Bearer secret-key"}, model='a"\n\x1b\ud83d')
    await proxy.get("/nowhere?key=secret-key")
    lines = request_lines(proxy, capsys)
    assert lines[0]["model"] == 'a"\n\x1b\ufffd' and "secret" not in json.dumps(lines)


async def test_metrics_count_tokens_endings_and_budgets(proxy, backend):
    counts = usage(10, 5, 3, prompt_tokens_details={"cached_tokens": 4})
    backend.replies(Stream(stream_of(tokens("reasoning", 3), "length", counts)))
    await proxy.respond(thinking_budget=9)
    samples = await samples_of(proxy)

    def values(name, label):
        return {sample.labels.get(label): sample.value for sample in samples if sample.name == name}

    assert values("gen_ai_client_token_usage_sum", "gen_ai_token_type") == {
        "input": 10,
        "output": 5,
        "cached": 4,
        "reasoning": 3,
    }
    assert values("thinkgate_endings_total", "status") == {"incomplete": 1}
    assert values("thinkgate_budgets_total", "outcome") == {"within": 1}
    assert values("thinkgate_requests_in_flight", None) == {None: 0}
    for name in ("request_duration", "time_to_first_token", "time_per_output_token"):
        assert values(f"gen_ai_server_{name}_seconds_count", "gen_ai_request_model") == {"m": 1}


async def test_a_reply_that_came_whole_has_no_time_to_a_first_token(proxy, backend):
    message = {"role": "assistant", "content": "one two"}
    backend.replies({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage(10, 5)})
    await proxy.chat()
    timed = {sample.name for sample in await samples_of(proxy) if sample.name.endswith("_seconds_count")}
    assert timed == {"gen_ai_server_request_duration_seconds_count"}


async def test_a_client_cannot_grow_the_labels_without_bound(proxy):
    for number in range(MOST_MODEL_LABELS + 20):
        await proxy.chat(model=f'"\n{number}')
    models = {sample.labels.get("gen_ai_request_model") for sample in await samples_of(proxy)} - {None}
    assert len(models) == MOST_MODEL_LABELS + 1 and {"other", '"\n0'} <= models


@pytest.mark.parametrize(
    "status, key, endings",
    [(404, None, {}), (401, None, {}), (401, "sk-held", {"failed": 1}), (500, None, {"failed": 1})],
)
async def test_a_refusal_that_is_the_clients_fault_is_no_failed_reply(
    start_proxy, backend, status, key, endings
):
    proxy = await start_proxy(upstream_key=key)
    backend.replies(web.json_response({"error": {"message": "no"}}, status=status))
    assert (await proxy.chat()).status == status
    samples = [sample for sample in await samples_of(proxy) if sample.name == "thinkgate_endings_total"]
    assert {sample.labels["status"]: sample.value for sample in samples} == endings


@pytest.mark.parametrize("route", ["chat", "respond"])
async def test_a_fault_of_our_own_ends_the_stream_as_failed_and_is_a_500(
    proxy, backend, capsys, monkeypatch, route
):
    began = asyncio.Event()
    backend.replies(Stream([chunk({"content": "a"}), began, chunk(finish="stop")]))
    reply = await getattr(proxy, route)(stream=True)
    monkeypatch.setattr(CallReader, "record", lambda *_: 1 / 0)
    began.set()
    last = events_in(await reply.read())[-1]
    assert last.get("response", last)["error"]["code"] == "server_error"
    (line,) = request_lines(proxy, capsys)
    assert (line["http_status"], line["status"]) == (500, "failed")
