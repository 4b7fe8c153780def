"""A response's input, as it is stored and listed."""

from collections.abc import Mapping, Sequence

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.protocols.responses.fields import Reference
from proxy.protocols.responses.ids import item_id

_PAGE, _LARGEST_PAGE = 20, 100


def is_reference(item: Json) -> bool:
    """A reference may leave out its type."""
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and "role" not in item and "id" in item)


def referenced_id(item: Json, at: str) -> str | None:
    return read_fields(Reference, item, at).id if is_reference(item) else None


def for_storage(items: Sequence[Json], response_id: str) -> list[Json]:
    """Validated items in their listed form: with a type, a unique id, and content as parts."""
    stored, seen = [], set()
    for position, given in enumerate(items):
        item = given | {"type": given.get("type") or "message"}
        if not isinstance(item.get("id"), str) or item["id"] in seen:
            item["id"] = item_id(response_id, item["type"], position, is_input=True)
        seen.add(item["id"])
        item.setdefault("status", "completed")
        if item["type"] == "message" and isinstance(text := item["content"], str):
            part: Json = (
                {"type": "output_text", "annotations": []}
                if item["role"] == "assistant"
                else {"type": "input_text"}
            )
            item["content"] = [part | {"text": text}]
        stored.append(item)
    return stored


def page(items: list[Json], query: Mapping[str, str]) -> Json:
    order, limit = query.get("order", "desc"), query.get("limit", str(_PAGE))
    if order not in ("asc", "desc"):
        raise bad_request("`order` must be asc or desc.", "order")
    if limit not in map(str, range(1, _LARGEST_PAGE + 1)):
        raise bad_request(f"`limit` must be an integer from 1 to {_LARGEST_PAGE}.", "limit")
    ordered = items if order == "asc" else items[::-1]
    start = _position(ordered, query, "after") + 1 if "after" in query else 0
    end = _position(ordered, query, "before") if "before" in query else len(ordered)
    data = ordered[start:end][: int(limit)]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": start + len(data) < end,
    }


def _position(items: list[Json], query: Mapping[str, str], cursor: str) -> int:
    for position, item in enumerate(items):
        if item["id"] == query[cursor]:
            return position
    raise bad_request(f"`{cursor}` is not the id of one of this response's input items.", cursor)
