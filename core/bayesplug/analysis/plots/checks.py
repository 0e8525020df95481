"""The data against data simulated from the fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesplug.analysis.plots import form
from bayesplug.analysis.plots.canvas import DATA, FAINT, MODEL, label, legend, panels, title
from bayesplug.analysis.sample import Sample
from bayesplug.model.model import Block
from bayesplug.model.simulation import responses
from bayesplug.results.fit import Fit

_MOST_VALUES, _LEAST_DRAWS, _BINS = 1_000_000, 80, 24


def check(fit: Fit, figure: Figure, response: str | None = None, prob: float = 0.95) -> None:
    """The data against data simulated from the fit, for the same rows and groups."""
    block = fit.model.block(response)
    outcome, simulated, ends = block.outcome, _simulated(fit, block), [(1 - prob) / 2, (1 + prob) / 2]
    weights = outcome.counts
    if outcome.exact.all():
        binary = block.observed.family.support == "binary"
        axes = panels(figure, 1 if binary or len(block.rows) < 20 else 2, 2, 3.2)
        key = {} if binary else _frequencies(axes[0], block, simulated, weights, ends)
        if binary or len(axes) > 1:
            key = _calibration(axes[-1], block, simulated, weights, ends) | key
    else:
        key = _exceedance(panels(figure, 1, 1, 3.6)[0], block, simulated, weights, ends)
    title(figure, f"{'Prior' if fit.description.prior_only else 'Posterior'} predictive check")
    legend(figure, {name.replace("simulated", f"simulated, {100 * prob:g}% interval"): x for name, x in key.items()})


def _simulated(fit: Fit, block: Block) -> np.ndarray:
    """(draws, rows), with fewer draws where there are many rows or no formula for the quantiles."""
    most = _MOST_VALUES if block.observed.family.quantile else _MOST_VALUES // 10
    sample = Sample.of(fit, False, min(400, max(_LEAST_DRAWS, most // len(block.rows))), None)
    return responses(fit.model, block, sample.values, sample.stream("check"))


def _frequencies(
    axes: Axes, block: Block, simulated: np.ndarray, w: np.ndarray, ends: list[float]
) -> dict[str, object]:
    """Rows in each bin. The outer bins are open, so that every simulated value counts."""
    y, named, support = block.outcome.values, form.categories(block), block.observed.family.values
    low, high = np.quantile(simulated, [0.005, 0.995], method="inverted_cdf")
    span = np.ptp(y) or abs(y[0]) or 1
    low, high = np.clip(low, y.min() - span / 2, y.min()), np.clip(high, y.max(), y.max() + span / 2)
    bins = int(np.clip(np.sqrt(len(y)), 6, _BINS))
    if support.discrete:
        starts = np.array(list(named)) if named else _count_bins(np.ceil(low), np.floor(high))
        inner, edges = starts[1:], np.arange(len(starts) + 1) - 0.5
        texts = [f"{a:.0f}" if b == a + 1 else f"{a:.0f}-{b - 1:.0f}" for a, b in zip(starts, inner, strict=False)]
        texts = list(named.values()) or [*texts, f"{starts[-1]:.0f}+"]
        upright = len(texts) * max(map(len, texts)) > 36
        axes.set_xticks(range(len(texts)), [label(text, 18, 1) for text in texts], rotation=90 * upright)
    else:
        skewed = y.min() > 0 and low > 0 and y.max() - np.median(y) > 8 * (np.median(y) - y.min())
        edges = (np.geomspace if skewed else np.linspace)(low, high, bins + 1)
        inner = edges[1:-1]
        axes.set_xscale("log" if skewed else "linear")
    counts = np.array([np.bincount(np.digitize(x, inner), w, len(edges) - 1) for x in [y, *simulated]])
    least, most = np.quantile(counts[1:], ends, axis=0)
    band = axes.stairs(most, edges, baseline=least, fill=True, color=MODEL, alpha=0.35)
    (seen,) = axes.plot((edges[1:] + edges[:-1]) / 2, counts[0], "o", ms=4, color=DATA, clip_on=False)
    axes.set(xlabel=label(form.response_name(block), 50), ylabel="rows", ylim=(0, None))
    return {"observed": seen, "simulated": band}


def _count_bins(low: float, high: float) -> np.ndarray:
    """Where each bin starts. Zeros have one to themselves, since too many of them is the commonest misfit."""
    if high - low < 20:
        return np.arange(low, high + 1)
    return np.unique(np.round(np.geomspace(low + 1, high + 1, 18)) - 1) if low else np.r_[0, _count_bins(1, high)]


def _calibration(
    axes: Axes, block: Block, simulated: np.ndarray, w: np.ndarray, ends: list[float]
) -> dict[str, object]:
    """Rows are ranked by half of the simulations, and the other half show how far their means should stray."""
    expected, rest = simulated[::2].mean(axis=0), simulated[1::2]
    rows = np.flatnonzero(w > 0)
    parts = np.array_split(rows[np.argsort(expected[rows])], int(np.clip(len(rows) // 10, 1, 10)))
    table = np.vstack([block.outcome.values, rest])
    means = np.column_stack([np.average(table[:, part], axis=1, weights=w[part]) for part in parts])
    centre = means[1:].mean(axis=0)
    band = axes.vlines(centre, *np.quantile(means[1:], ends, axis=0), color=MODEL, alpha=0.35, lw=6)
    axes.plot(np.sort(centre), np.sort(centre), color=FAINT, lw=0.8, zorder=0)
    (seen,) = axes.plot(centre, means[0], "o", ms=4, color=DATA)
    name = form.response_name(block) + " (category number)" * bool(form.categories(block))
    axes.set(xlabel=label(f"predicted mean, in {len(parts)} sets of rows", 50), ylabel=label(f"mean of {name}", 36))
    return {"observed": seen, "simulated": band}


def kaplan_meier(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray, weights: np.ndarray, at: np.ndarray
) -> np.ndarray:
    """The product-limit estimate at the times `at`. A row is at risk over (entry, time]."""

    def before(values: np.ndarray, times: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        return np.r_[0, np.cumsum(weights[order])][np.searchsorted(values[order], times)]

    event = event & (weights > 0)
    times, index = np.unique(time[event], return_inverse=True)
    hazard = np.bincount(index, weights[event]) / (before(entry, times) - before(time, times))
    return np.r_[1, np.cumprod(np.maximum(1 - hazard, 0))][np.searchsorted(times, at, "right")]


def observed_survival(axes: Axes, block: Block, rows: np.ndarray, colour: str) -> dict[str, object]:
    """Kaplan-Meier under right censoring. Under any other, the least and the most that the share above can be."""
    outcome = block.outcome
    lower, upper, exact = outcome.lower[rows], outcome.upper[rows], outcome.exact[rows]
    w = outcome.counts[rows]
    at = np.unique([*lower, *upper, *[0] * block.observed.is_timed])
    at = at[np.isfinite(at)]
    if _right_censored(block):
        curve = kaplan_meier(lower, exact, outcome.floor[rows], w, at)
        return {"Kaplan-Meier": axes.step(at, curve, where="post", color=colour, lw=1)[0]}
    everyone, start = np.ones(len(w), bool), np.full(len(w), -np.inf)
    for end in (np.where(exact, lower, np.nextafter(lower, np.inf)), upper):
        (line,) = axes.step(at, kaplan_meier(end, everyone, start, w, at), where="post", color=colour, lw=1)
    return {"observed, at least and at most": line}


def _right_censored(block: Block) -> bool:
    return bool((block.outcome.exact | np.isinf(block.outcome.upper)).all())


def _exceedance(axes: Axes, block: Block, simulated: np.ndarray, w: np.ndarray, ends: list[float]) -> dict[str, object]:
    outcome, everyone = block.outcome, np.ones(len(w), bool)
    key = observed_survival(axes, block, everyone, DATA)
    at = np.linspace(axes.dataLim.x0, axes.dataLim.x1, 200)
    entry = outcome.floor if _right_censored(block) else np.full(len(w), -np.inf)
    curves = [kaplan_meier(y, everyone, entry, w, at) for y in simulated]
    band = axes.fill_between(at, *np.quantile(curves, ends, axis=0), color=MODEL, alpha=0.35, lw=0)
    axes.set(xlabel=label(form.response_name(block)), ylabel="share of rows above", ylim=(0, 1.02))
    return key | {"simulated": band}
