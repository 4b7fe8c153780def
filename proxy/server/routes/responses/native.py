"""POST /v1/responses, for an upstream that has its own implementation."""

from dataclasses import replace

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.protocols.responses.native import NativeReply
from proxy.reasoning.spend import Spend
from proxy.server.turn import Turn
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline

_PATH = "/v1/responses"


async def relay_response(turn: Turn, pipeline: Pipeline, body: Json, shown_model: str | None) -> None:
    streams = bool(body.get("stream"))
    first = pipeline.native_plan(_PATH, body)

    def new_reply() -> NativeReply:
        return NativeReply(turn.settings.max_event_bytes, streams=streams, shown_model=shown_model)

    reply = new_reply()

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
                if (outcome := reply.outcome(plan.budget)).usage:
                    is_whole = outcome.ending.status == "completed"
                    turn.record.spends.append(Spend(outcome.usage or {}, uncut_replies=int(is_whole)))
            if reply.began or not reply.error or not (blamed := plan.blamed_by(reply.error)):
                break
            plan, reply = plan.without(blamed), new_reply()
        if reply.began:
            pipeline.learn(_PATH, first, plan)
        return replace(outcome, budget_lowered=plan.budget_lowered)

    await turn.deliver(
        generate, lambda outcome: reply.finish(outcome), (lambda: reply.heartbeat()) if streams else None
    )
