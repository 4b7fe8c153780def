"""What compaction does to a conversation: which items stay, and what goes into the item that it makes.

The items that no compaction has erased are "in view". They are what the model sees.
"""

from collections.abc import Iterable, Sequence

from proxy.core.codec import Json, dumps
from proxy.core.values import ValueCounter
from proxy.protocols.responses.compaction_item import Compaction, read_compaction
from proxy.protocols.responses.ids import item_id
from proxy.protocols.responses.input_items import for_storage

TRIGGER = "compaction_trigger"


def role_of(item: Json) -> object:
    """The role of a message, or None for any other item."""
    return item.get("role") if (item.get("type") or "message") == "message" else None


def is_standing(item: Json) -> bool:
    """Whether the item gives instructions or tools. No compaction removes those."""
    return role_of(item) in ("system", "developer") or item.get("type") == "additional_tools"


def is_summary(item: Json) -> bool:
    return item.get("type") == "compaction"


def split_trigger(items: list[Json]) -> tuple[list[Json], bool]:
    """The items without the trigger that ends them, and whether there was one."""
    is_triggered = bool(items) and items[-1].get("type") == TRIGGER
    return items[:-1] if is_triggered else items, is_triggered


def start_of_view(placed: Iterable[tuple[Json, str]]) -> int:
    """The position of the last item that erases what is before it, or 0. Each item comes with its path."""
    start, counter = 0, ValueCounter()
    for position, (item, at) in enumerate(placed):
        if is_summary(item) and read_compaction(item, at, counter).erases:
            start = position
    return start


def in_view(items: Sequence[Json]) -> list[Json]:
    """`items` have been validated, here and below."""
    start = start_of_view((item, "input") for item in items)
    return [*filter(is_standing, items[:start]), *items[start:]]


def compaction_of(view: Sequence[Json], summary: str, *, erases: bool) -> Compaction:
    found: dict[bytes, Json] = {}
    for item in view:
        if item.get("type") == "tool_search_output":
            found |= {dumps(tool): tool for tool in item["tools"]}
        elif is_summary(item):
            found |= {dumps(tool): tool for tool in read_compaction(item, "input").tools}
    said = _user_messages(view) if erases else []
    return Compaction(
        summary=summary,
        tools=list(found.values()),
        erases=erases,
        last_user_message=said[-1]["content"] if said else None,
    )


def left_by_trigger(view: Sequence[Json]) -> list[Json]:
    """What stays in front of the item that a trigger asked for."""
    opened = map(_message_inside, view)
    return [item for item in opened if is_standing(item) or role_of(item) == "user"]


def compaction_item(response_id: str, content: str) -> Json:
    """It is always the first item of its response."""
    return {"id": item_id(response_id, "compaction", 0), "type": "compaction", "encrypted_content": content}


def compacted_output(view: Sequence[Json], response_id: str, content: str) -> list[Json]:
    """The `output` of POST /v1/responses/compact."""
    said = [message | {"status": "completed"} for message in _user_messages(view)]
    return [*for_storage(said, response_id), compaction_item(response_id, content)]


def _user_messages(view: Sequence[Json]) -> list[Json]:
    return [item for item in map(_message_inside, view) if role_of(item) == "user"]


def _message_inside(item: Json) -> Json:
    """The user's message that travels inside a compaction item, or else the item itself."""
    content = is_summary(item) and read_compaction(item, "input").last_user_message
    return {"type": "message", "role": "user", "content": content} if content else item
