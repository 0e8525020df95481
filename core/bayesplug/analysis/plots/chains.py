"""How the sampler moved: traces, ranks and pairs."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesplug.analysis.plots.canvas import (
    ALARM,
    COLOURS,
    FAINT,
    MODEL,
    WIDTH,
    label,
    legend,
    panels,
    require_at_most,
    title,
)
from bayesplug.errors import SpecError
from bayesplug.results.fit import Fit, Names

_BY_DEFAULT, _MOST, _PAIRS_BY_DEFAULT, _MOST_PAIRS, _BINS = 12, 60, 5, 8, 20


def parameters(fit: Fit) -> list[str]:
    return [name for name, kind in fit.record.kinds.items() if kind == "parameter"]


def named(fit: Fit, names: Names) -> dict[str, np.ndarray]:
    """Draws of the scalars that `names` stands for. With no names, of the population parameters."""
    keys = [names] if isinstance(names, str) else list(names or ())
    found = dict(pair for key in keys for pair in fit.scalars(key)) or {name: fit[name] for name in parameters(fit)}
    if not found:
        raise SpecError("the fit has no population parameters. Name the quantities to plot.")
    return found


def _slowest(fit: Fit, names: Names) -> tuple[dict[str, np.ndarray], str]:
    """Of many parameters, those with the fewest effective draws, and words that say so."""
    draws = named(fit, names)
    if names or len(draws) <= _BY_DEFAULT:
        require_at_most(list(draws), _MOST, "quantities")
        return draws, ""
    worst = fit.summary(list(draws))["ess_bulk"].fillna(0).nsmallest(_BY_DEFAULT).index
    return {n: x for n, x in draws.items() if n in worst}, f": the {_BY_DEFAULT} slowest of {len(draws)} parameters"


def _panels(figure: Figure, names: Collection[str]) -> list[Axes]:
    lines = max(label(name, 32).count("\n") for name in names)
    return panels(figure, len(names), 2 if len(names) == 4 else 3, 1.55 + 0.2 * lines)


def _divergent(fit: Fit, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(fit.groups["sample_stats"].values.get("diverging", False), shape).astype(bool)


def _chain_key(lines: Sequence[object]) -> dict[str, object]:
    return {f"chain {i + 1}": line for i, line in enumerate(lines)} if len(lines) <= len(COLOURS) else {}


def trace(fit: Fit, figure: Figure, names: Names = None) -> None:
    """Each chain's draws in order. They should look alike, with no drift."""
    draws, which = _slowest(fit, names)
    key: dict[str, object] = {}
    for axes, (name, x) in zip(_panels(figure, draws), draws.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        key |= _chain_key(axes.plot(np.arange(1, x.shape[1] + 1), x.T, lw=0.4, alpha=0.7))
        if len(at := np.nonzero(_divergent(fit, x.shape))[1]):
            key["divergence"] = axes.plot(at + 1, 0 * at, "|", color=ALARM, transform=axes.get_xaxis_transform())[0]
        axes.set(title=label(name, 32), xlabel="draw")
        axes.locator_params(nbins=4)
    title(figure, f"Traces{which}")
    if key:
        legend(figure, key, 7)
        for line in figure.legends[-1].get_lines():
            line.set_linewidth(2)


def rank(fit: Fit, figure: Figure, names: Names = None) -> None:
    """Each chain's share of the ranks of all draws. The lines should be level."""
    draws, which = _slowest(fit, names)
    key: dict[str, object] = {}
    for axes, (name, x) in zip(_panels(figure, draws), draws.items(), strict=True):
        # Ties are broken at random, or else a count would seem to favour the first chain.
        order = np.lexsort([np.random.default_rng(0).random(x.size), x.ravel()])
        bins = (np.argsort(order) * _BINS // x.size).reshape(x.shape)
        counts = np.array([np.bincount(chain, minlength=_BINS) for chain in bins])
        axes.set_prop_cycle(color=COLOURS)
        key |= _chain_key(axes.plot((np.arange(_BINS) + 0.5) * 100 / _BINS, counts.T, drawstyle="steps-mid", lw=1))
        key["expected"] = axes.axhline(x.shape[1] / _BINS, color=FAINT, ls="--", lw=1)
        axes.set(title=label(name, 32), xlabel="rank (%)", ylabel="draws", ylim=(0, None))
        axes.locator_params(nbins=4)
    title(figure, f"Ranks of each chain's draws{which}")
    legend(figure, key, 7)


def pairs(fit: Fit, figure: Figure, names: Names = None) -> None:
    """Draws of each quantity against each other, with any divergences marked."""
    draws, which = named(fit, names), ""
    if not names and len(draws) > _PAIRS_BY_DEFAULT:
        with np.errstate(all="ignore"):
            correlation = np.corrcoef([x.ravel() for x in draws.values()])
        strongest = np.nan_to_num(np.abs(correlation - np.eye(len(draws)))).max(axis=0)
        kept, which = np.argsort(-strongest)[:_PAIRS_BY_DEFAULT], f" of the {_PAIRS_BY_DEFAULT} most correlated"
        draws = {name: x for i, (name, x) in enumerate(draws.items()) if i in kept}
    require_at_most(list(draws), _MOST_PAIRS, "quantities")
    if (size := len(draws) - 1) < 1:
        raise SpecError("pairs needs two quantities or more. Name another.")
    figure.set_size_inches(WIDTH, min(WIDTH, 3 + 1.2 * size))
    grid, items = figure.add_gridspec(size, size), list(draws.items())
    for row, column in zip(*np.tril_indices(size), strict=True):
        axes, (across, x), (up, y) = figure.add_subplot(grid[int(row), int(column)]), items[column], items[row + 1]
        step, divergent = max(1, x.size // 4000), _divergent(fit, x.shape)
        axes.plot(x.ravel()[::step], y.ravel()[::step], ".", ms=2, mew=0, alpha=0.4, color=MODEL, rasterized=True)
        marks = axes.plot(x[divergent], y[divergent], "x", ms=4, color=ALARM)
        axes.set(xlabel=label(across, 80 // size), ylabel=label(up, 72 // size))
        axes.locator_params(nbins=3)
        axes.label_outer()
    title(figure, f"Pairs{which}")
    if fit.divergences:
        legend(figure, {"divergence": marks[0]})
