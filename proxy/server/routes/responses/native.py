"""POST /v1/responses, for an upstream that has its own implementation."""

from dataclasses import replace

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import count_at
from proxy.protocols.responses.native import NativeReply
from proxy.reasoning.counting.usage import REASONING_TOKENS
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.spend import Spend
from proxy.server.routes.relayed_text import SeenText
from proxy.server.turn import Turn
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline

_PATH = "/v1/responses"


class _TurnsReply(NativeReply):
    """It also keeps its turn's place and spend."""

    def __init__(self, turn: Turn, streams: bool, shown_model: str | None) -> None:
        super().__init__(turn.settings.max_event_bytes, streams=streams, shown_model=shown_model)
        self._turn, self._text = turn, SeenText()

    def feed(self, data: bytes) -> bytes:
        out = super().feed(data)
        self._text.feed(data)
        if self._ended:  # a client may stop reading at the terminal event
            self._turn.leave_place()
        return out

    def note_spend(self, plan: Plan) -> None:
        outcome, spends = self.outcome(plan.budget), self._turn.record.spends
        if usage := outcome.usage:
            may_be_cut = plan.may_be_cut_by_backend(count_at(usage, REASONING_TOKENS) or 0)
            is_uncut = outcome.ending.status == "completed" and not may_be_cut
            spends.append(Spend(usage, uncut_replies=int(is_uncut)))
            return
        stopped_short = self.began and outcome.ending.status != "completed"
        if stopped_short and (usage := self._text.added_to(None, dumps(plan.body))):
            spends.append(Spend(usage, is_estimated=True))


async def relay_response(turn: Turn, pipeline: Pipeline, body: Json, shown_model: str | None) -> None:
    streams = bool(body.get("stream"))
    first = pipeline.native_plan(_PATH, body)
    reply = _TurnsReply(turn, streams, shown_model)

    async def generate(outlet: Outlet) -> Outcome:
        nonlocal reply
        plan, sender = first, pipeline.sender(_PATH, first, outlet)
        while True:
            try:
                await sender.send(plan.body)
                turn.note_relaying()
                await sender.read_into(reply)
            except ApiError as error:
                reply.fail(error)
            finally:
                sender.hang_up()
                reply.note_spend(plan)
            if reply.began or not reply.error or not (blamed := plan.blamed_by(reply.error)):
                break
            plan, reply = plan.without(blamed), _TurnsReply(turn, streams, shown_model)
        if reply.began:
            pipeline.learn(_PATH, first, plan)
        outcome = reply.outcome(plan.budget)
        return replace(outcome, budget_lowered=plan.budget_lowered, sure=plan.skipped_sure_report)

    await turn.deliver(
        generate, lambda outcome: reply.finish(outcome), (lambda: reply.heartbeat()) if streams else None
    )
