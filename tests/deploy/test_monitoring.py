"""The dashboard, the alerts and the scrape example, against a real Prometheus and a real thinkgate."""

import asyncio
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from aiohttp import web

from tests.deploy.files import MONITORING
from tests.deploy.prometheus import prometheus
from tests.support.backend import RESET, Stream, forever
from tests.support.process import free_port, status_of, thinkgate
from tests.support.wire import CHAT, HI, RESPONSES, chunk, stream_of, tokens, usage

needs_tools = pytest.mark.deploy

CASES = Path(__file__).with_name("alert_cases.yaml")
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
CLIENT_KEY, SCRAPE_KEY = "sk-client", "sk-scrape"
REFUSALS = {"mistyped": 404, "too-long": 400, "busy": 429}


def script(body):
    """The model's name says how the backend behaves."""
    model = body["model"]
    if model in REFUSALS:
        return web.json_response({"error": {"message": model}}, status=REFUSALS[model])
    if model == "broken":
        return Stream([chunk({"content": "x"}), RESET])
    if model == "locked":
        return web.json_response({"error": {"message": model}}, status=401)
    if model == "unavailable":
        return web.json_response({"error": {"message": model}}, status=503)
    if model == "endless":
        return Stream([chunk({"content": "x"}), forever()])
    thoughts = [] if body.get("continue_final_message") else tokens("reasoning_content", 40)
    deltas = thoughts + tokens("content", 0 if model == "silent" else 5)
    counts = usage(10, len(deltas), len(thoughts), prompt_tokens_details={"cached_tokens": 4})
    return Stream(stream_of(deltas, counts=counts))


@pytest.fixture
async def watched(backend, tmp_path):
    """thinkgate with keys on, and a Prometheus that scrapes it."""
    backend.script = script
    config = tmp_path / "config.yaml"
    # A scrape asks the backend, and waiting for that to restart would outlast these quick scrapes.
    settings = {"upstream": backend.url, "restart_grace": 0, "keys": {"search": {"key": CLIENT_KEY}}}
    settings["aliases"] = {"observed": {"model": "m", "observe": True, "default_budget": 10}}
    config.write_text(yaml.safe_dump(settings))
    environment = os.environ | {"THINKGATE_METRICS_KEY": SCRAPE_KEY}
    store = f"redis://127.0.0.1:{free_port()}"  # nothing listens there, so storing fails
    with thinkgate("--config", config, store=store, log=tmp_path / "log", env=environment) as process:
        assert status_of(f"{process.url}/metrics") == 401
        async with (
            prometheus(tmp_path / "prometheus", process.url, SCRAPE_KEY) as query,
            aiohttp.ClientSession(process.url, headers={"Authorization": f"Bearer {CLIENT_KEY}"}) as session,
        ):

            async def send(path, model, headers=None, **fields):
                prompt = {"messages": [HI]} if path == CHAT else {"input": "hi"}
                body = {"model": model, "stream": True} | prompt | fields
                async with session.post(path, json=body, headers=headers) as reply:
                    await reply.read()
                    return reply.status

            def reload(**changes):
                config.write_text(yaml.safe_dump(settings | changes))
                process.send_signal(signal.SIGHUP)

            yield SimpleNamespace(query=query, send=send, session=session, reload=reload)


async def repeat(traffic, until_none_of):
    """A rate needs a counter that grows between scrapes, so send traffic until nothing is missing."""
    deadline = time.monotonic() + 45
    while missing := await until_none_of():
        assert time.monotonic() < deadline, missing
        await traffic()
        await asyncio.sleep(0.2)


async def without_data(query, expressions):
    """A query has data if it gives a number above zero. An idle series gives zero or NaN."""
    return [each for each in expressions if not any(value > 0 for _, value in await query(each))]


@needs_tools
async def test_every_dashboard_query_returns_data(watched):
    async def traffic():
        assert await watched.send(CHAT, "m", thinking_budget=100) == 200
        assert await watched.send(CHAT, "m", thinking_budget=10) == 200  # this one is cut
        assert await watched.send(CHAT, "silent") == 200
        assert await watched.send(CHAT, "observed") == 200
        watched.reload()
        assert await watched.send(RESPONSES, "m") == 200

    expressions = [each.replace("$__rate_interval", "1m") for each in QUERIES]
    async with watched.session.post(CHAT, json={"model": "endless", "messages": [HI], "stream": True}):
        await repeat(traffic, lambda: without_data(watched.query, expressions))

    # A misspelt label still gives data, but as one line with no name.
    for target in (target for panel in PANELS for target in panel["targets"]):
        named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        for labels, _ in await watched.query(target["expr"].replace("$__rate_interval", "1m")):
            assert set(labels) == named, target


@needs_tools
async def test_refusals_raise_no_alert_and_real_faults_do(watched):
    """Alerts take minutes to fire, but each is listed as pending as soon as its condition holds."""

    async def refusals():
        for path in (CHAT, RESPONSES):
            for stream in (True, False):
                for model, status in REFUSALS.items():
                    assert await watched.send(path, model, stream=stream) == status
            assert await watched.send(path, "m", thinking_budget="lots") == 400
            assert await watched.send(path, "m", {"Authorization": "Bearer wrong"}) == 401

    async def faults():
        await watched.send(CHAT, "broken")
        await watched.send(CHAT, "unavailable")
        await watched.send(CHAT, "silent")
        watched.reload(default_budget="plenty")
        await watched.send(RESPONSES, "m")

    # The rules must have run since Prometheus first saw the refusals grow.
    growing = "sum(rate(thinkgate_http_requests_total{code='404'}[1m]))"
    await repeat(
        refusals, lambda: without_data(watched.query, [f"min_over_time({growing}[2s:1s] offset 2s)"])
    )
    assert await watched.query("count_over_time(ALERTS[5m])") == []

    names = [
        "ThinkgateRepliesFail",
        "ThinkgateRefusesRequests",
        "ThinkgateCannotStore",
        "ThinkgateRepliesHaveNoAnswer",
        "ThinkgateCannotReload",
    ]
    await repeat(faults, lambda: without_data(watched.query, [f"ALERTS{{alertname='{n}'}}" for n in names]))


@needs_tools
async def test_a_backend_that_refuses_thinkgates_key_raises_an_alert(watched):
    async def refused():
        assert await watched.send(CHAT, "locked") == 401

    alert = "ALERTS{alertname='ThinkgateUpstreamRefusesKey'}"
    await repeat(refused, lambda: without_data(watched.query, [alert]))


@needs_tools
async def test_a_backend_that_goes_down_raises_an_alert_with_no_traffic(watched, backend):
    async def has_data(expression):
        await repeat(lambda: asyncio.sleep(0), lambda: without_data(watched.query, [expression]))

    await has_data("thinkgate_upstream_up")
    await backend.server.close()
    await has_data("ALERTS{alertname='ThinkgateUpstreamIsDown'}")


@needs_tools
def test_alerts_fire_and_stay_quiet_as_their_cases_say():
    result = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    cases = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", ())]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_no_panel_adds_token_types_together():
    """Cached tokens are also input, and reasoning tokens are also output, so a total counts them twice."""
    token_queries = [each for each in QUERIES if re.search(r"token_usage|(?<!would_save_)tokens_total", each)]
    assert token_queries
    for expression in token_queries:
        selectors = re.findall(r"(?:token_usage|tokens_total)\w*(\{.*?\})?", expression)
        types = {tuple(re.findall(r'type="(\w+)"', selector)) for selector in selectors}
        picks_one = len(types) == 1 and types != {()}
        keeps_apart = re.match(r"sum by \([^)]*type\b", expression) and expression.count("sum ") == 1
        assert picks_one or keeps_apart, expression
    assert "stacking" not in json.dumps(PANELS), "a stacked graph adds its series too"


async def test_alerts_ask_only_for_metrics_that_exist(proxy):
    await (await proxy.chat(stream=True, thinking_budget=9)).read()
    exposed = set(re.findall(r"\w+", await (await proxy.get("/metrics")).text()))
    asked = set(re.findall(r"\b(?:thinkgate|gen_ai)_\w+", " ".join(rule["expr"] for rule in RULES)))
    assert asked and asked <= exposed
