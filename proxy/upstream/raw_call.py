"""A second call that keeps its `response_format` where Ollama's chat would drop it.

For a model with one of Ollama's built-in parsers, chat applies the format only once the same call has
reasoned, which a second call never does. A raw generation from the same prompt applies it at once.
"""

import re
from typing import Any

from multidict import CIMultiDict, CIMultiDictProxy

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.fields import get
from proxy.dialects.dialect import Dialect
from proxy.dialects.raw_generation import as_chat_frames, raw_request
from proxy.reasoning.generation import Generation
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.http.response import BackendResponse

_SHOW_PATH = "/api/show"
_SHOW_TIMEOUT_S = 10
_NAMES_A_PARSER = re.compile(r"^PARSER ", re.MULTILINE)
_EVENT_STREAM = CIMultiDictProxy(CIMultiDict({"Content-Type": "text/event-stream"}))


async def chat_drops_format(backend: Backend, model: str, headers: Headers) -> bool:
    try:
        _, shown = await backend.ask(_SHOW_PATH, headers, _SHOW_TIMEOUT_S, {"model": model})
    except ApiError:
        return False
    return bool(_NAMES_A_PARSER.search(str((shown or {}).get("modelfile"))))


class RawCall:
    """It takes a chat request as a backend does, and its reply reads as a chat stream."""

    def __init__(self, backend: Backend, dialect: Dialect, generation: Generation) -> None:
        self._backend, self._dialect, self._generation = backend, dialect, generation
        self.reply: BackendResponse | None = None
        self._pending = b""

    async def send(self, method: str, _: str, headers: Headers, request: Any, **how: Any) -> BackendResponse:
        assert self._dialect.raw_route
        body = raw_request(request, await self._rendered(request, headers))
        self.reply = reply = await self._backend.send(method, self._dialect.raw_route, headers, body, **how)
        self._pending = b""
        if reply.status == 200:
            reply.headers = _EVENT_STREAM
        return reply

    async def _rendered(self, request: Json, headers: Headers) -> str:
        route, backend = self._dialect.render, self._backend
        assert route
        asking = request | dict(route.options) | {"stream": False}
        status, reply = await backend.ask(route.path, headers, backend.settings.idle_timeout, asking)
        if not isinstance(prompt := get(reply or {}, route.prompt_at), str):
            raise bad_gateway(f"The backend {backend.name} did not render the second call (status {status}).")
        return prompt

    # What a ReplyReader needs

    @property
    def stopped(self) -> bool:
        return self._generation.stopped

    @property
    def saw_done(self) -> bool:
        return self._generation.saw_done

    @property
    def upstream_id(self) -> str | None:
        return self._generation.upstream_id

    def feed(self, data: bytes) -> bytes:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > (most := self._backend.settings.max_event_bytes):
            raise bad_gateway(f"The backend sent a line of more than {most} bytes.")
        return self._generation.feed(b"".join(as_chat_frames(line) for line in lines if line.strip()))

    def feed_end(self) -> bytes:
        return self._generation.feed_end()

    def feed_whole(self, raw: bytes) -> bytes:
        return self.feed(raw + b"\n")
