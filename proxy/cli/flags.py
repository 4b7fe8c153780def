"""The flags that several commands take."""

from pathlib import Path
from typing import Any

import click

from proxy.config.loading import CONFIG_VARIABLE
from proxy.dialects.known import DIALECTS

config = click.option(
    "--config", type=click.Path(path_type=Path), envvar=CONFIG_VARIABLE, help="A YAML file of settings."
)
upstream_key = click.option("--upstream-key", metavar="KEY", help="The key to present to the backend.")
dialect = click.option("--dialect", metavar="NAME", help=f"auto (the default), {', '.join(DIALECTS)}.")
tokenizer = click.option(
    "--tokenizer", metavar="FILE|NAME", help="Count with this tokenizer.json, or this Hugging Face model's."
)
model = click.option("--model", metavar="NAME", help="The model to ask.  [default: the first that it lists]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
ca_file = click.option("--ca-file", metavar="FILE", help="The CA certificates of an HTTPS backend.")


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != ()}
