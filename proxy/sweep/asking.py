"""Getting one reply from the model, through the loop that the server runs."""

import asyncio
from copy import copy
from dataclasses import replace

from proxy.core.codec import Json
from proxy.core.events import Outcome, WhySkipped
from proxy.reasoning.continuing.continuation import suits
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.drive import drive
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import Plan
from proxy.sweep.journal import SavedPeeks
from proxy.sweep.peeking import PeekingLink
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
        policy = self._pipeline.policy.choosing("off", "--budgets")
        return await self._afresh(self._plan_under(policy, request), is_off=True)

    async def within(self, budget: int, request: Json, long_run: Reply) -> Reply:
        """Continue from the long run's reasoning where a cut keeps the thought, or else run afresh."""
        plan = self._pipeline.plan(request | {"thinking_token_budget": budget})
        if plan.cut_after is not None and await self._can_continue(plan, long_run):
            # With no budget sent, there is no slack to wait for, and the cut falls on the budget itself.
            reply, outcome = await self._continue(plan.without(set(plan.dialect.budget_fields)), long_run)
            error = outcome.ending.error
            if outcome.cut and not (error and error.is_refusal and plan.sends_budget):
                return reply
            if not (outcome.cut or error) and long_run.reasoning_tokens <= budget + plan.policy.slack(budget):
                return replace(long_run, generated_tokens=0)  # its last chunk began within the budget
        return await self._afresh(plan)

    async def until_sure(self, confidence: float, request: Json, long_run: Reply, saved: SavedPeeks) -> Reply:
        """Peek along the long run's reasoning, and have the model answer where it is first sure."""
        # The long run has met any time limit already, and a replay's time says nothing.
        rules = {"stop_when_sure": confidence, "max_thinking_seconds": None}
        plan = self._plan_under(self._pipeline.policy.model_copy(update=rules), request)
        if plan.sure_skipped or not long_run.streamed:
            return _skipped(long_run, plan.sure_skipped or "backend")
        if not await self._can_continue(plan, long_run):
            return _skipped(long_run, "model")

        generation, transcript = self._replaying(plan, long_run)
        link = PeekingLink(self._upstream, self._caller, generation, long_run, saved)
        outcome = await drive(generation, link)
        if generation.sure.skipped:
            return _skipped(long_run, generation.sure.skipped)
        if outcome.cut or outcome.ending.error:
            reply = transcript.reply(generation, outcome, replayed=True)
        else:
            reply = replace(long_run, generated_tokens=0)
        peeks, cue = generation.sure.answered, plan.policy.sure_cue
        cue_tokens = (await link.count([cue])).get(cue, text_tokens(cue))
        return replace(
            reply,
            generated_tokens=reply.generated_tokens + link.generated_tokens,
            peek_tokens=sum(cue_tokens + peek.tokens for peek in peeks),
            confidences=[peek.confidence for peek in peeks],
        )

    def _plan_under(self, policy: BudgetPolicy, request: Json) -> Plan:
        pipeline = copy(self._pipeline)
        pipeline.policy = policy
        return pipeline.plan(request)

    async def _can_continue(self, plan: Plan, long_run: Reply) -> bool:
        if not (plan.policy.cuts and long_run.reasoning and long_run.streamed):
            return False
        about = (Subject.of(plan), plan.dialect, long_run.style, self._caller.headers)
        # No client is waiting, so the probes may take as long as they need.
        await asyncio.wait([self._upstream.forms.start(*about)])
        return any(suits(form, plan) for form in await self._upstream.forms.forms(*about))

    async def _continue(self, plan: Plan, long_run: Reply) -> tuple[Reply, Outcome]:
        generation, transcript = self._replaying(plan, long_run)
        outcome = await drive(generation, ReplayLink(self._upstream, self._caller, generation, long_run))
        return transcript.reply(generation, outcome, replayed=True), outcome

    def _replaying(self, plan: Plan, long_run: Reply) -> tuple[Generation, Transcript]:
        upstream, transcript = self._upstream, Transcript()
        count_chunk = replay_counter(long_run, upstream.counter.count_chunk)
        return Generation(
            plan, transcript, upstream.backend.settings.max_event_bytes, count_chunk
        ), transcript

    async def _afresh(self, plan: Plan, *, is_off: bool = False) -> Reply:
        upstream, transcript = self._upstream, Transcript()
        count_chunk = upstream.counter.count_chunk
        generation = Generation(plan, transcript, upstream.backend.settings.max_event_bytes, count_chunk)
        outcome = await drive(generation, BackendLink(upstream, self._caller, plan, NO_OUTLET))
        return transcript.reply(generation, outcome, replayed=False, is_off=is_off)


def _skipped(long_run: Reply, why: WhySkipped) -> Reply:
    return replace(long_run, generated_tokens=0, skipped=why)
