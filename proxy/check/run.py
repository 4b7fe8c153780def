"""Running the check: the backend alone, then through a thinkgate started for the purpose."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from proxy.check.relayed import relayed_routes
from proxy.check.report import Report
from proxy.check.sampling import QUESTION, WIDE_QUESTION, Sampler, json_headers
from proxy.check.verdicts import BUDGET, Sample, Verdict, budget_verdict, own_cut_verdict, usage_verdict
from proxy.config.policies import ModelName
from proxy.config.settings import Settings, UpstreamSettings
from proxy.core.errors import ApiError, StartupError
from proxy.reasoning.planning.options import BudgetOptions
from proxy.server.gateway import Gateway
from proxy.server.runtime.listener import bind, serving, url_of
from proxy.upstream.backend import Backend
from proxy.upstream.routing import CANNOT_PEEK, peeks_in_vain

Progress = Callable[[str], None]

IS_A_THINKGATE = "this address is itself a thinkgate, so the first column does not show the server alone"

# The check keeps these settings, and those that describe an upstream. Any other has its default.
_HOW_A_BUDGET_IS_KEPT = (
    *("enforce", "slack_tokens", "slack_ratio", "closing_line", "cut_by", "continuation", "strict_budget"),
    *("think_opens_in_prompt", "think_tags"),
)
_HOW_UPSTREAMS_ARE_REACHED = (
    *("upstream", "upstream_key", "relay_routes", "idle_timeout", "connect_timeout", "restart_grace"),
    *("max_event_bytes", "max_body_bytes", "max_held_bytes", "max_memory"),
)


async def run_check(settings: Settings, model: str | None, progress: Progress) -> Report:
    if settings.demo:
        raise StartupError("the check needs a real backend: give --upstream URL")
    model = model and ModelName.read(model, settings).real
    gateway = Gateway(_for_checking(settings))
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind("127.0.0.1", 0))
        await stack.enter_async_context(serving(gateway, listening))
        proxy = Backend(UpstreamSettings(url=url_of(listening)), settings)
        stack.push_async_callback(proxy.close)

        try:
            upstream = gateway.router.route(model) if model else gateway.router.upstreams[0]
            model = model or await _first_model(upstream.backend)
            dialect = await upstream.dialect(json_headers())
            progress(f"Checking {model!r} on {upstream.backend.name} ({dialect.name})")
            direct = Sampler(upstream.backend, upstream, dialect, model, settings)
            alone, free, limited = await _judge(direct, "alone", progress)
            warnings = [IS_A_THINKGATE] if free.has_report or limited.has_report else []
            own_cut = own_cut_verdict(free, limited, upstream.policy.slack(BUDGET))
            proxied = replace(direct, target=proxy)
            through, _, limited = await _judge(proxied, "through thinkgate", progress)
            progress("  the forms of second call")
            cut = await proxied.cut(limited)
        except ApiError as error:
            raise StartupError(f"the check cannot run: {error.message}") from None
    options = settings.all_upstreams()[gateway.router.upstreams.index(upstream)]
    relayed = relayed_routes(settings, options, dialect)
    warnings += [CANNOT_PEEK] if peeks_in_vain(settings, options, dialect) else []
    return Report(options.url, dialect, model, alone, through, own_cut, cut, relayed, warnings)


def _for_checking(settings: Settings) -> Settings:
    """The same upstreams, less what would turn the check's requests away or change what they measure."""
    kept = {*_HOW_A_BUDGET_IS_KEPT, *_HOW_UPSTREAMS_ARE_REACHED}
    kept |= UpstreamSettings.model_fields.keys() - BudgetOptions.model_fields.keys()

    def defaults(of: type[BaseModel]) -> dict[str, Any]:
        fields = of.model_fields.items()
        return {
            name: field.get_default(call_default_factory=True) for name, field in fields if name not in kept
        }

    upstreams = [entry.model_copy(update=defaults(UpstreamSettings)) for entry in settings.upstreams]
    return settings.model_copy(update=defaults(Settings) | {"upstreams": upstreams, "store": "none"})


async def _first_model(backend: Backend) -> str:
    status, models = await backend.list_models(json_headers(), 10)
    for model in models or ():
        if backend.options.serves(name := str(model.get("id"))):
            return name
    advice = "give --upstream-key" if status in (401, 403) else "name one with --model"
    raise StartupError(f"{backend.name} lists no model (status {status}); {advice}")


async def _judge(
    sampler: Sampler, side: str, progress: Progress
) -> tuple[dict[str, Verdict], Sample, Sample]:
    """The verdict on each promise, and the replies without a budget and with one."""
    progress(f"  {side}: reasoning with no budget")
    free = await sampler.sample(QUESTION)
    limited = replace(free, leaks=False, cut_by=None)  # if the budget is refused, nothing was cut

    async def budget() -> Verdict:
        nonlocal limited
        limited = await sampler.sample(QUESTION, BUDGET)
        return budget_verdict(free, limited, sampler.upstream.backend.options.slack(BUDGET))

    async def usage() -> Verdict:
        # Some counts go wrong only outside ASCII, where only a tokenizer can judge them.
        return usage_verdict([free, await sampler.sample(WIDE_QUESTION)] if free.exact else [free])

    steps: dict[str, Callable[[], Awaitable[Verdict]]] = {
        "budget": budget,
        "usage": usage,
        "ending": sampler.ending,
    }
    verdicts = {}
    for name, step in steps.items():
        progress(f"  {side}: {name}")
        try:
            verdicts[name] = await step()
        except ApiError as error:
            verdicts[name] = Verdict(False, f"error {error.status}, {error.message[:60]!r}")
    return verdicts, free, limited
