"""Running every prompt at every budget, and skipping what is saved."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from proxy.config.settings import UpstreamOptions
from proxy.core.codec import Json
from proxy.sweep.asking import Asker
from proxy.sweep.budgets import Budget, Name
from proxy.sweep.journal import Journal, SavedPeeks, key_of, keyed_settings
from proxy.sweep.options import SweepOptions
from proxy.sweep.progress import Progress
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply
from proxy.sweep.trial import Trial

Ask = Callable[[], Awaitable[Reply]]


@dataclass
class Runner:
    asker: Asker
    journal: Journal
    progress: Progress
    options: SweepOptions
    model: str
    settings: UpstreamOptions
    budgets: Sequence[Budget]
    reused: int = 0  # the replies that an earlier sweep had saved
    _made: set[str] = field(default_factory=set)  # the keys of those that this one has made

    async def run(self, prompts: Sequence[Prompt]) -> list[Trial]:
        slots = asyncio.Semaphore(self.options.concurrency)
        copies: Counter[str] = Counter()
        settings = keyed_settings(self.settings)

        async def run_one(prompt: Prompt) -> Trial:
            request = self._request(prompt)
            # A prompt that is in the file twice is two samples, so each copy has its own replies.
            copies[key := key_of(request, settings)] += 1
            key = key_of(key, copies[key])
            async with slots:
                return await self._trial(prompt, request, key)

        return await asyncio.gather(*map(run_one, prompts))

    async def _trial(self, prompt: Prompt, request: Json, key: str) -> Trial:
        """A prompt's runs follow each other, the longest first, so each finds its start in the cache."""
        long_run = await self._reply(prompt, None, key, partial(self.asker.without_budget, request))
        runs = {}
        for budget in sorted(self.budgets, key=self._first_place)[::-1]:
            if long_run.error or not budget.could_change(long_run.reasoning_tokens):
                self.progress.skip()
                continue
            causes, ask = self._short_run(budget, request, long_run, key)
            runs[budget] = await self._reply(prompt, budget.name, key_of(key, *causes), ask)
        return Trial(prompt, long_run, {each.name: runs[each] for each in self.budgets if each in runs})

    def _first_place(self, budget: Budget) -> int:
        """How much of the thought its first call sends. A server may drop the rest from its cache."""
        return self.settings.sure_interval if budget.tokens is None else budget.tokens

    def _short_run(
        self, budget: Budget, request: Json, long_run: Reply, key: str
    ) -> tuple[Sequence[object], Ask]:
        """What shapes the run besides its request, and how to make it. An effort shares its number's run."""
        if budget.is_off:
            return [budget.name], partial(self.asker.with_thinking_off, request)
        if budget.tokens is not None:
            ask = partial(self.asker.within, budget.tokens, request, long_run)
            return [long_run.reasoning, budget.tokens], ask
        assert budget.confidence
        peeks, settings = SavedPeeks(self.journal, key), self.settings
        ask = partial(self.asker.until_sure, budget.confidence, request, long_run, peeks)
        return [long_run.reasoning, budget.confidence, settings.sure_interval, settings.sure_cue], ask

    async def _reply(self, prompt: Prompt, budget: Name | None, key: str, ask: Ask) -> Reply:
        if saved := self.journal.find(key):
            self.reused += key not in self._made
            self.progress.skip()
            return replace(saved, budget=budget)
        reply = replace(await ask(), budget=budget)
        if reply.skipped:  # it cost nothing, and the next sweep may find the server put right
            self.progress.skip()
            return reply
        self._made.add(key)
        self.journal.add(key, self.model, prompt, reply)
        self.progress.finish(prompt, reply)
        return reply

    def _request(self, prompt: Prompt) -> Json:
        options, messages = self.options, prompt.messages
        if options.system and messages[0]["role"] not in ("system", "developer"):
            messages = [{"role": "system", "content": options.system}, *messages]
        chosen = {"max_tokens": options.max_tokens, "temperature": options.temperature}
        request = {"model": self.model, "messages": messages, "stream": True, **prompt.fields}
        return request | {name: value for name, value in chosen.items() if value is not None}
