"""/status, /status.json, and what a terminal shows."""

import asyncio
import base64
import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys

import aiohttp
import psutil
import pytest

from proxy.server.status.page import percent, short
from proxy.telemetry.terminal import in_one_line
from tests.support.backend import Stream
from tests.support.operating import as_key, eventually, keys, stalled, sum_of, thinks
from tests.support.process import THINKGATE, free_port, thinkgate, wait_for_port
from tests.support.wire import CHAT, HI


async def status(proxy):
    return await (await proxy.get("/status.json")).json()


async def test_an_empty_page_says_how_to_send_a_request(proxy):
    assert (
        f"curl http://127.0.0.1:{proxy.port}/v1/chat/completions" in await (await proxy.get("/status")).text()
    )
    assert [(each["dialect"], each["up"]) for each in (await status(proxy))["upstreams"]] == [("vllm", True)]


async def test_a_running_request_shows_its_tokens_and_its_names_as_text(proxy, backend):
    backend.script, name = thinks, '"><planted>'
    async with stalled(proxy, {"X-Request-Id": name}, model=name, seed=99, thinking_token_budget=500):
        (row,) = (await status(proxy))["running"]
        assert (row["model"], row["phase"], row["reasoning_tokens"], row["budget"]) == (
            name,
            "thinking",
            100,
            500,
        )
        page = await (await proxy.get("/status")).text()
        assert "&lt;planted&gt;" in page and "<planted" not in page and "omega" not in page
    assert (await status(proxy))["running"] == []


async def test_what_if_uses_only_replies_that_completed_uncut(proxy, backend):
    backend.script = thinks
    for length in (72, 128, 200, 600):
        await proxy.chat(seed=length)
    await proxy.chat(seed=900, thinking_token_budget=600)
    async with stalled(proxy, seed=900):
        pass
    figures = await status(proxy)
    shares = [(row["budget"], row["cut"], row["saved"]) for row in figures["what_if"]]
    assert shares[:4] == [(128, 0.5, 0.544), (256, 0.25, 0.344), (512, 0.25, 0.088), (1024, 0, 0)]
    assert [(row["requests"], row["cuts"]) for row in figures["totals"]] == [(6, 1)]


@pytest.mark.parametrize("path", ["/status", "/status.json"])
async def test_basic_authentication_opens_the_status_and_nothing_else(start_proxy, path):
    proxy = await start_proxy(keys=keys("a"))
    right, wrong = (
        {"Authorization": f"Basic {base64.b64encode(each).decode()}"} for each in (b"x:sk-a", b"\xff")
    )
    replies = [await proxy.get(path, headers=headers) for headers in (right, as_key("a"), wrong, None)]
    assert [reply.status for reply in replies] == [200, 200, 401, 401]
    assert replies[-1].headers["WWW-Authenticate"].startswith("Basic")
    assert [(await proxy.get(other, headers=right)).status for other in ("/v1/models", "/metrics")] == [
        401,
        401,
    ]


@pytest.mark.parametrize(
    ("settings", "host", "expected"),
    [
        *(({}, host, 200) for host in ("localhost:1", "[::1]:1", "127.0.0.2")),
        *(({}, host, 403) for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.test", "[")),
        ({"host": "0.0.0.0"}, "gateway.test", 200),
    ],
)
async def test_with_no_keys_a_foreign_host_is_refused_on_loopback(start_proxy, settings, host, expected):
    proxy = await start_proxy(**settings)
    assert (await proxy.get("/status", headers={"Host": host})).status == expected


def test_figures_are_rounded_without_misleading():
    assert [short(count) for count in (9999, 10_000, 999_999, 1_234_567)] == ["9,999", "10k", "1M", "1.23M"]
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


async def test_two_workers_share_one_status_one_limit_and_one_count_of_reloads(backend, tmp_path):
    backend.script, ask = thinks, {"model": "m", "messages": [HI], "seed": 10}
    (config := tmp_path / "c.yaml").write_text(json.dumps({"keys": keys("a", max_concurrent=4)}))
    flags = ("--upstream", backend.url, "--dialect", "vllm", "--workers", "2", "--config", config)
    with thinkgate(*flags) as process:
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(process.url, connector=connector, headers=as_key("a")) as session:

            async def seen():
                figures = await (await session.get("/status.json")).json()
                return sum(row["reasoning_tokens"] for row in figures["totals"]), len(figures["running"])

            async def scraped(name):
                return sum_of(await (await session.get("/metrics")).text(), name)

            for _ in range(20):
                await (await session.post(CHAT, json=ask)).read()
            held = [await session.post(CHAT, json=ask | {"stream": True, "user": "stall"}) for _ in range(8)]
            assert [reply.status for reply in held] == [200] * 4 + [429] * 4
            process.send_signal(signal.SIGHUP)
            await eventually(lambda: scraped("thinkgate_reloads_total"), 1)
            await eventually(lambda: scraped("thinkgate_requests_in_flight"), 4)
            await asyncio.sleep(1)  # for both workers to post their figures
            assert await seen() == (200, 4)
            psutil.wait_procs([each for each in psutil.Process(process.pid).children() if not each.kill()], 5)
            await eventually(seen, (200, 0))
            assert (await session.post(CHAT, json=ask)).status == 200


def test_a_terminal_line_stays_short_and_has_no_control_characters(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    event = {
        **{"event": "request", "timestamp": "12:00:00", "http_status": 200, "duration_ms": 123_456},
        **{"key": "research\x1b", "model": "Qwen/Qwen3-235B-A22B-Thinking-2507-FP8", "budget": 16384},
        **{"usage": {"input": 123_456, "output": 17_000, "reasoning": 16_384}, "cut_reason": "budget"},
    }
    line = in_one_line(None)(None, "info", event)
    assert len(line) <= 120 and line.isprintable() and f"{event['model']}  reasoning 16384/16384" in line


async def test_a_terminal_gets_the_address_and_at_the_end_the_totals():
    (screen, terminal), port = pty.openpty(), free_port()
    command = [*THINKGATE, "serve", "--demo", "--store", "none", "--port", str(port)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        try:
            wait_for_port(port)
            async with aiohttp.ClientSession() as session:
                ask = {"model": "m", "messages": [HI], "thinking_token_budget": 16}
                await (await session.post(f"http://127.0.0.1:{port}{CHAT}", json=ask)).read()
        finally:
            process.send_signal(signal.SIGINT)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", 0) as reader:
            while piece := reader.read(4096):
                shown += piece
    assert f":{port}/status".encode() in shown and re.search(rb"reasoning \d+/16", shown)
    assert re.search(rb"requests +in +out +reasoning.*\s+m +1 ", shown)


def test_serving_does_not_load_jinja():
    code = "import sys, proxy.server.process; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


async def test_a_lone_worker_counts_its_requests_in_flight(proxy, backend):
    backend.script = thinks
    async with stalled(proxy):
        assert sum_of(await (await proxy.get("/metrics")).text(), "thinkgate_requests_in_flight") == 1


async def test_a_relayed_generation_is_listed_under_its_model_even_with_no_usage(proxy, backend):
    backend.replies(Stream([b": wait\n\n", go_on := asyncio.Event(), b"data: [DONE]\n\n"]))
    reply = await proxy.post("/v1/completions", json={"model": "m", "stream": True})
    assert [row["model"] for row in proxy.gateway.register.listed()] == ["m"]
    go_on.set()
    await reply.read()
    await eventually(lambda: proxy.gateway.drain.in_flight, 0)
    (row,) = (await (await proxy.get("/status.json")).json())["totals"]
    assert (row["model"], row["requests"]) == ("m", 1)
