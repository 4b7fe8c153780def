"""A backend's own Responses API: the request with its budget respelt, and the reply read for its ending."""

import time

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import Ending, Outcome
from proxy.core.fields import get
from proxy.core.sse import DONE, Keepalive, SseParser
from proxy.dialects.errors import error_in, from_body
from proxy.protocols.framing import SSE
from proxy.protocols.responses.ids import new_response_id
from proxy.reasoning.reading.ending import failed

_ENDINGS = ("completed", "incomplete", "failed")
_TERMINAL_EVENTS = tuple(f"response.{status}" for status in _ENDINGS)


class NativeReply:
    """Passes whole frames only, so that a heartbeat or a failure never lands inside one."""

    def __init__(self, max_event_bytes: int, *, streams: bool = True, shown_model: str | None = None) -> None:
        self._parser = SseParser(max_event_bytes)
        self._streams, self._shown_model = streams, shown_model
        self._keepalive = Keepalive()
        self._response: Json = {}
        self._whole: bytes | None = None  # the backend's own bytes, if it did not stream
        self._sequence = -1
        self._ended = False
        self.error: ApiError | None = None
        self.began = False
        self.stopped = False
        self.saw_done = False

    @property
    def upstream_id(self) -> str | None:
        reply_id = self._response.get("id")
        return reply_id if isinstance(reply_id, str) else None

    def feed(self, data: bytes) -> bytes:
        out = b"".join([self._frame(*frame) for frame in self._parser.feed(data) if not self.stopped])
        try:
            self._parser.check_size()
        except ApiError as error:
            self.fail(error)
        return out

    def feed_end(self) -> bytes:
        if not self.began and self._parser.pending.startswith(b"{"):
            return self.feed_whole(bytes(self._parser.pending))
        raw, payload = self._parser.close()
        return self._frame(raw, payload) if payload == b"[DONE]" or object_in(payload) else b""

    def feed_whole(self, raw: bytes) -> bytes:
        body = object_in(raw) or {}
        if not isinstance(body.get("status"), str):
            self.fail(error_in(body, raw) or bad_gateway("The backend's reply is not a Response."))
            return b""
        self._response, self._ended, self.began = body, True, True
        self._whole = dumps(body) if self._rename(body) else raw
        return self._as_events(body) if self._streams else b""

    def fail(self, error: ApiError) -> None:
        self.error, self.stopped = self.error or error.bare(), True

    def heartbeat(self) -> bytes:
        """A comment, since an event of ours would break the backend's numbering."""
        return self._keepalive.comment

    def finish(self, outcome: Outcome) -> bytes:
        """The body of a reply that does not stream, or a failure for a stream with no terminal event."""
        if not self._streams:
            return self._whole or dumps(self._response)
        if self._ended:
            return b""
        blank = {"id": new_response_id(), "object": "response", "created_at": int(time.time()), "output": []}
        return self._event("failed", response=blank | self._response | outcome.ending.fields()) + DONE

    def outcome(self, budget: int | None) -> Outcome:
        usage = self._response.get("usage")
        return Outcome(
            ending=self._ending(),
            upstream_id=self.upstream_id,
            usage=_chat_usage(usage) if isinstance(usage, dict) else None,
            budget=budget,
            budget_outcome=None if budget is None else "unenforced",
        )

    def _frame(self, raw: bytes, payload: bytes) -> bytes:
        if payload == b"[DONE]":
            self.stopped = self.saw_done = True
            return raw if self._ended and self._streams else b""
        if (event := object_in(payload)) is None:
            return raw if self.began and self._streams and not payload else b""
        error = from_body(event) if event.get("type") == "error" else error_in(event, raw)
        if error and not self._ended:
            # Once the stream has begun, the backend's own response.failed may still follow.
            self.error, self.stopped = self.error or error, not self.began
            if self.stopped:
                return b""
        self.began = True
        self._keepalive.notice(raw)
        if isinstance(event.get("sequence_number"), int):
            self._sequence = event["sequence_number"]
        if isinstance(event.get("response"), dict):
            self._response = event["response"]
            raw = SSE.wrap(str(event.get("type")), dumps(event)) if self._rename(self._response) else raw
        self._ended = self._ended or event.get("type") in _TERMINAL_EVENTS
        return raw if self._streams else b""

    def _rename(self, response: Json) -> bool:
        if self._shown_model:
            response["model"] = self._shown_model
        return bool(self._shown_model)

    def _as_events(self, response: Json) -> bytes:
        """A whole Response as the shortest stream that clients accept. Codex reads only closed items."""
        if response["status"] not in _ENDINGS:
            self._ended = False
            return b""
        out = [self._event("created", response=response | {"status": "in_progress", "output": []})]
        items = response["output"] if isinstance(response.get("output"), list) else []
        for index, item in enumerate(items):
            is_cut_off = isinstance(item, dict) and "call_id" in item and item.get("status") == "incomplete"
            for stage in ("added",) if is_cut_off else ("added", "done"):
                out.append(self._event(f"output_item.{stage}", output_index=index, item=item))
        return b"".join([*out, self._event(response["status"], response=response), DONE])

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence += 1
        return SSE.frame({"type": f"response.{kind}", "sequence_number": self._sequence, **fields})

    def _ending(self) -> Ending:
        if not self._ended:
            return failed(self.error or bad_gateway("The backend's stream stopped with no terminal event."))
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
