"""One owner's stored responses. To any other owner they do not exist."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from proxy.config.settings import Settings
from proxy.core.codec import Json, dumps, loads
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError, bad_request
from proxy.protocols.responses.ids import is_response_id, response_of
from proxy.protocols.responses.input_items import for_storage, is_reference, referenced_id
from proxy.store.base import Entry, Store, StoreError
from proxy.store.owner import Owner
from proxy.telemetry.headroom import Headroom
from proxy.telemetry.logs import log

T = TypeVar("T")

PATIENCE_S = 5

_COPIES_IN_A_READ = 3


class Archive:
    """`charge` is given each stored text before it is parsed, and raises ApiError if there is no room."""

    def __init__(
        self,
        store: Store | None,
        owner: Owner,
        settings: Settings,
        charge: Callable[[bytes], None],
        headroom: Headroom,
    ) -> None:
        self._store = store
        self._owner = owner
        self._settings = settings
        self._charge, self._headroom = charge, headroom

    @property
    def keeps(self) -> bool:
        return self._store is not None

    async def save(self, response: Json, items: Sequence[Json], *, stands_alone: bool = False) -> bool:
        """Keep a response and the input of its own turn. Returns whether that worked.

        One that `stands_alone` begins a new chain, because its items have all that is left of the old one.
        """
        assert self._store
        previous = None if stands_alone else response["previous_response_id"]
        turn = pack_turn(response, items)
        entry = Entry(previous and self._owner.key_of(previous), turn, dumps(response | {"output": None}))
        try:
            if entry.size > self._settings.store_max_bytes:
                raise StoreError("it is larger than store_max_bytes")
            async with asyncio.timeout(PATIENCE_S):
                await self._store.save(self._owner.key_of(response["id"]), entry, time.time())
        except (StoreError, TimeoutError) as error:
            log.warning(
                "a response was not stored", response_id=response["id"], cause=str(error) or "timeout"
            )
            return False
        return True

    async def response(self, response_id: str) -> Json | None:
        entry = await self._load(response_id)
        return {**loads(entry.response), "output": loads(entry.items)["output"]} if entry else None

    async def input_items(self, response_id: str) -> list[Json] | None:
        entry = await self._load(response_id)
        return loads(entry.items)["input"] if entry else None

    async def delete(self, response_id: str) -> bool:
        if self._store is None or not is_response_id(response_id):
            return False
        return await _available(self._store.delete(await self._key(response_id), time.time()))

    async def is_referred_to(self, body: Json) -> bool:
        """Whether a request, not yet validated, continues or refers to a response that is stored here."""
        items = body["input"] if isinstance(body.get("input"), list) else []
        references = [item.get("id") for item in items if isinstance(item, dict) and is_reference(item)]
        ids = [body.get("previous_response_id"), *(response_of(str(each)) for each in references)]
        ours = next((each for each in ids if isinstance(each, str) and is_response_id(each)), None)
        return ours is not None and await self._load(ours) is not None

    async def history(self, response_id: str) -> list[Json]:
        """Every item of the chain that ends in this response. A gap is a 400, never a shorter history."""
        chain, most = [], self._settings.max_body_bytes
        if self._store and is_response_id(response_id):
            with await self._room_to_read(key := await self._key(response_id), most):
                chain = await _available(self._store.chain(key, time.time(), most))
        if not chain:
            raise no_previous(f"There is no stored response `{response_id[:80]}`.{self._hint}")
        if sum(len(turn) for _, turn in chain) > most:
            message = f"The conversation that ends in `{response_id}` is larger than {most} bytes."
            raise bad_request(message, "previous_response_id", CONTEXT_OVERFLOW)
        if missing := chain[-1][0]:
            earlier = missing.partition(":")[2]
            raise no_previous(f"`{response_id}` continues `{earlier}`, which has expired or was deleted.")
        for _, turn in chain:
            self._charge(turn)
        return [item for _, turn in reversed(chain) for item in items_of(turn)]

    async def resolve(self, items: Sequence[Json]) -> list[Json]:
        """The items, with each reference replaced by what it refers to."""
        known: dict[str, Json] = {}
        resolved, size, max_bytes = [], 0, self._settings.max_body_bytes
        for position, item in enumerate(items):
            at = f"input[{position}]"
            if (wanted := referenced_id(item, at)) is None:
                resolved.append(item)
                continue
            if wanted not in known and (entry := await self._load(response_of(wanted) or "")):
                known |= {stored["id"]: stored for stored in items_of(entry.items)}
            if wanted not in known:
                message = f"`{at}` is an item_reference to `{wanted[:80]}`, which is not stored.{self._hint}"
                raise bad_request(message, f"{at}.id", "item_not_found")
            copy = dumps(known[wanted])
            if (size := size + len(copy)) > max_bytes:
                message = f"The items that `input` refers to come to more than {max_bytes} bytes."
                raise ApiError(413, message, code="request_too_large", param="input")
            self._charge(copy)
            resolved.append(known[wanted])
        return resolved

    @property
    def _hint(self) -> str:
        return "" if self._store else " This server stores nothing: send the whole conversation."

    async def _key(self, response_id: str) -> str:
        assert self._store
        return await _available(self._owner.find(response_id, self._store))

    async def _load(self, response_id: str) -> Entry | None:
        if self._store is None or not is_response_id(response_id):
            return None
        with await self._room_to_read(key := await self._key(response_id), 0):
            entry = await _available(self._store.load(key, time.time()))
        if entry:
            self._charge(entry.items)
            self._charge(entry.response)
        return entry

    async def _room_to_read(self, key: str, most_bytes: int) -> AbstractContextManager[None]:
        """Many small requests could each be reading a large entry, so its size is asked for first."""
        if not (self._store and self._headroom.is_bounded):
            return nullcontext()
        size = await _available(self._store.size(key, most_bytes))
        return self._headroom.reserving(size * _COPIES_IN_A_READ)


def pack_turn(response: Json, items: Sequence[Json]) -> bytes:
    """A response's own input and its output, as they are kept."""
    return dumps({"input": for_storage(items, response["id"]), "output": response["output"]})


def items_of(turn: bytes) -> list[Json]:
    items = loads(turn)
    return [*items["input"], *items["output"]]


def no_previous(message: str) -> ApiError:
    return bad_request(message, "previous_response_id", "previous_response_not_found")


async def _available(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except StoreError as error:
        log.warning("the store failed", cause=str(error))
        raise ApiError(503, "The store of responses is unavailable.", retry_after="1") from None
