"""Charging what a generation keeps in memory to the turn that it serves."""

from collections.abc import Iterable

from proxy.core.charges import Chargeable
from proxy.core.events import Chunk
from proxy.reasoning.reading.reader import CallReader

_STEP_BYTES = 8192
_BYTES_AROUND_A_TOKEN = 512  # the id, the model and the like, which every chunk repeats and no writer keeps


class Charger:
    """`keeps_reply` says that the writer keeps the text until the end. Its methods raise past a limit."""

    def __init__(self, charges: Chargeable, *, keeps_reply: bool) -> None:
        self._charges, self._keeps_reply = charges, keeps_reply
        self._charged_for_reading = 0

    def charge_chunk(self, chunk: Chunk, frame_size: int, repeated_size: int) -> None:
        """Charge a chunk for the writer, along with the text that took the shortcut just before it."""
        if self._keeps_reply and not chunk.whole:
            # Logprobs and the like make a chunk far larger than its text.
            self._charges.reply(repeated_size + max(_text_size(chunk), frame_size - _BYTES_AROUND_A_TOKEN))

    def charge_reading(self, readers: Iterable[CallReader], undecoded_size: int) -> None:
        """Charge whatever the readers have gained, such as the thought for a second call."""
        size = undecoded_size
        for reader in readers:
            for choice in reader.choices.values():
                size += choice.kept_size(keeps_reply=self._keeps_reply)
        if size - self._charged_for_reading >= _STEP_BYTES:
            self._charges.running(size - self._charged_for_reading)
            self._charged_for_reading = size


def _text_size(chunk: Chunk) -> int:
    size = 0
    for delta in chunk.deltas:
        size += len(delta.reasoning) + len(delta.text) + len(delta.refusal)
        for part in delta.tool_calls:
            size += len(part.id) + len(part.name) + len(part.arguments)
    return size
