"""One worker's figures, and their sum with those that the other workers have posted."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from operator import itemgetter

from proxy.core.codec import Json
from proxy.server.sharing.crew import Crew
from proxy.server.sharing.places import MOST_LISTED, Register
from proxy.telemetry.totals import Totals

_POST_EVERY_S = 0.5


class Board:
    def __init__(self, crew: Crew, worker: int, register: Register) -> None:
        self._crew, self._worker, self._register = crew, worker, register
        self.own = Totals()
        self.own.add_packed(crew.read(worker, "totals"))
        self._has_posted_running = False

    def totals(self) -> Totals:
        totals = self._crew.totals(but=self._worker)
        totals.add_packed(self.own.packed())
        return totals

    def running(self) -> tuple[list[Json], int]:
        """The oldest running requests, and how many there are in all."""
        others = (worker for worker in range(self._crew.size) if worker != self._worker)
        notices = [self._own_running(), *(self._crew.read(worker, "running") for worker in others)]
        rows = sorted((row for each in notices for row in each.get("rows", ())), key=itemgetter("started"))
        now = time.time()
        for row in rows:
            row["seconds"] = round(max(0.0, now - row.pop("started")), 1)
        return rows[:MOST_LISTED], sum(each.get("count", 0) for each in notices)

    @contextlib.asynccontextmanager
    async def posting(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._post_for_ever()) if self._crew.size > 1 else None
        try:
            yield
        finally:
            if task:
                task.cancel()
                self._post()

    async def _post_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_POST_EVERY_S)
            self._post()

    def _post(self) -> None:
        if self.own.has_changed:
            self.own.has_changed = not self._crew.post(self._worker, "totals", self.own.packed())
        if self._register.running or self._has_posted_running:
            is_posted = self._crew.post(self._worker, "running", self._own_running())
            self._has_posted_running = bool(self._register.running) or not is_posted

    def _own_running(self) -> Json:
        return {"rows": self._register.listed(), "count": len(self._register.running)}
