"""Running every prompt at every budget, and skipping what is saved."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from proxy.core.codec import Json
from proxy.sweep.asking import Asker
from proxy.sweep.journal import Journal, key_of
from proxy.sweep.options import SweepOptions
from proxy.sweep.progress import Progress
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply
from proxy.sweep.trial import Trial


@dataclass
class Runner:
    asker: Asker
    journal: Journal
    progress: Progress
    options: SweepOptions
    model: str
    policy: Json  # the settings that shape a reply
    reused: int = 0  # the replies that an earlier sweep had saved

    async def run(self, prompts: Sequence[Prompt]) -> list[Trial]:
        slots = asyncio.Semaphore(self.options.concurrency)
        copies: Counter[str] = Counter()

        async def run_one(prompt: Prompt) -> Trial:
            request = self._request(prompt)
            # A prompt that is in the file twice is two samples, so each copy has its own replies.
            copies[key := key_of(request, self.policy)] += 1
            key = key_of(key, copies[key])
            async with slots:
                return await self._trial(prompt, request, key)

        return await asyncio.gather(*map(run_one, prompts))

    async def _trial(self, prompt: Prompt, request: Json, key: str) -> Trial:
        """A prompt's runs follow each other, the longest first, so each finds its start in the cache."""
        long_run = await self._reply(prompt, key, partial(self.asker.without_budget, request))
        short_runs = {}
        for budget in reversed(self.options.budgets):
            if long_run.error or budget >= long_run.reasoning_tokens:
                self.progress.skip()
                continue
            ask = partial(self.asker.within, budget, request, long_run)
            short_runs[budget] = await self._reply(prompt, key_of(key, long_run.reasoning, budget), ask)
        return Trial(prompt, long_run, short_runs)

    async def _reply(self, prompt: Prompt, key: str, ask: Callable[[], Awaitable[Reply]]) -> Reply:
        if reply := self.journal.find(key):
            self.reused += 1
            self.progress.skip()
        else:
            reply = await ask()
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
