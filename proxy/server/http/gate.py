"""What every request goes through: the key, the limits, the error envelope, and one log line."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.server import headers
from proxy.server.gateway import Gateway
from proxy.server.http.body import check_length
from proxy.server.http.connections import may_keep_head
from proxy.server.http.turn import HttpTurn
from proxy.server.outlet import ClientLeft

Route = Callable[[HttpTurn], Awaitable[None]]
# A protocol's body and status for an error, given the request's id.
ErrorShape = Callable[[ApiError, str], tuple[Json, int]]


def _openai_shape(error: ApiError, request_id: str) -> tuple[Json, int]:
    return error.envelope(), error.status


def gated(
    gateway: Gateway,
    name: str,
    route: Route,
    shape: ErrorShape = _openai_shape,
    id_header: str | None = None,
    turn_class: type[HttpTurn] = HttpTurn,
) -> Handler:
    """`id_header` is where this protocol's clients read the request's id, if not in X-Request-Id."""

    async def handle(request: web.Request) -> web.StreamResponse:
        turn = turn_class(request, gateway, name)
        if id_header:
            turn.reply_headers[id_header] = turn.record.request_id
        task = asyncio.current_task()
        assert task
        # aiohttp writes a whole reply after this returns, but in the same task.
        task.add_done_callback(lambda _: _close(turn, task))
        if request.transport:
            request.transport.set_write_buffer_limits(0)  # so that it is paused until all is sent
        head_bytes = headers.memory_beyond_the_usual(request.raw_headers)
        await _answer(turn, route, shape, head_bytes)
        assert turn.response is not None
        # An idle connection keeps its last request's headers.
        if gateway.drain.begun or (head_bytes and not may_keep_head(request, head_bytes)):
            turn.response.force_close()
        return turn.response

    return handle


def operational(gateway: Gateway, route: Route) -> Handler:
    """Health checks and scrapes are answered even when thinkgate is full or draining, and are not logged."""

    async def handle(request: web.Request) -> web.StreamResponse:
        turn = HttpTurn(request, gateway, "operational")
        try:
            await route(turn)
        except ApiError as error:
            _refuse(turn, error, _openai_shape)
        assert turn.response is not None
        head_bytes = headers.memory_beyond_the_usual(request.raw_headers)
        if head_bytes and not may_keep_head(request, head_bytes):
            turn.response.force_close()
        return turn.response

    return handle


def _close(turn: HttpTurn, task: asyncio.Task[Any]) -> None:
    # An embedding program's middleware may have sent a reply of its own in place of this one.
    if turn.response is not None and turn.request.transport and not task.cancelled():
        turn.record.note_sent(turn.response.status)
    turn.close()


async def _answer(turn: HttpTurn, route: Route, shape: ErrorShape, head_bytes: int) -> None:
    if turn.is_preflight:
        turn.response = web.Response(status=204, headers=turn.reply_headers)
        turn.record.note_sent(204)
        return
    try:
        turn.admit()
        check_length(turn.request.content_length, turn.settings)
        if head_bytes:
            turn.charges.request(head_bytes)
        await route(turn)
    except ApiError as error:
        _refuse(turn, error.bare(), shape)
    except ClientLeft:
        raise asyncio.CancelledError from None
    except Exception:
        fault = turn.own_fault()
        if turn.request.writer.output_size:
            raise asyncio.CancelledError from None  # too late for a status, and a clean end would be a lie
        _refuse(turn, fault, shape)
    finally:
        turn.leave_place()


def _refuse(turn: HttpTurn, error: ApiError, shape: ErrorShape) -> None:
    turn.record.error = error
    turn.adopt_headers(error.headers)
    if error.retry_after:
        turn.reply_headers["Retry-After"] = error.retry_after
    turn.json(*shape(error, turn.record.request_id))
