"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bayesplug.cli.options import Plugins, with_plugins

commands = typer.Typer()


@commands.command()
def init(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="One of `bayesplug models`.", show_default=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The spec to write. By default MODEL.yaml.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Write a commented starter spec, with example data."""
    with with_plugins(plugin):
        from bayesplug.scaffold.starter import write_starter

        written = write_starter(model, output)
    plugins = [word for path in plugin or () for word in ("--plugin", str(path))]
    typer.echo(f"Wrote {' and '.join(map(str, written))}. Next:\n")
    for command in ("check", "fit"):
        typer.echo(f"  {shlex.join(['bayesplug', command, str(written[0]), *plugins])}")
