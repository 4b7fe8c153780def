"""Peeks and a sure cut on real llama.cpp, vLLM and SGLang. The model is sure from its second doubt."""

import contextlib
from types import SimpleNamespace

import pytest

from tests.live import servers, sglang_server
from tests.live.calls import call, reasoning_of
from tests.live.prompts import DOUBTFUL, SCRIPTS
from tests.live.vllm_server import vllm
from tests.support.process import thinkgate
from tests.support.wire import CHAT, reasoning_tokens

pytestmark = pytest.mark.live

THOUGHT, ANSWER = SCRIPTS[DOUBTFUL]
ASK = {"messages": [{"role": "user", "content": DOUBTFUL}], "temperature": 0, "max_tokens": 300}
# No peek has a confidence of 1. That request also lets the probes finish before the last one.
REQUESTS = [ASK | {"model": f"fixture{suffix}"} for suffix in ("", "@think-auto-1", "@think-auto-0.9")]
STARTS = {"llamacpp": servers.llamacpp, "llamacpp-one-slot": lambda: servers.llamacpp("-np", 1), "vllm": vllm}


@pytest.fixture(scope="module", params=[*STARTS, "sglang"])
def replies(request):
    if servers.GIVEN:
        pytest.skip("this starts servers of its own")
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("THINKGATE_SURE_INTERVAL", "6")
        if request.param == "sglang":
            bodies = sglang_server.replies_through_thinkgate(REQUESTS)
        else:
            url = stack.enter_context(STARTS[request.param]())
            proxy = stack.enter_context(thinkgate("--upstream", url))
            bodies = [call(proxy.url + CHAT, each) for each in REQUESTS]
    for body in bodies:
        print(request.param, body["usage"], body.get("thinkgate"))
    return SimpleNamespace(plain=bodies[0], never_sure=bodies[1], sure=bodies[2])


def answer_of(reply):
    [choice] = reply["choices"]
    return choice["message"]["content"].strip(), choice["finish_reason"]


def test_a_reply_that_is_never_sure_is_the_one_without_the_rule(replies):
    reply, plain = replies.never_sure, replies.plain
    assert reply["thinkgate"]["sure"]["peeks"] >= 1 and "cut" not in reply["thinkgate"]
    assert (reasoning_of(reply).strip(), answer_of(reply)) == (THOUGHT, (ANSWER, "stop"))
    assert reply["usage"]["prompt_tokens"] == plain["usage"]["prompt_tokens"]
    assert reply["usage"]["completion_tokens"] == plain["usage"]["completion_tokens"]
    assert reasoning_tokens(reply["usage"]) == pytest.approx(reasoning_tokens(plain["usage"]), abs=2)


def test_the_thought_is_cut_once_the_model_is_sure_and_not_before(replies):
    reply, report = replies.sure, replies.sure["thinkgate"]
    assert (report["cut"], answer_of(reply)) == ({"by": "thinkgate", "reason": "sure"}, (ANSWER, "stop"))
    assert report["sure"]["peeks"] >= 2 and report["sure"]["confidence"] >= 0.9
    assert THOUGHT.startswith(reasoning_of(reply).strip())
    assert reasoning_tokens(reply["usage"]) < reasoning_tokens(replies.plain["usage"])
