"""The register of running requests. Each generation takes a place on its upstream, and one of its key's."""

import asyncio
import time
from itertools import islice

from proxy.config.policies import ClientKey
from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.reasoning.counting.tally import Phase, glance
from proxy.reasoning.generation import Generation
from proxy.server.sharing.counts import Counts
from proxy.telemetry.record import Record
from proxy.upstream.backend import Backend

MOST_LISTED = 200
_LONGEST_NAME = 200


class Register:
    """It belongs to the worker, and so outlives a reload."""

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        self.running: dict[Claim, None] = {}  # the oldest comes first

    def is_busy(self, backend: Backend, above: int) -> bool:
        return self.counts.total(backend.full_name) >= above

    def listed(self) -> list[Json]:
        return [claim.row() for claim in islice(self.running, MOST_LISTED)]


class Claim:
    """One request's places. It keeps one until it is released, and a batch takes more while they are free."""

    __slots__ = (
        *("_counts", "_generations", "_held", "_key", "_most", "_one_ended", "_record", "_register"),
        *("_upstream", "phase"),
    )

    def __init__(self, register: Register, record: Record, key: ClientKey | None, backend: Backend) -> None:
        """Raises a 429 if the key has no place free."""
        self._register, self._counts, self._record = register, register.counts, record
        self._upstream = backend.full_name
        self._key = f"key {key.name}" if key and key.options else None
        self._most = key.options.max_concurrent if key and key.options else None
        self._held = 0
        self._generations: list[Generation] = []
        self._one_ended: asyncio.Event | None = None
        self.phase: Phase = "waiting"  # of a reply that is relayed, and so is no Generation
        if not self._take():
            message = f"This key is at its limit of generations at once, which is {self._most}."
            raise ApiError(429, message, code="rate_limit_exceeded", retry_after="1")
        register.running[self] = None

    def try_start(self, generation: Generation) -> bool:
        if may_start := len(self._generations) < self._held or self._take():
            self._generations.append(generation)
        return may_start

    async def until_one_ends(self) -> None:
        self._one_ended = self._one_ended or asyncio.Event()
        await self._one_ended.wait()

    def end(self, generation: Generation) -> None:
        self._generations.remove(generation)
        if self._held > 1:
            self._give_back(1)
        if self._one_ended:
            self._one_ended.set()
            self._one_ended = None

    def release(self) -> None:
        if self._held:
            self._give_back(self._held)
            del self._register.running[self]

    def row(self) -> Json:
        """What the status page shows. A batch has the phase of its oldest generation, and the sum of all."""
        record, glances = self._record, [glance(each.calls) for each in self._generations]
        return {
            "request_id": record.request_id,
            "key": record.key,
            "model": record.model and record.model[:_LONGEST_NAME],
            "phase": glances[0][0] if glances else self.phase,
            "reasoning_tokens": sum(tokens for _, tokens in glances) if glances else None,
            "budget": self._generations[0].plan.budget if glances else None,
            "started": time.time() - (time.perf_counter() - record.started),
        }

    def _take(self) -> bool:
        if self._key and self._most:
            if not self._counts.add_within(self._key, self._most):
                return False
        elif self._key:
            self._counts.add(self._key, 1)  # a reload may give it a limit
        self._counts.add(self._upstream, 1)
        self._held += 1
        return True

    def _give_back(self, places: int) -> None:
        self._held -= places
        self._counts.add(self._upstream, -places)
        if self._key:
            self._counts.add(self._key, -places)
