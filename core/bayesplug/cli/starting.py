"""`new-plugin`."""

import shlex
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from bayesplug.cli.options import with_plugins

commands = typer.Typer()


@commands.command("new-plugin")
def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the folder and the model.", show_default=False)],
) -> None:
    """Write an installable plugin, with a model, a family and tests."""
    with with_plugins(None):
        from bayesplug.scaffold.package import write_plugin

        folder = write_plugin(name)
    # The plugin must go where bayesplug is, and an environment that uv made has no pip.
    python = sys.executable
    install = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    steps = [
        ["cd", str(folder)],
        [*install, "--editable", "."],
        [python, "-m", "bayesplug", "fit", "spec.yaml"],
        [python, "-m", "pytest"],
    ]
    typer.echo(f"Wrote {folder}/. Its README.md says what to edit. Next:\n")
    for step in steps:
        typer.echo(f"  {shlex.join(step)}")
