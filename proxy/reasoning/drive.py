"""The one loop that produces a reply. The server, the transcript tests and the sweep all run it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.reasoning.continuing.continuation import Options
from proxy.reasoning.generation import Generation, State


class Link(Protocol):
    """The I/O that a generation needs: a backend on one side and a client on the other."""

    async def send(self, request: Json) -> None:
        """Hang up on any earlier call, and start this one. Raises ApiError."""

    async def read(self, generation: Generation) -> None:
        """Feed it the call's reply, and pass its output on, until it stops. Raises ApiError."""

    async def options(self, generation: Generation) -> Options:
        """What the backend offers for a second call. Raises ApiError."""

    def hang_up(self) -> None: ...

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
