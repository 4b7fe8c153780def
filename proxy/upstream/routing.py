"""Which upstream serves a model."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Self

from proxy.config.settings import Settings, UpstreamSettings
from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_gateway, model_not_found
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.options import auto_in
from proxy.telemetry.logs import log
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.counting import TokenCounter
from proxy.upstream.http.response import BackendResponse
from proxy.upstream.learning.detection import Detector
from proxy.upstream.learning.probes import FormMemory
from proxy.upstream.learning.refusals import Refusals
from proxy.upstream.slots import Post, Slots
from proxy.upstream.traffic import Traffic

NO_SUCH_ROUTE = (404, 405, 501)
MISSING_LASTS_S = 600  # a backend may gain a route, and nothing says so
CANNOT_PEEK = "stop_when_sure has no effect on this backend, which offers no way to peek"

_LISTING_TIMEOUT_S = 5


def peeks_in_vain(settings: Settings, options: UpstreamSettings, dialect: Dialect) -> bool:
    """Whether the settings want `stop_when_sure` on an upstream that cannot do it."""
    aliases = [alias for alias in settings.aliases.values() if options.serves(alias.model)]
    layers = (options, *aliases, *settings.keys.values())
    ceilings = [key.reasoning_quota.then for key in settings.keys.values() if key.reasoning_quota]
    ceilings += [options.busy.budget] if options.busy else []
    is_wanted = any(layer.stop_when_sure for layer in layers)
    return not dialect.peeks and (is_wanted or any(auto_in(str(word), False) for word in ceilings))


class Upstream:
    """A backend, with all that thinkgate has learnt about it."""

    def __init__(self, backend: Backend, earlier: Self | None = None) -> None:
        """`earlier` is the same backend before a reload, whose replies may still be running."""
        self.backend = backend
        self.traffic: Traffic = earlier.traffic if earlier else Traffic()
        self.slots: Slots = earlier.slots if earlier else Slots()
        self.counter = TokenCounter(backend)
        self.forms = FormMemory(backend, self.traffic, self.slots)
        self.refusals = Refusals(backend.name)
        self.detector = Detector(backend, self.traffic, self._note_change)
        self.policy = BudgetPolicy.of(backend.options)
        self._adjusted: dict[str, Dialect] = {}
        self._missing_until: dict[str, float] = {}
        if earlier:
            self._inherit(earlier)
        self._has_warned = False
        self._warn_if_it_cannot_peek()

    async def dialect(self, headers: Headers) -> Dialect:
        """The backend's dialect, with the fields that the settings replace."""
        return self.adjusted(await self.detector.dialect(headers))

    def adjusted(self, dialect: Dialect) -> Dialect:
        if dialect.name not in self._adjusted:
            options = self.backend.options
            self._adjusted[dialect.name] = dialect.with_fields(options.budget_field, options.history_field)
        return self._adjusted[dialect.name]

    def call(self, post: Post, dialect: Dialect, model: str, headers: Headers) -> Awaitable[BackendResponse]:
        """Make a call that generates."""
        return self.slots.call(self.backend, dialect, model, headers, post)

    def note_missing(self, path: str) -> None:
        """Remember that the backend lacks one of thinkgate's own routes."""
        self._missing_until[path] = time.monotonic() + MISSING_LASTS_S

    def lacks(self, path: str) -> bool:
        return time.monotonic() < self._missing_until.get(path, 0)

    def _inherit(self, earlier: Self) -> None:
        self._missing_until = dict(earlier._missing_until)
        self.detector.inherit(earlier.detector)
        self.forms.inherit(earlier.forms)
        self.refusals.inherit(earlier.refusals)

    def forget(self) -> None:
        self._missing_until.clear()
        self.forms.forget()
        self.refusals.forget()

    def _note_change(self) -> None:
        self.forget()
        self._warn_if_it_cannot_peek()

    def _warn_if_it_cannot_peek(self) -> None:
        backend, dialect = self.backend, self.detector.known
        if dialect and not self._has_warned and peeks_in_vain(backend.settings, backend.options, dialect):
            self._has_warned = True
            log.warning(CANNOT_PEEK, upstream=backend.name, dialect=dialect.name)


class Router:
    def __init__(self) -> None:
        self.upstreams: list[Upstream] = []
        self._backends: list[Backend] = []
        self._first_probes: list[asyncio.Task[object]] = []

    def open(self, settings: Settings, earlier: "Router | None" = None) -> None:
        """At a reload, an upstream keeps what the `earlier` router learnt about the same backend."""
        for options in settings.all_upstreams():
            self._backends.append(backend := Backend(options, settings))
            known = (
                (each for each in earlier.upstreams if each.backend.is_same_as(backend)) if earlier else ()
            )
            self.upstreams.append(Upstream(backend, next(iter(known), None)))
        self._first_probes = [
            asyncio.create_task(each.detector.dialect(Headers())) for each in self.upstreams
        ]

    async def close(self) -> None:
        for probe in self._first_probes:
            probe.cancel()
        for upstream in self.upstreams:
            upstream.detector.close()
            upstream.forget()
        for backend in self._backends:
            await backend.close()

    def find(self, model: str) -> Upstream | None:
        for upstream in self.upstreams:
            if upstream.backend.options.serves(model):
                return upstream
        return None

    def route(self, model: str) -> Upstream:
        if upstream := self.find(model):
            return upstream
        raise model_not_found(model)

    async def any_ready(self) -> bool:
        checks = [asyncio.create_task(upstream.detector.is_ready()) for upstream in self.upstreams]
        for check in asyncio.as_completed(checks):
            if await check:
                return True
        return False

    async def list_models(self, headers: Headers) -> list[Json]:
        """The models that each upstream lists and would be sent. One that is down lists none."""
        listings = await asyncio.gather(*(self._models_of(upstream, headers) for upstream in self.upstreams))
        if all(listing is None for listing in listings):
            raise bad_gateway("No upstream answered with a list of models.")
        return [model for listing in listings for model in listing or ()]

    async def _models_of(self, upstream: Upstream, headers: Headers) -> list[Json] | None:
        try:
            _, models = await upstream.backend.list_models(headers, _LISTING_TIMEOUT_S)
        except ApiError:
            return None
        return models and [model for model in models if self.find(str(model.get("id"))) is upstream]
