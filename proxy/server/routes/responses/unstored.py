"""The responses that one WebSocket made and did not store. They can be continued there, and nowhere else.

They live in memory only. The ones unused for longest are forgotten when their socket has more than
`max_body_bytes` of them, or when the worker needs their room under `max_held_bytes`.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.config.settings import Settings
from proxy.core.codec import Json
from proxy.server.memory import Memory
from proxy.store.archive import items_of, no_previous, pack_turn

_BYTES_BESIDE_THE_ITEMS = 1024


@dataclass(slots=True, eq=False)
class _Kept:
    owner: "Unstored"
    id: str
    previous: str | None
    turn: bytes
    size: int
    may_be_continued: bool = True  # If not, it is kept only as the history of later responses.

    def discard(self) -> None:
        self.owner.remove(self)


class Unstored:
    def __init__(self, worker: Memory) -> None:
        self._worker = worker
        self._kept: OrderedDict[str, _Kept] = OrderedDict()  # The one unused for longest comes first.
        self._size = 0

    def keep(self, response: Json, previous: str | None, items: Sequence[Json], settings: Settings) -> None:
        turn = pack_turn(response, items)
        kept = _Kept(self, response["id"], previous, turn, len(turn) + _BYTES_BESIDE_THE_ITEMS)
        if kept.size > settings.max_body_bytes:
            return
        self._kept[kept.id] = kept
        self._size += kept.size
        self._worker.add_evictable(kept)
        self._use_chain(kept.id)
        while self._size > settings.max_body_bytes:
            self.remove(next(iter(self._kept.values())))
        self._worker.trim_to(settings.max_held_bytes)

    def history(
        self, response_id: str | None, charge: Callable[[bytes], None]
    ) -> tuple[str | None, list[Json]]:
        """The id from which the store must supply the earlier part of a chain, if any, and the rest of it."""
        chain = self._use_chain(response_id)
        if not chain:
            return response_id, []
        if not chain[0].may_be_continued:
            raise no_previous(f"`{response_id}` was forgotten when a turn that continued it failed.")
        for kept in chain:
            charge(kept.turn)
        return chain[-1].previous, [item for kept in reversed(chain) for item in items_of(kept.turn)]

    def forget(self, response_id: str) -> None:
        if kept := self._kept.get(response_id):
            kept.may_be_continued = False

    def remove(self, kept: _Kept) -> None:
        del self._kept[kept.id]
        self._size -= kept.size
        self._worker.remove_evictable(kept)

    def clear(self) -> None:
        for kept in list(self._kept.values()):
            self.remove(kept)

    def _use_chain(self, response_id: str | None) -> list[_Kept]:
        """The chain, newest first. A response is then evicted only after those that continue it."""
        chain = []
        while response_id and (kept := self._kept.get(response_id)):
            chain.append(kept)
            self._kept.move_to_end(response_id)
            self._worker.note_use(kept)
            response_id = kept.previous
        return chain
