"""`observe` works out the operator's budgets and rules, and applies none."""

from itertools import count

import pytest
from pydantic import ValidationError

from proxy.config.settings import Settings
from proxy.dialects.known import DIALECTS
from proxy.protocols.chat.fold import ChatFold
from proxy.reasoning.drive import drive
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.options import BudgetOptions
from proxy.reasoning.planning.plan import make_plan
from proxy.reasoning.spend import spend_of
from proxy.reasoning.watching.observer import WouldCut
from tests.support.backend import Stream
from tests.support.operating import as_key, budget_of, keys, metric, request_lines, thinks
from tests.support.pure import ScriptedLink, run_now
from tests.support.wire import HI, completion, sse, stream_of, tokens, usage

EVERYTHING = {
    "observe": True,
    **{"default_budget": 100, "max_budget": 200, "effort_budgets": {"low": 50, "tiny": 5}},
    **{"answer_reserve": 20, "ensure_answer": True, "stop_when_sure": True},
    **{"break_loops": True, "max_thinking_seconds": 600},
}
LOOP = [{"reasoning": f" {word}"} for word in ["let", "me", "check", "that", "again"] * 400]


def would_cut(reply, options, **fields):
    """The clock goes on by a second each time that it is read."""
    policy = BudgetPolicy.of(BudgetOptions(observe=True, **options))
    plan = make_plan({"model": "m", "messages": [HI], **fields}, DIALECTS["generic"], policy, set())
    generation = Generation(plan, ChatFold(False), 1 << 20, clock=count().__next__)
    outcome = run_now(drive(generation, ScriptedLink([reply], None, None)))
    assert not outcome.cut
    return spend_of(generation, outcome).would_cut


def streamed(thought, answer="ok"):
    return stream_of([*thought, {"content": answer}], counts=usage(10, len(thought) + 1, len(thought)))


@pytest.mark.parametrize(
    "fields",
    [
        *({}, {"stream": True}, {"reasoning_effort": "tiny"}, {"max_tokens": 110}),
        *({"thinking_token_budget": 250}, {"model": "m@think-low"}, {"model": "m@think-off"}),
    ],
)
async def test_neither_the_backend_nor_the_client_sees_a_difference(start_proxy, backend, fields):
    backend.script = thinks
    proxies = [await start_proxy(**EVERYTHING), await start_proxy()]
    observed, bare = [await (await proxy.chat(seed=150, **fields)).read() for proxy in proxies]
    half = len(backend.seen) // 2
    assert observed == bare and backend.seen[:half] == backend.seen[half:]


async def test_an_observed_rule_starts_no_probe(start_proxy, backend):
    proxy, backend.script = await start_proxy(**EVERYTHING), thinks
    await (await proxy.chat(seed=150, stream=True)).read()
    assert not proxy.gateway.router.upstreams[0].forms._entries


async def test_an_effort_that_the_request_names_holds_if_only_the_operator_knows_it(start_proxy, backend):
    proxy, backend.script = await start_proxy(**EVERYTHING), thinks
    assert await budget_of(proxy, model="m@think-tiny") == (5, None)


@pytest.mark.parametrize(("length", "expected"), [(100, None), (101, WouldCut("budget", 100, 1))])
def test_a_budget_fires_with_no_slack(length, expected):
    assert would_cut(streamed(tokens("reasoning", length)), {"default_budget": 100}) == expected


def test_a_budget_that_applies_anyway_is_not_reported():
    options = {"default_budget": 10, "enforce": False}
    assert would_cut(streamed(tokens("reasoning", 99)), options, thinking_token_budget=50) is None


@pytest.mark.parametrize("streams", [True, False])
def test_the_first_rule_to_fire_is_named(streams):
    message = {"reasoning": "".join(each["reasoning"] for each in LOOP), "content": "ok"}
    reply = streamed(LOOP) if streams else sse(completion(message, counts=usage(10, 2001, 2000)))[6:]
    late, early = (would_cut(reply, {"break_loops": True, "default_budget": most}) for most in (1800, 100))
    assert (late.reason, late.at + late.saved, early.reason) == ("loop", 2000, "budget")
    assert 500 < late.at < 800


def test_time_is_observed_on_a_stream():
    cut = would_cut(streamed([{"reasoning": " a"}] * 200), {"max_thinking_seconds": 50})
    assert cut.reason == "time" and 40 < cut.at <= 50


def test_a_rescue_is_observed():
    cut = would_cut(streamed(tokens("reasoning", 30), answer=""), {"ensure_answer": True})
    assert cut == WouldCut("no_answer", 30, 0)


async def test_the_log_and_the_metrics_add_up_a_batch(start_proxy, backend, capsys):
    proxy, backend.script = await start_proxy(default_budget=100, keys=keys("a", observe=True)), thinks
    batch = {"model": "m", "messages": [[HI]] * 2, "seed": 130}
    await proxy.post("/v1/chat/completions/batch", json=batch, headers=as_key("a"))
    assert (await request_lines(proxy, capsys))[0]["would_cut"] == {
        "reason": "budget",
        "at": 100,
        "saved": 60,
    }
    assert await metric(proxy, "thinkgate_would_cut_total", key="a", model="m", reason="budget") == 2
    assert await metric(proxy, "thinkgate_would_save_tokens_total", key="a", model="m") == 60


async def test_an_effort_on_messages_is_observed(start_proxy, backend, capsys):
    proxy = await start_proxy(observe=True, effort_budgets={"low": 50})
    backend.replies(Stream(streamed(tokens("reasoning", 80))))
    ask = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}, "stream": True}
    await (
        await proxy.post("/v1/messages", json={"model": "m", "max_tokens": 9999, "messages": [HI], **ask})
    ).read()
    assert (await request_lines(proxy, capsys))[0]["would_cut"]["at"] == 50


async def test_a_spent_quota_is_observed(start_proxy, backend, capsys):
    proxy = await start_proxy(keys=keys("a", observe=True, reasoning_quota={"tokens": 0, "per": "day"}))
    backend.script = thinks
    assert await budget_of(proxy, as_key("a"), seed=30) == (None, None)
    assert (await request_lines(proxy, capsys))[0]["would_cut"] == {"reason": "budget", "at": 0, "saved": 30}


def test_observing_is_refused_only_where_it_can_meet_a_strict_budget():
    aliases = {"trial": {"model": "m", "observe": True}}
    Settings(demo=True, aliases=aliases, keys=keys("a", strict_budget=True, models=["m"]))
    with pytest.raises(ValidationError, match=r"observe and strict_budget .* keys\.a with aliases\.trial"):
        Settings(demo=True, aliases=aliases, keys=keys("a", strict_budget=True))
