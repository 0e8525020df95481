"""What the commands that turn a saved fit into a table share."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from bayesplug.cli.terminal import Status, show, show_json, tell
from bayesplug.results.page import Page, Paragraph, Table

if TYPE_CHECKING:
    import pandas as pd

    from bayesplug.results.fit import Fit

FitFile = Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit.", show_default=False)]
FitFiles = Annotated[list[Path], typer.Argument(metavar="FIT...", help="Saved fits.", show_default=False)]
ResponseName = Annotated[str | None, typer.Option(metavar="NAME", help="Which response, if there are several.")]
Prob = Annotated[float, typer.Option(metavar="P", help="The probability of the equal-tailed interval.")]
Output = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the whole table, as .csv or .xlsx.")]
_NOT_SHOWN = ["mcse_mean", "ess_tail", "approximate", "converged", "prior_only"]
_MOST_SHOWN = 120


def open_fit(path: Path, output: Path | None, *inputs: Path | None) -> "Fit":
    """Load the fit at `path`, and check that a table can be exported to `output`. `inputs` are files of new rows."""
    return open_fits([path], output, *inputs)[str(path)]


def open_fits(paths: Sequence[Path], output: Path | None, *inputs: Path | None) -> dict[str, "Fit"]:
    """Return the fits at `paths`, by path. `output` and `inputs` are as in `open_fit`."""
    from bayesplug import api
    from bayesplug.results.destination import check_writable
    from bayesplug.results.export import EXPORTED_TABLE, format_of
    from bayesplug.results.input_files import collect_fit_inputs

    fits = {str(path): api.load(path) for path in paths}
    if output:
        format_of(output)
        spec_tables = [block.data.path for fit in fits.values() for block in fit.resolved.observed]
        check_writable(output, EXPORTED_TABLE, collect_fit_inputs(*fits.values()), [*paths, *inputs, *spec_tables])
    return fits


def deliver(
    fit: "Fit",
    table: "pd.DataFrame",
    notes: Sequence[str],
    prob: float | None,
    output: Path | None,
    json: bool,
    prior: bool = False,
    row_files: Sequence[Path | None] = (),
) -> NoReturn:
    """Write and print a table, and exit. One that is drawn from the `prior` owes nothing to how the fit went.
    `row_files` are the files of new rows that the table was computed from."""
    from bayesplug.filesystem.permissions import InputFile
    from bayesplug.results.export import export
    from bayesplug.results.input_files import collect_fit_inputs

    doubts = [] if prior else _doubts(fit)
    if output:
        export(table, output, [*collect_fit_inputs(fit), *(InputFile.from_path(path) for path in row_files if path)])
    if json:
        verdict = {"converged": fit.converged, "method": fit.record.method, "problems": fit.problems}
        show_json(verdict | {"prob": prob, "notes": list(notes), "table": records(table)})
        for doubt in doubts:
            tell(doubt)
    else:
        shown = table.head(_MOST_SHOWN).drop(columns=_NOT_SHOWN, errors="ignore")
        if prob and "lower" in table:
            notes = [*notes, f"lower and upper bound the {100 * prob:g}% interval."]
        if len(shown) < len(table):
            notes = [*notes, f"These are the first {len(shown)} of {len(table):,} lines. --output writes them all."]
        cells = [[_cell(cell) for cell in row] for row in shown.itertuples(index=False)]
        page: Page = [Table(list(shown), cells, numbers=True), Paragraph("\n".join(notes))]
        show([*(Paragraph(doubt, "bad") for doubt in doubts), *page])
    raise typer.Exit(Status.UNSOUND if fit.problems and not prior else Status.DONE)


def records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """The rows as JSON can hold them."""
    return [{key: _plain(cell) for key, cell in row.items()} for row in table.to_dict("records")]


def _doubts(fit: "Fit") -> list[str]:
    doubts = {
        "APPROXIMATE. This is a quick look. Run the full fit before relying on it.": fit.approximate,
        " ".join(["NOT CONVERGED. Don't rely on these results.", *fit.problems]): bool(fit.problems),
        "These are draws from the prior alone.": fit.description.prior_only,
    }
    return [text for text, applies in doubts.items() if applies]


def _plain(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _cell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if 1000 <= abs(cell) < 1e9 else f"{cell:.4g}"
