"""The `serve` process: start-up, signals, reloading and the drain."""

import asyncio
import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from proxy import __version__, demo
from proxy.config.memory import least_memory
from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.server.gateway import Gateway
from proxy.server.runtime.listener import bind, serving, url_of
from proxy.server.runtime.trimming import Trimmer
from proxy.server.runtime.workers import LOOK_AROUND_EVERY_S, crew_of, supervise
from proxy.server.sharing.crew import Crew
from proxy.telemetry.logs import configure_logs, is_for_a_person, log
from proxy.telemetry.terminal import totals_table
from proxy.telemetry.totals import Totals
from proxy.upstream.diagnosis import warn_of_faults, warn_of_shadows

T = TypeVar("T")

_NOT_RELOADED = "the settings were not reloaded, and stay as they were"


@dataclass(frozen=True, slots=True)
class _Supervisor:
    pid: int
    pipe: Connection  # on which it sends the settings of each reload, once it has tried them
    crew: Crew
    worker: int  # this worker's number


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def serve(settings: Settings, source: Source | None = None) -> None:
    """With the `source` of the settings, SIGHUP reads them again."""
    configure_logs(settings.log_level, settings.log_format)
    _allow_many_sockets()
    with bind(settings.host, settings.port) as listening:
        if settings.workers == 1:
            totals = run(_work(settings, source, listening, supervisor=None))
        else:
            totals = _supervise(settings, source, listening)
    if is_for_a_person(settings.log_format) and totals.rows:
        print(f"\n{totals_table(totals)}", file=sys.stderr)


def _supervise(settings: Settings, source: Source | None, listening: socket.socket) -> Totals:
    """The supervisor tries the settings first, so that a fault gives one message and not one per worker."""

    async def rehearse() -> None:
        async with _gateway(settings) as gateway, gateway.running():
            await _announce(gateway, listening)

    async def rehearse_reload() -> bool:
        nonlocal settings  # a worker that replaces a dead one starts from these
        gateway = Gateway(settings)
        try:
            reloaded = await _reload(gateway, source)
        finally:
            await gateway.router.close()
        settings = gateway.settings
        return reloaded

    def reload(asked: bool) -> bytes | None:
        is_reloaded = (asked or _file_changed(settings, source)) and run(rehearse_reload())
        return pickle.dumps(settings) if is_reloaded else None

    def work(worker: int, pipe: Connection) -> None:
        run(_work(settings, source, listening, _Supervisor(pid, pipe, crew, worker)))

    run(rehearse())
    pid = os.getpid()
    with crew_of(settings.workers) as crew:
        supervise(crew, work, reload)
        return crew.totals()


async def _work(
    settings: Settings, source: Source | None, listening: socket.socket, supervisor: _Supervisor | None
) -> Totals:
    orders, trimmer = _listen_for_orders(supervisor), Trimmer()
    async with _gateway(settings, supervisor) as gateway, serving(gateway, listening):
        announcing = None if supervisor else asyncio.create_task(_announce(gateway, listening))
        gc.freeze()  # what start-up made lives for ever, so collections need not visit it
        gc.set_threshold(10_000)  # fewer collections, for a few megabytes of garbage
        while supervisor is None or supervisor.pid == os.getppid():
            try:
                order = await asyncio.wait_for(orders.get(), LOOK_AROUND_EVERY_S)
            except TimeoutError:
                trimmer.tick(is_idle=not gateway.drain.in_flight)
                if supervisor or not _file_changed(gateway.settings, source):
                    continue
                order = "SIGHUP"
            if isinstance(order, bytes):
                await _adopt(gateway, pickle.loads(order))
            elif order == "SIGHUP":
                await _reload(gateway, source)
            else:
                break
        if announcing:
            announcing.cancel()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
        log.info("draining", requests=gateway.drain.in_flight, timeout=gateway.settings.drain_timeout)
        await gateway.drain.run(gateway.settings.drain_timeout)
    return gateway.board.own


def _listen_for_orders(supervisor: _Supervisor | None) -> asyncio.Queue[str | bytes]:
    """Each order is the name of a signal, or settings from the supervisor."""
    orders: asyncio.Queue[str | bytes] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT, *([] if supervisor else [signal.SIGHUP])):
            loop.add_signal_handler(number, orders.put_nowait, number.name)
    if supervisor:
        pipe = supervisor.pipe
        loop.add_reader(pipe.fileno(), lambda: orders.put_nowait(pipe.recv_bytes()))
        os.set_blocking(pipe.fileno(), True)  # long settings do not arrive in one read
    return orders


def _file_changed(settings: Settings, source: Source | None) -> bool:
    return settings.watch_config and source is not None and source.has_changed()


async def _reload(gateway: Gateway, source: Source | None) -> bool:
    """With several workers only the supervisor does this, so that a reload is logged and counted once."""
    try:
        if source is None:
            raise StartupError("they did not come from a file")
        settings, waiting = source.reload(gateway.settings)
        await gateway.reload(settings)
    except StartupError as error:
        gateway.metrics.reloads.labels("failed").inc()
        log.error(_NOT_RELOADED, cause=str(error))
        return False
    gateway.metrics.reloads.labels("ok").inc()
    if waiting:
        log.warning("these settings change only with a restart", settings=waiting)
    log.info("settings reloaded")
    _log_limits(settings)
    warn_of_shadows([upstream.backend for upstream in gateway.router.upstreams])
    return True


async def _adopt(gateway: Gateway, settings: Settings) -> None:
    """A worker takes what the supervisor read, since the files may have changed again."""
    if settings.demo:
        settings = settings.model_copy(update={"upstream": gateway.settings.upstream})
    try:
        await gateway.reload(settings)
    except StartupError as error:
        log.error(_NOT_RELOADED, cause=str(error))


@contextlib.asynccontextmanager
async def _gateway(settings: Settings, supervisor: _Supervisor | None = None) -> AsyncIterator[Gateway]:
    crew, worker = (supervisor.crew, supervisor.worker) if supervisor else (None, 0)
    if settings.demo:
        async with demo.running() as url:
            yield Gateway(settings.model_copy(update={"upstream": url}), crew, worker)
    else:
        yield Gateway(settings, crew, worker)


async def _announce(gateway: Gateway, listening: socket.socket) -> None:
    settings, url = gateway.settings, url_of(listening)
    upstreams = [upstream.backend.options.url for upstream in gateway.router.upstreams]
    log.info(
        "listening",
        url=url,
        host=settings.host,
        upstreams=upstreams,
        workers=settings.workers,
        version=__version__,
    )
    _log_limits(settings)
    if gateway.store:
        log.info(
            "prompts and replies of /v1/responses are stored; --store none turns that off",
            at=gateway.store.location,
        )
    if is_for_a_person(settings.log_format):
        print(f"\n  See what is thinking at {url}/status\n", file=sys.stderr, flush=True)
    if settings.demo:
        print(demo.invitation(url), flush=True)
    await warn_of_faults([upstream.backend for upstream in gateway.router.upstreams])


def _log_limits(settings: Settings) -> None:
    limits, total = settings.memory_limits(), settings.total_memory
    log.info("limits of each worker", max_memory=total, **limits.settings)
    if limits.is_too_small:
        least = least_memory(settings.workers)
        log.warning("the container's memory limit is too small for max_memory to be kept", least=least)
    if limits.misfits:
        log.warning(
            "these settings do not fit in max_memory, which may now be passed", settings=limits.misfits
        )


def _allow_many_sockets() -> None:
    """Each request needs two open files, and the usual soft limit is 1024."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
