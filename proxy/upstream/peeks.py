"""Sending one reply's peeks. A peek that fails or is slow is no peek, and never fails the reply."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.open_thought import OpenThought, find_open_thought
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.peek import Peek, read_peek
from proxy.reasoning.think_tags import Style
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.sender import Caller

T = TypeVar("T")

PEEK_HEADER = "X-Thinkgate-Peek"
_LONGEST_HOLD_S = 10


class Peeker:
    def __init__(self, backend: Backend, headers: Headers, plan: Plan, caller: Caller) -> None:
        self._backend, self._headers, self._plan, self._caller = backend, headers.copy(), plan, caller
        self._headers[PEEK_HEADER] = "true"
        self._open_thought: OpenThought | None = None
        self._beside: asyncio.Task[None] | None = None
        self._give_up_at = 0.0
        self.patience = min(_LONGEST_HOLD_S, backend.settings.idle_timeout)  # seconds for each peek

    async def open_thought(
        self, plan: Plan, style: Style, forms: Callable[[], Awaitable[Sequence[Form]]]
    ) -> OpenThought | None:
        """Every peek begins with this, so its time starts here. Raises CannotPeek.

        `plan` is the one that the backend accepted, which may not be the first.
        """
        self._give_up_at = asyncio.get_running_loop().time() + self.patience

        async def find() -> OpenThought:
            self._caller.charges.before_peeking()
            if not self._open_thought:
                self._open_thought = await find_open_thought(self._post, plan, style, await forms())
            return self._open_thought

        return await self._in_time(find())

    async def peek(self, path: str, request: Json) -> Peek | None:
        reply = await self._in_time(self._post(path, request))
        return read_peek(reply, self._plan.policy.known_tags) if reply else None

    def peek_beside(self, path: str, request: Json, on_end: Callable[[Peek | None], None]) -> None:
        async def run() -> None:
            on_end(await self.peek(path, request))

        self._beside = asyncio.create_task(run())

    def drop(self) -> None:
        if self._beside:
            self._beside.cancel()
            self._beside = None

    async def _in_time(self, work: Awaitable[T]) -> T | None:
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout_at(self._give_up_at):
                return await work
        return None

    async def _post(self, path: str, body: Json) -> Json:
        backend, path, charges = self._backend, path + self._caller.query, self._caller.charges
        reuse = not self._plan.dialect.closes_after_stream
        with await backend.send("POST", path, self._headers, body, reuse=reuse, charges=charges) as reply:
            await backend.raise_for_status(reply)
            raw = await reply.read(backend.settings.max_event_bytes, self.patience)
        return backend.parse_side_reply(raw) or {}
