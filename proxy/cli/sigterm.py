"""Importing this lets SIGTERM end a container's first process, until `serve` catches the signal itself.

The kernel gives PID 1 no default action for a signal, so one sent during start-up would be lost.
"""

import contextlib
import os
import signal

if os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    with contextlib.suppress(ValueError):  # only the main thread may set a handler
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
