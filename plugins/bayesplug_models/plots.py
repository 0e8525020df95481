"""Plots that belong to one model. NumPy is imported on use, since plugins are loaded even to be listed."""

from typing import Any

from bayesplug_models.accrual_options import Options

_MODEL, _DATA, _PLAN, _FINISH = "#0072b2", "#1f2328", "#8c959f", "#d55e00"


def forecast(fit: Any, figure: Any, prob: float = 0.95) -> None:
    """The number enrolled in time to come, against the plan, and when the target will be reached."""
    import numpy as np

    options, rows = Options.model_validate(fit.resolved.spec.options), fit.tables[""].frame
    now, enrolled, levels = options.now, rows["enrolled"].sum(), [(1 - prob) / 2, 0.5, (1 + prob) / 2]
    first, finish, last = np.quantile(fit["total_duration"], levels)
    ahead = np.linspace(0, 1.05 * max(min(last, 4 * finish), options.planned_duration) - now, 200)
    if options.sites:
        rates = fit["site_rate"].reshape(-1, len(rows))
        waits = rows.set_index("site")["wait"][fit.labels("site_rate")].to_numpy()
    else:
        rates, waits = fit["rate"].reshape(-1, 1), np.zeros(1)
    expected = rates @ np.maximum(ahead - waits[:, None], 0)
    arrivals = np.random.default_rng(fit.seed).poisson(np.diff(expected, prepend=0)).cumsum(axis=1)
    low, middle, high = np.quantile(np.minimum(enrolled + arrivals, options.target), levels, axis=0)

    figure.set_size_inches(9, 4.6)
    axes = figure.subplots()
    axes.plot(now + ahead, middle, color=_MODEL, label="forecast, median")
    axes.fill_between(now + ahead, low, high, color=_MODEL, alpha=0.25, lw=0, label=f"{100 * prob:g}% interval")
    axes.plot([0, options.planned_duration], [0, options.target], "--", color=_PLAN, label="plan, at an even pace")
    axes.plot(now, enrolled, "o", color=_DATA, clip_on=False, label=f"{enrolled:,.0f} enrolled so far")
    reached = f"{options.target:,} reached at {finish:,.1f} ({first:,.1f} to {last:,.1f})"
    spread = [[finish - first], [last - finish]]
    axes.errorbar(finish, options.target, xerr=spread, fmt="D", color=_FINISH, capsize=3, label=reached)
    axes.set(xlim=(0, now + ahead[-1]), ylim=(0, 1.06 * options.target), ylabel="patients enrolled")
    axes.set_xlabel(f"{options.time_unit or 'time'} since {options.start or 'opening'}")
    figure.suptitle("Accrual forecast")
    figure.legend(loc="outside lower center", ncols=3)
