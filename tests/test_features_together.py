"""Rules, ceilings and protocols that meet in one request."""

import asyncio
import math

import pytest

from proxy.upstream.routing import CANNOT_PEEK
from tests.support.backend import Stream, forever
from tests.support.ollama import API_CHAT
from tests.support.operating import as_key, keys, request_lines, stalled, thinks
from tests.support.peeking import Thinker
from tests.support.pure import chat
from tests.support.wire import BATCH, HI, completion, joined, stream_of, tokens, usage


def spent(then):
    return keys("a", reasoning_quota={"tokens": 0, "per": "day", "then": then})


@pytest.fixture
def serving(start_backend, start_proxy):
    async def start(settings=None, **mind):
        thinker = Thinker(await start_backend("llamacpp"), **mind)
        thinker.proxy = await start_proxy(upstream=thinker.backend.url, sure_interval=25, **settings or {})
        return thinker

    return start


ANSWER = [{"content": piece} for piece in ("It", " is", " 42")]
BLANK_OPENINGS = [[{"reasoning": "\n\n"}], [{"content": piece} for piece in ("<think>", "\n\n", "</think>")]]


@pytest.mark.parametrize("opening", BLANK_OPENINGS, ids=["field", "inline"])
def test_an_empty_think_block_does_not_cost_a_strict_reply_its_answer(opening):
    first, second = stream_of(tokens("reasoning", 200)), stream_of([*opening, *ANSWER])
    reply = chat(first, second, dialect="ollama", policy={"strict_budget": True}, thinking_token_budget=16)
    assert (joined(reply.events, "content"), reply.outcome.ending.status) == ("It is 42", "completed")


@pytest.mark.parametrize("opening", BLANK_OPENINGS, ids=["field", "inline"])
async def test_an_empty_think_block_does_not_cost_a_reply_that_was_cut_for_time_its_answer(
    start_proxy, backend, opening
):
    proxy, late = await start_proxy(max_thinking_seconds=0.1), asyncio.Event()
    first = stream_of(tokens("reasoning", 20))
    backend.replies(Stream([*first[:9], late, *first[9:]]), Stream(stream_of([*opening, *ANSWER])))
    asyncio.get_running_loop().call_later(0.4, late.set)
    [choice] = (await (await proxy.chat()).json())["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("It is 42", "stop")


async def test_a_model_that_thinks_again_after_its_time_is_up_gets_one_ending(start_proxy, backend):
    proxy, late = await start_proxy(max_thinking_seconds=0.1, continuation="field"), asyncio.Event()
    first, again = stream_of(tokens("reasoning", 20)), stream_of([{"reasoning": "\n"}, {"reasoning": "Hm"}])
    backend.replies(Stream([*first[:9], late, *first[9:]]), Stream(again))
    asyncio.get_running_loop().call_later(0.4, late.set)
    assert (await (await proxy.chat(stream=True)).text()).count('"finish_reason":"length"') == 1


@pytest.mark.parametrize("model", ["m", "m@think-auto"], ids=["control", "auto"])
async def test_a_peek_does_not_give_the_answers_room_to_the_slack(serving, model):
    thinker = await serving(sure_from=math.inf)

    async def obeys(body):
        whole, thinker.words = thinker.words, thinker.words[: body.get("thinking_budget_tokens")]
        try:
            return await thinker(body)
        finally:
            thinker.words = whole

    thinker.backend.script = obeys
    body = await (await thinker.proxy.chat(model=model, thinking_token_budget=60, max_tokens=68)).json()
    assert body["choices"][0]["message"]["content"] == "42", body["thinkgate"]


@pytest.mark.parametrize(
    "settings, fields",
    [({}, {}), ({}, {"model": "m@think-0"}), ({"answer_reserve": 512}, {"max_tokens": 400})],
    ids=["control", "zero", "reserve"],
)
async def test_a_spent_quota_switches_thinking_off_for_a_budget_of_0(start_proxy, backend, settings, fields):
    proxy = await start_proxy(keys=spent("off"), **settings)
    await proxy.chat(as_key("a"), chat_template_kwargs={"enable_thinking": True}, **fields)
    assert backend.seen[0]["chat_template_kwargs"]["enable_thinking"] is False


@pytest.mark.parametrize("model", ["m", "m@think-auto-1"], ids=["control", "own confidence"])
async def test_then_auto_outranks_the_requests_confidence(serving, model):
    thinker = await serving({"keys": spent("auto")})
    report = (await (await thinker.proxy.chat(as_key("a"), model=model)).json())["thinkgate"]
    assert report.get("cut") == {"by": "thinkgate", "reason": "sure"}, report


@pytest.mark.parametrize(
    "settings",
    [{"stop_when_sure": True}, {"keys": spent("auto")}, {"busy": {"above": 1, "budget": "auto"}}],
    ids=["control", "quota", "busy"],
)
async def test_start_up_says_that_a_ceiling_of_auto_does_nothing_on_ollama(start_proxy, capfd, settings):
    await start_proxy(dialect="ollama", **settings)
    assert CANNOT_PEEK in capfd.readouterr().err


@pytest.mark.parametrize("fields", [{}, {"reasoning_format": "hidden"}], ids=["control", "hidden"])
async def test_hidden_reasoning_spends_a_quota(start_proxy, backend, capsys, fields):
    proxy = await start_proxy(keys=keys("a", reasoning_quota={"tokens": 10, "per": "day"}), dialect="generic")

    def hides(body):
        thought = {} if body.get("reasoning_format") == "hidden" else {"reasoning": " hm" * 100}
        return completion({**thought, "content": "ok"}, counts=usage(10, 101))

    backend.script = hides
    await proxy.chat(as_key("a"), **fields)
    await request_lines(proxy, capsys)
    body = await (await proxy.chat(as_key("a"), **fields)).json()
    assert body.get("thinkgate", {}).get("budget_lowered") == "quota"


@pytest.mark.parametrize("fields", [{}, {"thinking_token_budget": 64}], ids=["control", "budget"])
async def test_think_false_beside_a_budget_still_switches_thinking_off(proxy, backend, fields):
    await proxy.post(
        API_CHAT, json={"model": "m", "messages": [HI], "think": False, "stream": False, **fields}
    )
    assert backend.seen[0].get("chat_template_kwargs", {}).get("enable_thinking") is False


async def test_auto_on_a_relayed_response_says_that_it_was_skipped(start_proxy, backend, capsys):
    proxy = await start_proxy(responses="relay")
    counts = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    backend.replies({"id": "r", "object": "response", "status": "completed", "output": [], "usage": counts})
    assert (await proxy.respond(model="m@think-auto")).status == 200
    [line] = await request_lines(proxy, capsys)
    assert line["sure"] == {"skipped": "backend"}


async def test_the_notice_is_a_line_of_its_own_when_a_resumed_call_is_cut_at_once(serving):
    thinker = await serving({"cut_notice": "[cut]", "slack_tokens": 3}, sure_from=math.inf)
    thinker.words[31] = " t31" + " and so on" * 9
    body = await (await thinker.proxy.chat(model="m@think-auto", thinking_token_budget=34)).json()
    assert body["choices"][0]["message"]["reasoning_content"].endswith(" Wait\n\n[cut]")


async def test_the_log_has_the_lowered_budget_and_the_peeks_of_a_client_that_left(
    start_proxy, backend, capsys
):
    proxy, backend.script = await start_proxy(keys=spent(128)), thinks
    async with stalled(proxy, as_key("a"), model="m@think-auto"):
        pass
    [line] = await request_lines(proxy, capsys)
    assert (line["budget_lowered"], line["sure"]["peeks"]) == ("quota", 0)


async def test_the_log_of_a_batch_whose_client_left_has_a_cut_that_had_ended(start_proxy, backend, capsys):
    proxy, second_began = await start_proxy(batch_concurrency=1, continuation="field"), asyncio.Event()

    def script(body):
        if body["messages"][0] != HI:
            second_began.set()
            return Stream([forever()])
        return Stream(stream_of(ANSWER if len(body["messages"]) > 1 else tokens("reasoning", 200)))

    backend.script = script
    body = {"model": "m@think-16", "messages": [[HI], [{"role": "user", "content": "wait"}]]}
    asking = asyncio.ensure_future(proxy.post(BATCH, json=body))
    await second_began.wait()
    asking.cancel()
    [line] = await request_lines(proxy, capsys)
    assert (line["status"], line.get("cut_reason")) == ("cancelled", "budget")


async def test_a_strict_compaction_spends_a_lowered_budget_once(start_proxy, backend):
    proxy = await start_proxy(strict_budget=True, keys=spent(64))

    def fills_the_context(body):
        count = min(50, body.get("thinking_token_budget", 0))
        return Stream(
            stream_of([*tokens("reasoning", count), {"content": "So"}], "length", usage(9, count + 1, count))
        )

    backend.script = fills_the_context
    history = [{"role": role, "content": "sea " * 2000} for _ in range(8) for role in ("user", "assistant")]
    await proxy.post("/v1/responses/compact", json={"model": "m", "input": history}, headers=as_key("a"))
    assert sum(min(50, body.get("thinking_token_budget", 0)) for body in backend.seen) == 64
