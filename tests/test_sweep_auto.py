"""`auto` in the sweep and in the demo: stopping when the model is sure, from a saved thought."""

import json
import math
import shutil
from pathlib import Path

import pytest
from aiohttp import web

from proxy import demo
from proxy.upstream import peeks
from tests.support.peeking import CUE, Thinker
from tests.test_sweep import column, invoke

FIXTURE = Path(__file__).parent / "fixtures" / "replies-v3.jsonl"
every_way_to_peek = pytest.mark.parametrize("owner", ["vllm", "llamacpp", "sglang"])


@pytest.fixture
def sweeping(start_backend, tmp_path, monkeypatch):
    monkeypatch.setenv("THINKGATE_SURE_INTERVAL", "25")

    async def start(owner="llamacpp", row=None, **mind):
        thinker = Thinker(await start_backend(owner), **mind)
        (path := tmp_path / "prompts.jsonl").write_text(
            json.dumps({"prompt": "hi", "answer": 42} | (row or {}))
        )
        files = ["--upstream", thinker.backend.url, "--model", "m", "--prompts", path, "--out", tmp_path]
        thinker.sweep = lambda budgets, *more: invoke("sweep", *files, "--budgets", budgets, "--json", *more)
        return thinker

    return start


def places(thinker):
    return [place for place, _ in thinker.peeks]


def notes(result):
    return " ".join(json.loads(result.stdout)["notes"])


@every_way_to_peek
async def test_rows_share_their_peeks_and_each_is_charged_for_those_it_needed(sweeping, owner):
    thinker = await sweeping(owner)
    result = await thinker.sweep("auto,auto-0.4,auto-0.999")
    assert places(thinker) == [30, 60, 90] and column(result, "cut") == [1, 1, 0, 0]
    sure, hasty, never, _ = spent = column(result, "peek_tokens")
    cue = hasty - 3
    assert cue > 0 and (sure, never) == (2 * cue + 7, 3 * cue + 11)
    assert [all - asking for all, asking in zip(column(result, "output_tokens"), spent, strict=True)] == [
        62,
        32,
        101,
        101,
    ]
    first, *answering = (prompt for prompt, _ in thinker.calls)
    assert "t0" not in first and len(answering) == 2 and f" t59{CUE} {{42}}" in answering[1]
    assert json.loads(result.stdout)["generated_tokens"] == 101 + 11 + 2


async def test_it_is_recommended_only_where_it_is_the_cheapest(sweeping):
    thinker = await sweeping(length=400)
    assert json.loads((await thinker.sweep("200,auto")).stdout)["recommended"] == "auto"
    result = await thinker.sweep("64,auto")
    assert json.loads(result.stdout)["recommended"] == 64 and "a fixed budget is better" in notes(result)


async def test_the_peeks_come_between_the_longer_cuts_and_the_shorter_ones(sweeping, tmp_path):
    await (await sweeping()).sweep("0,10,80,auto")
    saved = map(json.loads, (tmp_path / "replies.jsonl").read_text().splitlines())
    assert [entry["reply"]["budget"] for entry in saved if "reply" in entry] == [None, 80, "auto", 10, 0]


@every_way_to_peek
@pytest.mark.parametrize(
    "fault", [lambda: web.Response(status=400, text="no logprobs here"), lambda: {"a": 1}]
)
async def test_a_peek_that_fails_fails_the_run_and_only_it_is_made_again(sweeping, owner, fault):
    thinker = await sweeping(owner)

    async def fail_the_second():
        return fault() if len(thinker.peeks) == 2 else None

    thinker.on_peek = fail_the_second
    result = await thinker.sweep("auto")
    assert (result.exit_code, column(result, "failed")) == (1, [1, 0]) and "A peek failed" in result.stdout
    result = await thinker.sweep("auto")
    assert (result.exit_code, column(result, "cut"), places(thinker)) == (0, [1, 0], [30, 60, 60])


async def test_a_peek_is_waited_for_longer_than_a_client_would(sweeping, monkeypatch):
    monkeypatch.setattr(peeks, "_LONGEST_HOLD_S", 0)
    assert column(await (await sweeping()).sweep("auto"), "cut") == [1, 0]


async def test_other_peek_settings_need_new_peeks_but_no_new_thought(sweeping, monkeypatch):
    thinker = await sweeping()
    for interval in ("25", "25", "45"):
        monkeypatch.setenv("THINKGATE_SURE_INTERVAL", interval)
        await thinker.sweep("auto")
    assert (places(thinker), len(thinker.calls)) == ([30, 60, 50], 3)


async def test_saved_peeks_and_their_replies_are_reused(sweeping, tmp_path):
    shutil.copy(FIXTURE, tmp_path / "replies.jsonl")
    thinker = await sweeping()
    result = await thinker.sweep("auto,auto-0.4")
    assert (places(thinker), len(thinker.calls), column(result, "cut")) == ([], 1, [1, 1, 0])


async def test_a_backend_that_cannot_peek_is_refused_before_any_request(sweeping):
    thinker = await sweeping()
    result = await thinker.sweep("auto", "--dialect", "generic")
    assert (result.exit_code, thinker.calls) == (1, []) and "generic cannot peek" in result.stderr


@pytest.mark.parametrize(
    "given, note",
    [
        ({"row": {"response_format": {"type": "json_object"}}}, "not tried on 1 prompt"),
        ({"length": 20}, "made no peek"),
        ({"sure_from": 0, "tail": [("never closes", 1)]}, "could never be sure"),
        ({"sure_from": math.inf}, "saved nothing"),
    ],
)
async def test_a_row_that_is_only_the_long_run_says_why(sweeping, given, note):
    result = await (await sweeping(**given)).sweep("auto")
    assert note in notes(result) and json.loads(result.stdout)["recommended"] is None


async def test_a_model_whose_thought_cannot_be_left_open_is_noted(sweeping):
    thinker = await sweeping()

    async def render_nothing(body):
        is_render = thinker.backend.requests[-1][0].path == "/apply-template"
        return web.Response(status=404) if is_render else await thinker(body)

    thinker.backend.script = render_nothing
    thinker.backend.probe_script = lambda body: web.Response(status=503)
    assert "cannot be left open" in notes(await thinker.sweep("auto"))


@pytest.mark.parametrize(
    "setting", ["stop_when_sure: 0.4", "default_budget: auto-0.4", "ensure_answer: true"]
)
@pytest.mark.parametrize("in_an_upstream", [False, True])
async def test_the_rules_of_the_settings_do_not_reach_the_long_run(
    sweeping, tmp_path, setting, in_an_upstream
):
    thinker = await sweeping()
    url = thinker.backend.url
    text = f"upstreams: [{{url: '{url}', {setting}}}]" if in_an_upstream else f"upstream: {url}\n{setting}"
    (config := tmp_path / "config.yaml").write_text(text)
    files = ["--config", config, "--prompts", tmp_path / "prompts.jsonl", "--out", tmp_path]
    result = await invoke("sweep", *files, "--model", "m", "--budgets", 500, "--max-tokens", 104, "--json")
    assert (column(result, "reasoning_tokens"), thinker.peeks) == ([100, 100], [])


async def test_the_demo_is_cut_as_sure_and_is_whole_where_it_is_not_sure_enough(start_proxy):
    async with demo.running(seconds_per_token=0) as url:
        proxy = await start_proxy(upstream=url)
        plain, sure, never = [
            await (await proxy.chat(model=demo.MODEL + suffix)).json()
            for suffix in ("", "@think-auto", "@think-auto-0.999")
        ]
    assert sure["thinkgate"]["cut"]["reason"] == "sure" and sure["choices"][0]["message"]["content"]
    assert (
        never["thinkgate"]["sure"]["peeks"]
        and never["choices"][0]["message"] == plain["choices"][0]["message"]
    )
    assert sure["usage"]["prompt_tokens"] == plain["usage"]["prompt_tokens"] > 0
