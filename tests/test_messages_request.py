import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from proxy.core.errors import CONTEXT_OVERFLOW, ApiError
from proxy.dialects.known import DIALECTS
from proxy.protocols.messages.errors import error_reply
from proxy.protocols.messages.fields import PromptFields
from proxy.protocols.messages.request import read_count_request, read_message_request, translate
from tests.support.messages import message_request, spoiled
from tests.support.pure import plan
from tests.support.wire import HI

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "BB"}}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def sent(dialect="vllm", **fields):
    return message_request(dialect, **fields)[1].chat


def history(*messages, dialect="vllm"):
    return sent(dialect, messages=list(messages))["messages"]


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def plain(role, content):
    return {"role": role, "content": content}


def text(value):
    return {"type": "text", "text": value}


def tool(name="f", **more):
    return {"name": name, "input_schema": SCHEMA, **more}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "f", "input": {"n": 1}}


def result(call_id, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def reference(name):
    return {"type": "tool_reference", "tool_name": name}


def addition(**added):
    return {"type": "tool_addition", "tool": added}


def offered(chat):
    return [entry["function"]["name"] for entry in chat.get("tools", ())]


def test_fields_are_translated_passed_or_kept_back():
    _, translation = message_request(
        temperature=0,
        top_k=3,
        stop_sequences=["END"],
        max_completion_tokens=7,
        output_config={"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
        metadata={"user_id": "u"},
        context_management={},
        n=2,
    )
    assert translation.effort == "high"
    assert translation.chat == {
        "model": "m",
        "messages": [HI],
        "max_tokens": 100,
        "temperature": 0,
        "top_k": 3,
        "stop": ["END"],
        "response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}},
    }


def test_a_strict_dialect_loses_extensions_and_keeps_the_limits_on_thinking():
    chat = sent("openai", top_k=3, thinking_token_budget=9, max_thinking_seconds=2)
    assert set(chat) == {"model", "messages", "max_tokens", "thinking_token_budget", "max_thinking_seconds"}


@pytest.mark.parametrize(
    "thinking, kept, off",
    [
        ({"type": "enabled", "budget_tokens": 0, "display": "omitted"}, {"budget_tokens": 0}, False),
        ({"type": "adaptive"}, None, False),
        (None, None, False),
        ({"type": "disabled", "budget_tokens": 9}, None, True),
        ({"type": "between_tools"}, None, True),
    ],
)
def test_only_the_budget_is_left_of_thinking(thinking, kept, off):
    _, translation = message_request(thinking=thinking)
    assert (translation.chat.get("thinking"), translation.thinking is False) == (kept, off)


def test_a_cap_of_0_is_sent_as_1():
    assert sent(max_tokens=0)["max_tokens"] == 1


def test_a_count_is_translated_like_a_message_but_needs_no_cap():
    body = {"model": "m", "messages": [HI], "system": "S", "tools": [tool()], "stream": True}
    counted = translate(body, read_count_request(body), DIALECTS["vllm"]).chat
    assert counted | {"max_tokens": 100, "stream": True} == sent(**body)
    assert not {"max_tokens", "stream"} & set(counted)
    with pytest.raises(ApiError, match="`max_tokens` is required"):
        read_message_request(body)


def test_the_system_prompt_loses_its_billing_line():
    line = "x-anthropic-billing-header: v=1;"
    for system in ([text(line), text("A"), text("B")], f"{line}\nA\n\nB"):
        assert sent(system=system)["messages"] == [plain("system", "A\n\nB"), HI]


def test_a_later_system_message_joins_the_user_message_beside_it():
    removal = said("system", {"type": "tool_removal"})
    assert history(HI, said("system", text("S")), removal) == [plain("user", "hi\n\nS")]


def test_a_turn_is_one_message_and_its_results_follow_in_the_order_of_the_calls():
    ignored = [{"type": kind} for kind in ("redacted_thinking", "server_tool_use", "web_search_tool_result")]
    turn = said(
        "assistant",
        text("Hel"),
        {"type": "thinking", "thinking": "R"},
        text("lo"),
        *ignored,
        use("a"),
        use("b"),
    )
    answers = said("user", result("b", "no", is_error=True), text("Next"), result("a", [text("map"), IMAGE]))
    _, assistant, first, second, user = history(HI, turn, answers)
    assert (assistant["reasoning"], assistant["content"]) == ("R", "Hello")
    assert assistant["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"n":1}'}
    assert [(m["tool_call_id"], m["content"]) for m in (first, second)] == [("a", "map"), ("b", "Error: no")]
    assert user["content"][1:] == [CHAT_IMAGE, text("Next")]


def test_results_alone_add_no_user_message():
    assert history(HI, said("assistant", use("a")), said("user", result("a", None)))[2:] == [
        {"role": "tool", "tool_call_id": "a", "content": ""}
    ]


def test_a_final_assistant_turn_is_continued_or_refused():
    messages = [HI, plain("assistant", "It is")]
    chat = sent(messages=messages)
    assert (chat["messages"], chat["continue_final_message"], chat["add_generation_prompt"]) == (
        messages,
        True,
        False,
    )
    with pytest.raises(ApiError, match="cannot continue"):
        sent("openai", messages=messages)


@pytest.mark.parametrize("tail", [[plain("assistant", "")], [plain("assistant", "x"), said("user")]])
def test_an_empty_last_message_continues_nothing(tail):
    assert "continue_final_message" not in sent(messages=[HI, *tail])


def test_documents_and_search_results_become_text():
    blocks = [
        {"type": "document", "title": "T", "source": {"type": "text", "data": "a"}},
        {"type": "document", "source": {"type": "content", "content": "b"}},
        {"type": "search_result", "title": "U", "source": "s", "content": [text("c")]},
    ]
    assert history(said("user", *blocks)) == [plain("user", "T\na\nb\nU\ns\nc")]


def test_a_pdf_is_a_file_where_the_dialect_takes_one_and_otherwise_a_note():
    file = {"filename": "document.pdf", "file_data": "data:application/pdf;base64,BB"}
    assert history(said("user", PDF), dialect="openai")[0]["content"] == [{"type": "file", "file": file}]
    linked = PDF | {"source": {"type": "url", "url": "https://example.com/a.pdf"}}
    for block, dialect in ((PDF | {"title": "a\nb"}, "vllm"), (linked, "openai")):
        note = history(said("user", block), dialect=dialect)[0]["content"]
        assert "was left out" in note and "\n" not in note and "BB" not in note


@pytest.mark.parametrize(
    "choice, expected",
    [
        ({"type": "any"}, {"tool_choice": "required"}),
        ({"type": "none"}, {"tool_choice": "none"}),
        (
            {"type": "auto", "disable_parallel_tool_use": True},
            {"tool_choice": "auto", "parallel_tool_calls": False},
        ),
        ({"type": "tool", "name": "f"}, {"tool_choice": {"type": "function", "function": {"name": "f"}}}),
    ],
)
def test_tool_choice(choice, expected):
    assert sent(tools=[tool()], tool_choice=choice) == sent(tools=[tool()]) | expected


def test_deferred_tools_are_offered_last_in_the_order_that_they_were_named():
    tools = [*(tool(name, defer_loading=True) for name in "abcde"), tool("f")]
    assert offered(sent(tools=tools)) == ["f"]
    searched = {"type": "tool_search_tool_result", "content": {"tool_references": [reference("c")]}}
    messages = [
        HI,
        said("assistant", searched, use("1")),
        said("user", result("1", [reference("b"), reference("x")])),
        said("system", addition(name="a"), addition(definition=tool("g")), addition(name="b")),
    ]
    chat = sent(tools=tools, messages=messages, tool_choice={"type": "tool", "name": "d"})
    assert offered(chat) == ["f", "c", "b", "a", "g", "d"]
    assert chat["messages"][2]["content"] == "The tool b can now be called.\nThe tool x is not available."


def test_a_server_tool_is_dropped_and_takes_tool_choice_with_it():
    _, translation = message_request(tools=[WEB_SEARCH], tool_choice={"type": "tool", "name": "web_search"})
    assert (translation.chat, translation.dropped_tools) == (sent(), ["web_search_20250305"])


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"max_tokens": -1}, "max_tokens"),
        ({"messages": "hi"}, "messages"),
        ({"messages": [], "system": "S"}, "messages"),
        ({"messages": [said("assistant")]}, "messages"),
        ({"messages": [said("tool")]}, "messages[0].role"),
        ({"messages": [said("user", {"type": "novel"})]}, "messages[0].content[0].type"),
        ({"messages": [said("assistant", IMAGE)]}, "messages[0].content[0].type"),
        ({"messages": [said("user", result("a", [result("b")]))]}, "messages[0].content[0].content[0].type"),
        (
            {"messages": [said("user", PDF | {"source": {"type": "file"}})]},
            "messages[0].content[0].source.type",
        ),
        ({"system": [IMAGE]}, "system[0].type"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tools": [tool()], "tool_choice": {"type": "tool", "name": "g"}}, "tool_choice.name"),
        ({"thinking": {"type": "enabled", "budget_tokens": True}}, "thinking.budget_tokens"),
        ({"chat_template_kwargs": 1}, "chat_template_kwargs"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"container": "c"}, "container"),
        ({"thread": {}}, "thread"),
    ],
)
def test_a_misshapen_request_names_its_field(fields, param):
    with pytest.raises(ApiError) as refusal:
        sent(**fields)
    assert (refusal.value.status, refusal.value.param) == (400, param) and param in refusal.value.message


def test_checking_a_list_stops_at_its_first_bad_entry():
    bad = [1, 1]
    body = {
        "model": "m",
        "messages": [said("user", *bad), 1],
        "system": bad,
        "tools": bad,
        "stop_sequences": bad,
    }
    with pytest.raises(ValidationError) as refusal:
        PromptFields.model_validate(body)
    assert refusal.value.error_count() == 4


BLOCKS = [
    said("assistant", {"type": "thinking", "thinking": "R", "signature": "s"}, text("T"), use("a")),
    said("assistant", {"type": "tool_search_tool_result", "content": {"tool_references": [reference("f")]}}),
    said("user", result("a", [IMAGE, PDF, reference("f")], is_error=True)),
    said("user", {"type": "document", "title": "T", "source": {"type": "content", "content": [text("x")]}}),
    said("user", {"type": "search_result", "source": "s", "content": [text("x")]}),
    said("system", addition(name="f"), addition(definition=tool("g"))),
]
OPTIONS = {
    "system": [text("S")],
    "tools": [tool(defer_loading=True), WEB_SEARCH],
    "tool_choice": {"type": "tool", "name": "f"},
    "thinking": {"type": "enabled", "budget_tokens": 5},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "stop_sequences": ["END"],
    "max_tokens": 5,
    "stream": True,
}


@settings(max_examples=600)
@given(st.data())
def test_any_misshapen_value_is_a_400_or_harmless(data):
    spoils_messages = data.draw(st.booleans())
    messages = spoiled(BLOCKS, data) if spoils_messages else BLOCKS
    try:
        planned = plan(
            "vllm", **sent(messages=messages, **OPTIONS if spoils_messages else spoiled(OPTIONS, data))
        )
    except ApiError as error:
        assert error.status == 400 and f"`{error.param}`" in error.message
    else:
        assert {message["role"] for message in planned.body["messages"]} <= {
            "system",
            "user",
            "assistant",
            "tool",
        }


@pytest.mark.parametrize(
    "status, kind", [(401, "authentication_error"), (503, "overloaded_error"), (502, "api_error")]
)
def test_an_error_is_typed_by_its_status(status, kind):
    assert error_reply(ApiError(status, "no", kind="other"), "req_1")[0] == {
        "type": "error",
        "error": {"type": kind, "message": "no"},
        "request_id": "req_1",
    }


def test_a_thread_is_refused_with_the_code_that_makes_the_sdk_fall_back():
    with pytest.raises(ApiError) as refusal:
        read_count_request({"thread": {"type": "create"}})
    assert error_reply(refusal.value, "r")[0]["error"]["details"] == {
        "error_code": "thread_unsupported_request"
    }


SIZES = "prompt is too long: 90 tokens > 80 maximum. "


@pytest.mark.parametrize(
    "words, start",
    [
        ("request (90 tokens) exceeds the available context size (80 tokens)", SIZES),
        (
            "maximum context length is 80 tokens. However, your prompt contains at least 90 input tokens",
            SIZES,
        ),
        ("You passed 90 input tokens. However, the model's context length is only 80 tokens.", SIZES),
        ("The input (90 tokens) is longer than the model's context length (80 tokens).", SIZES),
        ("maximum context length is 80 tokens. However, your messages resulted in 90 tokens.", SIZES),
        ("maximum context length is 80 tokens. You requested 95 tokens (90 in the messages, 5 more)", SIZES),
        ("maximum context length is 80 tokens, and your request has 70 input tokens", "prompt is too long. "),
        ("context_length_exceeded", "prompt is too long. "),
        ("prompt is too long: 9 tokens > 8 maximum", ""),
    ],
)
def test_an_overflow_is_worded_so_that_claude_code_compacts(words, start):
    error = ApiError(500, words, code=CONTEXT_OVERFLOW)
    body, status = error_reply(error, "r")
    assert status == 400
    assert body["error"] == {"type": "invalid_request_error", "message": start + words}
