"""Ids. An item's id holds its response's, so that the store needs no index of items."""

import re
import secrets

_RESPONSE = re.compile(r"resp_[0-9a-f]{40}")
_ITEM = re.compile(r"[a-z]+_([0-9a-f]{40})[0-9a-f]+")
_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
    "compaction": "cmp",
}


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(20)}"


def is_response_id(text: str) -> bool:
    return _RESPONSE.fullmatch(text) is not None


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def item_id(response_id: str, kind: str, position: int, *, is_input: bool = False) -> str:
    return f"{_PREFIXES.get(kind, 'item')}_{response_id.removeprefix('resp_')}{is_input:d}{position:03x}"


def response_of(item: str) -> str | None:
    match = _ITEM.fullmatch(item)
    return f"resp_{match[1]}" if match else None
