"""Several worker processes on one socket. One that dies is replaced."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from proxy.telemetry import metrics
from proxy.telemetry.logs import log

LOOK_AROUND_EVERY_S = 0.5

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PAUSE_BEFORE_REPLACING_S = 0.2


def supervise(count: int, work: Callable[[], None], reloads: Callable[[bool], bool]) -> None:
    """Run `work` in `count` forked processes, until a signal has been passed on and all have ended.

    `reloads` is called now and then, and told whether SIGHUP came. If it says so, each worker gets SIGHUP.
    """
    workers: list[BaseProcess] = []
    stopping = hung_up = False

    def note_sighup(*_: object) -> None:
        nonlocal hung_up
        hung_up = True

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
        # The worker keeps SIGHUP blocked until it is ready to reload.
        signal.pthread_sigmask(signal.SIG_BLOCK, (*_STOP_SIGNALS, signal.SIGHUP))
        if not stopping:
            worker = multiprocessing.get_context("fork").Process(target=work_with_own_signals)
            worker.start()
            workers.append(worker)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (*_STOP_SIGNALS, signal.SIGHUP))

    with tempfile.TemporaryDirectory(prefix="thinkgate-metrics-") as folder:
        metrics.share_between_workers(folder)
        for number in _STOP_SIGNALS:
            signal.signal(number, stop)
        signal.signal(signal.SIGHUP, note_sighup)
        for _ in range(count):
            start()
        while workers:
            multiprocessing.connection.wait([worker.sentinel for worker in workers], LOOK_AROUND_EVERY_S)
            asked, hung_up = hung_up, False
            if not stopping and reloads(asked):
                for worker in workers:
                    if worker.pid and worker.is_alive():
                        os.kill(worker.pid, signal.SIGHUP)
            for worker in [worker for worker in workers if not worker.is_alive()]:
                workers.remove(worker)
                metrics.forget_worker(worker.pid or 0)
                if not stopping:
                    log.warning("a worker died; starting another", pid=worker.pid, exit_code=worker.exitcode)
                    time.sleep(_PAUSE_BEFORE_REPLACING_S)
                    start()
