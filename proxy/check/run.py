"""Running the check: the backend alone, then through a thinkgate started for the purpose."""

import contextlib
from collections.abc import Awaitable, Callable

from proxy.check.probes import QUESTION, WIDE_QUESTION, Prober, json_headers
from proxy.check.report import Report
from proxy.check.verdicts import BUDGET, Verdict, budget_verdict, usage_verdict
from proxy.config.settings import Settings, UpstreamSettings
from proxy.core.errors import ApiError, StartupError
from proxy.server.gateway import Gateway
from proxy.server.listener import bind, serving, url_of
from proxy.upstream.backend import Backend, models_in

Progress = Callable[[str], None]


async def run_check(settings: Settings, model: str | None, progress: Progress) -> Report:
    gateway = Gateway(settings.model_copy(update={"store": "none", "api_key": []}))
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind("127.0.0.1", 0))
        await stack.enter_async_context(serving(gateway, listening))
        proxy = Backend(UpstreamSettings(url=url_of(listening)), settings)
        stack.push_async_callback(proxy.close)

        upstream = gateway.router.upstreams[0]
        try:
            model = model or await _first_model(upstream.backend)
            dialect = await upstream.detector.dialect(json_headers())
            progress(f"Checking {model!r} on {upstream.backend.name} ({dialect.name})")
            alone = await _judge(
                Prober(upstream.backend, upstream, dialect, model, settings), "alone", progress
            )
            through = await _judge(
                Prober(proxy, upstream, dialect, model, settings), "through thinkgate", progress
            )
        except ApiError as error:
            raise StartupError(f"the check cannot run: {error.message}") from None
    return Report(upstream.backend.options.url, dialect, model, alone, through)


async def _first_model(backend: Backend) -> str:
    status, listing = await backend.ask("/v1/models", json_headers(), 10)
    for model in models_in(listing):
        return str(model.get("id"))
    advice = "give --upstream-key" if status in (401, 403) else "name one with --model"
    raise StartupError(f"{backend.name} lists no model (status {status}); {advice}")


async def _judge(prober: Prober, side: str, progress: Progress) -> dict[str, Verdict]:
    progress(f"  {side}: reasoning with no budget")
    free = await prober.sample(QUESTION)

    async def budget() -> Verdict:
        return budget_verdict(free, await prober.sample(QUESTION, BUDGET), prober.settings.slack(BUDGET))

    async def usage() -> Verdict:
        # Some counts go wrong only outside ASCII, where only a tokenizer can judge them.
        return usage_verdict([free, await prober.sample(WIDE_QUESTION)] if free.exact else [free])

    steps: dict[str, Callable[[], Awaitable[Verdict]]] = {
        "budget": budget,
        "usage": usage,
        "ending": prober.ending,
    }
    verdicts = {}
    for name, step in steps.items():
        progress(f"  {side}: {name}")
        try:
            verdicts[name] = await step()
        except ApiError as error:
            verdicts[name] = Verdict(False, f"error {error.status}, {error.message[:60]!r}")
    return verdicts
