"""The sweep from start to end: read the prompts, connect, run, and report."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

import click

from proxy import demo
from proxy.config.settings import Settings
from proxy.core.codec import dumps
from proxy.core.errors import ApiError, StartupError
from proxy.dialects.known import DIALECTS
from proxy.sweep import simulation, wording
from proxy.sweep.asking import Asker
from proxy.sweep.budgets import parse_budgets
from proxy.sweep.journal import Journal
from proxy.sweep.options import SweepOptions
from proxy.sweep.progress import Progress
from proxy.sweep.prompts import Prompt
from proxy.sweep.reading.files import read_prompts
from proxy.sweep.report import as_html
from proxy.sweep.runner import Runner
from proxy.sweep.summary import Summary
from proxy.telemetry.record import Record
from proxy.upstream.backend import Headers
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.routing import Router
from proxy.upstream.sender import Caller

_INTERRUPTED = 130
# These would cut the long run, keep the others from being cut, or add to the reasoning that is replayed.
_SET_ASIDE: dict[str, bool | None] = dict.fromkeys(
    ("default_budget", "max_budget", "answer_reserve", "cut_notice")
)
_SET_ASIDE |= dict.fromkeys(
    Settings.model_fields.keys() & {"ensure_answer", "stop_when_sure", "observe"}, False
)


def run_sweep(settings: Settings, options: SweepOptions) -> int:
    """Returns the exit status. Raises StartupError where there is no result to show."""
    if not (options.prompts or settings.demo):
        raise StartupError("the sweep needs prompts: give --prompts FILE, or try --demo")
    path = options.prompts or simulation.SAMPLES
    prompts, columns = read_prompts(path, options.prompt_column, options.answer_column)
    click.echo(columns, err=True)
    replies, report = options.out / "replies.jsonl", options.out / "report.html"
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        summary = asyncio.run(_sweep(settings, options, prompts[: options.limit], Journal(replies)))
        summary = replace(summary, columns=columns)
        _require_a_score(summary)
        report.write_text(as_html(summary), encoding="utf-8", errors="replace")
    except OSError as error:
        raise StartupError(f"{error.filename or options.out} cannot be written: {error.strerror}") from None
    except ApiError as error:
        raise StartupError(f"the sweep cannot run: {error.message}") from None
    except KeyboardInterrupt:
        click.echo(f"\nStopped. {replies} has what finished. Run the same command to go on.", err=True)
        return _INTERRUPTED
    if options.as_json:
        click.echo(dumps(summary.as_json() | {"notes": wording.notes(summary), "report": str(report)}))
    else:
        click.echo(f"\n{wording.as_text(summary)}\n\nThe report is {report}, and the replies are {replies}.")
    return 1 if summary.failures else 0


async def _sweep(
    settings: Settings, options: SweepOptions, prompts: Sequence[Prompt], journal: Journal
) -> Summary:
    async with contextlib.AsyncExitStack() as stack:
        if settings.demo:
            backend = demo.running(simulation.Simulation(prompts).script, simulation.SECONDS_PER_TOKEN)
            settings = settings.model_copy(update={"upstream": await stack.enter_async_context(backend)})
        router = Router()
        stack.push_async_callback(router.close)
        router.open(_without_budgets(settings))
        caller = Caller(Headers({"Content-Type": "application/json"}), Record("sweep", "sweep", "POST", ""))
        model = demo.MODEL if settings.demo else options.model or await _first_model(router, caller)
        upstream = router.route(model)
        policy = upstream.backend.options
        budgets = parse_budgets(options.budgets.split(","), policy.effort_budgets)
        pipeline = await Pipeline.on(upstream, caller)
        if any(budget.is_auto for budget in budgets):
            _require_peeks(pipeline)

        title = wording.SIMULATED if settings.demo else f"Sweeping {model!r} on {upstream.backend.name}"
        progress = Progress(title, len(prompts) * (len(budgets) + 1))
        stack.callback(progress.close)
        runner = Runner(Asker(upstream, pipeline, caller), journal, progress, options, model, policy, budgets)
        trials = await runner.run(prompts)
    backend_cuts = bool(pipeline.dialect.budget_fields) and policy.cut_by == "backend" and not settings.demo
    return Summary(model, trials, budgets, options.tolerance, settings.demo, backend_cuts, runner.reused)


def _without_budgets(settings: Settings) -> Settings:
    upstreams = [entry.model_copy(update=_SET_ASIDE) for entry in settings.upstreams]
    return settings.model_copy(update=_SET_ASIDE | {"upstreams": upstreams})


async def _first_model(router: Router, caller: Caller) -> str:
    try:
        return str((await router.list_models(caller.headers))[0]["id"])
    except (ApiError, LookupError):
        raise StartupError(
            "the backend lists no model; check --upstream and --upstream-key, or name one with --model"
        ) from None


def _require_peeks(pipeline: Pipeline) -> None:
    if not pipeline.dialect.peeks:
        able = ", ".join(name for name, dialect in DIALECTS.items() if dialect.peeks)
        cause = f"the dialect {pipeline.dialect.name} cannot peek at a thought, as {able} can"
    elif not pipeline.policy.cuts:
        cause = "`enforce` or `continuation` in the settings rules out a cut"
    else:
        return
    raise StartupError(f"auto cannot be tried: {cause}. Take it out of --budgets")


def _require_a_score(summary: Summary) -> None:
    if summary.scored:
        return
    first = summary.trials[0].long_run
    cause = first.error or ("it hit the cap, so raise --max-tokens" if first.capped else "its reply is empty")
    raise StartupError(
        f"no run without a budget gave an answer, so nothing can be scored. The first: {cause}"
    )
