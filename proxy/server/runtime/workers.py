"""Several worker processes on one socket. One that dies is replaced."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from proxy.core.errors import StartupError
from proxy.server.sharing.crew import Crew
from proxy.telemetry import metrics
from proxy.telemetry.logs import log

LOOK_AROUND_EVERY_S = 0.5

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PAUSE_BEFORE_REPLACING_S = 0.2


def supervise(
    crew: Crew, work: Callable[[int, Connection], None], reload: Callable[[bool], bytes | None]
) -> None:
    """Run `work` in the crew's forked processes, until a signal has been passed on and all have ended.

    `reload` is called now and then, and told whether SIGHUP came. If it returns new settings, those are
    sent to each worker, on the pipe that `work` was given with the worker's number.
    """
    workers: dict[BaseProcess, Connection] = {}
    numbers: dict[BaseProcess, int] = {}
    stopping = hung_up = False

    def note_sighup(*_: object) -> None:
        nonlocal hung_up
        hung_up = True

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for worker in workers:
            worker.terminate()

    def work_with_own_signals(number: int, pipe: Connection) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        work(number, pipe)

    def start(number: int) -> None:
        # Blocked, a signal cannot fall between the fork and the list that `stop` reads.
        # A worker keeps SIGHUP blocked for good: only the supervisor reads the file.
        signal.pthread_sigmask(signal.SIG_BLOCK, (*_STOP_SIGNALS, signal.SIGHUP))
        if not stopping:
            receiving, sending = multiprocessing.Pipe(duplex=False)
            worker = multiprocessing.get_context("fork").Process(
                target=work_with_own_signals, args=[number, receiving]
            )
            with receiving:
                worker.start()
            workers[worker], numbers[worker] = sending, number
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (*_STOP_SIGNALS, signal.SIGHUP))

    for each in _STOP_SIGNALS:
        signal.signal(each, stop)
    signal.signal(signal.SIGHUP, note_sighup)
    for number in range(crew.size):
        start(number)
    while workers:
        multiprocessing.connection.wait([worker.sentinel for worker in workers], LOOK_AROUND_EVERY_S)
        asked, hung_up = hung_up, False
        if not stopping and (content := reload(asked)) is not None:
            for pipe in workers.values():
                with contextlib.suppress(BrokenPipeError):  # its replacement starts with these settings
                    pipe.send_bytes(content)
        for worker in [worker for worker in workers if not worker.is_alive()]:
            workers.pop(worker).close()
            metrics.forget_worker(worker.pid or 0)
            crew.forget_running(number := numbers.pop(worker))
            if not stopping:
                log.warning("a worker died; starting another", pid=worker.pid, exit_code=worker.exitcode)
                time.sleep(_PAUSE_BEFORE_REPLACING_S)
                start(number)


@contextlib.contextmanager
def crew_of(size: int) -> Iterator[Crew]:
    with _metrics_folder() as folder:
        metrics.share_between_workers(folder)
        yield Crew(size, Path(folder))


def _metrics_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="thinkgate-metrics-")
    except OSError:
        raise StartupError(
            "several workers need a temporary folder for their metrics: make /tmp writable, or set TMPDIR"
        ) from None
