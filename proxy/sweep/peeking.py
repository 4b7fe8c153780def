"""Peeking at a saved thought. No client waits, so each peek is waited for, and one that fails is a fault."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_gateway
from proxy.reasoning.generation import Generation
from proxy.reasoning.reading.peek import Peek
from proxy.sweep.journal import SavedPeeks
from proxy.sweep.replay import ReplayLink
from proxy.sweep.reply import Reply
from proxy.upstream.peeks import Peeker
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller

T = TypeVar("T")


class _StrictPeeker(Peeker):
    """In serving, a peek that fails is passed over. Here it would pass for a model that is not sure."""

    async def _in_time(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except ApiError as error:
            raise bad_gateway(f"A peek failed: {error.message}") from None


class PeekingLink(ReplayLink):
    def __init__(
        self, upstream: Upstream, caller: Caller, generation: Generation, long_run: Reply, saved: SavedPeeks
    ) -> None:
        super().__init__(upstream, caller, generation, long_run)
        self.peeker = _StrictPeeker(upstream.backend, self._headers, generation.plan, caller)
        self.peeker.patience = upstream.backend.settings.idle_timeout
        self._saved = saved
        self._due: tuple[str, Json, Callable[[Peek | None], None]] | None = None
        self.generated_tokens = 0  # by the peeks that no other run had made

    async def peek(self, path: str, request: Json) -> Peek:
        if peek := self._saved.find(request):
            return peek
        if not (peek := await super().peek(path, request)):
            raise bad_gateway("A peek failed: the backend's reply is not a completion.")
        self._saved.add(request, peek)
        self.generated_tokens += peek.tokens
        return peek

    def peek_beside(
        self, path: str, request: Json, on_end: Callable[[Peek | None], None]
    ) -> Callable[[], None]:
        """A replay would be over before the peek came back, so the next read waits for it."""
        self._due = path, request, on_end
        return lambda: None

    async def read(self, generation: Generation) -> None:
        if self._due:
            (path, request, on_end), self._due = self._due, None
            on_end(await self.peek(path, request))
        await super().read(generation)
