"""`thinkgate serve`."""

from pathlib import Path
from typing import Any

import click

from proxy.cli import flags
from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.server import process


def _default(name: str) -> str:
    return f"[default: {Settings.model_fields[name].default}]"


@click.command()
@click.option("--upstream", metavar="URL", help="The model server, with or without /v1.")
@click.option("--demo", is_flag=True, default=None, help="Use a built-in simulated backend instead.")
@flags.config
@click.option("--host", metavar="HOST", help=f"The address to listen on. {_default('host')}")
@click.option("--port", metavar="N", help=f"The port to listen on. {_default('port')}")
@flags.dialect
@flags.upstream_key
@flags.ca_file
@flags.tokenizer
@click.option(
    "--default-budget", metavar="N", help="For a request that names none: tokens, off, auto or an effort."
)
@click.option("--max-budget", metavar="N", help="The largest thinking budget allowed.")
@click.option(
    "--effort-budgets", metavar="TABLE", help="The budget for each effort: `standard`, or low=512,high=8192."
)
@click.option(
    "--list-efforts", is_flag=True, default=None, help="List MODEL@think-low and the like as models."
)
@click.option("--ensure-answer", is_flag=True, default=None, help="Never let a reply be all thinking.")
@click.option("--stop-when-sure", is_flag=True, default=None, help="Cut reasoning once the model is sure.")
@click.option("--break-loops", is_flag=True, default=None, help="Cut reasoning that repeats itself.")
@click.option("--max-thinking-seconds", metavar="S", help="Cut reasoning that goes on for longer.")
@click.option("--answer-reserve", metavar="N", help="Lower the budget so that N tokens of the cap remain.")
@click.option("--observe", is_flag=True, default=None, help="Only report what budgets and rules would cut.")
@click.option("--messages", metavar="HOW", help="auto (the default), translate or relay, for /v1/messages.")
@click.option("--responses", metavar="HOW", help="auto (the default), translate or relay, for /v1/responses.")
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
@click.option(
    "--max-memory", metavar="SIZE", help="The most memory to use, such as 256MiB. [default: the container's]"
)
@click.option("--workers", metavar="N", help=f"Processes sharing the port. {_default('workers')}")
def serve(config: Path | None, **values: Any) -> None:
    """Run the proxy.

    Every setting can also come from a THINKGATE_* variable or from --config. Flags beat variables,
    which beat the file. SIGHUP reloads the file.
    """
    try:
        source = Source(flags.given(values), config)
        process.serve(source.load(), source)
    except StartupError as error:
        raise click.ClickException(str(error)) from None
