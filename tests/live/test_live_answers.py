"""Always an answer, on real servers: the switches, a small cap, and a stop string in the thought."""

from functools import partial

import pytest

from tests.live import servers
from tests.live.calls import chat, first_model, reasoning_of
from tests.live.prompts import SUM
from tests.support.process import thinkgate
from tests.test_switches import OFF

pytestmark = pytest.mark.live


@pytest.fixture(scope="module", params=servers.NAMES)
def ask(request, urls):
    """With the flags of the README's first command."""
    flags = ("--default-budget", 2048, "--ensure-answer", "--break-loops")
    with thinkgate("--upstream", urls[request.param], *flags) as proxy:
        yield partial(chat, proxy.url, first_model(proxy.url), SUM)


def answer_of(reply):
    return reply["choices"][0]["message"]["content"] or ""


@pytest.mark.parametrize("fields", OFF, ids=str)
def test_each_spelling_of_off_gives_no_reasoning(ask, fields):
    reply = ask(max_tokens=100, **fields)
    assert not reasoning_of(reply).strip() and "42" in answer_of(reply)


def test_a_small_cap_leaves_an_answer(ask):
    reply = ask(max_tokens=40)
    assert reasoning_of(reply) and "42" in answer_of(reply) and reply["usage"]["completion_tokens"] <= 40


def test_a_stop_string_in_the_thought_leaves_an_answer(ask):
    reply = ask(stop=["sum"], max_tokens=200)
    assert "42" in answer_of(reply) and reply["thinkgate"]["cut"]["reason"] == "no_answer"
