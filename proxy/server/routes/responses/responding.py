"""Answering a Responses request by translation, over HTTP or a WebSocket alike."""

import asyncio
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError, bad_request
from proxy.core.events import Ending, Outcome
from proxy.protocols.framing import SSE_WITH_DONE, Framing
from proxy.protocols.responses.compaction import (
    compaction_item,
    in_view,
    is_standing,
    left_by_trigger,
    split_trigger,
)
from proxy.protocols.responses.compaction_item import is_ours
from proxy.protocols.responses.fields import ResponseFields
from proxy.protocols.responses.ids import new_response_id
from proxy.protocols.responses.request import translate
from proxy.protocols.responses.resource import add_usage, new_response
from proxy.protocols.responses.tools import Toolbox
from proxy.protocols.responses.writer import ResponseWriter
from proxy.reasoning.estimate import prompt_tokens
from proxy.server.routes.responses.compacting import compact
from proxy.server.routes.responses.unstored import Unstored
from proxy.server.turn import Turn
from proxy.store.archive import PATIENCE_S
from proxy.telemetry.logs import log
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline

_COMPACTION_FACTOR = 32  # A compaction item is packed JSON, whose values have not been counted.
_LARGE_SAVE_BYTES = 512 * 1024
_NOTHING_GENERATED = Outcome(Ending("completed"), usage={"prompt_tokens": 0, "completion_tokens": 0})


@dataclass(frozen=True, slots=True)
class Question:
    """A valid request, with everything that it refers to looked up."""

    body: Json  # It has the backend's name for the model, and `fields` has the client's.
    fields: ResponseFields
    history: list[Json]
    items: list[Json]
    chat: Json
    toolbox: Toolbox
    may_be_stored: bool
    is_triggered: bool  # The input ended with a compaction trigger, which is not among the `items`.

    @property
    def has_conversation(self) -> bool:
        return not all(map(is_standing, chain(self.history, self.items)))

    def view_to_compact(self) -> list[Json]:
        if not self.has_conversation:
            raise bad_request("There is no conversation to compact.", "input")
        return in_view([*self.history, *self.items])


async def read_question(
    turn: Turn, pipeline: Pipeline, body: Json, fields: ResponseFields, unstored: Unstored | None = None
) -> Question:
    archive, previous = turn.archive(), fields.previous_response_id
    stored_id, recent = unstored.history(previous, turn.charge_stored) if unstored else (previous, [])
    history = [*await archive.history(stored_id), *recent] if stored_id else recent
    items, is_triggered = split_trigger(await archive.resolve(fields.input or []))
    if packed := sum(len(item["encrypted_content"]) for item in chain(history, items) if is_ours(item)):
        turn.charges.expect(packed * _COMPACTION_FACTOR)
    chat, toolbox = translate(body, fields, history, items, pipeline.dialect)
    turn.record.dropped_tools = sorted(toolbox.dropped)
    may_be_stored = archive.keeps and fields.store is not False and stored_id == previous
    return Question(body, fields, history, items, chat, toolbox, may_be_stored, is_triggered)


class Responder:
    """Makes one Response. If that is not stored, it is kept in `unstored`, which only a socket has."""

    def __init__(
        self,
        turn: Turn,
        pipeline: Pipeline,
        question: Question,
        framing: Framing = SSE_WITH_DONE,
        unstored: Unstored | None = None,
        *,
        is_warm_up: bool = False,
    ) -> None:
        self._turn, self._pipeline, self._question, self._unstored = turn, pipeline, question, unstored
        self._is_warm_up = is_warm_up
        self._id = turn.record.response_id = new_response_id()
        fields = question.fields
        # These two and the output are the history of a turn that continues this one.
        self._previous, self._items = fields.previous_response_id, question.items
        response = new_response(self._id, int(time.time()), question.body, fields, question.may_be_stored)
        turn.charges.echo(len(dumps(response)))
        self._writer = ResponseWriter(response, fields, question.toolbox, framing, is_warm_up=is_warm_up)

    async def respond(self) -> None:
        if self._is_warm_up:
            return await self._turn.outlet(streams=True).finish(await self._finish(_NOTHING_GENERATED))
        heartbeat = self._writer.heartbeat if self._question.fields.stream else None
        return await self._turn.deliver(self._generate, self._finish, heartbeat)

    async def _generate(self, outlet: Outlet) -> Outcome:
        question, threshold = self._question, self._question.fields.compact_threshold
        if question.is_triggered:
            return await self._compact_only()
        if threshold and prompt_tokens(question.chat) > threshold and question.has_conversation:
            return await self._compact_and_answer(outlet)
        return await self._pipeline.run(question.chat, self._writer, outlet)

    async def _compact_only(self) -> Outcome:
        view = self._question.view_to_compact()
        outcome, content = await compact(self._pipeline, self._question.body, view)
        if content:
            self._writer.lead_with(compaction_item(self._id, content))
            self._items, self._previous = left_by_trigger(view), None
        return outcome

    async def _compact_and_answer(self, outlet: Outlet) -> Outcome:
        question, pipeline, view = self._question, self._pipeline, self._question.view_to_compact()
        pipeline.plan(question.chat)  # A bad budget is refused before a summary is paid for.
        summarised, content = await compact(pipeline, question.body, view, erases=True)
        if not content:
            return summarised
        self._writer.lead_with(item := compaction_item(self._id, content))
        chat, _ = translate(question.body, question.fields, view, [item], pipeline.dialect)
        self._turn.record.upstream_id = None  # Log the answer's id, and not the summary's.
        answered = await pipeline.run(chat, self._writer, outlet)
        return replace(answered, usage=add_usage(summarised.usage, answered.usage))

    async def _finish(self, outcome: Outcome) -> bytes:
        response = self._writer.conclude(outcome, int(time.time()))
        if response["store"] and not await self._saved(response):
            self._turn.gateway.metrics.store_failures.inc()
            response["store"] = False
        if self._unstored and not response["store"] and not outcome.ending.error:
            # Keeping copies the input. With no room for that, it is as if it had been evicted.
            turn = self._turn
            if turn.snapshot.headroom.allows(turn.charges.cost_of_saving):
                self._unstored.keep(response, self._previous, self._items, turn.settings)
        return self._writer.finish(response) if self._question.fields.stream else dumps(response)

    async def _saved(self, response: Json) -> bool:
        turn, headroom = self._turn, self._turn.snapshot.headroom
        cost, archive = turn.charges.cost_of_saving, turn.archive()
        save = partial(archive.save, response, self._items, stands_alone=not self._previous)
        try:
            with turn.gateway.drain.store_deadline:
                if cost < _LARGE_SAVE_BYTES or not headroom.is_bounded:
                    return await save()
                async with asyncio.timeout(PATIENCE_S), turn.gateway.memory.large_save:
                    with headroom.reserving(cost):
                        return await save()
        except (ApiError, TimeoutError) as error:  # The ending matters more than the save.
            log.warning("a response was not stored", response_id=self._id, cause=str(error) or "timeout")
            return False
