"""The `thinkgate` command."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from proxy import __version__
from proxy.config.loading import CONFIG_VARIABLE, load_settings
from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.codec import dumps
from proxy.core.errors import StartupError
from proxy.dialects.known import DIALECTS
from proxy.reasoning.options import LARGEST_BUDGET
from proxy.server import process
from proxy.telemetry.logs import configure_logs

_config = click.option(
    "--config", type=click.Path(path_type=Path), envvar=CONFIG_VARIABLE, help="A YAML file of settings."
)
_upstream_key = click.option("--upstream-key", metavar="KEY", help="The key to present to the backend.")
_dialect = click.option("--dialect", metavar="NAME", help=f"auto (the default), {', '.join(DIALECTS)}.")
_tokenizer = click.option(
    "--tokenizer", metavar="FILE|NAME", help="Count with this tokenizer.json, or this Hugging Face model's."
)
_model = click.option("--model", metavar="NAME", help="The model to ask.  [default: the first that it lists]")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
_ca_file = click.option("--ca-file", metavar="FILE", help="The CA certificates of an HTTPS backend.")


def _default(name: str) -> str:
    return f"[default: {Settings.model_fields[name].default}]"


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != ()}


def _budget_list(text: str) -> tuple[int, ...]:
    budget = click.IntRange(0, LARGEST_BUDGET)
    return tuple(sorted({budget(part) for part in text.split(",")}))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="thinkgate")
def main() -> None:
    """A proxy for reasoning models: the budget holds, the usage is right, the ending is true."""


@main.command()
@click.option("--upstream", metavar="URL", help="The model server, with or without /v1.")
@click.option("--demo", is_flag=True, default=None, help="Use a built-in simulated backend instead.")
@_config
@click.option("--host", metavar="HOST", help=f"The address to listen on. {_default('host')}")
@click.option("--port", metavar="N", help=f"The port to listen on. {_default('port')}")
@_dialect
@_upstream_key
@_ca_file
@_tokenizer
@click.option("--default-budget", metavar="N", help="The thinking budget of a request that names none.")
@click.option("--max-budget", metavar="N", help="The largest thinking budget allowed.")
@click.option(
    "--effort-budgets", metavar="TABLE", help="The budget for each effort: `standard`, or low=512,high=8192."
)
@click.option(
    "--list-efforts", is_flag=True, default=None, help="List MODEL@think-low and the like as models."
)
@click.option("--break-loops", is_flag=True, default=None, help="Cut reasoning that repeats itself.")
@click.option("--max-thinking-seconds", metavar="S", help="Cut reasoning that goes on for longer.")
@click.option("--answer-reserve", metavar="N", help="Lower the budget so that N tokens of the cap remain.")
@click.option(
    "--heartbeat", metavar="S", help=f"Send a sign of life after this silence. {_default('heartbeat')}"
)
@click.option("--idle-timeout", metavar="S", help=f"Fail after this silence. {_default('idle_timeout')}")
@click.option("--drain-timeout", metavar="S", help=f"How long SIGTERM waits. {_default('drain_timeout')}")
@click.option(
    "--store",
    metavar="URL",
    help="sqlite:///FILE, redis://HOST or none. [default: SQLite, in the state folder]",
)
@click.option("--api-key", metavar="KEY", multiple=True, help="A key that clients must present. Repeatable.")
@click.option("--workers", metavar="N", help=f"Processes sharing the port. {_default('workers')}")
def serve(config: Path | None, **flags: Any) -> None:
    """Run the proxy.

    Every setting can also come from a THINKGATE_* variable or from --config. Flags beat variables,
    which beat the file. SIGHUP reloads the file.
    """
    try:
        source = Source(_given(flags), config)
        process.serve(source.load(), source)
    except StartupError as error:
        raise click.ClickException(str(error)) from None


@main.command()
@click.option("--upstream", metavar="URL", help="The model server.")
@_config
@_model
@_dialect
@_upstream_key
@_ca_file
@_tokenizer
@_json
def check(config: Path | None, model: str | None, as_json: bool, **flags: Any) -> None:
    """Test the three promises on a backend, alone and through thinkgate.

    It sends a few small real requests, and exits with 1 if a promise fails through thinkgate.
    """
    from proxy.check.run import run_check  # imported here, so that a server never loads it

    configure_logs("error", "auto")
    try:
        settings = load_settings(_given(flags), config)
        report = process.run(run_check(settings, model, lambda step: click.echo(step, err=True)))
    except StartupError as error:
        raise click.ClickException(str(error)) from None
    click.echo(dumps(report.as_json()) if as_json else f"\n{report.as_table()}")
    if not report.passed:
        raise SystemExit(1)


@main.command(context_settings={"show_default": True})
@click.option("--upstream", metavar="URL", help="The model server.")
@click.option("--demo", is_flag=True, default=None, help="Use a simulated model and sample prompts instead.")
@_config
@_model
@click.option("--prompts", metavar="FILE", type=Path, help="JSON Lines, CSV, or a prompt on each line.")
@click.option(
    "--budgets", metavar="N,N", type=_budget_list, default="0,128,512,2048", help="The budgets to try."
)
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Use only the first N prompts.")
@click.option("--max-tokens", metavar="N", type=click.IntRange(1), help="The cap on each reply's output.")
@click.option("--system", metavar="TEXT", help="A system prompt, for each prompt that has none.")
@click.option("--temperature", metavar="T", type=click.FloatRange(0), help="[default: the backend's]")
@click.option("--concurrency", metavar="N", type=click.IntRange(1), default=4, help="Requests at once.")
@click.option("--out", metavar="FOLDER", type=Path, default="thinkgate-sweep", help="Where the results go.")
@_dialect
@_upstream_key
@_ca_file
@_tokenizer
@_json
def sweep(config: Path | None, **flags: Any) -> None:
    """Find the smallest budget that keeps the answers to your own prompts.

    It saves each reply as it finishes, so the same command goes on where it stopped. It exits with 1
    if any run failed.
    """
    # Imported here, so that a server never loads them.
    from proxy.sweep.command import run_sweep
    from proxy.sweep.options import SweepOptions

    configure_logs("error", "auto")
    options = SweepOptions(**{field.name: flags.pop(field.name) for field in fields(SweepOptions)})
    try:
        raise SystemExit(run_sweep(load_settings(_given(flags), config), options))
    except StartupError as error:
        raise click.ClickException(str(error)) from None
