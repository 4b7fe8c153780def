"""A history that a strict backend would refuse is mended, so that the conversation can go on."""

import re

import pytest

from proxy.core.errors import ApiError
from proxy.core.tool_calls import UNNAMED
from proxy.protocols.messages.errors import error_reply
from proxy.protocols.messages.ids import backends_id_in, new_call_id
from tests.support.messages import message_request
from tests.support.pure import respond, translated
from tests.support.wire import HI, TOOL, call, stream_of


def function_call(call_id, name="f"):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}"}


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def tool_round(call_id, text, **more):
    use = {"type": "tool_use", "id": call_id, "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": text, **more}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def from_items(*items):
    return translated(input=[HI, *items])[2].body["messages"]


def from_messages(*messages, **fields):
    return message_request("vllm", messages=[HI, *messages], **fields)[1]


def results(messages):
    return [(each["tool_call_id"], each["content"]) for each in messages if each["role"] == "tool"]


def test_a_call_with_no_result_gets_one():
    messages = from_items(function_call("a"), function_call("b"), output("b", "7"), HI)
    assert results(messages) == [("a", "This call was not run."), ("b", "7")]


def test_a_result_with_no_call_becomes_user_text():
    [message] = from_items(output("gone", "seven files"))
    assert message["role"] == "user" and "seven files" in str(message["content"])


def test_a_call_with_no_name_gets_one_in_a_history_and_in_a_reply():
    assert from_items(function_call("a", ""))[1]["tool_calls"][0]["function"]["name"] == UNNAMED
    reply = respond(stream_of([call(0, "a", "", "{}")], "tool_calls"), tools=[TOOL])
    assert reply.body["output"][0]["name"] == UNNAMED


@pytest.mark.parametrize("name", [{}, {"name": None}], ids=["absent", "null"])
def test_a_name_may_be_missing_altogether(name):
    item = {"type": "function_call", "call_id": "a", "arguments": "{}", **name}
    use = {"type": "tool_use", "id": "a", "input": {}, **name}
    for messages in (
        from_items(item),
        from_messages({"role": "assistant", "content": [use]}).chat["messages"],
    ):
        assert messages[1]["tool_calls"][0]["function"]["name"] == UNNAMED


def test_a_backend_that_repeats_an_id_gets_each_result_after_its_own_call():
    first, second = new_call_id("D681PevKs"), new_call_id("D681PevKs")
    messages = from_messages(*tool_round(first, "one"), *tool_round(second, "two")).chat["messages"]
    assert first != second and results(messages) == [("D681PevKs", "one"), ("D681PevKs", "two")]


@pytest.mark.parametrize("made", ["functions.get:0", "调用 1", "a" * 90])
def test_a_call_id_carries_the_backends_in_the_letters_that_clients_allow(made):
    assert re.fullmatch(r"[A-Za-z0-9_-]+", shown := new_call_id(made)) and backends_id_in(shown) == made


def test_a_result_whose_status_is_failed_is_an_error():
    messages = from_messages(*tool_round("a", "no disk", status="failed")).chat["messages"]
    assert results(messages) == [("a", "Error: no disk")]


def test_a_system_message_may_hold_only_an_effort():
    translation = from_messages({"role": "system", "output_config": {"effort": "low"}})
    assert (translation.effort, len(translation.chat["messages"])) == ("low", 1)


def test_a_request_for_compaction_is_not_taken_for_a_turn():
    with pytest.raises(ApiError) as refused:
        from_messages(compaction={"type": "summarize"})
    assert (refused.value.status, refused.value.param) == (400, "compaction")


def test_spent_credit_is_a_billing_error():
    assert "billing_error" in str(error_reply(ApiError(402, "Insufficient Balance"), "id"))
