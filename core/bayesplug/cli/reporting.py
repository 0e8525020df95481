"""`plot` and `report`: pictures and a page from saved fits."""

from pathlib import Path
from typing import Annotated

import typer

from bayesplug.cli.options import Plugins, with_plugins
from bayesplug.cli.tables import FitFile, FitFiles, ResponseName
from bayesplug.cli.terminal import tell

commands = typer.Typer()
_KINDS = "trace, rank, pairs, forest, prior, check, curve, groups, survival, hazard_ratio, dynamic, or a model's own."


@commands.command()
def plot(
    fit: FitFile,
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_KINDS, show_default=False)],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file. By default FIT-KIND.png.")
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option("--name", metavar="NAME", help="A quantity to show. May be repeated.")
    ] = None,
    x: Annotated[str | None, typer.Option("--x", metavar="COLUMN", help="What a curve runs along.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="A curve for each level of this.")] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="A group to show. May be repeated.")
    ] = None,
    landmark: Annotated[float | None, typer.Option(metavar="TIME", help="When a dynamic prediction is made.")] = None,
    response: ResponseName = None,
    prob: Annotated[float | None, typer.Option(metavar="P", help="The bands' probability. By default 0.95.")] = None,
    plugin: Plugins = None,
) -> None:
    """Draw one plot of a saved fit."""
    given = {"names": name, "x": x, "by": by, "ids": ids, "landmark": landmark, "response": response, "prob": prob}
    with with_plugins(plugin):
        from bayesplug import api

        path = output or _unused(f"{fit.stem}-{kind}", ".png")
        api.load(fit).plot(kind, output=path, **{key: value for key, value in given.items() if value is not None})
    tell(f"Wrote {path}")


@commands.command()
def report(
    fits: FitFiles,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .html file. By default FIT-report.html.")
    ] = None,
    loo: Annotated[bool, typer.Option("--loo", help="Add leave-one-out cross-validation.")] = False,
    no_observations: Annotated[
        bool, typer.Option("--no-observations", help="Leave out patient ids and plots of the data.")
    ] = False,
    plugin: Plugins = None,
) -> None:
    """Write one self-contained HTML page on saved fits."""
    with with_plugins(plugin):
        from bayesplug import api

        path = output or _unused(f"{fits[0].stem}-report", ".html")
        first, *more = map(api.load, fits)
        first.report(*more, output=path, titles=[fit.name for fit in fits], loo=loo, observations=not no_observations)
    tell(f"Wrote {path}" + ". It shows patient-level data; --no-observations leaves that out." * (not no_observations))


def _unused(stem: str, suffix: str) -> Path:
    """A file that the user didn't name is never replaced."""
    path, number = Path(stem + suffix), 1
    while path.exists():
        path = Path(f"{stem}-{(number := number + 1)}{suffix}")
    return path
