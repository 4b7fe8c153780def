"""The one loop that produces a reply. The server, the transcript tests and the sweep all run it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.reasoning.continuing.continuation import Options
from proxy.reasoning.continuing.open_thought import CannotPeek, OpenThought
from proxy.reasoning.generation import Generation, State
from proxy.reasoning.reading.peek import Peek


class Link(Protocol):
    """The I/O that a generation needs: a backend on one side and a client on the other."""

    async def send(self, request: Json) -> None:
        """Hang up on any earlier call, and start this one. Raises ApiError."""

    async def read(self, generation: Generation) -> None:
        """Feed it the call's reply, and pass its output on, until it stops. Raises ApiError."""

    async def options(self, generation: Generation) -> Options:
        """What the backend offers for a second call. Raises ApiError."""

    async def open_thought(self, generation: Generation) -> OpenThought | None:
        """None if the backend cannot say just now. Raises CannotPeek and ApiError."""

    async def peek(self, path: str, request: Json) -> Peek | None:
        """Hang up on the running call, and make a peek. None if that fails. Raises ApiError."""

    def peek_beside(
        self, path: str, request: Json, on_end: Callable[[Peek | None], None]
    ) -> Callable[[], object]:
        """Start a peek while the call runs on. Returns the function that drops it."""

    def hang_up(self) -> None:
        """End the running call, and any peek."""

    def write(self, data: bytes) -> None:
        """Send bytes to the client."""

    async def count(self, texts: Sequence[str]) -> Mapping[str, int]:
        """The tokens in each text that a tokenizer could count."""


async def drive(generation: Generation, link: Link) -> Outcome:
    try:
        while generation.state is not State.ENDED:
            try:
                if generation.state is State.TO_SEND:
                    await link.send(generation.begin_call())
                elif generation.state is State.READING:
                    await link.read(generation)
                elif generation.state is State.TO_PEEK:
                    link.write(await _peek(generation, link))
                else:
                    if generation.must_not_run_on:
                        link.hang_up()
                    link.write(generation.resolve(await link.options(generation)))
            except ApiError as error:
                link.write(generation.broke_off(error))
    finally:
        link.hang_up()
    account = generation.account()
    texts = account.uncounted()
    return account.outcome(await link.count(texts) if texts else {})


async def _peek(generation: Generation, link: Link) -> bytes:
    try:
        open_thought = await link.open_thought(generation)
    except CannotPeek:
        generation.give_up_peeking()
        return generation.read_on()
    if open_thought is None:
        generation.end_peek(None)
        return generation.read_on()
    path, request = open_thought.peek_call(generation.begin_peek())
    if generation.plan.dialect.peeks == "beside":
        generation.sure.drop_peek = link.peek_beside(path, request, generation.end_peek)
        return generation.read_on()
    generation.end_peek(await link.peek(path, request))
    return generation.go_on_after_peek(open_thought)
