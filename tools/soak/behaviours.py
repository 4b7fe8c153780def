"""What can happen to a request in the soak, and what the true ending then is."""

from typing import NamedTuple

from tests.support.backend import RESET
from tests.support.wire import DONE, chunk, sse, stream_of, tokens

HANG = object()
BUDGET = 8
HEARTBEAT_S = 3

_THOUGHT, _ANSWER = tokens("reasoning", 3), tokens("content", 3, "a")
_LONG_ANSWER = [{"content": f"{number:>4000}"} for number in range(100)]
_START = b"".join(chunk(delta) for delta in _THOUGHT + _ANSWER[:2])
_WHOLE = stream_of(_THOUGHT + _ANSWER)

SECOND_CALL = stream_of(_ANSWER)


def _text_of(deltas):
    return "".join(delta["content"] for delta in deltas)


def _in_two_writes(frames):
    """The split falls inside a frame. A write for each frame would cost the harness too much time."""
    whole = b"".join(frames)
    return [whole[:500], whole[500:]]


class Behaviour(NamedTuple):
    weight: float
    ending: str  # as the client should see it
    logged: str | None  # the `status` of its log line
    reply: list | int  # what the backend sends, or the HTTP status with which it refuses
    answer: str = _text_of(_ANSWER)


# The name is sent as the model, which is how the backend and the log tell them apart.
BEHAVIOURS = {
    "fine": Behaviour(52, "completed", "completed", _in_two_writes(_WHOLE)),
    "paced": Behaviour(1, "completed", "completed", _WHOLE),
    "large": Behaviour(0.5, "completed", "completed", _in_two_writes(_WHOLE)),
    "overthinks": Behaviour(
        5, "completed", "completed", [b"".join(map(chunk, tokens("reasoning", 30))), HANG]
    ),
    "capped": Behaviour(
        5, "incomplete", "incomplete", _in_two_writes(stream_of(_THOUGHT + _ANSWER, "length"))
    ),
    "resets": Behaviour(2, "failed", "failed", [_START, RESET]),
    "stops": Behaviour(3, "failed", "failed", [_START]),
    "garbles": Behaviour(
        2, "failed", "failed", [_START, b'data: {"choices": [{\n\n' + b"".join(_WHOLE[-3:])]
    ),
    "errs": Behaviour(2, "failed", "failed", [_START, sse({"error": {"message": "out of memory"}}) + DONE]),
    "stalls": Behaviour(0.2, "failed", "failed", [_START, HANG]),
    "is-left": Behaviour(4, "left", "cancelled", [_START, HANG]),
    "is-interrupted": Behaviour(0.6, "interrupted", "incomplete", [_START, HANG]),
    "is-read-late": Behaviour(0.1, "completed", "completed", stream_of(_LONG_ANSWER), _text_of(_LONG_ANSWER)),
    "is-never-read": Behaviour(0.1, "dropped", "cancelled", [*map(chunk, _LONG_ANSWER * 2), HANG]),
    "bad-budget": Behaviour(15, "refused 400", None, 500),
    "backend-refuses": Behaviour(5, "refused 404", None, 404),
    "backend-is-busy": Behaviour(2.5, "refused 429", "failed", 429),
}
