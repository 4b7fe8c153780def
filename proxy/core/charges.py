"""How the layers below the server charge what they keep in memory to the turn that they serve."""

from typing import Protocol


class Chargeable(Protocol):
    """Each method raises ApiError past a limit."""

    def reply(self, size: int) -> None:
        """Charge more of a reply that has to be kept until it ends."""

    def running(self, size: int) -> None:
        """Charge more of what reading any stream keeps, such as the thought for a second call."""

    def before_sending(self) -> None:
        """Check that there is room to encode the request for one more call."""

    def before_peeking(self) -> None:
        """Check that there is room to spare for more copies of the prompt."""


class _Free:
    def reply(self, size: int) -> None:
        pass

    def running(self, size: int) -> None:
        pass

    def before_sending(self) -> None:
        pass

    def before_peeking(self) -> None:
        pass


FREE: Chargeable = _Free()  # for work that has no limit, such as a sweep
