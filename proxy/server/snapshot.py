"""The settings as they stand at one moment, with all that is made from them.

A request keeps the snapshot with which it began. A reload makes a new one, and the old one's
connections are closed when its last request has ended.
"""

import asyncio
from dataclasses import dataclass

from proxy.config.policies import ClientKey, KeyRing, ModelName
from proxy.config.settings import Settings
from proxy.core.codec import Json
from proxy.core.errors import model_not_found
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.telemetry.headroom import headroom_under
from proxy.upstream.routing import Router, Upstream

_MOST_TARGETS = 128  # that are remembered; clients choose the names, so there is no end to them
_LONGEST_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request goes, and under which budget options."""

    upstream: Upstream
    policy: BudgetPolicy
    model: str  # the backend's name for it
    shown_model: str | None  # the client's name for it, if that differs
    is_guarded: bool  # the key may use only some models

    def addressed(self, body: Json) -> Json:
        """The body with the backend's name for the model. It is the same object if nothing had to change."""
        if not (self.shown_model or self.is_guarded):
            return body
        # Ollama would read `Model` as `model`, which would be a way around the key's list.
        return {"model": self.model} | {key: value for key, value in body.items() if key.lower() != "model"}


class Snapshot:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = settings.memory_limits()
        self.headroom = headroom_under(self.limits.resident_bytes)
        self.keys, self.has_keys = KeyRing(settings), settings.has_keys
        self.router = Router()
        self._policies: dict[tuple[Upstream, ClientKey | None, str | None], BudgetPolicy] = {}
        self._targets: dict[tuple[ClientKey | None, str], Target] = {}
        self._turns = 0
        self._unused: asyncio.Event | None = None  # made when a reload replaces this snapshot

    def enter(self) -> None:
        self._turns += 1

    def leave(self) -> None:
        self._turns -= 1
        if self._unused and not self._turns:
            self._unused.set()

    async def close_when_unused(self) -> None:
        self._unused = asyncio.Event()
        try:
            if self._turns:
                await self._unused.wait()
        finally:
            await self.router.close()

    def target(self, key: ClientKey | None, sent: str) -> Target:
        """Raises a 404 for a model that this key cannot use, and a 400 for a bad suffix."""
        if not (target := self._targets.get((key, sent))):
            target = self._find_target(key, sent)
            if len(self._targets) >= _MOST_TARGETS:
                self._targets.clear()
            if len(sent) <= _LONGEST_REMEMBERED:
                self._targets[key, sent] = target
        return target

    def _find_target(self, key: ClientKey | None, sent: str) -> Target:
        name = ModelName.read(sent, self.settings, key)
        if (key and not key.may_use(name.bare)) or not (upstream := self.router.find(name.real)):
            raise model_not_found(name.bare)
        policy = self.policy_for(upstream, key, name)
        if name.suffix is not None:
            policy = policy.choosing(name.suffix, "model")
        return Target(
            upstream, policy, name.real, None if name.real == sent else sent, bool(key and key.is_restricted)
        )

    def policy_for(
        self, upstream: Upstream, key: ClientKey | None, name: ModelName | None = None
    ) -> BudgetPolicy:
        alias = name.alias if name else None
        which = (upstream, key, name.bare if name and alias else None)
        if which not in self._policies:
            layers = [layer for layer in (key and key.options, alias) if layer]
            has_quota = bool(key and key.options and key.options.reasoning_quota)
            self._policies[which] = BudgetPolicy.of(upstream.backend.options, *layers, has_quota=has_quota)
        return self._policies[which]
