"""Reading a request in Ollama's API, and translating it for other servers."""

import pytest

from proxy.core.errors import ApiError
from proxy.dialects.known import DIALECTS
from proxy.protocols.ollama.fields import read_chat, read_generate
from proxy.protocols.ollama.translation import translate
from tests.support.ollama import PNG
from tests.support.wire import HI


def translated(dialect="vllm", **fields):
    return translate(read_chat({"model": "m", "messages": [HI], **fields}), "m", DIALECTS[dialect])


def test_names_are_read_in_any_case_as_go_reads_them():
    body = {"model": "a", "MODEL": "b", "Model": None, "me\u017fsages": [{"Role": "user"}], "Other": 1}
    request = read_chat(body)
    assert (request.fields.model, request.messages) == ("b", [{"role": "user"}])
    assert list(request.body) == ["model", "messages", "Other"]


def test_empty_fields_count_as_absent():
    empty = {"raw": False, "suffix": "", "template": "", "context": [], "system": "", "format": ""}
    request = read_generate({"model": "", "name": "m", "prompt": "hi", "options": None, **empty})
    assert translate(request, "m", DIALECTS["vllm"]) == {"model": "m", "messages": [HI], "stream": True}


@pytest.mark.parametrize(
    "keep_alive, unloads", [(0, True), ("0s", True), ("0", True), ("10m", False), (-1, False)]
)
def test_a_keep_alive_of_nothing_unloads(keep_alive, unloads):
    assert read_chat({"model": "m", "keep_alive": keep_alive}).unloads is unloads


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"think": 1.5}, "think"),
        ({"think": -2}, "think"),
        ({"format": "yaml"}, "format"),
        ({"options": {"num_predict": "9"}}, "options.num_predict"),
        ({"options": {"num_predict": True}}, "options.num_predict"),
        ({"messages": [HI | {"content": []}]}, "messages[0].content"),
        ({"messages": [HI | {"role": "judge"}]}, "messages[0].role"),
        ({"messages": [HI | {"images": ["cat.png"]}]}, "messages[0].images[0]"),
    ],
)
def test_bad_input_is_refused_by_name(fields, param):
    with pytest.raises(ApiError) as refused:
        translated(**fields)
    assert refused.value.status == 400 and f"`{param}`" in refused.value.message


@pytest.mark.parametrize(
    "dialect, passed",
    [
        ("vllm", {"top_k": 7, "repetition_penalty": 1.1}),
        ("llamacpp", {"top_k": 7, "repeat_penalty": 1.1}),
        ("openai", {}),
    ],
)
def test_sampling_passes_where_the_dialect_takes_it(dialect, passed):
    options = {
        "temperature": 0,
        "top_k": 7,
        "repeat_penalty": 1.1,
        "seed": -1,
        "num_ctx": 9,
        "num_predict": 5.0,
    }
    chat = translated(dialect, options=options, keep_alive="1h", think="low", format="json")
    assert chat == passed | {
        **{"model": "m", "messages": [HI], "stream": True, "temperature": 0, "max_tokens": 5},
        **{"reasoning_effort": "low", "response_format": {"type": "json_object"}},
    }


def test_images_are_typed_by_their_first_bytes():
    [message] = translated(messages=[HI | {"images": [PNG, "/9j/\n4AAQ"]}])["messages"]
    urls = [part["image_url"]["url"] for part in message["content"][1:]]
    assert urls == [f"data:image/png;base64,{PNG}", "data:image/jpeg;base64,/9j/4AAQ"]


@pytest.mark.parametrize(
    "results",
    [
        [{"content": "0"}, {"content": "1"}, {"content": "2"}],
        [{"tool_name": "b", "content": "1"}, {"tool_name": "a", "content": "0"}, {"content": "2"}],
        [{"tool_call_id": "own", "content": "0"}, {"tool_name": "a", "content": "2"}, {"content": "1"}],
    ],
    ids=["order", "name", "id"],
)
def test_results_find_their_calls(results):
    calls = [
        {"id": "own", "function": {"name": "a"}},
        {"function": {"name": "b"}},
        {"function": {"name": "a"}},
    ]
    step = {"role": "assistant", "thinking": "Hm.", "tool_calls": calls}
    _, made, *answers = translated(messages=[HI, step, *({"role": "tool"} | each for each in results)])[
        "messages"
    ]
    assert made["reasoning"] == "Hm." and len({call["id"] for call in made["tool_calls"]}) == 3
    assert [(each["tool_call_id"], each["content"]) for each in answers] == [
        (call["id"], str(number)) for number, call in enumerate(made["tool_calls"])
    ]


def test_calls_in_neighbouring_messages_all_wait_for_their_results():
    first, second = ({"role": "assistant", "tool_calls": [{"function": {"name": name}}]} for name in "ab")
    results = [{"role": "tool", "content": name} for name in "ab"]
    _, _, *answers = translated(messages=[HI, first, second, *results])["messages"]
    assert [(each["role"], each["content"]) for each in answers] == [("tool", "a"), ("tool", "b")]
    abandoned = translated(messages=[HI, first, HI, second, results[1]])["messages"]
    assert [each["content"] for each in abandoned[2::3]] == ["This call was not run.", "b"]


def test_a_false_field_never_reaches_ollama_where_it_wants_a_text():
    falses = dict.fromkeys(("raw", "suffix", "template", "context", "system", "format"), False)
    request = read_generate({"model": "m", "prompt": "hi", **falses})
    assert request.body == {"model": "m", "prompt": "hi", "raw": False}
