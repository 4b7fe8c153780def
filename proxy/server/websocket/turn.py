"""A turn that came as one message on a WebSocket."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxy.core.codec import Json
from proxy.core.errors import ApiError, Interrupted, bad_request
from proxy.core.fields import Fields, read_fields
from proxy.protocols.responses.history import check_results_have_calls
from proxy.protocols.responses.request import read_response_request
from proxy.server.gateway import Gateway
from proxy.server.memory import Charges
from proxy.server.routes.responses.responding import Responder, read_question
from proxy.server.routes.responses.unstored import Unstored
from proxy.server.runtime.drain import Deadline
from proxy.server.turn import Turn
from proxy.server.websocket.frames import SocketFraming
from proxy.server.websocket.wire import SocketOutlet, Wire

_SOCKETS_OWN_FIELDS = ("type", "stream_id", "generate")


class _Create(Fields):
    generate: bool | None = None


@dataclass(frozen=True, slots=True)
class Shared:
    """What every turn of one socket shares. The headers and the query are the upgrade's."""

    gateway: Gateway
    wire: Wire
    unstored: Unstored
    path: str
    headers: Mapping[str, str]
    query: str


class SocketTurn(Turn):
    """It takes over the `charges` that has counted its message since the first byte."""

    def __init__(self, shared: Shared, charges: Charges, stream_id: str | None) -> None:
        super().__init__(shared.gateway, "responses", "WEBSOCKET", shared.path, shared.headers, shared.query)
        self.charges = charges
        self.deadline = Deadline(Interrupted, outer=self.deadline)
        self._unstored = shared.unstored
        self._framing = SocketFraming(None if stream_id is None else {"stream_id": stream_id})
        self._outlet = SocketOutlet(shared.wire, self.record, self.settings.client_timeout)

    def outlet(self, streams: bool) -> SocketOutlet:
        return self._outlet

    def interrupt(self) -> None:
        self.deadline.expire()

    async def run(self, message: Json) -> None:
        """Answer a `response.create`, with a stream or an error. Raises ClientLeft."""
        try:
            self.admit()
            await self._respond(message)
        except ApiError as error:
            await self.refuse(error.bare())
        if self.record.failure and isinstance(parent := message.get("previous_response_id"), str):
            self._unstored.forget(parent)

    async def refuse(self, error: ApiError) -> None:
        self.record.error = error
        self.leave_place()
        event = {"type": "error", "status": error.status, **error.envelope()}
        if error.retry_after:
            event["headers"] = {"retry-after": error.retry_after}
        await self._outlet.finish(self._framing.frame(event), error.status)

    async def _respond(self, message: Json) -> None:
        is_warm_up = read_fields(_Create, message).generate is False
        body = {name: value for name, value in message.items() if name not in _SOCKETS_OWN_FIELDS}
        body["stream"] = True
        fields = read_response_request(body, needs_input=not is_warm_up)
        target = self.route_to(fields.model)
        if target.upstream.backend.options.responses == "relay" and not target.policy.strict_budget:
            reason = "This model's upstream has `responses: relay`, which a WebSocket cannot serve: use POST."
            raise bad_request(reason, "model", "unsupported_protocol")
        pipeline = await self.pipeline(target, translated=True, generates=not is_warm_up)
        question = await read_question(self, pipeline, target.addressed(body), fields, self._unstored)
        check_results_have_calls(question.history, question.items)
        await Responder(
            self, pipeline, question, self._framing, self._unstored, is_warm_up=is_warm_up
        ).respond()
