"""Spans, as a collector on loopback receives them."""

import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.model import Model
from tests.support.process import free_port

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
HEADERS = {"traceparent": f"00-{TRACE}-{PARENT}-01", "Authorization": "Bearer secret-key"}


@pytest.fixture
async def collected(aiohttp_server, monkeypatch):
    """Gives a function that stops a proxy, and returns the bytes and the spans that it exported."""
    bodies = []

    async def collect(request):
        bodies.append(await request.read())
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str((await aiohttp_server(app)).make_url("")))

    async def after_stopping(proxy):
        await proxy.close()
        exports = [
            each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
        ]
        spans = [span for export in exports for scope in export.scope_spans for span in scope.spans]
        return b"".join(bodies), sorted(spans, key=lambda span: span.start_time_unix_nano)

    return after_stopping


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


async def test_a_cut_is_one_span_with_two_calls(collected, start_proxy, backend):
    proxy, backend.script = await start_proxy(), Model()
    await proxy.chat(HEADERS, thinking_budget=4, messages=[{"role": "user", "content": "secret-prompt"}])
    raw, (request, *calls) = await collected(proxy)
    assert (request.trace_id.hex(), request.parent_span_id.hex(), request.name) == (TRACE, PARENT, "chat m")
    assert [call.parent_span_id for call in calls] == [request.span_id] * 2
    assert calls[0].end_time_unix_nano <= calls[1].start_time_unix_nano
    assert [sent.headers["traceparent"][:52] for sent, _ in backend.requests] == [
        f"00-{TRACE}-{c.span_id.hex()}" for c in calls
    ]
    expected = {
        "gen_ai.request.model": "m",
        "gen_ai.usage.reasoning.output_tokens": 12,
        "thinkgate.budget": 4,
        "thinkgate.budget_outcome": "cut",
        "thinkgate.cut.reason": "budget",
    }
    assert attributes(request).items() >= expected.items()
    called = {"gen_ai.provider.name": "vllm", "server.address": "127.0.0.1"}
    assert attributes(calls[0]).items() >= called.items()
    assert b"secret" not in raw and b"kept" not in raw and b" t1" not in raw


@pytest.mark.parametrize("status, is_error", [(500, True), (404, False)])
async def test_a_failure_is_marked_without_the_backends_words(
    collected, start_proxy, backend, status, is_error
):
    proxy = await start_proxy()
    backend.replies(web.json_response({"error": {"message": "secret-prompt"}}, status=status))
    await proxy.chat()
    raw, (request, call) = await collected(proxy)
    assert ("error.type" in attributes(request), "error.type" in attributes(call)) == (is_error, True)
    assert b"secret" not in raw


async def test_a_relayed_request_has_a_call_too(collected, start_proxy, backend):
    proxy = await start_proxy()
    await (await proxy.post("/v1/embeddings", json={}, headers=HEADERS)).read()
    _, (request, call) = await collected(proxy)
    assert (
        call.span_id.hex() in backend.requests[0][0].headers["traceparent"] and request.name == "POST relay"
    )


async def test_a_collector_that_is_down_fails_no_request(start_proxy, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("proxy.telemetry.spans._WAIT_FOR_EXPORT_S", 0)
    assert (await (await start_proxy()).chat()).status == 200


def test_with_tracing_off_the_sdk_is_not_imported():
    code = (
        "import sys, proxy.cli; print(proxy.telemetry.tracing.start_tracer(), 'opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split() == [
        "None",
        "False",
    ]
