"""The fitted curve over the observations: for the population, for single groups, and of survival."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesplug.analysis import prediction
from bayesplug.analysis.plots import form
from bayesplug.analysis.plots.canvas import COLOURS, DATA, MODEL, label, legend, panels, require_at_most, title
from bayesplug.analysis.plots.checks import observed_survival
from bayesplug.analysis.survival import survival as model_survival
from bayesplug.data.column import as_text
from bayesplug.data.rows import Rows
from bayesplug.errors import SpecError, suggest
from bayesplug.model.model import Block
from bayesplug.results.fit import Fit

_DRAWS, _POINTS, _GROUPS_BY_DEFAULT, _MOST_GROUPS = 2000, 80, 12, 48


def curve(
    fit: Fit,
    figure: Figure,
    x: str | None = None,
    by: str | None = None,
    response: str | None = None,
    prob: float = 0.95,
) -> None:
    """The fitted mean over the observations, with any other columns held at their median or commonest level."""
    model, block = fit.model, fit.model.block(response)
    frame, x = block.rows.frame, _number(block, x or form.abscissa(model, block))
    levels = levels_of(block, by := column_of(block, by) if by else form.splitter(model, block, x))
    if by == x:
        raise SpecError(f"x and by are both {x}. Choose two columns.")
    (axes,) = panels(figure, 1, 1, 4)
    key: dict[str, object] = {}
    for (name, rows), colour in zip(levels.items(), COLOURS, strict=False):
        grid = {x: np.linspace(frame[x].min(), frame[x].max(), 2 * _POINTS)} | ({by: frame[by][rows][:1]} if by else {})
        table = _predict(fit, block, None, "mean", prob, grid=grid, groups="typical")
        seen = _observations(axes, block, rows, x, colour if by else DATA, crowd=True)
        key[_level(block, by, name) or f"mean, {100 * prob:g}% interval"] = band(axes, grid[x], table, colour)
    for knot in (knot for knot in form.knots(model, block, x) if knot in fit or knot in fit.priors.index):
        key |= _knot(axes, fit, knot, prob)
    _name_axes(axes, block, x)
    held = [f"{form.heading(block, name)} = {_shown(value)}" for name, value in table.attrs["held"].items()]
    typical = f", for the typical {' and '.join(factor.level for factor in model.factors)}" if model.factors else ""
    title(figure, f"Fitted mean with {100 * prob:g}% interval{typical}" + f", at {', '.join(held)}" * bool(held))
    legend(figure, key | seen, 3)


def groups(
    fit: Fit,
    figure: Figure,
    x: str | None = None,
    ids: Iterable[object] | None = None,
    response: str | None = None,
    prob: float = 0.95,
) -> None:
    """Single groups' own curves over their observations. By default they range from most rows to fewest."""
    model, block = fit.model, fit.model.block(response)
    if (factor := form.finest_factor(model, block)) is None:
        raise SpecError("the model has no groups with several rows, such as (1 | id). Try the curve plot.")
    frame, x = block.rows.frame, _number(block, x or form.abscissa(model, block, factor))
    members = form.group_labels(block, factor)
    chosen = _members(members, ids, factor.level)
    others = [name for name in frame if name not in {*form.moving_with(block, x), *form.response_columns(block)}]
    # A family with no formula for its quantiles is far slower to draw from.
    points, draws = (40, 4000) if block.observed.family.quantile else (14, 500)
    for axes, member in zip(panels(figure, len(chosen), 4, 1.7), chosen, strict=True):
        own = frame[rows := (members == member).to_numpy()].sort_values(x)
        along = coarse = own[x].to_numpy()
        # Where other columns move too, the model says nothing of what lies between the rows.
        if smooth := len(own[others].drop_duplicates()) == 1 and along[0] < along[-1]:
            own, along, coarse = own[:1], *(np.linspace(along[0], along[-1], n) for n in (_POINTS, points))
        mean = _predict(fit, block, Rows(own), "mean", prob, grid={x: along} if smooth else None)
        new = _predict(fit, block, Rows(own), "observation", prob, grid={x: coarse} if smooth else None, draws=draws)
        wide = axes.fill_between(coarse, new["lower"], new["upper"], color=MODEL, alpha=0.13, lw=0)
        key = {f"mean, {100 * prob:g}% interval": band(axes, along, mean, MODEL), "new observation": wide}
        key |= _observations(axes, block, rows, x, DATA, crowd=False)
        axes.locator_params(nbins=4)
        axes.set_title(label(f"{factor.level} {member}", 24, 2))
        _name_axes(axes, block, x)
        up = axes.get_ylabel()
        axes.set(xlabel=label(form.heading(block, x), 24, 2), ylabel="")
    figure.supylabel(up)
    title(figure, f"Fitted curves for {len(chosen)} of {members.nunique():,} groups of {factor.level}")
    legend(figure, key)


def survival(fit: Fit, figure: Figure, by: str | None = None, response: str | None = None, prob: float = 0.95) -> None:
    """The model's survival, averaged over each level's own rows, against what was observed."""
    block = fit.model.block(response, timed=True)
    if block.observed.family.values.lower < 0:
        raise SpecError(f"{block.observed.family.name} is not a family of times. Try the check plot.")
    levels = levels_of(block, by := column_of(block, by) if by else form.splitter(fit.model, block))
    times = np.linspace(0, block.outcome.values.max(), 60)
    table = model_survival(fit, times=times.tolist(), by=by, prob=prob, draws=500, response=block.observed.name or None)
    (axes,) = panels(figure, 1, 1, 4)
    key: dict[str, object] = {}
    for (name, rows), colour in zip(levels.items(), COLOURS, strict=False):
        own = table[table.iloc[:, 0] == name] if by else table
        if len(own):
            key[_level(block, by, name) or "model"] = band(axes, times, own, colour)
            seen = observed_survival(axes, block, rows, colour if by else DATA)
    axes.set(xlabel=label(form.response_name(block)), ylabel="survival", xlim=(0, None), ylim=(0, 1.02))
    title(figure, f"Model survival with {100 * prob:g}% interval, over the observed steps")
    legend(figure, key | {name: axes.plot([], [], color=DATA, lw=1)[0] for name in seen})


def column_of(block: Block, given: str) -> str:
    """By the spec's name for it or the file's."""
    known = {form.heading(block, name): name for name in block.rows.frame} | {name: name for name in block.rows.frame}
    if given not in known:
        raise SpecError(f"the model uses no column {given}.{suggest(given, known)}")
    return known[given]


def _number(block: Block, given: str | None) -> str:
    if given is None:
        raise SpecError("the model has no numeric predictor for this curve to run along. Try the forest or check plot.")
    if block.rows.frame[name := column_of(block, given)].dtype != float or name in form.response_columns(block):
        raise SpecError(f"x is {given}, which is not a numeric predictor. Choose one, and give a category as by.")
    return name


def levels_of(block: Block, by: str | None) -> dict[str, np.ndarray]:
    if by is None:
        return {"": np.ones(len(block.rows), bool)}
    column = block.rows.frame[by]
    if len(levels := column.drop_duplicates().sort_values().tolist()) > len(COLOURS):
        raise SpecError(f"{by} has {len(levels):,} values, and a plot has room for {len(COLOURS)}. Choose another by.")
    return {as_text(level): (column == level).to_numpy() for level in levels}


def _level(block: Block, by: str | None, name: str) -> str:
    return f"{form.heading(block, by)} = {name}" if by else ""


def _members(members: pd.Series, ids: Iterable[object] | None, level: str) -> list[str]:
    counts = members.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if ids is None:
        counts = counts[counts > 1]
        return list(counts.index[np.unique(np.linspace(0, len(counts) - 1, _GROUPS_BY_DEFAULT).astype(int))])
    chosen = [as_text(x) for x in (ids if pd.api.types.is_list_like(ids) else [ids])]
    require_at_most(chosen, _MOST_GROUPS, "groups")
    if unknown := [name for name in chosen or ["(none given)"] if name not in counts]:
        raise SpecError(f"the fit has no {level} {unknown[0]}.{suggest(unknown[0], counts.index)}")
    return chosen


def _predict(fit: Fit, block: Block, rows: Rows | None, what: str, prob: float, **options: Any) -> pd.DataFrame:
    """A count of successes becomes a share of its trials."""
    options = {"prob": prob, "draws": _DRAWS, "response": block.observed.name or None} | options
    table = prediction.predict(fit, rows, what=what, **options)
    if trials := block.observed.response.trials:
        table[["median", "lower", "upper"]] /= prediction.predict(fit, rows, what=trials, **options)[["median"]].values
    return table


def band(axes: Axes, x: Any, table: pd.DataFrame, colour: str) -> object:
    shade = axes.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.28, lw=0, zorder=3)
    return shade, axes.plot(x, table["median"], color=colour, lw=1.6, zorder=3)[0]


def _observations(axes: Axes, block: Block, rows: np.ndarray, x: str, colour: str, crowd: bool) -> dict[str, object]:
    """In a `crowd` points are faint, and a response with few values is averaged, as its points would overlap."""
    outcome, family, along = block.outcome, block.observed.family, block.rows.frame[x].to_numpy()
    weights, y = outcome.counts, outcome.values
    if "trials" in block.density.args:
        trials = block.density.space.value(block.density.args["trials"], block.level)
        y, weights = y / np.maximum(trials, 1), weights * trials
    rows = rows & (weights > 0)
    if crowd and outcome.exact.all() and (family.support == "binary" or form.categories(block)) and rows.any():
        edges = np.quantile(along[rows], np.linspace(0, 1, int(np.clip(rows.sum() // 15, 2, 10)) + 1)[1:-1])
        bins = np.digitize(along, edges, right=True)
        parts = [rows & (bins == i) for i in np.unique(bins[rows])]
        means = [[np.average(values[part], weights=weights[part]) for part in parts] for values in (along, y)]
        return {"observed mean, in sets of rows": axes.plot(*means, "o", ms=5, color=colour, zorder=4)[0]}
    style: dict[str, Any] = {"ls": "", "color": colour, "mew": 0, "ms": 4, "zorder": 2 if crowd else 4}
    if crowd:
        style |= {"alpha": float(np.clip(9 / np.sqrt(len(rows)), 0.12, 0.7)), "rasterized": len(rows) > 2000}
    above = np.isinf(outcome.upper)
    kinds = {
        "observed": ("o", outcome.exact),
        "above this": ("^", above),
        "at most this": ("v", ~outcome.exact & ~above),
    }
    return {
        name: axes.plot(along[rows & which], y[rows & which], marker=marker, **style)[0]
        for name, (marker, which) in kinds.items()
        if which.any()
    }


def _knot(axes: Axes, fit: Fit, name: str, prob: float) -> dict[str, object]:
    if name not in fit:
        fixed = float(fit.model.space.value(fit.model.scope.name(name, None))[0])
        return {f"knot {name}, fixed at {fixed:.4g}": axes.axvline(fixed, color=DATA, ls="--", lw=1)}
    if fit.labels(name):
        return {}
    low, middle, high = np.quantile(fit[name], [(1 - prob) / 2, 0.5, (1 + prob) / 2])
    marks = axes.axvspan(low, high, color=COLOURS[4], alpha=0.2, lw=0), axes.axvline(middle, color=DATA, ls="--", lw=1)
    return {f"knot {name}: {middle:.4g} ({low:.4g} to {high:.4g})": marks}


def _name_axes(axes: Axes, block: Block, x: str) -> None:
    trials = block.observed.response.trials
    up = form.response_name(block) + (f" / {form.heading(block, trials)}" if trials else "")
    axes.set(xlabel=label(form.heading(block, x), 100), ylabel=label(up, 40))
    if named := form.categories(block):
        axes.set_yticks(list(named), [label(name, 14, 1) for name in named.values()])


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
