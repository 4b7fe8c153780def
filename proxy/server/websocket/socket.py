"""One open WebSocket. It reads messages all the time, and runs the turns that they ask for.

The turns that share a `stream_id`, or have none, form a lane. A lane runs its turns one at a time, in
order, and lanes run side by side.
"""

import asyncio
import contextlib
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_request
from proxy.core.fields import Fields, read_fields
from proxy.server.memory import Charges
from proxy.server.outlet import ClientLeft
from proxy.server.parsing import parse_request
from proxy.server.websocket.turn import Shared, SocketTurn
from proxy.server.websocket.wire import SocketMessage

MOST_TURNS = 64  # on one socket, running or waiting
LONGEST_LIFE_S = 3600


class _Addressed(Fields):
    stream_id: Annotated[str, Field(max_length=256)] | None = None


@dataclass(slots=True)
class _Lane:
    task: asyncio.Task[None]
    waiting: deque[tuple[Json, Charges]] = field(default_factory=deque)
    running: SocketTurn | None = None


class Socket:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._wire, self._drain = shared, shared.wire, shared.gateway.drain
        self._lanes: dict[str | None, _Lane] = {}
        self._opened_at = time.monotonic()
        self._is_too_old = False  # A turn has been refused because of the socket's age.

    async def serve(self) -> None:
        """Returns when the socket has closed. Whatever it was running is stopped."""
        self._wire.attach(is_idle=lambda: not self._lanes)
        self._drain.on_begin.add(self._close_if_done)
        try:
            with contextlib.suppress(ClientLeft):
                while True:
                    self._close_if_done()
                    await self._take(await self._wire.receive())
        finally:
            self._drain.on_begin.discard(self._close_if_done)
            self._wire.detach()
            self._shared.unstored.clear()
            while self._lanes:
                _, lane = self._lanes.popitem()
                lane.task.cancel()
                while lane.waiting:
                    lane.waiting.pop()[1].release()

    def _close_if_done(self) -> None:
        if self._drain.begun:
            self._wire.close_if_idle("thinkgate is shutting down.")
        elif self._is_too_old:
            self._wire.close_if_idle("The connection has reached its age limit.")

    async def _take(self, message: SocketMessage) -> None:
        stream_id, is_queued = None, False
        try:
            if message.refusal:
                return await self._refuse(message.refusal, message.charges, None)
            body = (await parse_request(message.take_text(), message.settings, message.charges))[0]
            stream_id = read_fields(_Addressed, body).stream_id
            match body.get("type"):
                case "response.create":
                    self._queue(body, message.charges, stream_id)
                    is_queued = True
                case "response.interrupt":
                    self._interrupt(body.get("response_id"))
                case other:
                    known = "`response.create` and `response.interrupt`"
                    raise bad_request(f"`type` is `{str(other)[:80]}`, but only {known} are served.", "type")
        except ApiError as error:
            await self._refuse(error.bare(), message.charges, stream_id)
        finally:
            if not is_queued:
                message.charges.release()

    def _queue(self, body: Json, charges: Charges, stream_id: str | None) -> None:
        if self._wire.is_closing:
            raise ClientLeft
        if sum(len(lane.waiting) + bool(lane.running) for lane in self._lanes.values()) >= MOST_TURNS:
            message = f"This socket already has {MOST_TURNS} turns running or waiting."
            raise ApiError(429, message, code="too_many_turns", retry_after="1")
        if stream_id not in self._lanes:
            self._lanes[stream_id] = _Lane(asyncio.create_task(self._run_lane(stream_id)))
        self._lanes[stream_id].waiting.append((body, charges))

    def _interrupt(self, response_id: object) -> None:
        for lane in self._lanes.values():
            if response_id and lane.running and lane.running.record.response_id == response_id:
                lane.running.interrupt()

    async def _refuse(self, error: ApiError, charges: Charges, stream_id: str | None) -> None:
        with contextlib.closing(SocketTurn(self._shared, charges, stream_id)) as turn:
            await turn.refuse(error)

    async def _run_lane(self, stream_id: str | None) -> None:
        lane = self._lanes[stream_id]
        # If the client has left, `serve` clears up. The error ends here, so that the task keeps no frames.
        with contextlib.suppress(ClientLeft, asyncio.CancelledError):
            while lane.waiting:
                await self._run_next(lane, stream_id)
            del self._lanes[stream_id]
            self._close_if_done()

    async def _run_next(self, lane: _Lane, stream_id: str | None) -> None:
        body, charges = lane.waiting.popleft()
        turn = lane.running = SocketTurn(self._shared, charges, stream_id)
        try:
            if time.monotonic() - self._opened_at > LONGEST_LIFE_S:
                self._is_too_old = True
                message = f"This socket is more than {LONGEST_LIFE_S // 60} minutes old. Open a new one."
                await turn.refuse(bad_request(message, code="websocket_connection_limit_reached"))
            else:
                await turn.run(body)
        except ClientLeft:
            raise
        except Exception:
            await turn.refuse(turn.own_fault())
        finally:
            lane.running = None
            turn.close()
