"""`thinkgate sweep`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from proxy.cli import flags
from proxy.config.loading import load_settings
from proxy.core.errors import StartupError
from proxy.telemetry.logs import configure_logs


def _points(text: str) -> float:
    if not 0 <= float(text) <= 100:
        raise ValueError("it should be from 0 to 100 percentage points")
    return float(text)


@click.command(context_settings={"show_default": True})
@click.option("--upstream", metavar="URL", help="The model server.")
@click.option("--demo", is_flag=True, default=None, help="Use a simulated model and sample prompts instead.")
@flags.config
@flags.model
@click.option("--prompts", metavar="FILE", type=Path, help="JSON, CSV, Parquet, or a prompt on each line.")
@click.option("--prompt-column", metavar="NAME", help="The column of prompts, if it has an unusual name.")
@click.option("--answer-column", metavar="NAME", help="The column of answers, if it has an unusual name.")
@click.option(
    "--budgets",
    metavar="LIST",
    default="0,128,512,2048",
    help="Numbers of tokens, efforts, off, or auto (stop when the model is sure; auto-0.95 sets how sure).",
)
@click.option(
    "--tolerance",
    metavar="POINTS",
    type=_points,
    default="0",
    help="The percentage points a budget may lose.",
)
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Use only the first N prompts.")
@click.option("--max-tokens", metavar="N", type=click.IntRange(1), help="The cap on each reply's output.")
@click.option("--system", metavar="TEXT", help="A system prompt, for each prompt that has none.")
@click.option("--temperature", metavar="T", type=click.FloatRange(0), help="[default: the backend's]")
@click.option("--concurrency", metavar="N", type=click.IntRange(1), default=4, help="Requests at once.")
@click.option("--out", metavar="FOLDER", type=Path, default="thinkgate-sweep", help="Where the results go.")
@flags.dialect
@flags.upstream_key
@flags.ca_file
@flags.tokenizer
@flags.as_json
def sweep(config: Path | None, **values: Any) -> None:
    """Find the smallest budget that keeps the answers to your own prompts.

    It saves each reply as it finishes, so the same command goes on where it stopped. It exits with 1
    if any run failed.
    """
    # Imported here, so that a server never loads them.
    from proxy.sweep.budgets import BadBudget
    from proxy.sweep.command import run_sweep
    from proxy.sweep.options import SweepOptions

    configure_logs("error", "auto")
    if (
        values["demo"]
        and click.get_current_context().get_parameter_source("budgets") is ParameterSource.DEFAULT
    ):
        values["budgets"] += ",auto"
    options = SweepOptions(**{field.name: values.pop(field.name) for field in fields(SweepOptions)})
    try:
        raise SystemExit(run_sweep(load_settings(flags.given(values), config), options))
    except BadBudget as error:
        raise click.UsageError(str(error)) from None
    except StartupError as error:
        raise click.ClickException(str(error)) from None
