"""The sweep against a backend on loopback: what it asks, what it saves, and what it finds."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy.cli import main
from proxy.reasoning.planning.switches import is_thinking_off
from proxy.sweep import simulation
from tests.support.backend import Stream, forever
from tests.support.model import form_of
from tests.support.process import THINKGATE, free_port, status_of
from tests.support.wire import completion, stream_of, usage


class Solver:
    """A prompt such as "needs 20 of 100" says how much thought it takes, and how much the model gives it."""

    def __init__(self, backend, *, continues=True, obeys_budget=False, inline=False):
        self.continues, self.obeys_budget, self.inline = continues, obeys_budget, inline
        self.trouble = lambda body: None
        backend.script = lambda body: self.trouble(body) or self.reply(body)
        backend.probe_script = self.reply

    def reply(self, body):
        if "messages" not in body:
            return web.Response(status=404)
        form, thought = form_of(body)
        if form and not self.continues:
            return refusal()
        asked = re.search(r"needs (\d+) of (\d+)", str(body["messages"]))
        needs, thinks = map(int, asked.groups()) if asked else (0, 0)
        if self.obeys_budget:
            thinks = min(thinks, body.get("thinking_token_budget", thinks))
        cap = body.get("max_tokens", 9999)
        thinks = 0 if form else min(thinks, cap)
        pieces = [" hm"] * thinks
        if self.inline and pieces:
            deltas = [{"content": piece} for piece in ("<think>", *pieces, "</think>")]
        else:
            deltas = [{"reasoning": piece} for piece in pieces]
        prompt = 9 + len(thought.split())
        if thinks == cap:
            return Stream(stream_of(deltas, "length", usage(prompt, cap)))
        answer = "<b>1</b>" if thinks + thought.count("hm") >= needs else "2"
        return Stream(stream_of([*deltas, {"content": answer}], "stop", usage(prompt, thinks + 1)))


def refusal():
    return web.json_response({"error": {"message": "not today"}}, status=400)


def column(result, name):
    return [row[name] for row in json.loads(result.stdout)["budgets"]]


def thoughts_handed(backend):
    return [form_of(body)[1].count("hm") for body in backend.seen if form_of(body)[0]]


async def invoke(*arguments):
    # A logger keeps the level at which it was first used, so the sweep's would silence later tests.
    with mock.patch("proxy.cli.sweep.configure_logs"):
        return await asyncio.to_thread(
            CliRunner().invoke, main, list(map(str, arguments)), catch_exceptions=False
        )


@pytest.fixture
def arguments(backend, tmp_path):
    def make(*prompts):
        path = tmp_path / "prompts.jsonl"
        path.write_text("".join(json.dumps({"prompt": text, "answer": 1}) + "\n" for text in prompts))
        files = ["--prompts", str(path), "--out", str(tmp_path / "out")]
        return ["sweep", "--upstream", backend.url, *files, "--budgets", "0,40,80", "--json"]

    return make


@pytest.mark.parametrize("inline", [False, True])
async def test_shorter_runs_continue_from_the_long_one_at_the_budget_itself(backend, arguments, inline):
    Solver(backend, inline=inline)
    result = await invoke(*arguments("needs 40 of 100", "needs 0 of 60"))
    assert sorted(thoughts_handed(backend)) == [0, 0, 40, 40, 80] and len(backend.seen) == 2 + 5
    assert column(result, "score") == [0.5, 1, 1, 1]
    assert column(result, "cut") == [1, 1, 0.5, 0]
    assert column(result, "reasoning_tokens") == [0, 40, 70, 80]
    found = json.loads(result.stdout)
    assert (found["recommended"], found["generated_tokens"], found["afresh_tokens"]) == (40, 167, 388)
    assert result.exit_code == 0


async def test_a_replay_is_measured_by_the_long_runs_true_count(backend, arguments):
    solver = Solver(backend)
    long_run = Stream(stream_of([*[{"reasoning": " hm"}] * 50, {"content": "1"}], counts=usage(9, 101, 100)))
    solver.trouble = lambda body: None if form_of(body)[0] else long_run
    await invoke(*arguments("each word is two tokens"))
    assert thoughts_handed(backend) == [40, 20, 0]


async def test_a_thought_that_ends_before_a_cut_can_fall_is_not_run_afresh(backend, arguments):
    """Its last chunk takes it from 78 tokens to 81, so thinkgate would let it end by itself."""
    solver = Solver(backend)
    long_run = Stream(stream_of([*[{"reasoning": " hm"}] * 27, {"content": "1"}], counts=usage(9, 82, 81)))
    solver.trouble = lambda body: None if form_of(body)[0] else long_run
    result = await invoke(*arguments("each word is three tokens"))
    assert column(result, "cut") == [1, 1, 0, 0] and len(backend.seen) == 3


async def test_where_no_cut_keeps_the_thought_the_backend_gets_each_budget(backend, arguments):
    Solver(backend, continues=False, obeys_budget=True)
    result = await invoke(*arguments("needs 50 of 100"))
    assert [body.get("thinking_token_budget") for body in backend.seen] == [None, 80, 40, 0]
    assert (column(result, "score"), column(result, "cut")) == ([0, 0, 1, 1], [1, 1, 1, 0])
    found = json.loads(result.stdout)
    assert found["generated_tokens"] == found["afresh_tokens"] == 224


async def test_a_backend_that_refuses_a_real_second_call_is_asked_afresh(backend, arguments):
    Solver(backend, obeys_budget=True).trouble = lambda body: refusal() if form_of(body)[0] else None
    result = await invoke(*arguments("needs 50 of 100"))
    assert (column(result, "score"), column(result, "failed")) == ([0, 0, 1, 1], [0] * 4)


async def test_a_budget_that_nothing_holds_is_not_recommended(backend, arguments):
    Solver(backend, continues=False)
    result = await invoke(*arguments("needs 50 of 100"))
    assert (column(result, "score"), column(result, "overran")) == ([1] * 4, [1, 1, 1, 0])
    assert json.loads(result.stdout)["recommended"] is None


async def test_a_reply_that_did_not_stream_is_not_replayed(backend, arguments):
    Solver(backend).trouble = lambda body: completion({"reasoning": " hm" * 100, "content": "1"})
    await invoke(*arguments("anything"))
    assert thoughts_handed(backend) == []


async def test_the_budgets_of_the_settings_do_not_reach_the_long_run(backend, arguments, tmp_path):
    Solver(backend)
    (config := tmp_path / "config.yaml").write_text("default_budget: 5\nmax_budget: 9\nclosing_line: ' Stop'")
    result = await invoke(*arguments("needs 40 of 100"), "--config", config)
    assert column(result, "reasoning_tokens") == [0, 40, 80, 100]
    assert form_of(backend.seen[-1])[1] == " Stop"


async def test_a_long_run_that_hits_the_cap_is_shown_as_such(backend, arguments):
    Solver(backend)
    result = await invoke(*arguments("needs 40 of 500", "needs 0 of 60"), "--max-tokens", 100)
    assert (column(result, "capped"), column(result, "score")) == ([0, 0, 0, 1], [0.5, 1, 1, 0.5])
    assert "1 of 2 runs hit the cap" in result.stdout


async def test_only_what_failed_is_asked_again(backend, arguments):
    solver = Solver(backend)
    solver.trouble = lambda body: web.Response(status=500) if form_of(body)[1].count("hm") == 40 else None
    first = await invoke(*arguments("needs 40 of 100"))
    assert (first.exit_code, column(first, "failed")) == (1, [0, 1, 0, 0])
    Solver(backend)
    backend.seen.clear()
    second = await invoke(*arguments("needs 40 of 100"))
    assert (second.exit_code, len(backend.seen), column(second, "score")) == (0, 1, [0, 1, 1, 1])


@pytest.mark.parametrize(
    "change", [("--model", "other"), ("--max-tokens", 900), ("--system", "Be brief."), ("--temperature", 0)]
)
async def test_a_saved_reply_is_not_reused_for_another_request(backend, arguments, change):
    Solver(backend)
    for flags, requests in [((), 4), ((), 4), (change, 8)]:
        await invoke(*arguments("needs 40 of 100"), *flags)
        assert len(backend.seen) == requests


async def test_a_saved_reply_is_not_reused_under_other_settings(backend, arguments, monkeypatch):
    Solver(backend)
    await invoke(*arguments("needs 40 of 100"))
    monkeypatch.setenv("THINKGATE_CLOSING_LINE", " Stop")
    await invoke(*arguments("needs 40 of 100"))
    assert len(backend.seen) == 8


async def test_the_replies_that_a_release_saved_are_reused(backend, arguments, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(Path(__file__).parent / "fixtures" / "replies-v1.jsonl", tmp_path / "out" / "replies.jsonl")
    Solver(backend)
    result = await invoke(*arguments("needs 40 of 50"), "--model", "m")
    assert (backend.seen, column(result, "score")) == ([], [0, 1, 1, 1])


async def test_saved_tool_calls_and_runs_with_thinking_off_are_reused(backend, arguments, tmp_path):
    command, tools = arguments(), [{"type": "function", "function": {"name": "book"}}]
    answer = {"tool_calls": [{"name": "book", "arguments": {"nights": 2}}]}
    (tmp_path / "prompts.jsonl").write_text(json.dumps({"prompt": "Book", "tools": tools, "answer": answer}))
    (tmp_path / "out").mkdir()
    shutil.copy(Path(__file__).parent / "fixtures" / "replies-v2.jsonl", tmp_path / "out" / "replies.jsonl")
    result = await invoke(*command, "--model", "m", "--budgets", "off")
    assert (backend.seen, column(result, "score")) == ([], [0, 1])


async def test_a_prompt_that_is_there_twice_is_asked_twice(backend, arguments):
    Solver(backend)
    await invoke(*arguments("needs 0 of 0"))
    await invoke(*arguments("needs 0 of 0", "needs 0 of 0"))
    assert len(backend.seen) == 2


async def test_half_a_line_in_the_saved_replies_costs_one_reply(backend, arguments, tmp_path):
    Solver(backend)
    await invoke(*arguments("needs 40 of 100"))
    replies = tmp_path / "out" / "replies.jsonl"
    replies.write_bytes(replies.read_bytes()[:-30])
    for _ in range(2):
        await invoke(*arguments("needs 40 of 100"))
        assert len(backend.seen) == 5


@pytest.mark.parametrize("stop, status", [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
async def test_a_sweep_that_is_stopped_loses_nothing_that_finished(backend, arguments, stop, status):
    stuck = asyncio.Event()

    def hang_at_the_last_run(body):
        if form_of(body)[0] and "hm" not in form_of(body)[1]:
            stuck.set()
            return Stream([forever()])
        return None

    Solver(backend).trouble = hang_at_the_last_run
    command = arguments("needs 40 of 100")
    process = await asyncio.create_subprocess_exec(*THINKGATE, *command, stderr=subprocess.PIPE)
    await asyncio.wait_for(stuck.wait(), 60)
    process.send_signal(stop)
    _, said = await process.communicate()
    assert process.returncode == status and b"Traceback" not in said
    assert b"[3/4] line 1, budget 40: 41 tokens\n" in said and b"\r" not in said
    Solver(backend)
    backend.seen.clear()
    await invoke(*command)
    assert len(backend.seen) == 1


async def test_requests_run_side_by_side_up_to_the_concurrency(backend, arguments):
    solver, together, open_now, most = Solver(backend), asyncio.Barrier(3), set(), []

    async def wait_for_company(body):
        open_now.add(id(body))
        await asyncio.wait_for(together.wait(), 10)
        # A round trip gives any request beyond the limit the time to arrive.
        await asyncio.to_thread(status_of, f"{backend.url}/v1/models")
        most.append(len(open_now))
        open_now.remove(id(body))
        return solver.reply(body)

    backend.script = wait_for_company
    result = await invoke(*arguments(*["needs 0 of 0"] * 9), "--concurrency", 3, "--limit", 6)
    assert (result.exit_code, len(most), max(most)) == (0, 6, 3)


async def test_off_is_run_afresh_and_an_effort_shares_the_run_of_its_number(backend, arguments, monkeypatch):
    solver = Solver(backend)
    solver.trouble = lambda body: Stream(stream_of([{"content": "1"}])) if is_thinking_off(body) else None
    monkeypatch.setenv("THINKGATE_EFFORT_BUDGETS", "low=40")
    result = await invoke(*arguments("needs 40 of 100"), "--budgets", "high,low,40,off")
    assert column(result, "budget") == ["off", "low", 40, "high", None]
    assert (column(result, "reasoning_tokens"), column(result, "cut")) == (
        [0, 40, 40, 100, 100],
        [0, 1, 1, 0, 0],
    )
    assert (len(backend.seen), thoughts_handed(backend)) == (3, [40])
    assert json.loads(result.stdout)["recommended"] == "off"


async def test_a_rows_tools_are_sent_and_its_calls_are_saved_and_graded(backend, arguments, tmp_path):
    command, call = arguments(), {"name": "book", "arguments": '{"nights": 2}'}
    fields = {"tools": [{"type": "function", "function": {"name": "book"}}], "tool_choice": "auto"}
    messages = [
        {"role": "user", "content": "Book"},
        {"role": "assistant", "tool_calls": [{"function": call}]},
    ]
    (tmp_path / "prompts.jsonl").write_text(json.dumps({"messages": messages, **fields}))
    deltas = [{"tool_calls": [{"index": 0, "id": "c", "function": call}]}]
    backend.script = lambda body: Stream(stream_of(deltas, "tool_calls"))
    for _ in range(2):
        assert column(await invoke(*command), "score") == [1] * 4
    [request] = backend.seen
    assert request.items() >= (fields | {"messages": messages[:1]}).items()


@pytest.mark.parametrize(
    "flags",
    [("--budgets", "8,lots"), ("--tolerance", "nan"), ("--answer-column", "x")],
)
async def test_a_bad_flag_is_refused_before_any_request(backend, arguments, flags):
    result = await invoke(*arguments("needs 0 of 0"), *flags)
    assert result.exit_code and not backend.seen and "Error" in result.stderr


async def test_a_bad_budget_is_a_usage_error_as_in_every_release(arguments):
    assert (await invoke(*arguments("needs 0 of 0"), "--budgets", "lots")).exit_code == 2


async def test_a_bad_file_is_refused_before_any_request(backend, arguments):
    result = await invoke(*arguments("needs 0 of 0", ""))
    assert (result.exit_code, backend.seen) == (1, []) and "line 2: this row has no" in result.stderr


@pytest.mark.parametrize("flags, cause", [((), "lists no model"), (("--model", "m"), "cannot be reached")])
async def test_with_no_backend_there_is_a_message_and_no_result(arguments, flags, cause):
    result = await invoke(*arguments("Hi"), "--upstream", f"http://127.0.0.1:{free_port()}", *flags)
    assert (result.exit_code, result.stdout) == (1, "") and cause in result.stderr


async def test_the_demo_shows_a_trade_and_says_that_it_is_simulated(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "SECONDS_PER_TOKEN", 0)
    result = await invoke("sweep", "--demo", "--out", tmp_path, "--json")
    found, scores = json.loads(result.stdout), column(result, "score")
    *_, auto, unlimited = found["budgets"]
    assert (
        auto["budget"] == "auto" and auto["cut"] > 0.5 and auto["output_tokens"] < unlimited["output_tokens"]
    )
    assert scores == sorted(scores) and scores[0] < scores[-1] == 1 and found["simulated"]
    assert "SIMULATED" in result.stderr and "SIMULATED" in (tmp_path / "report.html").read_text()


def test_a_server_loads_nothing_that_only_the_sweep_needs():
    code = "import sys, proxy.cli, proxy.server.process; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "proxy.server.app" in loaded
    assert not loaded & {"proxy.sweep", "jinja2", "tqdm", "math_verify", "pyarrow"}
