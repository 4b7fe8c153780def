"""A chat reply for a client that streams. Frames go out as their own bytes wherever they can."""

from proxy.core.codec import Json, loads
from proxy.core.events import Chunk, Delta, Outcome, Repeater, identity
from proxy.core.frame_shape import FrameShape
from proxy.core.sse import DONE, Keepalive, frame
from proxy.protocols.chat.hiding import hide_reasoning
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.writer import SSE_TYPE

_CHUNK = "chat.completion.chunk"


class ChatStream:
    keeps_reply = False
    stream_type = SSE_TYPE

    def __init__(self, fields: ChatFields, terminal_event: bool, shown_model: str | None = None) -> None:
        self._shown_model = shown_model
        self._wants_usage = fields.wants_usage
        self._wants_running_usage = bool(
            fields.stream_options and fields.stream_options.continuous_usage_stats
        )
        self._has_finished = False
        self._hides = fields.hides_reasoning
        self._terminal_event = terminal_event
        self._keepalive = Keepalive()
        self._latest = b""  # what the last chunk became
        self._first: Json = {}
        self._withheld: Chunk | None = None  # it may have the final usage, which may need repair
        self._sent_usage: Json | None = None

    def write(self, chunk: Chunk) -> bytes:
        self._latest = self._write(chunk)
        return self._latest

    def _write(self, chunk: Chunk) -> bytes:
        if not self._first.get("id"):
            self._first = chunk.body
        self._keepalive.notice(chunk.raw or b"")
        if self._shown_model:
            chunk.body["model"], chunk.raw = self._shown_model, None
        if self._hides and not hide_reasoning(chunk):
            return b""
        finishes = any(delta.finish for delta in chunk.deltas)
        self._has_finished = self._has_finished or finishes
        may_carry_report = finishes and chunk.awaits_report and not self._wants_usage
        if chunk.usage is None and self._withheld is None and not chunk.whole and not may_carry_report:
            return chunk.raw or frame(chunk.body)
        return self._write_around_usage(chunk, may_carry_report)

    def comment(self, raw: bytes) -> bytes:
        self._keepalive.notice(raw)
        return raw

    def repeater(self, chunk: Chunk) -> Repeater | None:
        # The last output is a template for the next only if it was one frame, and nothing is withheld.
        if self._withheld or self._latest.count(b"\n\n") > 1:
            return None
        count_key = chunk.count_key if chunk.count_key in chunk.body else None
        if self._hides and chunk.deltas[0].reasoning:
            sent = self._latest
            return None if count_key and sent else lambda _count, _literal, _token: sent
        # An edited chunk goes out in a shape of its own, such as with no running count or another model.
        shape = (
            chunk.shape
            if chunk.raw
            else FrameShape.of(self._latest, chunk.token_path, chunk.token, count_key)
        )
        if not (shape and count_key == "usage"):
            return shape.fill if shape else None

        def fill_and_note_usage(count: bytes, literal: bytes, _token: str) -> bytes:
            self._sent_usage = loads(count)
            return shape.fill(count, literal)

        return fill_and_note_usage

    def heartbeat(self) -> bytes:
        return self._keepalive.comment

    def finish(self, outcome: Outcome) -> bytes:
        out = self._final_usage(outcome)
        ending = outcome.ending
        if ending.error:
            out += frame({"error": ending.error.failure()})
        if self._terminal_event:
            name = f"response.{ending.status}"
            response = {"id": outcome.upstream_id, **ending.fields(), "usage": outcome.usage}
            out += frame({"type": name, "response": response | {"thinkgate": outcome.report()}}, name)
        return out + DONE

    def _write_around_usage(self, chunk: Chunk, may_carry_report: bool) -> bytes:
        """Clients add up every usage that they see, so it goes out once, at the end, when it is right."""
        if chunk.whole:
            _restate_as_chunk(chunk)
        may_be_final = all(delta.finish or _is_empty(delta) for delta in chunk.deltas)
        if chunk.whole or not self._wants_usage or not (may_be_final or self._wants_running_usage):
            for holder in _usage_holders(chunk):
                del holder["usage"]
                chunk.raw = None
            if chunk.usage and not chunk.deltas:
                return b""

        out = b""
        # A withheld chunk of usage alone stays last, since clients forget the usage if another follows it.
        if (withheld := self._withheld) and withheld.deltas:
            if not self._wants_running_usage:
                for holder in _usage_holders(withheld):
                    del holder["usage"]
                    withheld.raw = None
            out, self._withheld = self._encode(withheld), None
        can_wait = chunk.deltas == [] or self._has_finished or not self._wants_running_usage
        if may_carry_report or (may_be_final and can_wait and _usage_holders(chunk)):
            self._withheld = chunk
            return out
        return out + self._encode(chunk)

    def _encode(self, chunk: Chunk) -> bytes:
        if _usage_holders(chunk):
            self._sent_usage = chunk.usage
        return chunk.raw or frame(chunk.body)

    def _final_usage(self, outcome: Outcome) -> bytes:
        report = {"thinkgate": outcome.report()} if outcome.intervened else {}
        if withheld := self._withheld:
            if not self._wants_usage:
                return frame(withheld.body | report) if outcome.cut else self._encode(withheld)
            if outcome.usage and (report or outcome.usage != withheld.usage):
                for holder in _usage_holders(withheld):
                    holder["usage"] = outcome.usage
                return frame(withheld.body | report)
            return self._encode(withheld)
        if not (self._wants_usage and outcome.usage) or (outcome.usage == self._sent_usage and not report):
            return b""
        head = identity(self._first)
        return frame({**head, "object": _CHUNK, "choices": [], "usage": outcome.usage, **report})


def _is_empty(delta: Delta) -> bool:
    return not any(value for name, value in delta.message.items() if name != "role")


def _usage_holders(chunk: Chunk) -> list[Json]:
    return [holder for holder in (chunk.body, *(d.choice for d in chunk.deltas)) if holder.get("usage")]


def _restate_as_chunk(chunk: Chunk) -> None:
    chunk.raw = None
    chunk.body["object"] = _CHUNK
    for delta in chunk.deltas:
        delta.choice.pop("message", None)
        delta.choice["delta"] = delta.message
        for part in delta.tool_calls:
            part.raw["index"] = part.index
