"""Survival curves, hazards, medians and restricted means, for single rows or averaged over rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.analysis.prediction import distribution_at, family_arguments
from bayesplug.analysis.prediction_draws import Groups, Predictive
from bayesplug.analysis.prediction_rows import RowSource
from bayesplug.analysis.prediction_table import Collector, identified
from bayesplug.analysis.sample import Sample
from bayesplug.analysis.survival_measures import Average, Individuals, Measure
from bayesplug.analysis.survival_running import Running, RunningAverage, RunningIndividuals
from bayesplug.data.column import as_text
from bayesplug.errors import SpecError, suggest
from bayesplug.model.model import Block, Model

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

MEASURES = ("curve", "median", "rmst", "hazard", "hazard_ratio")
MAX_TIMES = 1_000
MAX_LEVELS = 100
_TIMES = 50
_DRAWS_FOR_AVERAGES = 1_000


def survival(
    fit: Fit,
    rows: Any = None,
    *,
    what: str = "curve",
    times: float | Sequence[float] | None = None,
    by: str | None = None,
    standardise: str | None = None,
    reference: Any = None,
    grid: Mapping[str, Any] | None = None,
    groups: Groups | None = None,
    prior: bool = False,
    prob: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    summary: bool = True,
    response: str | None = None,
) -> pd.DataFrame:
    """A line for each row, or each level of `by`, and each time, laid out as `predict` does.

    With `rows` or `grid` and no `by`, each row has its own result. Otherwise, in each draw, survival is averaged over
    patients, and `what` is a measure of that average curve. `standardise="own"` averages over the rows that have the
    level. "all" averages over every row, set to each level in turn, and is the default where levels are compared.
    With a `reference` level the result is each other level's difference from it, or its hazard ratio.
    `groups` is by default "known", except in an average over groups that delayed entry has selected, where it is "new".
    """
    model = fit.model
    block = model.block(response, timed=True)
    compared = what == "hazard_ratio" or reference is not None
    _check(block, what, by, standardise, compared)
    scale = float(np.abs(block.outcome.values).max()) or 1.0
    measure = Measure(block.observed.family, what.removesuffix("_ratio"), checked_times(times, what, scale), scale)
    inner = pd.DataFrame({"time": measure.times} if what != "median" else {}, index=range(max(len(measure.times), 1)))

    if by is None and (rows is not None or grid):
        sample, source = Sample.of(fit, prior, draws, seed), RowSource(model, block, rows, grid)
        groups = "known" if groups is None else groups
        predictive = Predictive(
            model, block, source, family_arguments, groups, sample, (), bool(block.hazard), averaged=rows is None
        )
        frame = identified(_describe_rows(predictive), source.is_table)
        collector = Collector(frame, inner.assign(quantity=what), sample.size, prob, summary)
        for where, curves in _individuals(block, predictive, measure):
            for position, values in enumerate(measure.of(curves)):
                collector.add(where, position, values)
        return collector.table(fit, prior, predictive.notes)

    sample = Sample.of(fit, prior, _DRAWS_FOR_AVERAGES if draws is None else draws, seed)
    everyone = (standardise or ("all" if compared else "own")) == "all"
    if groups in (None, {}):
        # The fitted groups are those that survived to their entry, and a curve from time 0 is that of the population.
        groups = {effects.level: "new" for effects in model.selection.nested} if model.selection else "known"
    averages = dict(_averages(model, block, rows, grid, by, everyone, groups, sample))
    notes = [*next(iter(averages.values())).predictive.notes, _standardisation(by, everyone, sample.size)]
    base: list[np.ndarray] = []
    if compared:
        reference = next(iter(averages)) if reference is None else as_text(reference)
        if reference not in averages or len(averages) < 2:
            raise SpecError(f"{by} needs the level {reference} and another, to compare.{suggest(reference, averages)}")
        base = list(measure.of(averages.pop(reference)))
        inner = inner.assign(reference=reference)
    inner = inner.assign(quantity=f"{what}_difference" if compared and what != "hazard_ratio" else what)
    cells = pd.DataFrame({by: pd.Categorical(list(averages), list(averages))} if by else {}, range(len(averages)))
    collector = Collector(cells, inner, sample.size, prob, summary)
    compare = np.divide if what == "hazard_ratio" else np.subtract
    for cell, average in enumerate(averages.values()):
        for position, values in enumerate(measure.of(average)):
            with np.errstate(all="ignore"):
                collector.add([cell], position, compare(values, base[position]) if compared else values)
    return collector.table(fit, prior, notes)


def _describe_rows(predictive: Predictive) -> pd.DataFrame:
    """The rows that have a result each. A point of a grid that has a row for each period has what these share."""
    if predictive.episodes is None:
        return predictive.frame
    by_point = predictive.frame.groupby(predictive.episodes.patient)
    return by_point.first().loc[:, by_point.nunique().max() == 1]


def _make_average(block: Block, predictive: Predictive, included: np.ndarray | bool = True) -> Average | RunningAverage:
    """The mixture of the patients of `predictive`, on their `included` rows."""
    weights = predictive.weights * included
    return RunningAverage(predictive, weights) if block.hazard else Average(block.observed.family, predictive, weights)


def _individuals(
    block: Block, predictive: Predictive, measure: Measure
) -> Iterator[tuple[np.ndarray, Individuals | Average | Running]]:
    if predictive.episodes is not None:
        patient = predictive.episodes.patient
        return ((np.array([index]), _make_average(block, predictive, patient == index)) for index in np.unique(patient))
    if block.hazard:
        count = len(measure.times) if measure.what in ("curve", "hazard") else 8 * (len(measure.times) + 12)
        return ((course.rows, RunningIndividuals(course)) for course in predictive.courses(count))
    return ((where, Individuals(distribution_at(measure.family, args))) for where, args in predictive.chunks())


def _check(block: Block, what: str, by: str | None, standardise: str | None, compared: bool) -> None:
    family = block.observed.family
    if what not in MEASURES:
        raise SpecError(f"there is no measure {what}.{suggest(str(what), MEASURES)}")
    if standardise not in (None, "own", "all"):
        raise SpecError(f"standardise is {standardise}. Choose own or all.")
    if not isinstance(by, str) and (compared or standardise or by is not None):
        raise SpecError("to compare or standardise levels, name their column in by, such as arm.")
    if what != "curve" and (family.values.discrete or family.values.lower < 0):
        raise SpecError(f"{what} needs a family of continuous times, and {family.name} is not one. Use predict.")


def checked_times(times: float | Sequence[float] | None, what: str, last: float) -> np.ndarray:
    if what == "median":
        return np.empty(0)
    if times is None:
        return np.array([last]) if what == "rmst" else np.linspace(0, last, _TIMES + 1)[int(what != "curve") :]
    try:
        given = np.array(times, dtype=float).ravel()
    except (TypeError, ValueError):
        given = np.empty(0)
    least = "above 0" if what.startswith("hazard") else "0 or more"
    fine = np.isfinite(given) & (given > 0 if what.startswith("hazard") else given >= 0)
    if not (0 < len(given) <= MAX_TIMES and fine.all()):
        raise SpecError(f"times takes 1 to {MAX_TIMES:,} finite numbers, {least}, on the scale of the response.")
    return np.unique(given)


def _averages(
    model: Model,
    block: Block,
    rows: Any,
    grid: Mapping[str, Any] | None,
    by: str | None,
    everyone: bool,
    groups: Groups,
    sample: Sample,
) -> Iterator[tuple[str, Average | RunningAverage]]:
    """Each level's label, and the rows that stand for it."""
    fitted = ColumnRelations(model, block).frame
    rows = block.rows if rows is None and not grid else rows

    def on(grid: Mapping[str, Any] | None, extra: list[str]) -> Predictive:
        source = RowSource(model, block, rows, grid)
        return Predictive(
            model, block, source, family_arguments, groups, sample, extra, bool(block.hazard), averaged=True
        )

    if by is None:
        yield "", _make_average(block, on(grid, []))
        return
    if by not in fitted and (everyone or rows is block.rows):
        raise SpecError(f"the model uses no column {by}.{suggest(by, fitted)}")
    own = None if everyone else on(grid, [by])
    if own is not None and by in own.held:
        # A grid that leaves the column open has no rows of its own for any level.
        own = None
    column = fitted[by] if own is None else own.frame[by]
    levels = column.drop_duplicates().sort_values().tolist()
    if own is None and grid and by in grid:
        levels = np.ravel(grid[by]).tolist()
    if len(levels) > MAX_LEVELS:
        raise SpecError(f"{by} has {len(levels):,} values, and by takes at most {MAX_LEVELS}. Use rows or a grid.")
    for level in levels:
        if own is None:
            yield as_text(level), _make_average(block, on({**(grid or {}), by: [level]}, []))
        elif own.weights[included := (column == level).to_numpy()].any():
            yield as_text(level), _make_average(block, own, included)


def _standardisation(by: str | None, everyone: bool, draws: int) -> str:
    over = f"all rows, set to each {by} in turn" if everyone else f"each {by}'s own rows" if by else "all rows"
    return f"Survival is averaged over {over}, in each of {draws:,} draws."
