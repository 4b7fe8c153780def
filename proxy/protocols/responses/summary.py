"""Asking a model to summarise a conversation, and judging what it answers."""

from collections.abc import Sequence

from proxy.core.codec import Json
from proxy.core.errors import bad_gateway
from proxy.core.events import Chunk, Ending, Repeater
from proxy.dialects.dialect import Dialect
from proxy.protocols.parts import collector
from proxy.protocols.responses.fields import ResponseFields
from proxy.protocols.responses.request import translate
from proxy.reasoning.reading.ending import failed

_BUDGET = 1024
# These say who is asking and where the prompt may go. No other field of the request applies to a summary.
_CARRIED_OVER = ("model", "user", "provider", "cache_salt")
_ASK = """\
Stop here and write a summary of the conversation so far. It will replace the conversation, so whoever \
carries on will know only what you write. Cover:
- what the user wants, with every constraint and preference that they stated
- what has been done and learnt, including anything in an earlier summary that still matters
- the exact names, paths, numbers and error messages that will be needed again
- what remains to be done, and the next step
Call no tools, and do not carry on with the task. Reply with the summary alone."""


def summary_request(body: Json, items: Sequence[Json], dialect: Dialect, max_budget: int | None) -> Json:
    """The chat request for a summary of `items`, on behalf of the Responses request `body`."""
    own = {name: body[name] for name in _CARRIED_OVER if name in body}
    own["thinking_token_budget"] = _BUDGET if max_budget is None else min(_BUDGET, max_budget)
    fields = ResponseFields(model=body["model"], instructions=body.get("instructions"))
    chat, _ = translate(own, fields, items, [{"role": "user", "content": _ASK}], dialect)
    chat.pop("tools", None)  # The items may have brought some.
    return chat


class SummaryWriter:
    """Keeps the text of a reply, and sends the client nothing."""

    keeps_reply = True

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._did_something_else = False

    @property
    def summary(self) -> str:
        return "".join(self._pieces).strip()

    def write(self, chunk: Chunk) -> bytes:
        for delta in chunk.deltas:
            self._pieces.append(delta.text)
            self._did_something_else |= bool(delta.tool_calls or delta.refusal)
        return b""

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        return collector(self._pieces) if chunk.deltas[0].text else None

    def judge(self, ending: Ending) -> Ending:
        """The ending of the compaction, given the reply's. It is `completed` only for a whole summary."""
        if ending.error or ending.reason == "interrupted":
            return ending
        if ending.status != "completed":
            return failed(bad_gateway(f"The model's summary was cut off, for the reason `{ending.reason}`."))
        if self._did_something_else:
            return failed(bad_gateway("The model answered with a tool call or a refusal, not a summary."))
        return ending if self.summary else failed(bad_gateway("The model's summary is empty."))
