"""Several worker processes on one socket. One that dies is replaced."""

import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from proxy.telemetry import metrics
from proxy.telemetry.logs import log

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PAUSE_BEFORE_REPLACING_S = 0.2


def supervise(count: int, work: Callable[[], None]) -> None:
    """Run `work` in `count` forked processes, until a signal has been passed on and all have ended."""
    workers: list[BaseProcess] = []
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for worker in workers:
            worker.terminate()

    def work_with_own_signals() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        work()

    def start() -> None:
        # Blocked, a signal cannot fall between the fork and the list that `stop` reads.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if not stopping:
            worker = multiprocessing.get_context("fork").Process(target=work_with_own_signals)
            worker.start()
            workers.append(worker)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    with tempfile.TemporaryDirectory(prefix="thinkgate-metrics-") as folder:
        metrics.share_between_workers(folder)
        for number in _STOP_SIGNALS:
            signal.signal(number, stop)
        for _ in range(count):
            start()
        while workers:
            multiprocessing.connection.wait([worker.sentinel for worker in workers])
            for worker in [worker for worker in workers if not worker.is_alive()]:
                workers.remove(worker)
                metrics.forget_worker(worker.pid or 0)
                if not stopping:
                    log.warning("a worker died; starting another", pid=worker.pid, exit_code=worker.exitcode)
                    time.sleep(_PAUSE_BEFORE_REPLACING_S)
                    start()
