"""Asking a backend what it is, and whether it is up."""

import time
from collections.abc import Callable

from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.dialects.known import DIALECTS, GENERIC, by_host, by_models
from proxy.telemetry.logs import log
from proxy.upstream.backend import Backend, Headers, models_in

_PROBE_TIMEOUT_S = 3
_ANSWER_KEEPS_S = 1


class Detector:
    def __init__(self, backend: Backend, on_change: Callable[[], None]) -> None:
        self._backend, self._on_change = backend, on_change
        self._fixed = DIALECTS.get(backend.options.dialect) or by_host(backend.host)
        self._found: Dialect | None = None
        self._found_after_outage = 0
        self._readiness = (0.0, False)

    async def dialect(self, headers: Headers) -> Dialect:
        """The backend's dialect. Until it says, it is taken as generic and asked again each time."""
        if self._fixed:
            return self._fixed
        # What comes back after an outage may be another server.
        outages = self._backend.outages
        if self._found is None or self._found_after_outage != outages:
            found = await self._identify(headers)
            if found and found != self._found:
                log.info("backend identified", upstream=self._backend.name, dialect=found.name)
            if found:
                self._on_change()
                self._found, self._found_after_outage = found, outages
        return self._found or GENERIC

    async def is_ready(self) -> bool:
        """Whether it answers. A 401 is an answer; the 503 of a model that is loading is not."""
        expires, ready = self._readiness
        if time.monotonic() >= expires:
            try:
                ready = (await self._backend.ask("/v1/models", Headers(), _PROBE_TIMEOUT_S))[0] < 500
            except ApiError:
                ready = False
            self._readiness = (time.monotonic() + _ANSWER_KEEPS_S, ready)
        return ready

    async def _identify(self, headers: Headers) -> Dialect | None:
        try:
            status, listing = await self._backend.ask("/v1/models", headers, _PROBE_TIMEOUT_S)
            if status not in (200, 404, 405, 501):
                return None
            if dialect := by_models(models := models_in(listing)):
                return dialect
            for dialect in DIALECTS.values():
                if dialect.telltale_route:
                    answered, body = await self._backend.ask(
                        dialect.telltale_route, headers, _PROBE_TIMEOUT_S
                    )
                    if answered == 200 and body and "version" in body:
                        return dialect
        except ApiError:
            return None
        # An empty list is a frontend whose workers have not come up yet.
        return GENERIC if models or status != 200 else None
