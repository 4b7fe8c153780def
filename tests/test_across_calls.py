"""The budget, the rules, the cap and the counts cover every call of a generation."""

from proxy.protocols.chat.fold import ChatFold
from proxy.reasoning.continuing.continuation import suits
from proxy.reasoning.continuing.forms import usual_forms
from proxy.reasoning.generation import Generation
from proxy.reasoning.think_tags import Style
from proxy.upstream.thinking_clock import ThinkingClock
from tests.support.backend import Stream
from tests.support.model import Model
from tests.support.pure import chat, drive, plan
from tests.support.wire import DONE, RESPONSES, chunk, joined, reasoning_tokens, stream_of, tokens

LONG = stream_of(tokens("reasoning", 200))
LOOP = stream_of([{"reasoning": " Let me check that again."}] * 3000)
OK = stream_of([{"content": "ok"}])


def test_a_strict_budget_covers_reasoning_after_the_second_calls_first_word():
    again = stream_of([{"content": "So"}, *tokens("reasoning", 200)])
    reply = chat(LONG, again, dialect="ollama", policy={"strict_budget": True}, thinking_token_budget=16)
    assert len(joined(reply.events, "reasoning").split()) <= 16
    assert reply.outcome.ending.status == "incomplete"


def test_a_loop_that_comes_back_ends_the_reply_and_is_counted():
    reply = chat(LOOP, LOOP, dialect="ollama", policy={"break_loops": True})
    shown = joined(reply.events, "reasoning")
    assert 6000 <= len(shown) < 8000 and reply.outcome.ending.reason == "max_output_tokens"
    assert reasoning_tokens(reply.outcome.usage) >= 0.9 * len(shown.split())


def test_a_time_limit_does_not_start_again_after_the_cut():
    ticks = iter(range(10_000))
    planned = plan("ollama", max_thinking_seconds=5)
    reply = drive(planned, ChatFold(False), [LONG, LONG], clock=lambda: next(ticks))
    assert (reply.outcome.cut.reason, reply.outcome.ending.status) == ("time", "incomplete")


async def test_the_thinking_clock_stands_still_while_a_client_is_slow(monkeypatch):
    class SlowClient:
        async def drain(self):
            now[0] += 30

    now = [100]
    monkeypatch.setattr("proxy.upstream.thinking_clock.time", type("Time", (), {"monotonic": lambda: now[0]}))
    clock = ThinkingClock(SlowClient())
    await clock.drain()
    now[0] += 1
    assert clock.now() == 101


def test_llamacpps_own_name_for_the_cap_covers_both_calls():
    reply = chat(LONG, OK, dialect="llamacpp", thinking_token_budget=10, n_predict=60, max_tokens=999)
    assert (reply.sent[1]["n_predict"], reply.sent[1]["max_tokens"]) == (42, 42)


def test_the_second_calls_prompt_ids_are_left_out():
    second = [chunk({"role": "assistant"}, prompt_token_ids=[1, 2]), *OK[1:]]
    assert b"prompt_token_ids" not in chat(LONG, second, thinking_token_budget=4).raw


def test_a_forced_tool_call_on_sglang_is_asked_for_with_thinking_off():
    planned = plan("sglang", tools=[{"type": "function"}], tool_choice="required")
    forms = usual_forms(planned.dialect, Style("reasoning_content"))
    assert {form.thinking for form in forms if suits(form, planned)} == {"off"} != {f.thinking for f in forms}


def test_a_whole_request_keeps_a_usage_where_streams_have_none():
    frames = [*map(chunk, [*tokens("reasoning", 20), {"content": "ok"}]), chunk(finish="stop"), DONE]
    whole, streamed = (
        chat(frames, dialect="llama-cpp-python", stream=stream, thinking_token_budget=99).outcome
        for stream in (False, True)
    )
    assert (whole.usage["completion_tokens"], whole.source, streamed.usage) == (21, "estimate", None)


def test_the_tally_has_the_tokens_inside_a_run():
    generation = Generation(plan("ollama"), ChatFold(False), 1 << 20)
    generation.begin_call()
    seen = [generation.tally()]
    for delta in ({"reasoning": " hm"}, {"content": " so"}):
        for _ in range(50):
            generation.feed(chunk(delta).replace(b": ", b":").replace(b"data:", b"data: "))
        assert generation.call.shortcut.run
        seen.append(generation.tally())
    assert [(each.phase, each.reasoning_tokens, each.output_tokens) for each in seen] == [
        ("waiting", 0, 0),
        ("thinking", 50, 50),
        ("answering", 50, 100),
    ]


async def test_a_header_that_outlives_a_hang_up_is_taken_off_only_a_watched_request(proxy, backend):
    backend.script = Model()
    await proxy.chat({"X-Conversation-Id": "c"}, thinking_token_budget=4)
    await proxy.chat({"X-Conversation-Id": "c"})
    assert [sent.headers.get("X-Conversation-Id") for sent, _ in backend.requests] == [None, None, "c"]


async def test_a_strict_compaction_spends_its_budget_once(start_proxy, backend):
    proxy = await start_proxy(strict_budget=True, max_budget=16, continuation="none")
    backend.script = lambda _: Stream(LONG)
    history = [{"role": role, "content": "sea " * 500} for _ in range(8) for role in ("user", "assistant")]
    await proxy.post(f"{RESPONSES}/compact", json={"model": "m", "input": history})
    assert len(backend.seen) == 1
