"""What one worker holds for all its requests."""

import contextlib
from collections.abc import AsyncIterator

from proxy.config.settings import Settings
from proxy.server.drain import Drain
from proxy.server.holding import HeldBytes
from proxy.store.opening import make_store, opened
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.reporter import Reporter
from proxy.upstream.routing import Router


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.router = Router()
        self.store = make_store(settings)
        self.metrics = Metrics()
        self.reporter = Reporter(self.metrics)
        self.drain = Drain()
        self.held = HeldBytes()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.reporter.flush)
            if self.store:
                await stack.enter_async_context(opened(self.store))
            stack.push_async_callback(self.router.close)
            self.router.open(self.settings)
            yield
