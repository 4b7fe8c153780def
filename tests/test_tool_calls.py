import pytest

from proxy.core.events import ToolCallPart
from proxy.core.tool_calls import ToolCalls

ONE, TWO = '{"n":1}', '{"n":2}'


def joined(*pieces):
    calls = ToolCalls()
    for piece in pieces:
        calls.add(ToolCallPart(*piece, raw={}))
    return [(call.id, call.name, call.arguments) for call in calls.calls]


REPEATS = {
    "whole": lambda text: [(0, "a", "f", text)],
    "other-index": lambda text: [(1, "a", "f", text)],
    "no-index": lambda text: [(None, "a", "f", text)],
    "pieces": lambda text: [(0, "a", "f", text[:3]), (0, "", "", text[3:])],
    "header-first": lambda text: [(0, "a", "f", ""), (0, "", "", text[:3]), (0, "a", "", text[3:])],
    "header-first-other-index": lambda text: [
        (1, "a", "f", ""),
        (1, "", "", text[:3]),
        (1, "", "", text[3:]),
    ],
}


@pytest.mark.parametrize("again", REPEATS.values(), ids=REPEATS)
def test_a_call_sent_again_is_one_call_unless_its_arguments_differ(again):
    first = (0, "a", "f", ONE)
    assert joined(first, *again(ONE)) == joined(first, *again('{"n": 1}')) == [("a", "f", ONE)]
    assert joined(first, *again(TWO)) == [("a", "f", ONE), ("a", "f", TWO)]


def test_a_repeat_may_follow_other_calls():
    calls = [(0, "a", "f", ONE), (1, "b", "f", ONE)]
    assert joined(*calls, *calls) == [("a", "f", ONE), ("b", "f", ONE)]


@pytest.mark.parametrize("index", [0, 1])
def test_a_header_sent_again_with_no_arguments_is_no_call(index):
    assert joined((0, "a", "f", ONE), (index, "a", "f", "")) == [("a", "f", ONE)]


@pytest.mark.parametrize(
    "first, second", [(("a", "f"), ("a", "g")), (("a", "f"), ("b", "f")), (("", "f"), ("", "f"))]
)
def test_equal_arguments_alone_make_no_repeat(first, second):
    assert joined((0, *first, ONE), (1, *second, ONE)) == [(*first, ONE), (*second, ONE)]


def test_a_header_amid_the_arguments_starts_nothing():
    pieces = [(0, "a", "f", '{"s":"}'), (0, "a", "f", ""), (0, "", "", '{"}')]
    assert joined(*pieces) == [("a", "f", '{"s":"}{"}')]


@pytest.mark.parametrize(
    "call_id, name, is_certain", [("", "", True), ("a", "", True), ("a", "f", False), ("b", "", False)]
)
def test_beside_a_name_or_another_id_the_next_piece_may_start_a_call(call_id, name, is_certain):
    calls = ToolCalls()
    call = calls.add(ToolCallPart(0, "a", "f", "{", {}))
    piece = ToolCallPart(0, call_id, name, "}", {})
    assert calls.add(piece) is call
    assert (calls.continued_by(piece) is call) == is_certain
    assert (calls.add(ToolCallPart(0, call_id, name, "{", {})) is call) == is_certain
