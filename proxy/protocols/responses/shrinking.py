"""Ever smaller versions of a conversation, for one that does not fit the model that should summarise it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from proxy.core.codec import Json, dumps
from proxy.protocols.responses.compaction import is_standing, is_summary, role_of
from proxy.protocols.responses.history import CALLS, RESULTS

_LONG_CHARS, _SHORT_CHARS = 32_000, 4_000
# Besides being true, this keeps a user's message first, which some templates demand.
_GAP = {"role": "user", "content": "[Earlier parts of the conversation are left out.]"}


def versions(view: list[Json]) -> Iterator[list[Json]]:
    """The validated items as they are, and then each version that is smaller than the one before."""
    last = None
    for version in _steps(view):
        if version != last:
            yield (last := version)


def _steps(items: list[Json]) -> Iterator[list[Json]]:
    yield items
    yield [_with_short_result(item, _LONG_CHARS) for item in items]
    yield (items := [_with_short_result(item, _SHORT_CHARS) for item in items])

    version = items
    for start in _halving_starts(items):
        yield (version := [*filter(_is_pinned, items[:start]), _GAP, *items[start:]])

    yield (version := [_with_short_message(item) for item in version])
    # Dropping a short summary would lose the most and gain nothing.
    rest = [item for item in version if not (is_summary(item) and len(dumps(item)) > _SHORT_CHARS)]
    if not all(item is _GAP or is_standing(item) for item in rest):
        yield rest


def _is_pinned(item: Json) -> bool:
    return is_standing(item) or is_summary(item)


def _halving_starts(items: Sequence[Json]) -> Iterator[int]:
    """Where to begin so as to keep about half as much each time, down to the newest turn alone."""
    before = [0, *accumulate(0 if _is_pinned(item) else len(dumps(item)) for item in items)]
    starts = [start for start in _turn_starts(items) if before[start]]
    most = before[-1] / 2
    for start in starts:
        if (kept := before[-1] - before[start]) <= most or start == starts[-1]:
            yield start
            most = kept / 2


def _turn_starts(items: Sequence[Json]) -> Iterator[int]:
    """The positions at which a cut parts no call from its results, nor from the reasoning before it."""
    call_at: dict[object, int] = {}
    last_result_of: dict[int, int] = {}
    for position, item in enumerate(items):
        if item.get("type") in CALLS:
            call_at[item.get("call_id")] = position
        elif item.get("type") in RESULTS and item.get("call_id") and item["call_id"] in call_at:
            last_result_of[call_at[item["call_id"]]] = position
    bound_until = 0
    for position, item in enumerate(items):
        goes_on = _is_assistants(item) and _is_assistants(items[position - 1])
        if position > bound_until and not goes_on and not _is_pinned(item):
            yield position
        bound_until = max(bound_until, last_result_of.get(position, 0))


def _is_assistants(item: Json) -> bool:
    return role_of(item) == "assistant" or item.get("type") in ("reasoning", *CALLS)


def _with_short_result(item: Json, most: int) -> Json:
    is_result = item.get("type") in ("function_call_output", "custom_tool_call_output")
    return _shortened(item, "output", most) if is_result else item


def _with_short_message(item: Json) -> Json:
    return _shortened(item, "content", _SHORT_CHARS) if role_of(item) in ("user", "assistant") else item


def _shortened(item: Json, field: str, most: int) -> Json:
    """The item with only the two ends of a long field, and none of its media."""
    if len(dumps(content := item[field])) <= most:
        return item
    text = content if isinstance(content, str) else "\n".join(map(_text_of, content))
    if len(text) > most:
        text = f"{text[: most // 2]}\n[The middle is left out.]\n{text[-most // 2 :]}"
    return item | {field: text}


def _text_of(part: Json) -> str:
    return str(part.get("text", "[An attachment is left out.]"))
