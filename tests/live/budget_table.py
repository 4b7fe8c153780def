"""What a budget does on real servers, and what a cut costs: `python -m tests.live.budget_table`."""

import asyncio
import json
import statistics
import time
from unittest import mock

import aiohttp

from proxy.config.settings import Settings
from proxy.core.fields import count_at
from proxy.reasoning import accounting
from proxy.reasoning.plan import respell
from proxy.reasoning.usage import CACHED_TOKENS
from proxy.server.gateway import Gateway
from proxy.server.listener import bind, serving, url_of
from proxy.telemetry.logs import configure_logs
from proxy.upstream.backend import Headers
from tests.live import servers
from tests.live.prompts import FOREVER, SUM
from tests.support.wire import CHAT

RUNS = 3
# The second is long enough to fill a block of vLLM's prefix cache.
CASES = ((SUM, 16), (FOREVER, 130))


async def reason(session, url, request, tokenizer_url):
    """The true count of a reply's reasoning, and the seconds from its last token to the answer's first."""
    thought, last_thought, first_answer = "", None, None
    async with session.post(url + CHAT, json=request, raise_for_status=True) as reply:
        async for line in reply.content:
            for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
                if piece := choice["delta"].get("reasoning") or choice["delta"].get("reasoning_content"):
                    thought, last_thought = thought + piece, time.perf_counter()
                elif choice["delta"].get("content") and not first_answer:
                    first_answer = time.perf_counter()
    async with session.post(f"{tokenizer_url}/tokenize", json={"content": thought}) as reply:
        return len((await reply.json())["tokens"]), (first_answer or time.perf_counter()) - last_thought


async def rows(session, name, url, tokenizer_url, prompt, budget):
    gateway = Gateway(Settings(upstream=url, store="none"))
    with bind("127.0.0.1", 0) as listening:
        async with serving(gateway, listening):
            upstream = gateway.router.upstreams[0]
            dialect = await upstream.detector.dialect(Headers())
            model = (await gateway.router.list_models(Headers()))[0]["id"]
            request = {"model": model, "messages": [{"role": "user", "content": prompt}], "temperature": 0}
            request |= {"stream": True, "max_tokens": 200, "thinking_token_budget": budget}
            alone, _ = await reason(session, url, respell(request, dialect, budget), tokenizer_url)

            for label in (name, f"{name}, its budget field withheld"):
                with mock.patch.object(accounting, "across_cut", wraps=accounting.across_cut) as cuts:
                    runs = [
                        await reason(session, url_of(listening), request, tokenizer_url) for _ in range(RUNS)
                    ]
                seconds = [call.args[1] for call in cuts.call_args_list]
                reused = [
                    f"{count_at(usage, CACHED_TOKENS)} of {usage['prompt_tokens']}" for usage in seconds
                ]
                pause = statistics.median(pause for _, pause in runs) * 1000
                print(label, budget, alone, max(runs)[0], f"{pause:.0f} ms", reused or "no cut", sep=" | ")
                if seconds:
                    return
                upstream.backend.remember_refusal(model, set(dialect.budget_fields))


async def main(urls):
    print("server | budget | alone | through | pause | prompt tokens reused in each run")
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        for case in CASES:
            for name, url in urls.items():
                await rows(session, name, url, urls["llamacpp"], *case)


if __name__ == "__main__":
    configure_logs("error", "auto")
    with servers.running() as running:
        asyncio.run(main(running))
