"""`predict`, `survival` and `dynamic`: predictions from a saved fit."""

import csv
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bayesplug.cli.options import Json, tables_of
from bayesplug.cli.tables import FitFile, Output, Prob, ResponseName, deliver, open_fit
from bayesplug.errors import SpecError

commands = typer.Typer()
RowsFile = Annotated[Path | None, typer.Option("--rows", metavar="FILE", help="New rows. By default the fitted ones.")]
Grid = Annotated[
    list[str] | None,
    typer.Option("--grid", metavar="COLUMN=VALUES", help="Such as arm=A,B or time=0:2:0.5. May be repeated."),
]
GroupModes = Annotated[
    list[str] | None,
    typer.Option(
        "--groups", metavar="WHICH", help="known (the default), new or typical; or, for one grouping, id=new."
    ),
]
Prior = Annotated[bool, typer.Option("--prior", help="Draw from the prior in place of the posterior.")]
Draws = Annotated[int | None, typer.Option(metavar="N", help="Use at most this many draws.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="A seed to use in place of the fit's.")]
Summary = Annotated[bool, typer.Option("--summary/--each-draw", help="Summaries, or a line for each draw.")]
_MOST_STEPS = 100_000


@commands.command()
def predict(
    fit: FitFile,
    rows: RowsFile = None,
    what: Annotated[
        list[str] | None,
        typer.Option(
            "--what",
            metavar="WHAT",
            help="mean (the default), observation, categories, a name or an expression. May be repeated.",
        ),
    ] = None,
    grid: Grid = None,
    groups: GroupModes = None,
    prior: Prior = False,
    prob: Prob = 0.95,
    draws: Draws = None,
    seed: Seed = None,
    summary: Summary = True,
    response: ResponseName = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Predict on the fitted rows, new rows or a grid."""
    result = open_fit(fit, output, rows)
    table = result.predict(
        rows,
        what=what or "mean",
        grid=_grid(grid),
        groups=_groups(groups),
        prior=prior,
        prob=prob,
        draws=draws,
        seed=seed,
        summary=summary,
        response=response,
    )
    deliver(result, table, table.attrs["notes"], prob, output, json, prior, row_files=[rows])


@commands.command()
def survival(
    fit: FitFile,
    rows: RowsFile = None,
    what: Annotated[
        Literal["curve", "median", "rmst", "hazard", "hazard_ratio"],
        typer.Option(help="rmst is the restricted mean survival time."),
    ] = "curve",
    times: Annotated[str | None, typer.Option(metavar="VALUES", help="Such as 6,12,24 or 0:24:3.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Average for each level, such as each arm.")] = None,
    standardise: Annotated[
        Literal["own", "all"] | None,
        typer.Option(help="Average over a level's own rows, or over all rows set to it (the default in comparisons)."),
    ] = None,
    reference: Annotated[str | None, typer.Option(metavar="LEVEL", help="Compare the others with this level.")] = None,
    grid: Grid = None,
    groups: GroupModes = None,
    prior: Prior = False,
    prob: Prob = 0.95,
    draws: Draws = None,
    seed: Seed = None,
    summary: Summary = True,
    response: ResponseName = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Give survival curves, medians, restricted means or hazard ratios."""
    result = open_fit(fit, output, rows)
    table = result.survival(
        rows,
        what=what,
        times=None if times is None else _values(times),
        by=by,
        standardise=standardise,
        reference=reference,
        grid=_grid(grid),
        groups=_groups(groups),
        prior=prior,
        prob=prob,
        draws=draws,
        seed=seed,
        summary=summary,
        response=response,
    )
    deliver(result, table, table.attrs["notes"], prob, output, json, prior, row_files=[rows])


@commands.command()
def dynamic(
    fit: FitFile,
    rows: Annotated[
        list[str] | None,
        typer.Option("--rows", metavar="FILE", help="Patients' measurements so far, or NAME=FILE for each response."),
    ] = None,
    landmark: Annotated[
        float | None, typer.Option(metavar="TIME", help="When they are alive. By default, at their last measurement.")
    ] = None,
    times: Annotated[str | None, typer.Option(metavar="VALUES", help="Such as 1,1.5,2 or 0.5:2:0.25.")] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="A patient. May be repeated.")] = None,
    what: Annotated[
        list[str] | None,
        typer.Option("--what", metavar="WHAT", help="survival (the default) or a measured response. May be repeated."),
    ] = None,
    prob: Prob = 0.95,
    draws: Draws = None,
    seed: Seed = None,
    summary: Summary = True,
    response: ResponseName = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Predict patients' survival from their measurements so far."""
    tables = tables_of(rows, "--rows")
    row_files = list(tables.values()) if isinstance(tables, dict) else [tables]
    result = open_fit(fit, output, *row_files)
    table = result.dynamic(
        tables,
        landmark=landmark,
        times=None if times is None else _values(times),
        ids=ids,
        what=what or "survival",
        prob=prob,
        draws=draws,
        seed=seed,
        summary=summary,
        response=response,
    )
    deliver(result, table, table.attrs["notes"], prob, output, json, row_files=row_files)


def _values(text: str) -> list[Any]:
    """A line of CSV, or FROM:TO:STEP with both ends included."""
    try:
        start, end, step = map(float, text.split(":"))
    except ValueError:
        return next(csv.reader(text.splitlines()), [])
    if not (0 < step < math.inf and 0 <= (end - start) / step <= _MOST_STEPS):
        raise SpecError(f"can't step through {text}. Write FROM:TO:STEP, rising in at most {_MOST_STEPS:,} steps.")
    return [float(f"{start + i * step:.15g}") for i in range(math.floor((end - start) / step + 1e-9) + 1)]


def _pairs(option: str, texts: list[str], example: str) -> dict[str, str]:
    pairs = {name.strip(): value for name, sign, value in (text.partition("=") for text in texts) if sign}
    if len(pairs) < len(texts):
        raise SpecError(f"each {option} names a different column, as in {option} {example}.")
    return pairs


def _grid(texts: list[str] | None) -> dict[str, list[Any]]:
    return {name: _values(text) for name, text in _pairs("--grid", texts or [], "dose=0,10,20").items()}


def _groups(texts: list[str] | None) -> str | dict[str, str]:
    return texts[0] if texts and len(texts) == 1 and "=" not in texts[0] else _pairs("--groups", texts or [], "id=new")
