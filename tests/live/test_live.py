"""The three promises on real servers, through the openai client, with no flag but --upstream."""

import json
import os
import subprocess
from types import SimpleNamespace
from typing import Literal

import openai
import pydantic
import pytest

from tests.live import servers
from tests.live.calls import chat, count_tokens, first_model
from tests.live.prompts import CHINESE, FOREVER, ONE_CITY, SUM, TWO_CITIES, WEATHER
from tests.support.process import THINKGATE, thinkgate

pytestmark = pytest.mark.live
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

IGNORE_BUDGETS = ("ollama", "llamacpp-overridden", "dynamo")
BY_THINKGATE = {"by": "thinkgate", "reason": "budget"}
TOOLS = [{"type": "function", "function": WEATHER}]


class Sum(pydantic.BaseModel):
    """The model has never seen this shape, so it writes it only if the server enforces it."""

    total: Literal["42", "another number"]


@pytest.fixture(scope="module", params=servers.NAMES)
def live(request, urls):
    with (
        thinkgate("--upstream", urls[request.param]) as process,
        openai.OpenAI(base_url=f"{process.url}/v1", api_key="unused", max_retries=0) as client,
    ):
        yield SimpleNamespace(name=request.param, client=client, model=client.models.list().data[0].id)


@pytest.fixture
def true_count(urls):
    return lambda text: count_tokens(urls["llamacpp"], text)


@pytest.fixture
def cutting(live):
    if live.name not in IGNORE_BUDGETS:
        pytest.skip("this server makes the cut itself")
    return live


def ask(live, prompt, stream, budget=None, **options):
    options |= {"model": live.model, "messages": [{"role": "user", "content": prompt}], "temperature": 0}
    options |= {
        "max_tokens": 200,
        "extra_body": {} if budget is None else {"nvext": {"max_thinking_tokens": budget}},
    }
    if stream:
        with live.client.chat.completions.stream(**options, stream_options={"include_usage": True}) as events:
            completion = events.get_final_completion()
    else:
        completion = live.client.chat.completions.create(**options)
    message, usage = completion.choices[0].message, completion.usage
    thought = message.model_extra.get("reasoning") or message.model_extra.get("reasoning_content") or ""
    counted = usage.completion_tokens_details.reasoning_tokens if thought else 0
    print(f"{live.name}: {prompt!r} budget={budget} reasoning_tokens={counted} of {usage.completion_tokens}")
    finish, report = completion.choices[0].finish_reason, completion.model_extra.get("thinkgate")
    return SimpleNamespace(
        message=message, thought=thought, counted=counted, finish=finish, usage=usage, report=report
    )


@either_way
def test_reasoning_tokens_are_right(live, stream, true_count):
    reply = ask(live, SUM, stream)
    assert "42" in reply.message.content and reply.counted == pytest.approx(true_count(reply.thought), abs=2)


@either_way
def test_reasoning_tokens_are_right_in_chinese(live, stream, true_count):
    reply = ask(live, CHINESE, stream)
    margin = {"rel": 0.15 if stream else 0.3} if live.name == "ollama" else {"abs": 2}
    assert reply.counted == pytest.approx(true_count(reply.thought), **margin)


@either_way
@pytest.mark.parametrize("prompt, answer", [(SUM, "42"), (FOREVER, "")])
def test_a_budget_holds_and_an_answer_follows(live, stream, prompt, answer, true_count):
    reply = ask(live, prompt, stream, budget=16)
    assert 14 <= true_count(reply.thought) <= 25 and reply.counted == pytest.approx(
        true_count(reply.thought), abs=2
    )
    assert reply.finish == "stop" and reply.message.content.strip() and answer in reply.message.content


def test_the_report_says_who_cut(live):
    report = ask(live, SUM, False, budget=16).report
    outcome, by = ("cut", "thinkgate") if live.name in IGNORE_BUDGETS else ("within", "backend")
    assert (report["budget_outcome"], report["cut"]) == (outcome, {"by": by, "reason": "budget"})
    report = ask(live, SUM, False, budget=150).report
    assert (report["budget_outcome"], report.get("cut")) == ("within", None)


def test_prompt_tokens_after_a_cut_are_the_first_calls(cutting):
    cut, uncut = (ask(cutting, SUM, False, budget).usage.prompt_tokens for budget in (16, None))
    print(f"{cutting.name}: prompt_tokens={cut} after a cut, and {uncut} with none")
    assert cut == pytest.approx(uncut, abs=4 if cutting.name == "ollama" else 0)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_answer_after_a_cut_has_its_format(cutting, api):
    request = {"model": cutting.model, "temperature": 0, "extra_body": {"thinking_token_budget": 16}}
    if api == "chat":
        messages = [{"role": "user", "content": SUM}]
        reply = cutting.client.chat.completions.parse(
            **request, messages=messages, response_format=Sum, max_tokens=200
        )
        parsed = reply.choices[0].message.parsed
    else:
        reply = cutting.client.responses.parse(**request, input=SUM, text_format=Sum, max_output_tokens=200)
        parsed = reply.output_parsed
    assert isinstance(parsed, Sum) and reply.model_extra["thinkgate"]["cut"] == BY_THINKGATE


def test_an_answer_after_a_cut_obeys_tool_choice(urls):
    url = urls.get("llamacpp-overridden") or pytest.skip("needs a llama.cpp with --reasoning-budget 200")
    # With any slack, so short a thought would end before the cut.
    with thinkgate("--upstream", url, env=os.environ | {"THINKGATE_SLACK_TOKENS": "0"}) as proxy:

        def finish(prompt, choice):
            fields = {"tools": TOOLS, "tool_choice": choice, "max_tokens": 80, "thinking_token_budget": 4}
            reply = chat(proxy.url, first_model(url), prompt, **fields)
            assert reply["thinkgate"]["cut"] == BY_THINKGATE
            return reply["choices"][0]["finish_reason"]

        # Left to itself the model calls the tool, so `none` is what stops it.
        finishes = [finish(ONE_CITY, choice) for choice in ("auto", "none", "required")]
        assert finishes == ["tool_calls", "stop", "tool_calls"]
        # llama.cpp lets text come before a required call, and only forbids the reply to end without one.
        assert finish(SUM, "required") in ("tool_calls", "length")
        # Left to itself the model calls no tool here, so `required` is what keeps it from ending.
        assert finish(FOREVER, "auto") == "stop" and finish(FOREVER, "required") in ("tool_calls", "length")


def test_a_budget_holds_in_chinese(live, true_count):
    slack, one_character = 8, 4
    assert true_count(ask(live, CHINESE, False, budget=12).thought) <= 12 + slack + one_character


@either_way
def test_a_tool_call_after_a_cut_is_whole(live, stream):
    reply = ask(live, ONE_CITY, stream, budget=1, tools=TOOLS)
    assert {json.loads(call.function.arguments)["city"] for call in reply.message.tool_calls} == {"Paris"}


def test_thirty_requests_back_to_back(live):
    request = {"model": live.model, "input": SUM, "temperature": 0, "max_output_tokens": 8, "stream": True}
    assert [list(live.client.responses.create(**request))[-1].type for _ in range(30)] == [
        "response.incomplete"
    ] * 30


@either_way
def test_a_capped_response_is_incomplete_with_a_right_count(live, stream, true_count):
    reply = live.client.responses.create(
        model=live.model, input=SUM, temperature=0, max_output_tokens=16, stream=stream
    )
    response = list(reply)[-1].response if stream else reply
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    truth = true_count(response.output[0].summary[0].text)
    assert response.usage.output_tokens_details.reasoning_tokens == pytest.approx(truth, abs=2)


def test_two_cities_give_two_calls(live):
    tools = [{"type": "function", **WEATHER}]
    with live.client.responses.stream(
        model=live.model, input=TWO_CITIES, temperature=0, tools=tools
    ) as events:
        calls = [item for item in events.get_final_response().output if item.type == "function_call"]
    assert [json.loads(call.arguments)["city"] for call in calls] == ["Paris", "Tokyo"]


def test_a_batch_has_a_budget_for_each_conversation(live):
    conversations = [[{"role": "user", "content": prompt}] for prompt in (SUM, FOREVER)]
    body = {
        "model": live.model,
        "messages": conversations,
        "temperature": 0,
        "max_tokens": 200,
        "thinking_budget": 16,
    }
    reply = live.client.post("/chat/completions/batch", body=body, cast_to=object)
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["stop", "stop"]
    assert 28 <= reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 50


def test_the_check_passes(live, urls):
    result = subprocess.run(
        [*THINKGATE, "check", "--json", "--upstream", urls[live.name]], capture_output=True, check=True
    )
    report = json.loads(result.stdout)
    verdicts = [*report["through_thinkgate"].values(), report["cut"]["through_thinkgate"]]
    counts = None if live.name == "ollama" else True  # it has no tokenizer to judge by
    assert [verdict["holds"] for verdict in verdicts] == [counts, counts, True, True]
    assert report["cut"]["form"] == "field"
