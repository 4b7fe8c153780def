"""`thinkgate check`."""

from pathlib import Path
from typing import Any

import click

from proxy.cli import flags
from proxy.config.loading import load_settings
from proxy.core.codec import dumps
from proxy.core.errors import StartupError
from proxy.server import process
from proxy.telemetry.logs import configure_logs


@click.command()
@click.option("--upstream", metavar="URL", help="The model server.")
@flags.config
@flags.model
@flags.dialect
@flags.upstream_key
@flags.ca_file
@flags.tokenizer
@flags.as_json
def check(config: Path | None, model: str | None, as_json: bool, **values: Any) -> None:
    """Test the three promises on a backend, alone and through thinkgate.

    It sends a few small real requests, and exits with 1 if a promise fails through thinkgate.
    """
    from proxy.check.run import run_check  # imported here, so that a server never loads it

    configure_logs("error", "auto")
    try:
        settings = load_settings(flags.given(values), config)
        report = process.run(run_check(settings, model, lambda step: click.echo(step, err=True)))
    except StartupError as error:
        raise click.ClickException(str(error)) from None
    click.echo(dumps(report.as_json()) if as_json else f"\n{report.as_table()}")
    if not report.passed:
        raise SystemExit(1)
