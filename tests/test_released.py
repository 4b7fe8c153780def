"""What programs may rely on from one release to the next. A name may be added here, and never removed."""

import inspect
import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy import cli
from proxy.config.loading import load_settings
from proxy.config.settings import Settings
from proxy.server import process
from proxy.server.app import create_app
from proxy.server.gateway import Gateway
from tests.support.backend import RESET, Stream
from tests.support.model import Model
from tests.support.wire import CHAT, HI, stream_of, tokens, usage

BUDGET_OPTIONS = """answer_reserve break_loops clamp_budget closing_line continuation cut_by cut_notice
    default_budget effort_budgets enforce max_budget max_thinking_seconds slack_ratio slack_tokens
    strict_budget think_opens_in_prompt think_tags"""
BACKEND_OPTIONS = "budget_field ca_file context_window dialect history_field messages responses tokenizer"
SETTINGS = f"""{BUDGET_OPTIONS} {BACKEND_OPTIONS} aliases api_key base_instructions batch_concurrency
    client_timeout connect_timeout cors_origins demo drain_timeout header_timeout heartbeat host idle_timeout
    keys list_efforts log_format log_level max_body_bytes max_event_bytes max_held_bytes max_nesting
    max_requests metrics_key port relay_routes restart_grace store store_max_bytes store_max_days
    terminal_event upstream upstream_key upstreams watch_config websocket workers"""
UPSTREAM_OPTIONS = f"{BUDGET_OPTIONS} {BACKEND_OPTIONS} key key_env models name url"
KEY_OPTIONS = f"{BUDGET_OPTIONS} key key_env models"
ALIAS_OPTIONS = f"{BUDGET_OPTIONS} model"
CHOICES = {
    "continuation": "auto field inline quoted none",
    "cut_by": "backend thinkgate",
    "dialect": """auto vllm sglang dynamo nim llamacpp ollama trtllm llama-swap koboldcpp lmstudio lmdeploy
        mlx-lm openai azure openrouter deepseek dashscope gemini groq cerebras mistral xai together zai
        moonshot minimax generic""",
    "log_format": "auto json console",
    "log_level": "debug info warning error",
    "messages": "auto translate relay",
    "responses": "auto translate relay",
}

# A flag that takes a value ends in `=`.
BACKEND_FLAGS = "upstream= config= dialect= upstream-key= ca-file= tokenizer="
FLAGS = {
    "serve": f"""{BACKEND_FLAGS} demo host= port= default-budget= max-budget= effort-budgets= list-efforts
        break-loops max-thinking-seconds= answer-reserve= heartbeat= idle-timeout= drain-timeout= store=
        api-key= workers=""",
    "check": f"{BACKEND_FLAGS} model= json",
    "sweep": f"""{BACKEND_FLAGS} demo model= prompts= budgets= limit= max-tokens= system= temperature=
        concurrency= out= json""",
}

ROUTES = {
    "POST": """/v1/chat/completions /v1/chat/completions/batch /v1/responses /v1/responses/compact
        /v1/responses/input_tokens /v1/messages /v1/messages/count_tokens""",
    "GET": """/v1/responses /v1/responses/{id} /v1/responses/{id}/input_items /v1/models /healthz /readyz
        /metrics""",
    "DELETE": "/v1/responses/{id}",
}

GENAI_LABELS = "gen_ai_operation_name gen_ai_request_model upstream"
METRICS = {
    "gen_ai_server_request_duration_seconds histogram": f"{GENAI_LABELS} error_type",
    "gen_ai_server_time_to_first_token_seconds histogram": GENAI_LABELS,
    "gen_ai_server_time_per_output_token_seconds histogram": GENAI_LABELS,
    "gen_ai_client_token_usage histogram": f"{GENAI_LABELS} gen_ai_token_type",
    "thinkgate_endings_total counter": f"{GENAI_LABELS} status",
    "thinkgate_budgets_total counter": f"{GENAI_LABELS} outcome",
    "thinkgate_cuts_total counter": f"{GENAI_LABELS} by reason",
    "thinkgate_key_tokens_total counter": "key model type",
    "thinkgate_http_requests_total counter": "route code",
    "thinkgate_store_failures_total counter": "",
    "thinkgate_requests_in_flight gauge": "",
}
LOG_FIELDS = """event level timestamp request_id method path http_status status key model alias upstream
    upstream_id response_id usage duration_ms reasoning_tokens_source budget budget_outcome cut_by cut_reason
    dropped_tools error cause"""
LOGGED_USAGE = "input output cached reasoning"

# Commit 96fdbd0 wrote each history, and sent `backend_gets` when it was replayed. Never write them again.
HISTORIES = json.loads((Path(__file__).parent / "fixtures" / "reasoning-state-v1.json").read_bytes())


def missing(names, known):
    return set(names.split()) - set(known)


def test_settings_keep_their_names():
    known = Settings(
        upstreams=[{"url": "http://127.0.0.1:1"}], keys={"k": {"key": "k"}}, aliases={"a": {"model": "m"}}
    ).model_dump()
    assert not missing(SETTINGS, known)
    assert not missing(UPSTREAM_OPTIONS, known["upstreams"][0])
    assert not missing(KEY_OPTIONS, known["keys"]["k"])
    assert not missing(ALIAS_OPTIONS, known["aliases"]["a"])


@pytest.mark.parametrize("setting", CHOICES)
def test_a_setting_keeps_its_choices_and_its_variable(monkeypatch, setting):
    for choice in CHOICES[setting].split():
        monkeypatch.setenv(f"THINKGATE_{setting.upper()}", choice)
        assert getattr(load_settings({"demo": True}), setting) == choice


def test_the_effort_table_can_still_be_json_in_a_variable(monkeypatch):
    monkeypatch.setenv("THINKGATE_EFFORT_BUDGETS", '{"low": 5}')
    assert load_settings({"demo": True}).effort_budgets == Settings(demo=True).effort_budgets == {"low": 5}


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    params = {
        name.removeprefix("--") + ("" if param.is_flag else "="): param
        for param in cli.main.commands[command].params
        for name in param.opts
    }
    assert not missing(FLAGS[command], params)
    assert params["config="].envvar == "THINKGATE_CONFIG"


def test_the_version_can_be_asked_for():
    assert re.search(r"\d+\.\d+", CliRunner().invoke(cli.main, ["--version"]).stdout)


@pytest.mark.parametrize(
    "function, required, optional",
    [
        (load_settings, ["flags"], ["config"]),
        (Gateway, ["settings"], []),
        (create_app, ["gateway"], []),
        (process.serve, ["settings"], ["source"]),
    ],
)
def test_python_names_keep_their_arguments_by_name_and_by_position(function, required, optional):
    bind = inspect.signature(function).bind
    for names in (required, required + optional):
        by_name = {name: name for name in names}
        assert bind(*names).arguments == bind(**by_name).arguments == by_name


@pytest.mark.parametrize("method", ROUTES)
async def test_routes_keep_their_paths(proxy, method):
    own = [route.resource.canonical for route in proxy.app.router.routes() if route.method == method]
    assert not missing(ROUTES[method], own)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/detokenize"])
async def test_other_routes_are_still_relayed(proxy, backend, path):
    reply = await proxy.post(path, json={"model": "m"})
    assert (reply.status, backend.requests[0][0].path) == (200, path)


@pytest.fixture
async def reported(start_proxy, backend, capsys):
    """The metrics and the log lines of three requests, which between them have every label and field."""
    keys, aliases = {"team": {"key": "k"}}, {"quick": {"model": "m"}}
    proxy, key = await start_proxy(keys=keys, aliases=aliases), {"Authorization": "Bearer k"}
    backend.script = Model()
    await (await proxy.chat(key, model="quick", thinking_token_budget=5)).read()
    counts = usage(10, 5, 3, prompt_tokens_details={"cached_tokens": 4})
    backend.replies(Stream(stream_of(tokens("reasoning", 3), counts=counts)))
    await (await proxy.respond(key, stream=True, tools=[{"type": "web_search"}])).read()
    backend.replies(RESET)
    await (await proxy.chat(key)).read()
    scraped = await (await proxy.get("/metrics", headers=key)).text()
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    return scraped, [line for line in lines if line["event"] == "request"]


async def test_metrics_keep_their_names_types_and_labels(reported):
    scraped, _ = reported
    for metric, labels in METRICS.items():
        _, found, rest = scraped.partition(f"# TYPE {metric}\n")
        assert found, metric
        assert not missing(labels, re.findall(r'(\w+)="', rest.partition("\n")[0])), metric


async def test_a_requests_log_line_keeps_its_fields(reported):
    _, lines = reported
    assert not missing(LOG_FIELDS, [name for line in lines for name in line])
    assert not missing(LOGGED_USAGE, [name for line in lines for name in line.get("usage", ())])


@pytest.mark.parametrize("name", HISTORIES)
async def test_reasoning_state_in_a_clients_history_still_reaches_the_backend(start_proxy, backend, name):
    history = HISTORIES[name]
    proxy = await start_proxy(dialect=history["dialect"], responses="translate", messages="translate")
    reply = await proxy.post(history["path"], json={"model": "m", **history["request"]})
    assert (reply.status, backend.seen[0]["messages"]) == (200, history["backend_gets"])


async def test_an_embedded_proxy_works_with_its_hosts_middleware(aiohttp_client, backend):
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
