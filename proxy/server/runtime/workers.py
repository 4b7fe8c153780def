"""Several worker processes on one socket. One that dies is replaced."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from proxy.core.errors import StartupError
from proxy.telemetry import metrics
from proxy.telemetry.logs import log

LOOK_AROUND_EVERY_S = 0.5

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PAUSE_BEFORE_REPLACING_S = 0.2


def supervise(count: int, work: Callable[[Connection], None], reload: Callable[[bool], bytes | None]) -> None:
    """Run `work` in `count` forked processes, until a signal has been passed on and all have ended.

    `reload` is called now and then, and told whether SIGHUP came. If it returns a settings file, that is
    sent to each worker, on the pipe that `work` was given.
    """
    workers: dict[BaseProcess, Connection] = {}
    stopping = hung_up = False

    def note_sighup(*_: object) -> None:
        nonlocal hung_up
        hung_up = True

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for worker in workers:
            worker.terminate()

    def work_with_own_signals(pipe: Connection) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        work(pipe)

    def start() -> None:
        # Blocked, a signal cannot fall between the fork and the list that `stop` reads.
        # A worker keeps SIGHUP blocked for good: only the supervisor reads the file.
        signal.pthread_sigmask(signal.SIG_BLOCK, (*_STOP_SIGNALS, signal.SIGHUP))
        if not stopping:
            receiving, sending = multiprocessing.Pipe(duplex=False)
            worker = multiprocessing.get_context("fork").Process(
                target=work_with_own_signals, args=[receiving]
            )
            with receiving:
                worker.start()
            workers[worker] = sending
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (*_STOP_SIGNALS, signal.SIGHUP))

    with _metrics_folder() as folder:
        metrics.share_between_workers(folder)
        for number in _STOP_SIGNALS:
            signal.signal(number, stop)
        signal.signal(signal.SIGHUP, note_sighup)
        for _ in range(count):
            start()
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
                if not stopping:
                    log.warning("a worker died; starting another", pid=worker.pid, exit_code=worker.exitcode)
                    time.sleep(_PAUSE_BEFORE_REPLACING_S)
                    start()


def _metrics_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="thinkgate-metrics-")
    except OSError:
        raise StartupError(
            "several workers need a temporary folder for their metrics: make /tmp writable, or set TMPDIR"
        ) from None
