"""The content of a compaction item, which is a stored format."""

import base64
import json
from pathlib import Path

import pytest

from proxy.core.errors import ApiError
from proxy.dialects.known import DIALECTS
from proxy.protocols.responses.compaction_item import LONGEST_CONTENT, Compaction
from proxy.protocols.responses.request import read_response_request, translate

VERSION_1 = json.loads((Path(__file__).parent / "fixtures" / "compaction-v1.json").read_text())
BEFORE = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Old question."}]


def chat_for(*items):
    body = {"model": "m", "input": list(items)}
    return translate(body, read_response_request(body), [], items, DIALECTS["vllm"])[0]


def holding(text, prefix="thinkgate.compaction.1."):
    return {
        "type": "compaction",
        "encrypted_content": prefix + base64.urlsafe_b64encode(text.encode()).decode(),
    }


def test_a_version_1_item_from_a_trigger_opens():
    chat = chat_for(*BEFORE, VERSION_1["from_a_trigger"])
    text = chat["messages"][1]["content"]
    assert text.startswith("Old question.") and text.endswith("The tide turns at 6 – 潮.")
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["tide_height"]


def test_a_version_1_item_from_context_management_opens_and_erases():
    system, user = chat_for(*BEFORE, VERSION_1["from_context_management"])["messages"]
    assert system["content"] == "Be brief." and "Old question." not in user["content"]
    assert user["content"].endswith("The boat is at Brest.\n\nWhen do we sail?")


def many_values():
    return holding('{"summary": "s", "more": [' + "0," * 600_000 + "0]}")


@pytest.mark.parametrize(
    "items, says",
    [
        (lambda: [holding("{}", "gAAAA")], "not made by thinkgate"),
        (lambda: [holding("{}", "thinkgate.compaction.2.")], "newer"),
        (lambda: [holding("", "thinkgate.compaction.1.a")], "damaged"),
        (lambda: [holding("[]")], "damaged"),
        (lambda: [holding('{"summary": "s", "more": ' + "[" * 300 + "]" * 300 + "}")], "damaged"),
        (lambda: [holding("{}")], "summary"),
        (lambda: [holding(json.dumps({"summary": "s" * LONGEST_CONTENT}))], "longer"),
        (lambda: [many_values(), many_values()], "JSON values"),
        (lambda: [{"role": "user"}, VERSION_1["from_context_management"]], "input[0].content"),
        (lambda: [{"type": "compaction_trigger"}, BEFORE[1]], "last item"),
    ],
)
def test_what_cannot_be_opened_is_a_400(items, says):
    with pytest.raises(ApiError) as refusal:
        chat_for(*items())
    assert refusal.value.status == 400 and says in refusal.value.message


def test_an_item_too_long_to_open_is_never_made():
    with pytest.raises(ApiError, match="longer"):
        Compaction(summary="s" * LONGEST_CONTENT).encoded()
