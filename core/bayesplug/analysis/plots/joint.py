"""Plots for a joint model: the hazard ratio over time, and patients' dynamic predictions."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from bayesplug.analysis.dynamic import SURVIVAL
from bayesplug.analysis.dynamic import dynamic as predicted
from bayesplug.analysis.dynamic_patients import Joint
from bayesplug.analysis.plots import curves, form
from bayesplug.analysis.plots.canvas import COLOURS, DATA, MODEL, label, legend, panels, require_at_most, title
from bayesplug.analysis.survival import survival
from bayesplug.errors import SpecError
from bayesplug.model.matching import ids_of
from bayesplug.results.fit import Fit

_DRAWS, _TIMES, _PATIENTS, _MOST_PATIENTS = 500, 30, 6, 24


def hazard_ratio(
    fit: Fit, figure: Figure, by: str | None = None, response: str | None = None, prob: float = 0.95
) -> None:
    """The ratio of the hazards of the whole trial under each level, which changes as the frailer patients leave."""
    block = fit.model.block(response, timed=True)
    if (by := curves.column_of(block, by) if by else form.splitter(fit.model, block)) is None:
        raise SpecError("the model has no column with a few levels to compare. Name one as by.")
    curves.levels_of(block, by)
    times = np.linspace(0, block.outcome.values.max(), _TIMES + 1)[1:]
    table = survival(fit, what="hazard_ratio", times=times.tolist(), by=by, prob=prob, draws=_DRAWS, response=response)
    (axes,) = panels(figure, 1, 1, 3.6)
    key = {
        f"{form.heading(block, by)} = {level}": curves.band(axes, times, own, colour)
        for (level, own), colour in zip(table.groupby(table.columns[0], observed=True), COLOURS, strict=False)
    }
    axes.axhline(1, color=DATA, ls="--", lw=1)
    axes.set(xlabel=label(form.response_name(block)), ylabel="hazard ratio", yscale="log", xlim=(0, None))
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(MaxNLocator(6) if high < 5 * low else LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    title(figure, f"Hazard ratio against {table['reference'].iloc[0]}, with {100 * prob:g}% interval")
    legend(figure, key)


def dynamic(
    fit: Fit,
    figure: Figure,
    ids: Iterable[object] | None = None,
    landmark: float | None = None,
    response: str | None = None,
    prob: float = 0.95,
) -> None:
    """Single patients' measurements and survival, as predicted at a landmark, against what then happened."""
    joint = Joint.of(fit.model, response)
    outcome, everyone, level = joint.block.outcome, ids_of(joint.block.rows, joint.key), joint.factor.level
    name, column = next(iter(joint.clocks.items()))
    measured, owners = joint.blocks[name], ids_of(joint.blocks[name].rows, joint.key)
    if ids is None:
        landmark = float(f"{np.quantile(outcome.values, 0.25):.2g}") if landmark is None else landmark
        ranked = np.argsort(outcome.lower)
        followed = everyone[ranked][(outcome.lower[ranked] > landmark) & np.isin(everyone[ranked], owners)]
        ids = followed[np.linspace(0, len(followed) - 1, _PATIENTS).astype(int)] if len(followed) else None
    chosen = None if ids is None else [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
    require_at_most(chosen or [], _MOST_PATIENTS, "patients")
    times = np.linspace(0, joint.scale, 2 * _TIMES).tolist()
    options = {"prob": prob, "draws": _DRAWS, "response": response}
    table = predicted(fit, landmark=landmark, times=times, ids=chosen, what=[name, SURVIVAL], **options)  # type: ignore[arg-type]
    key: dict[str, object] = {}
    for axes, (member, own) in zip(
        panels(figure, table[level].nunique(), 3, 2.2), table.groupby(level, sort=False), strict=True
    ):
        at, rows, end = own["landmark"].iloc[0], owners == member, np.flatnonzero(everyone == member)[0]
        when, sizes = measured.rows.frame[column].to_numpy()[rows], measured.outcome.values[rows]
        key[label(form.response_name(measured), 24, 1)] = curves.band(axes, times, own[own["quantity"] == name], MODEL)
        key["used"] = axes.plot(when[when <= at], sizes[when <= at], "o", ms=4, color=DATA, zorder=4)[0]
        key["not used"] = axes.plot(when[when > at], sizes[when > at], "o", ms=4, color=DATA, mfc="none", zorder=4)[0]
        key["landmark"] = axes.axvline(at, color=DATA, ls="--", lw=1)
        axes.set_ylim(min(0, 1.5 * sizes.min()), max(2.5 * sizes.max(), sizes.max() + np.ptp(sizes)) or None)
        ahead, twin = own[(own["quantity"] == SURVIVAL) & (own["time"] >= at - times[1])], axes.twinx()
        key["survival, right axis"] = curves.band(
            twin, ahead["time"].clip(lower=at), ahead.assign(median=ahead["mean"]), COLOURS[1]
        )
        what, marker = ("event", "X") if np.isfinite(outcome.upper[end]) else ("censored", ">")
        key[what] = twin.plot(outcome.values[end], 0.04, marker, color=DATA)[0]
        twin.set(ylim=(0, 1.03), yticks=[0, 0.5, 1])
        twin.grid(False)
        axes.set_title(label(f"{level} {member}", 24, 2))
        axes.set_xlabel(label(form.heading(measured, column), 24, 2))
    title(figure, f"Predictions from the landmark, with {100 * prob:g}% intervals")
    legend(figure, key)
