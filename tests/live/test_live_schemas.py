"""A budget together with a JSON schema, on SGLang and on Ollama with one of its built-in parsers."""

import json

import pytest

from tests.live import servers, sglang_server
from tests.live.calls import call, count_tokens, reasoning_of
from tests.live.prompts import SUM
from tests.support.process import thinkgate
from tests.support.wire import CHAT, reasoning_tokens

pytestmark = pytest.mark.live

BUDGET, SLACK = 24, 8
# The model has never seen this shape, so it writes it only if the server enforces it.
SCHEMA = {
    "type": "object",
    "properties": {"total": {"enum": ["42", "another number"]}},
    "required": ["total"],
    "additionalProperties": False,
}
FREE = {
    "model": "fixture",
    "messages": [{"role": "user", "content": SUM}],
    "temperature": 0,
    "max_tokens": 200,
}
LIMITED = FREE | {
    "thinking_token_budget": BUDGET,
    "response_format": {"type": "json_schema", "json_schema": {"name": "sum", "schema": SCHEMA}},
}
# The budget of the first is never reached. It makes thinkgate stream the reply, and count its chunks.
REQUESTS = [FREE | {"thinking_token_budget": 150}, LIMITED, LIMITED | {"reasoning": {"summary": "auto"}}]


@pytest.fixture(scope="module")
def true_count():
    with servers.llamacpp() as url:
        yield lambda text: count_tokens(url, text)


@pytest.fixture(scope="module", params=["ollama-qwen3.5", "sglang"])
def replies(request):
    if servers.GIVEN:
        pytest.skip("this starts servers of its own")
    if request.param == "sglang":
        return sglang_server.replies_through_thinkgate(REQUESTS)
    with servers.ollama(family="qwen3.5") as url, thinkgate("--upstream", url) as proxy:
        return [call(proxy.url + CHAT, each) for each in REQUESTS]


def test_reasoning_with_many_numbers_is_counted_rightly(replies, true_count):
    free = replies[0]
    print(f"reasoning_tokens={reasoning_tokens(free['usage'])} for {true_count(reasoning_of(free))}")
    assert free["thinkgate"]["budget_outcome"] == "within"
    assert reasoning_tokens(free["usage"]) == pytest.approx(true_count(reasoning_of(free)), abs=2)


@pytest.mark.parametrize("number", [1, 2], ids=["alone", "beside-a-reasoning-object"])
def test_a_request_with_a_schema_is_cut_obeys_it_and_is_counted_rightly(replies, true_count, number):
    reply, truth = replies[number], true_count(reasoning_of(replies[number]))
    [choice], usage = reply["choices"], reply["usage"]
    print(f"reasoning_tokens={reasoning_tokens(usage)} for {truth}, then {choice['message']['content']!r}")
    assert reply["thinkgate"]["cut"] == {"by": "thinkgate", "reason": "budget"}
    assert choice["finish_reason"] == "stop"
    assert json.loads(choice["message"]["content"]) in ({"total": "42"}, {"total": "another number"})
    assert BUDGET - 1 <= truth <= BUDGET + SLACK + 1
    assert reasoning_tokens(usage) == pytest.approx(truth, abs=2)
    answer = true_count(choice["message"]["content"])
    assert usage["completion_tokens"] == pytest.approx(truth + answer + 1, abs=3)
