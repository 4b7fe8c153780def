"""Giving freed memory back to the system. Left alone, glibc keeps its heap at about its largest."""

import ctypes
import sys
import time

_UNDER_LOAD_EVERY_S = 30


class Trimmer:
    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
        self._trimmed_at = time.monotonic()

    def tick(self, *, is_idle: bool) -> None:
        """Pages that are given back must be faulted in again, so a busy worker does it seldom."""
        if self._trim and (is_idle or time.monotonic() - self._trimmed_at > _UNDER_LOAD_EVERY_S):
            self._trim(0)
            self._trimmed_at = time.monotonic()
