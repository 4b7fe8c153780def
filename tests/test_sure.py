"""Stopping when the model is sure."""

import asyncio
import math

import pytest
from aiohttp import web

from proxy.config.settings import Settings
from proxy.core.events import SureReport
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.reading.peek import read_peek
from proxy.reasoning.think_tags import KNOWN_TAGS
from proxy.reasoning.watching.rules import Thought
from proxy.reasoning.watching.sure import SureRule
from proxy.upstream.peeks import PEEK_HEADER, Peeker
from tests.support.backend import Stream, forever
from tests.support.peeking import CUE, PROMPT, Thinker
from tests.support.pure import plan
from tests.support.wire import BATCH, CHAT, HI, stream_of

SURE = {"by": "thinkgate", "reason": "sure"}
between_calls = pytest.mark.parametrize("owner", ["llamacpp", "sglang"])


@pytest.fixture
def serving(start_backend, start_proxy):
    async def start(owner, settings=None, **mind):
        thinker = Thinker(await start_backend(owner), **mind)
        proxy = await start_proxy(upstream=thinker.backend.url, sure_interval=25, **settings or {})

        async def ask(**fields):
            body = await (await proxy.chat(**{"model": "m@think-auto", **fields})).json()
            return body["choices"][0]["message"], body["thinkgate"], body["usage"]

        thinker.ask, thinker.proxy = ask, proxy
        return thinker

    return start


def places(thinker):
    return [place for place, _ in thinker.peeks]


@between_calls
async def test_the_thought_is_cut_where_the_model_is_sure(serving, owner):
    thinker = await serving(owner)
    message, report, counts = await thinker.ask(temperature=0.9, stop=["}"])
    assert (places(thinker), message["content"], report["cut"]) == ([30, 60], "42", SURE)
    assert report["sure"] == {"peeks": 2, "peek_tokens": 7, "confidence": pytest.approx(0.994, abs=0.001)}
    assert message["reasoning_content"] == "".join(thinker.words[:61]) and counts["completion_tokens"] == 62
    assert f" t59{CUE} {{42}}" in thinker.calls[-1][0] and "out of thinking time" not in thinker.calls[-1][0]
    assert all(body["temperature"] == 0 and "stop" not in body for _, body in thinker.peeks)


@between_calls
async def test_a_peek_has_the_clients_query_string(serving, owner):
    thinker = await serving(owner)
    await thinker.proxy.post(f"{CHAT}?tenant=a", json={"model": "m@think-auto", "messages": [HI]})
    peeks = [request for request, _ in thinker.backend.requests if PEEK_HEADER in request.headers]
    assert len(peeks) >= 2 and {request.query_string for request in peeks} == {"tenant=a"}


@between_calls
async def test_a_reply_that_is_never_sure_is_whole(serving, owner):
    thinker = await serving(owner, sure_from=math.inf)
    message, report, counts = await thinker.ask()
    assert (places(thinker), message["reasoning_content"]) == ([30, 60, 90], "".join(thinker.words))
    assert "cut" not in report and (counts["prompt_tokens"], counts["completion_tokens"]) == (5, 101)
    assert counts["completion_tokens_details"]["reasoning_tokens"] == 100


async def test_the_cap_and_the_budget_cover_the_calls_that_go_on(serving):
    thinker = await serving("llamacpp", sure_from=math.inf)
    assert (await thinker.ask(max_tokens=70))[2]["completion_tokens"] == 70
    message, report, _ = await thinker.ask(thinking_token_budget=40)
    assert (report["cut"]["reason"], len(message["reasoning_content"].split())) == ("budget", 40)


async def test_on_vllm_a_peek_runs_beside_the_stream_and_the_cut_keeps_only_what_it_saw(serving, monkeypatch):
    thinker = await serving("vllm", sure_from=0, gated_at=35)
    peek = Peeker.peek

    async def after_the_peek(*args):
        result = await peek(*args)
        thinker.gate.set()
        return result

    monkeypatch.setattr(Peeker, "peek", after_the_peek)
    message, report, _ = await thinker.ask()
    thought = "".join(thinker.words[:30])
    assert (report["cut"], message["reasoning_content"]) == (SURE, "".join(thinker.words[:35]))
    assert thinker.peeks[0][1]["prompt"] == f"{PROMPT}<think>\n{thought}{CUE}"
    assert len(thinker.calls) == 2 and f"{thought}{CUE}" in thinker.calls[1][0]


async def test_a_peek_beside_the_stream_is_the_only_one_and_ends_with_the_reply(serving):
    thinker = await serving("vllm", gated_at=35)

    async def stall():
        thinker.gate.set()
        await forever().wait()

    thinker.on_peek = stall
    message, report, _ = await thinker.ask()
    await asyncio.wait_for(thinker.backend.hung_up.wait(), 5)
    assert message["reasoning_content"] == "".join(thinker.words)
    assert report["sure"] == {"peeks": 1, "peek_tokens": 0, "confidence": None}


@pytest.mark.parametrize("fault", ["error", "not JSON", "silence"])
async def test_a_peek_that_fails_changes_nothing_and_later_ones_are_made(serving, fault):
    thinker = await serving("llamacpp", {"idle_timeout": 1.5})

    async def fail_once():
        if len(thinker.peeks) == 1:
            await (forever().wait() if fault == "silence" else asyncio.sleep(0))
            return web.Response(status=500 if fault == "error" else 200, text="<html>")
        return None

    thinker.on_peek = fail_once
    assert (await thinker.ask())[1]["cut"] == SURE and places(thinker) == [30, 60]


async def test_a_model_whose_template_closes_the_thought_is_not_hung_up_on(serving, monkeypatch):
    monkeypatch.setattr("tests.support.peeking.prompt_of", lambda body: PROMPT)
    thinker = await serving("llamacpp")
    message, report, _ = await thinker.ask()
    assert (report["sure"], len(thinker.calls)) == ({"skipped": "model"}, 1)
    assert message["reasoning_content"] == "".join(thinker.words)


async def test_a_batch_sums_its_peeks(serving):
    thinker = await serving("sglang", {"batch_concurrency": 1})
    reply = await thinker.proxy.post(BATCH, json={"model": "m@think-auto", "messages": [[HI], [HI]]})
    assert (await reply.json())["thinkgate"]["sure"]["peeks"] == 4


@pytest.mark.parametrize(
    "dialect, fields, skipped",
    [
        ("ollama", {}, "backend"),
        ("vllm", {"tools": [{"type": "function"}]}, "request"),
        ("vllm", {"response_format": {"type": "json_object"}}, "request"),
        ("vllm", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "request"),
        ("vllm", {"n": 2}, "request"),
        ("llamacpp", {"grammar": "root ::= [0-9]"}, "request"),
    ],
)
def test_where_it_is_skipped_the_request_goes_as_without_it(dialect, fields, skipped):
    planned = plan(dialect, {"stop_when_sure": True}, **fields)
    assert planned.sure_skipped == skipped and planned.body == planned.request


@pytest.mark.parametrize(
    "pairs, confidence",
    [
        ([("{", 0.5), ("4", 0.9), ("}", 1), ("</think>", 0.8), ("It", 0.1)], 0.72),
        ([("{", 0.5), ("4}", 1), ("</", 0.9), ("think>", 1)], 0.9),
        ([("{", 1), ("4", 1), ("}", 1)], 0),
        ([("\n", 1), ("</think>", 1)], 0),
        ([("{", 1), ("}\n", 1), ("</think>", 1)], 0),
        ([("</think>", 1)], 0),
        ([], 0),
    ],
)
def test_confidence_is_the_chance_of_the_answer_and_of_closing_the_thought(pairs, confidence):
    logprobs = {"tokens": [token for token, _ in pairs], "token_logprobs": [math.log(p) for _, p in pairs]}
    assert read_peek({"choices": [{"logprobs": logprobs}]}, KNOWN_TAGS).confidence == pytest.approx(
        confidence
    )


def peek_places(pieces, interval):
    """Where the rule peeks in a thought whose every word is a token."""
    rule, thought, found = SureRule(BudgetPolicy(stop_when_sure=True, sure_interval=interval)), Thought(), []
    for piece in pieces:
        tokens = thought.tokens + max(1, len(piece.split()))
        rule.judge(thought, piece, tokens)
        thought = Thought([*thought.pieces, piece], thought.chars + len(piece), tokens)
        if rule.is_due:
            found.append(rule.begin_peek("".join(thought.pieces)).removesuffix(CUE))
            rule.end_peek(None)
    return found


def test_a_peek_is_made_just_before_the_word_even_in_the_middle_of_a_chunk():
    assert peek_places(["a", " b", " Waiter", " c Wait, d"], 2) == ["a b Waiter c"]


def test_with_no_doubt_for_two_intervals_the_end_of_a_paragraph_serves():
    assert peek_places(["a", " b", " c.\n\n", "d", " e.\n", "\nf"], 2) == ["a b c.\n\nd e.\n\n"]


def test_the_interval_grows_with_the_thought():
    lengths = [len(thought.split()) for thought in peek_places([" Wait"] * 800, 10)]
    assert lengths[:2] == [10, 20] and lengths[-1] - lengths[-2] == pytest.approx(lengths[-1] / 8, abs=1)


def test_auto_switches_the_rule_on_and_the_search_for_a_number_goes_on():
    aliases = {"q": {"model": "m", "default_budget": "auto-0.9"}}
    settings = Settings(upstream="http://127.0.0.1:1", default_budget=400, aliases=aliases)
    policy = BudgetPolicy.of(settings.all_upstreams()[0], settings.aliases["q"])
    assert (policy.sure_confidence, policy.default_budget) == (0.9, 400)
    assert [policy.choosing(word, "model").sure_confidence for word in ("auto", "AUTO-.5")] == [0.9, 0.5]


async def test_a_resumed_call_leaves_out_what_the_backend_has_refused(serving):
    thinker = await serving("llamacpp", sure_from=math.inf)
    refusal = {"error": {"message": "unknown field timings_per_token"}}
    thinker.backend.script = lambda body: (
        web.json_response(refusal, status=400) if "timings_per_token" in body else thinker(body)
    )
    message, _, _ = await thinker.ask()
    assert (message["reasoning_content"], message["content"]) == ("".join(thinker.words), "42")


def resuming_with(thinker, deltas):
    """The calls that go on after a peek get these deltas."""

    def script(body):
        is_resumed = body.get("stream") and body["messages"][-1].get("content") == ""
        return Stream(stream_of(deltas)) if is_resumed else thinker(body)

    thinker.backend.script = script


async def test_a_resumed_call_that_stops_at_once_is_rescued(serving):
    thinker = await serving("llamacpp", {"ensure_answer": True})
    resuming_with(thinker, [])
    message, report, _ = await thinker.ask()
    assert (message["content"], report["cut"]["reason"]) == ("42", "no_answer")


async def test_a_resumed_thought_that_leaks_into_the_answer_is_an_overrun(serving):
    thinker = await serving("llamacpp")
    resuming_with(thinker, [{"content": " more thought"}, {"content": "</think>42"}])
    assert (await thinker.ask(thinking_token_budget=80))[1]["budget_outcome"] == "overrun"


async def test_there_is_no_peek_where_the_backend_may_be_cutting_the_thought_itself(serving):
    thinker = await serving("llamacpp", length=35)
    assert (await thinker.ask(thinking_token_budget=30))[1]["sure"]["peeks"] == 0


async def test_there_is_no_peek_in_a_chunk_that_closes_the_thought(serving):
    thinker = await serving("sglang")
    pieces = ["<think>", *thinker.words[:30], " Wait, no.</think>", "42"]
    thinker.backend.replies(Stream(stream_of([{"content": piece} for piece in pieces])))
    message, report, _ = await thinker.ask()
    assert message["content"] == "".join(pieces) and report["sure"] == SureReport().fields()
