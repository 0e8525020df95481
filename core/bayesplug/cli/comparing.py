"""`loo` and `compare`: how well saved fits predict what is left out of them."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bayesplug.cli.options import Json, Plugins, with_plugins
from bayesplug.cli.tables import FitFile, FitFiles, Output, open_fit, open_fits, records
from bayesplug.cli.terminal import Status, show, show_json, tell
from bayesplug.errors import SpecError
from bayesplug.results.page import Paragraph, Table

if TYPE_CHECKING:
    import pandas as pd

    from bayesplug.results.fit import Fit

commands = typer.Typer()

Unit = Annotated[str, typer.Option(metavar="NAME", help="What to leave out: row, or a group such as id.")]
Method = Annotated[
    Literal["integrated", "psis", "kfold"],
    typer.Option(help="Integrate the group effects out, condition on them, or refit in folds."),
]
Folds = Annotated[int | None, typer.Option(metavar="K", help="How many folds for kfold. By default 10.")]
Refit = Annotated[bool, typer.Option("--refit", help="Fit again without each unit whose estimate is unreliable.")]
Address = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler for the refits.")]


@commands.command()
def loo(
    fit: FitFile,
    unit: Unit = "row",
    method: Method = "integrated",
    folds: Folds = None,
    refit: Refit = False,
    draws: Annotated[int | None, typer.Option(metavar="N", help="How many of the posterior's draws to use.")] = None,
    scheduler: Address = None,
    output: Output = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Cross-validate a saved fit. --output has each unit's score."""
    if (refit or draws is not None) if method == "kfold" else folds is not None:
        raise SpecError("--folds goes with --method kfold, and --refit and --draws with the others. Leave one out.")
    with with_plugins(plugin):
        saved = open_fit(fit, output)
        if method == "kfold":
            result = saved.kfold(folds, unit, scheduler)
        else:
            result = saved.loo(unit, method, refit, draws, scheduler)
    if json:
        show_json(result.as_dict())
    else:
        show(result.page())
    _finish(
        [saved], result.pointwise.assign(converged=result.converged), output, result.converged and not result.failures
    )


@commands.command()
def compare(
    fits: FitFiles,
    unit: Unit = "row",
    method: Method = "integrated",
    folds: Folds = None,
    refit: Refit = False,
    scheduler: Address = None,
    output: Output = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Rank saved fits of the same rows by cross-validation."""
    with with_plugins(plugin):
        from bayesplug.analysis import comparison

        if len(set(fits)) < len(fits):
            raise SpecError(f"{max(fits, key=fits.count)} is given twice. Give each fit once.")
        saved = open_fits(fits, output)
        ranked = comparison.compare(saved, unit=unit, method=method, k=folds, refit=refit, scheduler=scheduler)
    table, warnings = ranked.reset_index(), ranked.attrs["warnings"]
    if json:
        show_json({"unit": unit, "fits": records(table), "warnings": warnings})
    else:
        numbers = ["elpd", "se", "difference", "se_difference", "p", "mcse"]
        rows = [[str(name), *(f"{x:,.1f}" for x in row[numbers]), row["method"]] for name, row in ranked.iterrows()]
        title = f"{'K-fold' if method == 'kfold' else 'Leave-one-out'} cross-validation by {unit}, the best first."
        page = [Paragraph(warning, "bad") for warning in warnings]
        show([*page, Paragraph(title), Table(["fit", *numbers, "method"], rows, numbers=True)])
    _finish(saved.values(), table, output, bool(table["converged"].all() and not table["failed"].any()))


def _finish(fits: Iterable["Fit"], table: "pd.DataFrame", output: Path | None, sound: bool) -> None:
    from bayesplug.results.export import export
    from bayesplug.results.input_files import collect_fit_inputs

    if output:
        export(table, output, collect_fit_inputs(*fits))
        tell(f"Wrote {output}")
    if not sound:
        raise typer.Exit(Status.UNSOUND)
