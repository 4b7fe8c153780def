"""Getting one reply from the model, through the loop that the server runs."""

import asyncio
from copy import copy

from proxy.core.codec import Json
from proxy.core.events import Outcome
from proxy.reasoning.continuing.continuation import suits
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.drive import drive
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.plan import Plan
from proxy.sweep.replay import ReplayLink, replay_counter
from proxy.sweep.reply import Reply
from proxy.sweep.transcript import Transcript
from proxy.upstream.http.response import NO_OUTLET
from proxy.upstream.link import BackendLink
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller


class Asker:
    def __init__(self, upstream: Upstream, pipeline: Pipeline, caller: Caller) -> None:
        self._upstream, self._pipeline, self._caller = upstream, pipeline, caller

    async def without_budget(self, request: Json) -> Reply:
        return await self._afresh(self._pipeline.plan(request))

    async def with_thinking_off(self, request: Json) -> Reply:
        """A model that is told not to think is not one that is cut short, so nothing is replayed."""
        pipeline = copy(self._pipeline)
        pipeline.policy = pipeline.policy.choosing("off", "--budgets")
        return await self._afresh(pipeline.plan(request), is_off=True)

    async def within(self, budget: int, request: Json, long_run: Reply) -> Reply:
        """Continue from the long run's reasoning where a cut keeps the thought, or else run afresh."""
        plan = self._pipeline.plan(request | {"thinking_token_budget": budget})
        if await self._can_continue(plan, long_run):
            # With no budget sent, there is no slack to wait for, and the cut falls on the budget itself.
            reply, outcome = await self._continue(plan.without(set(plan.dialect.budget_fields)), long_run)
            error = outcome.ending.error
            if outcome.cut and not (error and error.is_refusal and plan.sends_budget):
                return reply
        return await self._afresh(plan)

    async def _can_continue(self, plan: Plan, long_run: Reply) -> bool:
        if not (plan.policy.cuts and plan.cut_after is not None and long_run.reasoning and long_run.streamed):
            return False
        about = (Subject.of(plan), plan.dialect, long_run.style, self._caller.headers)
        # No client is waiting, so the probes may take as long as they need.
        await asyncio.wait([self._upstream.forms.start(*about)])
        return any(suits(form, plan) for form in await self._upstream.forms.forms(*about))

    async def _continue(self, plan: Plan, long_run: Reply) -> tuple[Reply, Outcome]:
        upstream, transcript = self._upstream, Transcript()
        count_chunk = replay_counter(long_run, upstream.counter.count_chunk)
        generation = Generation(plan, transcript, upstream.backend.settings.max_event_bytes, count_chunk)
        outcome = await drive(generation, ReplayLink(upstream, self._caller, plan, long_run))
        return transcript.reply(generation, outcome, replayed=True), outcome

    async def _afresh(self, plan: Plan, *, is_off: bool = False) -> Reply:
        upstream, transcript = self._upstream, Transcript()
        count_chunk = upstream.counter.count_chunk
        generation = Generation(plan, transcript, upstream.backend.settings.max_event_bytes, count_chunk)
        outcome = await drive(generation, BackendLink(upstream, self._caller, plan, NO_OUTLET))
        return transcript.reply(generation, outcome, replayed=False, is_off=is_off)
