"""What programs may rely on from one release to the next. A name may be added here, and never removed."""

import inspect

import pytest
from aiohttp import web

from proxy import cli
from proxy.config.loading import load_settings
from proxy.config.settings import Settings
from proxy.server import process
from proxy.server.app import create_app
from proxy.server.gateway import Gateway
from tests.support.backend import Stream
from tests.support.wire import CHAT, HI, stream_of, tokens

SETTINGS = """answer_reserve api_key batch_concurrency ca_file clamp_budget client_timeout closing_line
    connect_timeout cors_origins default_budget demo dialect drain_timeout effort_budgets enforce
    heartbeat host
    idle_timeout log_format log_level max_body_bytes max_budget max_event_bytes max_nesting max_requests port
    relay_routes responses restart_grace slack_ratio slack_tokens store store_max_bytes store_max_days
    terminal_event think_opens_in_prompt tokenizer upstream upstream_key upstreams workers"""
FLAGS = {
    "serve": """upstream demo config host port dialect upstream-key ca-file tokenizer default-budget
        max-budget answer-reserve heartbeat idle-timeout drain-timeout store api-key workers""",
    "check": "upstream model dialect upstream-key ca-file tokenizer json",
}
METRICS = """gen_ai_server_request_duration_seconds gen_ai_server_time_to_first_token_seconds
    gen_ai_server_time_per_output_token_seconds gen_ai_client_token_usage thinkgate_endings_total
    thinkgate_budgets_total thinkgate_http_requests_total thinkgate_store_failures_total
    thinkgate_requests_in_flight"""
LOG_FIELDS = """request_id method path http_status status model upstream upstream_id usage duration_ms
    reasoning_tokens_source budget budget_outcome"""


def test_settings_and_flags_keep_their_names():
    assert set(SETTINGS.split()) <= set(Settings.model_fields)
    for command, flags in FLAGS.items():
        known = {
            name.removeprefix("--") for param in cli.main.commands[command].params for name in param.opts
        }
        assert set(flags.split()) <= known


@pytest.mark.parametrize(
    "name",
    ["vllm", "sglang", "dynamo", "nim", "llamacpp", "ollama", "trtllm", "openrouter", "openai", "generic"],
)
def test_dialects_keep_their_names(name):
    assert Settings(demo=True, dialect=name).dialect == name


def test_the_effort_table_can_still_be_json_in_a_variable(monkeypatch):
    monkeypatch.setenv("THINKGATE_EFFORT_BUDGETS", '{"low": 5}')
    assert load_settings({"demo": True}).effort_budgets == Settings(demo=True).effort_budgets == {"low": 5}


def test_serve_still_takes_the_settings_alone():
    assert inspect.signature(process.serve).bind(settings=Settings(demo=True))


async def test_an_embedded_proxy_works_with_its_hosts_middleware(aiohttp_client, backend, capsys):
    @web.middleware
    async def stamp(request, handler):
        response = await handler(request)
        response.headers["X-Host"] = "mine"
        return response

    settings = load_settings(flags={"upstream": backend.url, "store": "none"}, config=None)
    gateway = Gateway(settings=settings)
    app = create_app(gateway=gateway)
    app.middlewares.append(stamp)
    client = await aiohttp_client(app)
    backend.replies(Stream(stream_of(tokens("reasoning", 3))))
    reply = await client.post(
        CHAT, json={"model": "m", "messages": [HI], "nvext": {"max_thinking_tokens": 9}}
    )
    assert reply.headers["X-Host"] == "mine" and gateway.settings is settings and settings.slack(16) == 8
    assert set((await reply.json())["thinkgate"]) == {
        "upstream_id",
        "reasoning_tokens_source",
        "budget",
        "budget_outcome",
    }
    scraped, logged = await (await client.get("/metrics")).text(), capsys.readouterr().err
    assert all(f"# TYPE {name} " in scraped for name in METRICS.split())
    assert all(f'"{name}":' in logged for name in LOG_FIELDS.split())
