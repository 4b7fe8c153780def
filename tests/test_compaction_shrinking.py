"""What goes, and in which order, when a conversation is too long to summarise."""

import json

from proxy.protocols.responses.compaction_item import Compaction
from proxy.protocols.responses.shrinking import versions

RULES = {"role": "developer", "content": "Be brief."}


def summary(text):
    return {"type": "compaction", "encrypted_content": Compaction(summary=text).encoded()}


def tool_turn(number, output="seen"):
    ids = [f"a{number}", f"b{number}"]
    return [
        {"type": "reasoning", "summary": [{"text": f"thought {number}"}]},
        *({"type": "function_call", "call_id": each, "name": "f", "arguments": "{}"} for each in ids),
        *({"type": "function_call_output", "call_id": each, "output": output} for each in ids),
    ]


def test_an_oversized_result_is_shortened_before_anything_goes():
    items = [{"role": "user", "content": "Go."}, *tool_turn(0, "head" + "x" * 100_000 + "tail")]
    whole, shortened, *_ = versions(items)
    assert whole == items and shortened[:-2] == items[:-2]
    output = shortened[-1]["output"]
    assert len(output) < 33_000 and output.startswith("head") and output.endswith("tail")


def test_whole_turns_go_many_at_a_time_and_the_summary_and_rules_stay():
    turns = [item for number in range(500) for item in tool_turn(number)]
    pinned = [RULES, summary("Earlier.")]
    _, *smaller = versions([*pinned, *turns])
    assert 5 < len(smaller) < 12 and smaller[-1][3:] == tool_turn(499)
    for version in smaller:
        kept = version[3:]
        assert version[:2] == pinned and version[2]["role"] == "user"
        assert kept == turns[-len(kept) :] and kept[0]["type"] == "reasoning"


def test_a_long_message_is_shortened_and_a_long_summary_goes_last():
    earlier = summary("s" * 50_000)
    *_, with_summary, last = versions([earlier, *tool_turn(0), {"role": "user", "content": "x" * 50_000}])
    assert with_summary == [earlier, *last] and len(json.dumps(last)) < 5000


def test_no_version_is_empty_of_conversation():
    only = [RULES, summary("s" * 50_000)]
    assert list(versions(only)) == [only]
