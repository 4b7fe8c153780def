"""Freeing a model whose slot a hang-up has blocked.

Now and then, Ollama's handler blocks for good when its client hangs up, and every later call for that model
waits behind it. Only unloading the model frees the slot, and that works only while no call is waiting.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial

from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.telemetry.logs import log
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.http.response import BackendResponse
from proxy.upstream.learning.loaded import full_name, loaded_model

LEAST_PATIENCE_S = 5.0

_UNLOAD_TIMEOUT_S = 10
_LOOK_EVERY_S = 0.05

Post = Callable[[], Awaitable[BackendResponse]]
Unload = Callable[[], Coroutine[None, None, None]]


@dataclass(slots=True)
class _Model:
    name: str
    waiting: set[asyncio.Timeout] = field(default_factory=set)  # for a reply to begin; expiring one closes it
    replying: int = 0
    patience: float | None = None  # in seconds, from a hang-up until the next reply begins
    alarm: asyncio.TimerHandle | None = None
    unloading: asyncio.Task[None] | None = None
    callers: int = 0


class Slots:
    """Every call to such a backend goes through here, so that its silence can be seen."""

    def __init__(self) -> None:
        self._models: dict[str, _Model] = {}

    def call(
        self, backend: Backend, dialect: Dialect, model: str, headers: Headers, post: Post
    ) -> Awaitable[BackendResponse]:
        """Make a call that generates. If the model turns out to be stuck, it is freed and called again."""
        if dialect.unload_route is None:
            return post()
        return self.send(post, model, partial(unload_model, backend, dialect, model, headers))

    async def send(self, post: Post, name: str, unload: Unload) -> BackendResponse:
        name = full_name(name)
        model = self._models.setdefault(name, _Model(name))
        model.callers += 1
        try:
            while True:
                if model.unloading:
                    await asyncio.wait([model.unloading])
                with contextlib.suppress(TimeoutError):
                    return await self._wait_for_reply(model, post, unload)
        finally:
            model.callers -= 1
            self._review(model, unload)

    async def _wait_for_reply(self, model: _Model, post: Post, unload: Unload) -> BackendResponse:
        sent_at = time.monotonic()
        async with asyncio.timeout(None) as wait:
            model.waiting.add(wait)
            self._review(model, unload)
            try:
                reply = await post()
            finally:
                model.waiting.discard(wait)
        if reply.status == 200:  # a refusal needs no slot, so it shows nothing
            model.replying, model.patience = model.replying + 1, None
            reply.on_close = partial(self._note_close, model, unload, sent_at)
        return reply

    def _note_close(self, model: _Model, unload: Unload, sent_at: float, hung_up: bool) -> None:
        model.replying -= 1
        if hung_up:
            model.patience = LEAST_PATIENCE_S + 2 * (time.monotonic() - sent_at)
        self._review(model, unload)

    def _review(self, model: _Model, unload: Unload) -> None:
        """The alarm runs only while calls wait after a hang-up, and no reply shows that the model is busy."""
        if model.patience is not None and model.waiting and not model.replying:
            loop = asyncio.get_running_loop()
            model.alarm = model.alarm or loop.call_later(model.patience, self._free, model, unload)
        elif model.alarm:
            model.alarm.cancel()
            model.alarm = None
        if not (model.callers or model.replying or model.unloading) and model.patience is None:
            self._models.pop(model.name, None)

    def _free(self, model: _Model, unload: Unload) -> None:
        def after_unloading(_: object) -> None:
            model.unloading = None
            self._review(model, unload)

        model.alarm = model.patience = None
        for wait in model.waiting:
            wait.reschedule(0)
        model.unloading = asyncio.create_task(unload())
        model.unloading.add_done_callback(after_unloading)


async def unload_model(backend: Backend, dialect: Dialect, model: str, headers: Headers) -> None:
    """Wait until it has gone, since a call that came sooner would keep it loaded."""
    assert dialect.unload_route
    log.warning("unloading a model that is silent since a hang-up", upstream=backend.name, model=model[:200])
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_UNLOAD_TIMEOUT_S):
            await backend.ask(
                dialect.unload_route, headers, _UNLOAD_TIMEOUT_S, {"model": model, "keep_alive": 0}
            )
            while await loaded_model(backend, dialect, model, headers):
                await asyncio.sleep(_LOOK_EVERY_S)
