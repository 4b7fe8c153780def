"""The `serve` process: start-up, signals and the drain."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from proxy import __version__, demo
from proxy.config.settings import Settings
from proxy.server.gateway import Gateway
from proxy.server.listener import bind, serving, url_of
from proxy.server.workers import supervise
from proxy.telemetry.logs import configure_logs, log
from proxy.upstream.diagnosis import warn_of_faults

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def serve(settings: Settings) -> None:
    configure_logs(settings.log_level, settings.log_format)
    _allow_many_sockets()
    with bind(settings.host, settings.port) as listening:
        if settings.workers == 1:
            run(_work(settings, listening, supervisor=None))
        else:
            run(_rehearse(settings, listening))
            supervisor = os.getpid()
            supervise(settings.workers, lambda: run(_work(settings, listening, supervisor)))


async def _rehearse(settings: Settings, listening: socket.socket) -> None:
    """Start up once before forking, so that a fault gives one message and not one per worker."""
    async with _gateway(settings) as gateway, gateway.running():
        await _announce(gateway, listening)


async def _work(settings: Settings, listening: socket.socket, supervisor: int | None) -> None:
    stop = asyncio.Event()
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with _gateway(settings) as gateway, serving(gateway, listening):
        announcing = None if supervisor else asyncio.create_task(_announce(gateway, listening))
        gc.freeze()  # what start-up made lives for ever, so collections need not visit it
        gc.set_threshold(10_000)  # fewer collections, for a few megabytes of garbage
        while not stop.is_set() and supervisor in (None, os.getppid()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1 if supervisor else None)
        if announcing:
            announcing.cancel()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
        log.info("draining", requests=gateway.drain.in_flight, timeout=settings.drain_timeout)
        await gateway.drain.run(settings.drain_timeout)


@contextlib.asynccontextmanager
async def _gateway(settings: Settings) -> AsyncIterator[Gateway]:
    if settings.demo:
        async with demo.running() as url:
            yield Gateway(settings.model_copy(update={"upstream": url}))
    else:
        yield Gateway(settings)


async def _announce(gateway: Gateway, listening: socket.socket) -> None:
    settings, url = gateway.settings, url_of(listening)
    upstreams = [upstream.backend.options.url for upstream in gateway.router.upstreams]
    log.info("listening", url=url, upstreams=upstreams, workers=settings.workers, version=__version__)
    if gateway.store:
        log.info(
            "prompts and replies of /v1/responses are stored; --store none turns that off",
            at=gateway.store.location,
        )
    if settings.demo:
        print(demo.invitation(url), flush=True)
    await warn_of_faults([upstream.backend for upstream in gateway.router.upstreams])


def _allow_many_sockets() -> None:
    """Each request holds two, and the usual soft limit is 1024."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
