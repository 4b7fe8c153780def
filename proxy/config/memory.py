"""How the limits of one worker follow from `max_memory`.

They are sized so that ordinary traffic meets a limit, and a clear refusal, before the memory is full.
proxy/telemetry/headroom.py stops whatever would still pass it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

KIB, MIB = 1024, 1024 * 1024
IDLE_PROCESS_BYTES = 64 * MIB  # Python and the libraries
_LEAST_WORKER_BYTES = 112 * MIB


@dataclass(frozen=True, slots=True)
class _Rule:
    """How one limit follows from a worker's room, which is its memory beyond that of an idle process."""

    default: int  # with no `max_memory`, and the most that follows from one
    room_for_each: float  # the bytes of room that are allowed for each unit of the limit
    least_room_for_each: float = 1  # with less than this for each unit, a value set by hand cannot fit

    def within(self, room: int | None) -> int:
        return self.default if room is None else min(self.default, int(room / self.room_for_each))


SETTINGS = {
    "max_body_bytes": _Rule(64 * MIB, 12, 10),
    "max_held_bytes": _Rule(512 * MIB, 4 / 3, 1),
    "max_requests": _Rule(4096, 160 * KIB, 80 * KIB),
}
_CONNECTIONS = _Rule(16_384, 80 * KIB)
_SOCKETS = _Rule(8192, 160 * KIB)
_HEAD_BYTES = _Rule(32 * MIB, 32)


@dataclass(frozen=True, slots=True)
class MemoryLimits:
    """For one worker."""

    settings: Mapping[str, int]
    connections: int
    sockets: int
    head_bytes: int  # for each of: unfinished heads, pipelined requests, and heads that connections keep
    resident_bytes: int | None  # the worker's share of `max_memory`, or None if no bound is promised
    is_too_small: bool
    misfits: list[str]  # the settings that were set by hand and cannot fit


def least_memory(workers: int) -> int:
    return _supervisor_bytes(workers) + workers * _LEAST_WORKER_BYTES


def limits_within(memory: int | None, workers: int, by_hand: Mapping[str, int]) -> MemoryLimits:
    share = room = None
    if memory is not None:
        share = max(_LEAST_WORKER_BYTES, (memory - _supervisor_bytes(workers)) // workers)
        room = share - IDLE_PROCESS_BYTES
    is_too_small = memory is not None and memory < least_memory(workers)
    misfits = [
        name for name, value in by_hand.items() if room and value * SETTINGS[name].least_room_for_each > room
    ]
    settings = {name: by_hand.get(name, rule.within(room)) for name, rule in SETTINGS.items()}
    return MemoryLimits(
        settings,
        connections=max(_CONNECTIONS.within(room), 2 * settings["max_requests"]),
        sockets=_SOCKETS.within(room),
        head_bytes=_HEAD_BYTES.within(room),
        resident_bytes=None if is_too_small or misfits else share,
        is_too_small=is_too_small,
        misfits=misfits,
    )


def _supervisor_bytes(workers: int) -> int:
    return IDLE_PROCESS_BYTES if workers > 1 else 0
