"""What all the requests of one worker share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from proxy.config.settings import Settings
from proxy.server.memory import Charges, Memory
from proxy.server.runtime.drain import Drain
from proxy.server.sharing.counts import Counts
from proxy.server.sharing.crew import Crew
from proxy.server.sharing.places import Register
from proxy.server.sharing.quotas import Quotas
from proxy.server.snapshot import Snapshot
from proxy.server.status.board import Board
from proxy.store.opening import make_store, opened
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.reporter import Reporter
from proxy.telemetry.tracing import start_tracer
from proxy.upstream.routing import Router

if TYPE_CHECKING:
    from proxy.telemetry.spans import Tracer


class Gateway:
    def __init__(self, settings: Settings, crew: Crew | None = None, worker: int = 0) -> None:
        """With a `crew`, this is one of several workers, and `worker` is its number."""
        crew = crew or Crew()
        self.snapshot = Snapshot(settings)
        self.store = make_store(settings)
        self.register = Register(Counts(crew.rows, worker))
        self.quotas = Quotas(self.store, lambda: self.settings.keys)
        self.board = Board(crew, worker, self.register)
        self.drain = drain = Drain()
        self.metrics = Metrics(lambda: drain.in_flight)
        self.metrics.keep_labels(model for _, model in self.board.own.rows)
        self.reporter = Reporter(self.metrics, self.board.own, self.quotas.charge)
        self.memory = Memory()
        self.tracer: Tracer | None = None
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def settings(self) -> Settings:
        return self.snapshot.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        """The upstreams stay as they are, if they are already open. `reload` replaces those too."""
        router, self.snapshot = self.router, Snapshot(settings)
        self.snapshot.router = router

    @property
    def router(self) -> Router:
        return self.snapshot.router

    def new_charges(self) -> Charges:
        snapshot = self.snapshot
        return Charges(self.memory, snapshot.settings, snapshot.headroom)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if tracer := start_tracer():
                self.tracer = tracer
                stack.push_async_callback(tracer.close)
            if self.store:
                await stack.enter_async_context(opened(self.store))
            await stack.enter_async_context(self.quotas.syncing())
            await stack.enter_async_context(self.board.posting())
            stack.callback(self.reporter.flush)  # before those two write for the last time
            stack.push_async_callback(self._close_upstreams)
            self._open(self.router, self.settings)
            yield

    async def reload(self, settings: Settings) -> None:
        """New requests get these settings. Raises StartupError, with nothing changed, if they cannot work."""
        fresh = Snapshot(settings)
        try:
            self._open(fresh.router, settings, earlier=self.router)
        except BaseException:
            await fresh.router.close()
            raise
        closing = asyncio.create_task(self.snapshot.close_when_unused())
        self.snapshot = fresh
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

    def _open(self, router: Router, settings: Settings, earlier: Router | None = None) -> None:
        router.open(settings, earlier)
        for upstream in router.upstreams:
            upstream.forms.on_spend = self.metrics.observe_probe

    async def _close_upstreams(self) -> None:
        await self.router.close()
        for closing in self._closing:
            closing.cancel()
        await asyncio.gather(*self._closing, return_exceptions=True)
