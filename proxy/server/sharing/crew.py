"""What the workers of one replica share: the counts in memory, and a folder for what the status page shows.

Each worker has a number. One that replaces a dead worker takes over its number, and goes on from its totals.
"""

import contextlib
from pathlib import Path

from proxy.core.codec import Json, dumps, object_in
from proxy.server.sharing.counts import SharedRows
from proxy.telemetry.totals import Totals


class Crew:
    """Make this before forking. A lone worker needs no `folder`."""

    def __init__(self, size: int = 1, folder: Path | None = None) -> None:
        self.size, self.rows, self._folder = size, SharedRows(size), folder

    def post(self, worker: int, subject: str, notice: Json) -> bool:
        """Replace a notice, all at once. Returns whether that worked: a full disk must not stop a worker."""
        assert self._folder
        draft = self._folder / f"{subject}-{worker}.draft"
        try:
            draft.write_bytes(dumps(notice))
            draft.replace(draft.with_suffix(".json"))
        except OSError:
            return False
        return True

    def read(self, worker: int, subject: str) -> Json:
        if self._folder:
            with contextlib.suppress(OSError):
                return object_in((self._folder / f"{subject}-{worker}.json").read_bytes()) or {}
        return {}

    def totals(self, but: int | None = None) -> Totals:
        totals = Totals()
        for worker in range(self.size):
            if worker != but:
                totals.add_packed(self.read(worker, "totals"))
        return totals

    def forget_running(self, worker: int) -> None:
        """The worker has died."""
        self.rows.wipe(worker)
        if self._folder:
            (self._folder / f"running-{worker}.json").unlink(missing_ok=True)
