"""A backend's own Responses API: the request with its budget respelt, and the reply read for the log."""

from dataclasses import replace

from proxy.core.codec import Json, object_in
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import Ending, Outcome
from proxy.core.fields import get
from proxy.core.sse import DONE, KEEP_ALIVE, SseParser, frame
from proxy.dialects.dialect import Dialect
from proxy.reasoning.ending import failed
from proxy.reasoning.plan import respell

_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def native_request(body: Json, dialect: Dialect, budget: int | None) -> Json:
    # A dialect's chat route may reject `reasoning`, but on this one it is at home.
    rejects = tuple(name for name in dialect.rejects if name != "reasoning")
    return respell(body, replace(dialect, rejects=rejects), budget)


class NativeReply:
    def __init__(self, max_event_bytes: int) -> None:
        self._parser = SseParser(max_event_bytes)
        self._response: Json = {}
        self._sequence = -1
        self._error: ApiError | None = None
        self._ended = False
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        """Whole frames only, so that a heartbeat or a failure never lands inside one."""
        out = b"".join(self._frame(raw, payload) for raw, payload in self._parser.feed(data))
        try:
            self._parser.check_size()
        except ApiError as error:
            self.fail(error)
        return out

    def feed_end(self) -> bytes:
        raw, payload = self._parser.close()
        return self._frame(raw, payload) if payload == b"[DONE]" or object_in(payload) else b""

    def feed_whole(self, raw: bytes) -> bytes:
        self._response, self._ended = object_in(raw) or {}, True
        return raw

    def fail(self, error: ApiError) -> None:
        self._error, self.stopped = self._error or error, True

    def heartbeat(self) -> bytes:
        """A comment, since an event of ours would break the backend's numbering."""
        return KEEP_ALIVE

    def finish(self) -> bytes:
        """A failure, if the backend's stream had no terminal event."""
        if self._ended:
            return b""
        response = self._response | self._ending().fields()
        event = {"type": "response.failed", "sequence_number": self._sequence + 1, "response": response}
        return frame(event, "response.failed") + DONE

    def outcome(self, budget: int | None) -> Outcome:
        usage, upstream_id = self._response.get("usage"), self._response.get("id")
        return Outcome(
            ending=self._ending(),
            upstream_id=upstream_id if isinstance(upstream_id, str) else None,
            usage=_chat_usage(usage) if isinstance(usage, dict) else None,
            budget=budget,
        )

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        if payload == b"[DONE]":
            self.stopped = True
            return raw if self._ended else b""
        event = object_in(payload) or {}
        if isinstance(event.get("sequence_number"), int):
            self._sequence = event["sequence_number"]
        if isinstance(event.get("response"), dict):
            self._response = event["response"]
        self._ended = self._ended or event.get("type") in _TERMINAL_EVENTS
        return raw

    def _ending(self) -> Ending:
        if not self._ended:
            return failed(self._error or bad_gateway("The backend's stream stopped with no terminal event."))
        if self._response.get("status") == "failed":
            return Ending("failed")
        if self._response.get("status") == "incomplete":
            return Ending("incomplete", str(get(self._response, "incomplete_details.reason")))
        return Ending("completed")


def _chat_usage(usage: Json) -> Json:
    return {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
        "completion_tokens_details": usage.get("output_tokens_details"),
    }
