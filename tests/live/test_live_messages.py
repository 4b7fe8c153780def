"""The Messages API on real servers, with no flag but --upstream."""

import json
import urllib.request
from types import SimpleNamespace

import pytest

from tests.live import servers
from tests.live.prompts import SUM, WEATHER
from tests.support.process import thinkgate
from tests.support.wire import events_in

pytestmark = pytest.mark.live
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

QUESTION = {"messages": [{"role": "user", "content": SUM}], "temperature": 0}
TOOL = {"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}


def fetch(url, body=None):
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=120) as reply:
        return reply.read()


@pytest.fixture(scope="module", params=servers.NAMES)
def live(request, urls):
    with thinkgate("--upstream", urls[request.param]) as process:
        model = json.loads(fetch(f"{process.url}/v1/models"))["data"][0]["id"]
        yield SimpleNamespace(name=request.param, url=f"{process.url}/v1/messages", model=model)


def ask(live, stream=False, **fields):
    raw = fetch(live.url, {"model": live.model, "max_tokens": 200, "stream": stream, **QUESTION, **fields})
    if stream:
        events = events_in(raw)
        pieces, usage = [event.get("delta", {}) for event in events], events[-2]["usage"]
        stop_reason = events[-2]["delta"]["stop_reason"]
    else:
        message = json.loads(raw)
        pieces, usage, stop_reason = message["content"], message["usage"], message["stop_reason"]
    thought, text = ("".join(piece.get(kind, "") for piece in pieces) for kind in ("thinking", "text"))
    return SimpleNamespace(thought=thought, text=text, usage=usage, stop_reason=stop_reason)


@either_way
@pytest.mark.parametrize("budget", [None, 16])
def test_a_budget_holds_and_thinking_tokens_are_right(live, urls, stream, budget):
    thinking = {"type": "enabled", "budget_tokens": budget} if budget else {"type": "adaptive"}
    reply = ask(live, stream, thinking=thinking)
    truth = len(json.loads(fetch(f"{urls['llamacpp']}/tokenize", {"content": reply.thought}))["tokens"])
    counted = reply.usage["output_tokens_details"]["thinking_tokens"]
    print(f"{live.name}: budget={budget} thinking_tokens={counted} true={truth}")
    assert 14 <= truth <= 25 if budget else truth > 25
    assert counted == pytest.approx(truth, abs=2)
    assert reply.stop_reason == "end_turn" and "42" in reply.text


@pytest.mark.parametrize(
    "fields",
    [{}, {"system": "Be brief.", "tools": [TOOL]}, {"thinking": {"type": "disabled"}}],
    ids=["plain", "system and tools", "thinking off"],
)
def test_a_count_equals_the_usage_of_the_same_request(live, fields):
    counted = json.loads(fetch(f"{live.url}/count_tokens", {"model": live.model, **QUESTION, **fields}))
    usage = ask(live, max_tokens=4, **fields).usage
    print(f"{live.name}: {counted} for {usage['input_tokens']} + {usage['cache_read_input_tokens']} cached")
    assert counted["input_tokens"] == usage["input_tokens"] + usage["cache_read_input_tokens"] > 0
