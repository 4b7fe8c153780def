"""What thinkgate costs, beside other proxies in one run. Linux, two cores and nginx are needed."""

import argparse
import os
import resource
import sqlite3
import statistics
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import aiohttp
import uvloop

from tests.support.ollama import API_CHAT
from tests.support.process import free_port, started, wait_for_port
from tests.support.wire import CHAT, RESPONSES
from tools.bench import contestants
from tools.bench.chart import bar_chart
from tools.bench.loads import MESSAGES, Loads, request
from tools.bench.rules import loop_rule_cost

BUDGET = {"thinking_token_budget": 1024}  # the replies stay within it
HEADLINE = "CPU per token, chat with a budget (us)"
PER_TOKEN = {
    HEADLINE: (CHAT, BUDGET),
    "CPU per token, chat with no budget (us)": (CHAT, {}),
    "CPU per token, Responses with a budget (us)": (RESPONSES, BUDGET),
}
RUNNING_COUNTS = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
FEATURES = {
    "no budget": (CHAT, {}),
    "a budget": (CHAT, BUDGET),
    "a cut": (CHAT, {"thinking_token_budget": 72}),
    "running counts for the client": (CHAT, BUDGET | RUNNING_COUNTS),
    "hidden reasoning and another model name": (
        CHAT,
        {"model": "bench@think-low", "include_reasoning": False},
    ),
    "Messages with a budget": (MESSAGES, BUDGET),
}
RULES = {  # each with the flags that turn it on
    "a budget alone": (),
    "observe": ("--observe", "--max-budget", 256, "--break-loops", "--max-thinking-seconds", 60),
    "break_loops": ("--break-loops",),
    "stop_when_sure, between peeks": ("--stop-when-sure",),
}


async def side_by_side(name, proxy, loads):
    yield "Memory, idle (MB)", proxy.memory_kb() / 1024
    # LiteLLM cannot open a thousand streams in time on one core.
    yield "Memory per open stream (kB)", await loads.memory_per_stream(100 if name == "litellm" else 1000)
    for label, (path, fields) in PER_TOKEN.items():
        if path == CHAT or name in contestants.SERVES_RESPONSES:
            yield label, await loads.cpu_per_token(path, **fields)
    yield "CPU per small request (us)", (await loads.per_request(CHAT, 400))[0]
    yield "CPU per 400 kB request (us)", (await loads.per_request(CHAT, 60, turns=200))[0]


async def ollama_api(dialect, proxy, loads):
    """Ollama's API beside chat completions, on one kind of upstream."""
    for label, path in (("chat", CHAT), ("/api/chat", API_CHAT)):
        yield (
            f"CPU per token, {label} with a budget, on {dialect} (us)",
            await loads.cpu_per_token(path, **BUDGET),
        )


async def rules(rule, proxy, loads):
    """The thought is long enough for every rule to be at work, and has no loop and no place for a peek."""
    budget = {"thinking_token_budget": 4096}
    if "--stop-when-sure" in RULES[rule] and b'"peeks":0' not in await loads.ask(
        CHAT, request(CHAT, **budget)
    ):
        raise ValueError("stop_when_sure does not apply to these requests")
    cost = await loads.cpu_per_token(CHAT, streams=25, tokens=2000, ms=5, **budget)
    yield f"CPU per token of a long reply, with {rule} (us)", cost


async def features(name, proxy, loads):
    for label, (path, fields) in FEATURES.items():
        yield f"CPU per token: {label} (us)", await loads.cpu_per_token(path, **fields)
    yield "The loop rule, per token of 100,000 with no loop (us)", loop_rule_cost(100_000)
    times = await loads.chain(200)
    with closing(sqlite3.connect(proxy.folder / "store.db")) as db:
        sizes = [size for (size,) in db.execute("SELECT size FROM responses ORDER BY created")]
    for turn in (20, 200):
        yield f"Turn {turn} of a chain (ms)", statistics.median(times[turn - 5 : turn])
        yield f"Turn {turn} of a chain (bytes stored)", sizes[turn - 1]
    for label, store in (("not stored", False), ("stored", True)):
        cpu, latency = await loads.per_request(RESPONSES, 300, store=store)
        yield f"A response, {label} (us of CPU)", cpu
        yield f"A response, {label} (ms)", latency


async def growth(name, proxy, loads):
    for count in (400, 4000):
        yield f"Memory per stream with {count} open (kB)", await loads.memory_per_stream(count)
    for turns, count in ((200, 40), (2000, 10), (20_000, 3)):
        yield (
            f"CPU for a request of {turns / 500:g} MB (ms)",
            (await loads.per_request(CHAT, count, turns=turns))[0] / 1000,
        )
    for tokens in (10_000, 100_000):
        per_token = await loads.cpu_per_token(RESPONSES, streams=2, tokens=tokens, ms=0)
        yield f"CPU for a Responses stream of {tokens} tokens, unpaced (ms)", per_token * tokens / 1000
    yield (
        "Longest pause in a stream during a 50 MB request (ms)",
        await loads.pause_during(request(CHAT, turns=25_000)),
    )


async def measure(suite, name, backend_port, core, figures, variant=None, flags=()):
    with contestants.running(name, backend_port, core, flags) as proxy:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        ) as session:
            loads = Loads(session, proxy)
            await loads.wait_until_ready()
            async for label, value in suite(variant or name, proxy, loads):
                print(f"  {name}: {label}: {value:.1f}", file=sys.stderr)
                figures[label][name].append(value)


# These suites start thinkgate once for each variant, with its flags. The default suite runs them too.
VARIANTS = {ollama_api: {dialect: ("--dialect", dialect) for dialect in ("ollama", "vllm")}, rules: RULES}


def main():
    suites = {suite.__name__: suite for suite in (side_by_side, ollama_api, rules, features, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=suites, default="side_by_side")
    parser.add_argument(
        "--peers", nargs="*", choices=contestants.PEERS, default=[], help="installed on first use"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write the CPU per token to this SVG file")
    options = parser.parse_args()
    chosen = suites[options.suite]
    names = ["nginx", *options.peers, "thinkgate"] if chosen is side_by_side else ["thinkgate"]

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    *our_cores, proxy_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, our_cores)
    port, figures = free_port(), defaultdict(lambda: defaultdict(list))
    with started([sys.executable, "-m", "tools.bench.backend", port]):
        wait_for_port(port)
        for run in range(options.runs):
            if chosen not in VARIANTS:
                for name in names[::-1] if run % 2 else names:
                    uvloop.run(measure(chosen, name, port, proxy_core, figures))
            for suite in (suite for suite in VARIANTS if chosen in (suite, side_by_side)):
                for variant, flags in VARIANTS[suite].items():
                    uvloop.run(measure(suite, "thinkgate", port, proxy_core, figures, variant, flags))

    medians = {
        label: {n: statistics.median(runs) for n, runs in row.items()} for label, row in figures.items()
    }
    print(f"| Median of {options.runs} runs |", " | ".join(names), "|\n|---|" + "---:|" * len(names))
    for label, row in medians.items():
        print(f"| {label} |", " | ".join(f"{row[name]:,.1f}" if name in row else "" for name in names), "|")
    if options.chart:
        options.chart.write_text(bar_chart(HEADLINE, medians[HEADLINE], "thinkgate"))


if __name__ == "__main__":
    main()
