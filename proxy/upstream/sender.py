"""The one way to send a request to a backend and read its reply, whatever the protocol."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol

from proxy.core.charges import FREE, Chargeable
from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.dialects.hindrances import OUTLIVING_HEADERS
from proxy.reasoning.planning.plan import Plan
from proxy.telemetry.record import Record
from proxy.upstream.backend import Headers
from proxy.upstream.http.pump import Outlet, Reader
from proxy.upstream.http.response import BackendResponse
from proxy.upstream.routing import Upstream

if TYPE_CHECKING:
    from proxy.telemetry.spans import CallSpan


@dataclass(slots=True)
class Caller:
    """The client on whose behalf a backend is called."""

    headers: Headers
    record: Record
    query: str = ""  # with its question mark
    # Every wait happens inside this, so that it can be ended with an ApiError.
    deadline: contextlib.AbstractContextManager[None] = field(default_factory=contextlib.nullcontext)
    adopt_headers: Callable[[Mapping[str, str]], None] = lambda _: None
    charges: Chargeable = FREE


class ReplyReader(Reader, Protocol):
    @property
    def upstream_id(self) -> str | None: ...

    @property
    def saw_done(self) -> bool: ...

    def feed_end(self) -> bytes:
        """Take the clean end of an event stream."""

    def feed_whole(self, raw: bytes) -> bytes:
        """Take a reply that came as one JSON body."""


class Sender:
    """One call at a time. `raw` is the client's own bytes, for a request that needed no change."""

    def __init__(
        self,
        upstream: Upstream,
        caller: Caller,
        path: str,
        plan: Plan,
        outlet: Outlet,
        raw: bytes | None = None,
    ) -> None:
        self._upstream, self._backend, self._caller, self._path = upstream, upstream.backend, caller, path
        self._plan, self._outlet, self._raw = plan, outlet, raw
        self._headers = _without_outliving(caller.headers) if plan.is_watched else caller.headers
        self._reply: BackendResponse | None = None
        self._wire = plan.dialect.wire
        self._streams = False
        self._pause = 0.0  # seconds between hanging up on one call and sending the next
        self._span: CallSpan | None = None

    async def send(self, request: Json) -> None:
        dialect, caller = self._plan.dialect, self._caller
        if self._reply:
            await self.make_way()
        self._streams = bool(request.get("stream"))
        path, body = self._encode(request)
        data = self._raw if self._raw and body == self._plan.request else body
        reuse = not (self._streams and dialect.closes_after_stream)
        headers, path = self._headers, path + caller.query
        if span := caller.record.span:
            self._span = span.begin_call(
                caller.record, dialect, self._backend.address.origin, headers := headers.copy()
            )
        post = partial(self._backend.send, "POST", path, headers, data, reuse=reuse, charges=caller.charges)
        try:
            with caller.deadline:
                self._reply = reply = await self._upstream.call(post, dialect, self._plan.model, headers)
                if reply.status != 200:
                    await self._backend.raise_for_status(reply)
        except ApiError as error:
            self._note_failure(error)
            raise
        caller.adopt_headers(reply.headers)

    async def make_way(self) -> None:
        """Hang up on any earlier call, and give the backend time to notice."""
        if self._reply:
            self.hang_up()
            self._reply = None
            await asyncio.sleep(self._pause)

    async def read_into(self, reader: ReplyReader) -> None:
        reply, settings, caller = self._reply, self._backend.settings, self._caller
        assert reply
        try:
            if not self._is_stream(reply):
                if (whole := reply.read_if_arrived(settings.max_body_bytes, caller.charges.reply)) is None:
                    with caller.deadline:
                        whole = await reply.read(
                            settings.max_body_bytes, settings.idle_timeout, caller.charges.reply
                        )
                return self.write(reader.feed_whole(whole))
            with caller.deadline:
                await reply.pump(reader, self._outlet, settings.idle_timeout)
            if not reader.stopped:
                self.write(reader.feed_end())
            elif reader.saw_done:
                await reply.let_end()
        except ApiError as error:
            self._note_failure(error)
            raise
        finally:
            caller.record.upstream_id = caller.record.upstream_id or reader.upstream_id

    def hang_up(self) -> None:
        if self._reply:
            self._reply.close()
        if self._span:
            self._span.end()

    def write(self, data: bytes) -> None:
        if data:
            self._outlet.write(data)

    def _encode(self, request: Json) -> tuple[str, Json]:
        return self._path, request

    def _is_stream(self, reply: BackendResponse) -> bool:
        kind = reply.headers.get("Content-Type", "").lower()
        return self._wire.stream_type in kind or reply.is_event_stream(self._streams)

    def _note_failure(self, error: ApiError) -> None:
        if self._span:
            self._span.fail(error)


def _without_outliving(headers: Headers) -> Headers:
    if not any(name in headers for name in OUTLIVING_HEADERS):
        return headers
    headers = headers.copy()
    for name in OUTLIVING_HEADERS:
        headers.popall(name, None)
    return headers
