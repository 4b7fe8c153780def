"""When a worker gives freed memory back to the system."""

import time

from proxy.telemetry.headroom import trim

_UNDER_LOAD_EVERY_S = 30


class Trimmer:
    def __init__(self) -> None:
        self._trimmed_at = time.monotonic()

    def tick(self, *, is_idle: bool) -> None:
        """Pages that are given back must be faulted in again, so a busy worker does it seldom."""
        if is_idle or time.monotonic() - self._trimmed_at > _UNDER_LOAD_EVERY_S:
            trim()
            self._trimmed_at = time.monotonic()
