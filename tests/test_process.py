"""The real process: what aiohttp's test server would hide."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import sys
import urllib.request
from unittest.mock import Mock

import aiohttp
import psutil
import pytest

from proxy.server.runtime.listener import url_of
from tests.support.backend import Stream, forever
from tests.support.process import THINKGATE, thinkgate, wait_until
from tests.support.wire import CHAT, HI, RESPONSES, chunk, events_in, final_response, reasoning_tokens

ASK = {"model": "m", "input": "hi", "stream": True}


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def serve(backend):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            thinkgate("--upstream", backend.url, "--dialect", "vllm", *flags, **options)
        )


async def test_the_demo_holds_a_budget_and_says_that_it_is_simulated(session, tmp_path):
    with thinkgate("--demo", log=tmp_path / "log") as process:
        ask = {"model": "simulated", "messages": [HI], "nvext": {"max_thinking_tokens": 2}}
        body = await (await session.post(process.url + CHAT, json=ask)).json()
    assert (reasoning_tokens(body["usage"]), body["thinkgate"]["budget_outcome"]) == (10, "cut")
    assert "simulated" in body["choices"][0]["message"]["content"]
    assert f"curl {process.url}" in (tmp_path / "log").read_text()


def test_a_port_in_use_is_one_message():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run(
            [*THINKGATE, "serve", "--demo", "--port", port], capture_output=True, text=True
        )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and port in line and "in use" in line


async def test_a_client_that_leaves_in_silence_stops_the_backend(serve, backend, session):
    backend.replies(Stream([chunk({"content": "a"}), forever()]))
    (await session.post(serve().url + RESPONSES, json=ASK)).close()
    await asyncio.wait_for(backend.hung_up.wait(), 5)


async def test_an_overlong_header_is_refused_in_json_and_not_logged(serve, session, tmp_path):
    process = serve(log=tmp_path / "log")
    reply = await session.get(
        f"{process.url}/v1/models", headers={"Authorization": "Bearer sk-secret" + "x" * 9000}
    )
    assert reply.status == 400 and "too long" in (await reply.json())["error"]["message"]
    assert "sk-secret" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_ends_every_stream_and_exits_with_0(serve, backend, session, workers):
    backend.replies(Stream([chunk({"content": "a"}), forever()]))
    process = serve("--drain-timeout", "0.2", "--workers", workers)
    replies = [await session.post(process.url + RESPONSES, json=ASK) for _ in range(6)]
    process.terminate()
    assert {final_response(events_in(await reply.read()))["status"] for reply in replies} == {"failed"}
    assert process.wait(20) == 0


async def test_dead_workers_are_replaced_and_metrics_are_summed(serve, session):
    process = serve("--workers", 2)
    supervisor = psutil.Process(process.pid)
    for _ in range(2):
        async with session.post(process.url + RESPONSES, json=ASK, headers={"Connection": "close"}) as reply:
            await reply.read()
    wait_until(lambda: 'code="200",route="responses"} 2.0' in scrape(process), "both requests")
    dead = supervisor.children()
    for worker in dead:
        worker.kill()
    wait_until(lambda: len(set(supervisor.children()) - set(dead)) == 2, "two new workers")
    assert 'thinkgate_http_requests_total{code="200",route="responses"} 2.0' in scrape(process)


def scrape(process):
    with urllib.request.urlopen(f"{process.url}/metrics", timeout=20) as reply:
        return reply.read().decode()


async def test_after_kill_9_every_acknowledged_response_is_there(serve, session, tmp_path):
    store, seen = f"sqlite:///{tmp_path}/r.db", []
    process = serve(store=store)

    async def ask_until_killed():
        with contextlib.suppress(aiohttp.ClientError):
            while True:
                async for line in (await session.post(process.url + RESPONSES, json=ASK)).content:
                    if line.startswith(b'data: {"type":"response.completed"'):
                        seen.append(json.loads(line[6:])["response"])
                        if len(seen) == 100:
                            process.kill()

    await asyncio.gather(*(ask_until_killed() for _ in range(16)))
    url = serve(store=store).url
    assert len(seen) >= 100
    assert [await (await session.get(f"{url}{RESPONSES}/{each['id']}")).json() for each in seen] == seen


@pytest.mark.parametrize("workers, is_watched", [(1, False), (2, False), (1, True)])
async def test_a_reload_reaches_every_worker_and_its_replacement(
    serve, session, tmp_path, workers, is_watched
):
    config, log = tmp_path / "c.yaml", tmp_path / "log"
    config.write_text(f"watch_config: {is_watched}\ndefault_budget: 1")
    process = serve("--config", config, "--workers", workers, log=log)

    def reload(budget, said):
        config.write_text(f"watch_config: {is_watched}\ndefault_budget: {budget}")
        if not is_watched:
            process.send_signal(signal.SIGHUP)
        wait_until(lambda: said in log.read_text(), said, 20)

    async def budget():
        async with session.post(process.url + RESPONSES, json=ASK, headers={"Connection": "close"}) as reply:
            return final_response(events_in(await reply.read()))["thinkgate"]["budget"]

    reload("plenty", "were not reloaded")
    assert await budget() == 1
    reload(2, "settings reloaded")
    async with asyncio.timeout(20):
        while set(await asyncio.gather(*(budget() for _ in range(12)))) != {2}:
            pass
    for worker in psutil.Process(process.pid).children():
        worker.kill()
    assert await budget() == 2


async def test_workers_load_the_file_as_the_supervisor_checked_it(serve, session, tmp_path):
    config, log = tmp_path / "c.yaml", tmp_path / "log"
    config.write_text("{}")
    process = serve("--config", config, "--workers", 2, log=log)
    wait_until(lambda: len(psutil.Process(process.pid).children()) == 2, "both workers")
    for worker in (workers := psutil.Process(process.pid).children()):
        worker.suspend()
    config.write_text("#" * 200_000 + "\nmax_budget: 16")
    process.send_signal(signal.SIGHUP)
    wait_until(lambda: "settings reloaded" in log.read_text(), "the reload")
    config.write_text("max_bu")
    for worker in workers:
        worker.resume()

    async def status():
        ask = {**ASK, "thinking_budget": 99}
        async with session.post(process.url + RESPONSES, json=ask, headers={"Connection": "close"}) as reply:
            return reply.status

    async with asyncio.timeout(20):
        while set(await asyncio.gather(*(status() for _ in range(12)))) != {400}:
            pass
    assert "not reloaded" not in log.read_text()


def test_the_hint_names_an_address_that_a_client_can_use():
    assert url_of(Mock(getsockname=lambda: ("0.0.0.0", 80))) == "http://127.0.0.1:80"
    assert url_of(Mock(getsockname=lambda: ("::", 80, 0, 0))) == "http://[::1]:80"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_as_pid_1_sigterm_is_handled_before_any_library_is_imported():
    result = python("""
import os, signal, sys
os.getpid = lambda: 1
sys.addaudithook(lambda event, args: event == "import" and args[0] == "click" and signal.raise_signal(15))
import proxy.cli""")
    assert (result.returncode, result.stderr) == (143, "")


def test_several_workers_with_no_temporary_folder_are_one_message():
    result = python("""
import tempfile, proxy.cli
tempfile.tempdir = "/no/such/folder"
proxy.cli.main("serve --demo --port 0 --workers 2 --store none".split())""")
    assert result.returncode == 1 and "temporary folder" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
