import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from proxy.core.errors import ApiError
from proxy.dialects.known import DIALECTS
from proxy.protocols.responses.fields import InputMessage, InputReasoning, ResponseFields, ToolList
from proxy.protocols.responses.input_items import for_storage
from proxy.protocols.responses.request import read_response_request, translate
from proxy.protocols.responses.tools import flat_name
from tests.support.messages import spoiled
from tests.support.pure import RESPONSE_ID, respond, translated
from tests.support.wire import HI, TOOL, stream_of

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "original"}
SEARCH = {"type": "tool_search", "execution": "client"}


def sent(dialect="vllm", **fields):
    return translated(dialect, **fields)[2].body


def called(call_id, arguments="{}", **more):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": arguments, **more}


def returned(call_id, output="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def said(role, text):
    return {"role": role, "content": text}


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


def test_fields_are_translated_passed_or_kept_back():
    request = sent(
        max_output_tokens=9,
        temperature=0,
        top_k=3,
        reasoning={"effort": "low", "summary": "auto"},
        text={"format": {"type": "json_object"}, "verbosity": "low"},
        include=["message.output_text.logprobs"],
        store=False,
        metadata={"a": "b"},
        client_metadata={},
        parallel_tool_calls=False,
        tool_choice="required",
    )
    assert request == {
        "model": "m",
        "messages": [HI],
        "max_tokens": 9,
        "temperature": 0,
        "top_k": 3,
        "reasoning_effort": "low",
        "response_format": {"type": "json_object"},
        "logprobs": True,
        "top_logprobs": 0,
    }


def test_a_strict_dialect_gets_only_the_extensions_that_it_takes():
    assert set(sent("dynamo", top_k=3, novel=1)) == {"model", "messages", "top_k"}
    assert set(sent("openai", top_k=3, seed=1, nvext={"a": 1})) == {"model", "messages", "seed"}


def test_leading_system_messages_merge_and_later_ones_stay_in_place():
    request = sent(instructions="A", input=[said("developer", "B"), HI, said("system", "C")])
    assert request["messages"] == [said("system", "A\n\nB"), said("user", "hi\n\nC")]


@pytest.mark.parametrize("dialect, field", [("ollama", "reasoning"), ("llamacpp", "reasoning_content")])
def test_a_turn_is_one_message_and_its_results_follow_it(dialect, field):
    thought = {"type": "reasoning", "summary": [{"text": "R"}], "content": [{"text": "R"}]}
    items = [
        HI,
        thought,
        called("a"),
        said("assistant", "T"),
        called("b"),
        returned("a", [IMAGE]),
        HI,
        returned("b"),
    ]
    _, turn, first, second, last = sent(dialect, input=items)["messages"]
    assert (turn[field], turn["content"], [c["id"] for c in turn["tool_calls"]]) == ("R", "T", ["a", "b"])
    assert [first["tool_call_id"], second["tool_call_id"]] == ["a", "b"]
    assert last["content"][1:] == [
        {"type": "image_url", "image_url": {"url": IMAGE["image_url"]}},
        {"type": "text", "text": "hi"},
    ]


def test_a_cut_off_call_does_not_poison_later_turns():
    assert sent(input=[HI, called("a", '{"p":', status="incomplete"), HI])["messages"] == [
        said("user", "hi\n\nhi")
    ]
    _, turn, _ = sent(input=[HI, called("a", '{"p":'), returned("a")])["messages"]
    assert turn["tool_calls"][0]["function"]["arguments"] == r'{"invalid_arguments":"{\"p\":"}'


def test_text_that_reasoning_interrupted_is_replayed_as_it_was_written():
    deltas = [{"reasoning": "a"}, {"content": "Hel"}, {"reasoning": "b"}, {"content": "lo"}]
    output = respond(stream_of(deltas)).body["output"]
    turn = sent(input=[HI, *output, said("assistant", "Bye"), HI])["messages"][1]
    assert (turn["reasoning"], turn["content"]) == ("ab", "Hello\nBye")


def test_content_beside_calls_is_null_where_the_dialect_wants_it():
    items = [HI, called("a"), returned("a"), said("assistant", "T"), called("b"), returned("b")]
    for dialect, empty in (("nim", None), ("vllm", "")):
        turns = sent(dialect, input=items)["messages"][1::2]
        assert [turn["content"] for turn in turns] == [empty, "T"]


def test_a_result_with_no_call_and_an_agents_message_are_user_text():
    content = [
        {"type": "input_text", "text": "Task:"},
        {"type": "encrypted_content", "encrypted_content": "go"},
    ]
    items = [
        {"type": "function_call_output", "name": "timer", "output": "rang"},
        {"type": "agent_message", "author": "/a", "recipient": "/b", "content": content},
    ]
    text = "Output from timer:\nrang\n\nMessage from /a to /b:\nTask:\ngo"
    assert sent(input=items)["messages"] == [said("user", text)]


def encoded(value, version=1):
    return f"thinkgate.state.{version}.{base64.urlsafe_b64encode(json.dumps(value).encode()).decode()}"


def turn_with_state(state):
    thought = {"type": "reasoning", "encrypted_content": state}
    return sent(input=[HI, thought, said("assistant", "T"), HI])["messages"][1]


def test_replayed_state_sets_only_its_own_fields():
    state = encoded({"reasoning_details": [{"data": "x"}], "role": "system"})
    assert turn_with_state(state) == said("assistant", "T") | {"reasoning_details": [{"data": "x"}]}


@pytest.mark.parametrize(
    "state",
    [
        "gAAAAAB-from-another-server",
        "thinkgate.state.1.é",
        encoded({"reasoning_details": [{"data": "x"}]})[:-6],
        encoded({"reasoning_details": [{"data": "x"}]}, version=2),
        encoded({"reasoning_details": [{"data": "x" * 2**22}]}),
        encoded({"reasoning_details": [{"data": json.loads("[" * 300 + "]" * 300)}]}),
        encoded({"reasoning_details": [1], "thinking_blocks": 1, "extra_content": [1]}),
        encoded([]),
    ],
    ids=["foreign", "not-base64", "cut-short", "other-version", "long", "deep", "misshapen", "no-object"],
)
def test_state_that_cannot_be_used_is_ignored(state):
    assert turn_with_state(state) == said("assistant", "T")


def test_limits_on_thinking_reach_the_planner_on_a_strict_dialect():
    body = {"model": "m", "input": "hi", "thinking": {"budget_tokens": 9}, "max_thinking_seconds": 2}
    fields = read_response_request(body)
    chat, _ = translate(body, fields, [], fields.input, DIALECTS["openai"])
    assert (chat["thinking"], chat["max_thinking_seconds"]) == ({"budget_tokens": 9}, 2)


@pytest.mark.parametrize(
    "shape, fields",
    [
        *((ResponseFields, {"model": "m", name: [1, 1]}) for name in ("input", "tools", "include")),
        (ResponseFields, {"model": "m", "tool_choice": {"type": "allowed_tools", "tools": [1, 1]}}),
        (InputMessage, {"role": "user", "content": [1, 1]}),
        (InputReasoning, {"summary": [1, 1]}),
        (ToolList, {"tools": [1, 1]}),
    ],
)
def test_checking_a_list_stops_at_its_first_bad_entry(shape, fields):
    with pytest.raises(ValidationError) as refusal:
        shape.model_validate(fields)
    assert refusal.value.error_count() == 1


def test_flat_names_are_short_legal_and_distinct():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a.b", "c"), ("a_b", "c"), ("n" * 80, "x"), ("n" * 81, "x")]
    names = {flat_name(*pair) for pair in pairs}
    assert len(names) == len(pairs) and all(len(name) <= 64 and name.isidentifier() for name in names)


def test_a_deferred_tool_is_offered_once_a_search_has_found_it():
    deferred = TOOL | {"defer_loading": True}
    search = [
        {"type": "tool_search_call", "call_id": "s", "arguments": {"q": "f"}},
        {"type": "tool_search_output", "call_id": "s", "tools": [deferred]},
    ]
    assert offered(sent(tools=[deferred, {"type": "web_search"}])) == ["f"]
    assert offered(sent(tools=[SEARCH, deferred])) == ["tool_search"]
    request = sent(tools=[SEARCH, deferred], input=[HI, *search])
    assert offered(request) == ["tool_search", "f"]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    "choice, names, expected",
    [
        ("required", 3, "required"),
        ({"type": "function", "name": "f"}, 3, "f"),
        ({"type": "custom", "name": "patch"}, 3, "patch"),
        ({"type": "function", "name": "f", "namespace": "kb"}, 3, flat_name("kb", "f")),
        (
            {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "f"}]},
            1,
            "required",
        ),
    ],
)
def test_tool_choice(choice, names, expected):
    tools = [TOOL, {"type": "custom", "name": "patch"}, {"type": "namespace", "name": "kb", "tools": [TOOL]}]
    request = sent(tools=tools, tool_choice=choice)
    chosen = request["tool_choice"]
    assert (len(offered(request)), chosen if isinstance(chosen, str) else chosen["function"]["name"]) == (
        names,
        expected,
    )


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"background": True}, "background"),
        ({"conversation": "c"}, "conversation"),
        ({"input": None}, "input"),
        ({"input": 5}, "input"),
        ({"input": [HI, {"type": "novel"}]}, "input[1].type"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [said("user", [{"type": "input_image", "file_id": "f"}])]}, "input[0].content[0].file_id"),
        ({"input": [called("a", {})]}, "input[0].arguments"),
        (
            {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"}]}]},
            "tools[0].tools[0].name",
        ),
        ({"tools": [TOOL], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning_effort": 5}, "reasoning_effort"),
        ({"max_output_tokens": "9"}, "max_output_tokens"),
        ({"reasoning": {"max_tokens": "9"}}, "reasoning.max_tokens"),
    ],
)
def test_a_misshapen_request_names_its_field(fields, param):
    with pytest.raises(ApiError) as refusal:
        sent(**fields)
    assert (refusal.value.status, refusal.value.param) == (400, param) and param in refusal.value.message


VALID = {
    "input": [
        said("user", [{"type": "input_text", "text": "x"}, IMAGE]),
        {"type": "reasoning", "id": "r", "summary": [{"text": "R"}], "encrypted_content": "e"},
        {
            "type": "agent_message",
            "author": "a",
            "content": [{"type": "encrypted_content", "encrypted_content": "e"}],
        },
        called("a"),
        returned("a", [IMAGE]),
        {
            "type": "additional_tools",
            "tools": [{"type": "custom", "name": "p", "format": {"definition": "g"}}],
        },
    ],
    "tools": [TOOL, SEARCH, {"type": "namespace", "name": "kb", "tools": [TOOL]}],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]},
    "text": {"format": {"type": "json_schema", "name": "s", "schema": {}}},
    "reasoning": {"effort": "low", "max_tokens": 5},
    "max_tokens": 5,
    "reasoning_effort": "low",
}


@given(st.data())
def test_any_misshapen_value_is_a_400_or_harmless(data):
    fields = spoiled(VALID, data)
    try:
        status = respond(stream_of([{"content": "x"}]), **fields).body["status"]
        for_storage(translated(**fields)[1].input, RESPONSE_ID)
    except ApiError as error:
        assert error.status == 400 and error.param
    else:
        assert status == "completed"
