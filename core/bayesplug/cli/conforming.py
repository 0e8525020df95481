"""`conformance`: the suite over everything registered, or over one plugin."""

from typing import Annotated

import typer

from bayesplug.cli.options import Json, Plugins, with_plugins
from bayesplug.cli.terminal import Status, show, show_json, tell

commands = typer.Typer()


@commands.command()
def conformance(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[PLUGIN]", help="An entry point's name, or that of a --plugin file. By default, all."),
    ] = None,
    backends: Annotated[
        list[str] | None, typer.Option("--backends", metavar="A,B", help="The backends to use. By default, all.")
    ] = None,
    seed: Annotated[int, typer.Option("--seed", metavar="N", min=0, help="The seed for points and fits.")] = 1,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Check families, models and backends against each other, SciPy and closed forms."""
    with with_plugins(plugin):
        from bayesplug.conformance.suite import run_suite

        chosen = [part.strip() for given in backends or () for part in given.split(",")]
        report = run_suite(name, chosen, seed, lambda case: tell(f"Checking {case}"))
    if json:
        show_json(report.as_dict())
    else:
        show(report.page())
    raise typer.Exit(Status.DONE if report.passed else Status.DISAGREE)
