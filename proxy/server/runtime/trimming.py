"""When a worker gives freed memory back to the system."""

import gc
import time

from proxy.telemetry.headroom import trim

_UNDER_LOAD_EVERY_S = 30
_COLLECT_EVERY_S = 10


class Trimmer:
    def __init__(self) -> None:
        self._trimmed_at = self._collected_at = time.monotonic()

    def tick(self, *, is_idle: bool) -> None:
        """Pages that are given back must be faulted in again, so a busy worker does it seldom."""
        now = time.monotonic()
        # Left alone, Python would keep the cycles of old connections for hundreds of thousands of requests.
        if is_idle and now - self._collected_at > _COLLECT_EVERY_S:
            gc.collect()
            self._collected_at = now
        if is_idle or now - self._trimmed_at > _UNDER_LOAD_EVERY_S:
            trim()
            self._trimmed_at = now
