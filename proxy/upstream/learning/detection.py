"""Asking a backend what it is, and whether it is up."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.dialects.known import DIALECTS, GENERIC, by_models
from proxy.telemetry.logs import log
from proxy.upstream.backend import CREDENTIALS, Backend, Headers
from proxy.upstream.traffic import Traffic

_TIMEOUT_S = 3
_READINESS_KEEPS_S = 1
_RETRY_AFTER_S = 1
# A backend may be replaced while thinkgate is idle. An answer this old is checked in the background,
_CHECK_AFTER_S = 30
# and one this old is checked before the request goes on.
_TRUST_FOR_S = 55
_MOST_KEYS_TRIED = 64


class Trouble(Enum):
    """Why a backend could not be identified."""

    DOWN = auto()
    SLOW = auto()
    WANTS_KEY = auto()
    NOT_READY = auto()


@dataclass(frozen=True, slots=True)
class _Identity:
    dialect: Dialect
    models: frozenset[str]


class Detector:
    """`on_change` is called whenever the backend may have been replaced by another."""

    def __init__(self, backend: Backend, traffic: Traffic, on_change: Callable[[], None]) -> None:
        self._backend, self._traffic, self._on_change = backend, traffic, on_change
        self._identity: _Identity | None = None
        self._trouble: Trouble | None = Trouble.DOWN
        self._asked_at = 0.0
        self._asking: asyncio.Task[None] | None = None
        self._outages = 0
        self._keys_tried: set[int] = set()
        self._readiness = (0.0, False)

    @property
    def known(self) -> Dialect | None:
        """The dialect, if the settings or the backend have said."""
        return self._backend.fixed_dialect or (self._identity.dialect if self._identity else None)

    @property
    def trusted(self) -> Dialect | None:
        """The dialect, unless it is time to ask the backend again."""
        backend = self._backend
        if self._outages != backend.outages:
            return None
        if backend.fixed_dialect:
            return backend.fixed_dialect
        is_due = self._trouble or time.monotonic() > self._asked_at + _CHECK_AFTER_S
        return None if is_due or not self._identity else self._identity.dialect

    async def dialect(self, headers: Headers) -> Dialect:
        """The backend's dialect. Until it says, it is taken as generic."""
        backend = self._backend
        if self._outages != backend.outages:
            self._outages, self._trouble = backend.outages, Trouble.DOWN
            self._on_change()
        if not (self.trusted or self._must_not_ask):
            await self._ask_if_due(headers)
            if self._asking and self._questions_interrupt:
                await asyncio.wait([self._asking])  # in the background, it would overlap this request's reply
        return self.known or GENERIC

    async def look_for_telltale(self, headers: Headers) -> None:
        """Identify a backend that has given no list of models, for a request that cannot go as generic."""
        try:
            dialect = await self._by_telltale_route(headers, self._backend.settings.idle_timeout)
        except ApiError as error:
            if error.status == 504:
                raise  # the request itself would wait as long again
            return
        if dialect and not self._identity:
            self._take_for(_Identity(dialect, frozenset()))

    async def is_ready(self) -> bool:
        """Whether it answers. A 401 is an answer; the 503 of a model that is loading is not."""
        if self._must_not_ask:
            return True  # it is at work on a reply
        expires, ready = self._readiness
        if time.monotonic() >= expires:
            try:
                ready = (await self._backend.list_models(Headers(), _TIMEOUT_S))[0] < 500
            except ApiError:
                ready = False
            self._readiness = (time.monotonic() + _READINESS_KEEPS_S, ready)
        return ready

    def inherit(self, earlier: Self) -> None:
        self._identity, self._trouble, self._asked_at = earlier._identity, earlier._trouble, earlier._asked_at
        self._outages = earlier._outages - earlier._backend.outages  # an outage not yet seen still counts

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    @property
    def _questions_interrupt(self) -> bool:
        return (self.known or GENERIC).new_request_interrupts

    @property
    def _must_not_ask(self) -> bool:
        return self._questions_interrupt and self._traffic.is_busy

    async def _ask_if_due(self, headers: Headers) -> None:
        if self._asking and self._is_worth_waiting(headers):
            await asyncio.wait([self._asking])
        age = time.monotonic() - self._asked_at
        waits = self._is_worth_waiting(headers)
        if not self._asking and (waits or age > (_RETRY_AFTER_S if self._trouble else _CHECK_AFTER_S)):
            if len(self._keys_tried) >= _MOST_KEYS_TRIED:
                self._keys_tried.clear()
            self._asking = asyncio.create_task(self._ask(headers))
        if self._asking and waits:
            await asyncio.wait([self._asking])

    def _is_worth_waiting(self, headers: Headers) -> bool:
        """A request does not wait for an answer that is likely to come late, or to be another refusal."""
        age = time.monotonic() - self._asked_at
        match self._trouble:
            case Trouble.DOWN:
                return True
            case Trouble.WANTS_KEY:
                return _key_in(headers) not in self._keys_tried and not self._backend.options.key
            case Trouble.NOT_READY:
                return age > _RETRY_AFTER_S
            case Trouble.SLOW:
                return False
            case None:
                return age > _TRUST_FOR_S

    async def _ask(self, headers: Headers) -> None:
        try:
            found = await self._identify(headers)
        except ApiError as error:
            found = (
                Trouble.SLOW
                if error.status == 504
                else Trouble.DOWN
                if error.is_outage
                else Trouble.NOT_READY
            )
        finally:
            self._asking, self._asked_at = None, time.monotonic()
        self._trouble = found if isinstance(found, Trouble) else None
        if found is Trouble.WANTS_KEY:
            self._keys_tried.add(_key_in(headers))
        if isinstance(found, _Identity) and found != self._identity:
            self._take_for(found)

    def _take_for(self, found: _Identity) -> None:
        if not self._identity or found.dialect != self._identity.dialect:
            log.info("backend identified", upstream=self._backend.name, dialect=found.dialect.name)
        self._identity = found
        self._on_change()

    async def _identify(self, headers: Headers) -> _Identity | Trouble:
        status, models = await self._backend.list_models(headers, _TIMEOUT_S)
        if status in (401, 403):
            return Trouble.WANTS_KEY
        if status not in (200, 404, 405, 501):
            return Trouble.NOT_READY
        names = frozenset(f"{model.get('id')} {model.get('root')}" for model in models or ())
        if dialect := by_models(models or []) or await self._by_telltale_route(headers, _TIMEOUT_S):
            return _Identity(dialect, names)
        # An empty list is a frontend whose workers have not come up yet.
        return Trouble.NOT_READY if status == 200 and models == [] else _Identity(GENERIC, names)

    async def _by_telltale_route(self, headers: Headers, timeout: float) -> Dialect | None:
        for dialect in DIALECTS.values():
            if dialect.telltale_route:
                status, body = await self._backend.ask(dialect.telltale_route, headers, timeout)
                # Another thinkgate answers Ollama's routes too, and says so.
                if status == 200 and body and "version" in body and not body.get("thinkgate"):
                    return dialect
        return None


def _key_in(headers: Headers) -> int:
    return hash(tuple(map(headers.get, CREDENTIALS)))
