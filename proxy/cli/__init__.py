"""The `thinkgate` command."""

from proxy.cli import sigterm  # noqa: F401 (it must come before any library)

# isort: split
import click

from proxy import __version__
from proxy.cli.check import check
from proxy.cli.serve import serve
from proxy.cli.sweep import sweep


@click.group(
    commands=[serve, check, sweep],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="thinkgate")
def main() -> None:
    """A proxy for reasoning models: the budget holds, the usage is right, the ending is true."""
