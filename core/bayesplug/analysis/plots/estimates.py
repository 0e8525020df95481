"""What was estimated: intervals side by side, and each posterior against its prior."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesplug.analysis.plots.canvas import COLOURS, FAINT, MODEL, WIDTH, label, legend, panels, require_at_most, title
from bayesplug.analysis.plots.chains import named
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, leaves
from bayesplug.model.model import Parameter
from bayesplug.model.prior_draws import population_at
from bayesplug.model.readout import evaluate
from bayesplug.results.fit import Fit, Names

_MOST_LABELLED, _MOST_PANELS, _PANELS_BY_DEFAULT, _PRIOR_DRAWS, _SAME_SCALE = 80, 60, 32, 2000, 12


def forest(fit: Fit, figure: Figure, names: Names = None, prob: float = 0.95) -> None:
    """Medians, with 50% and wider intervals. Quantities of very different sizes get separate axes."""
    levels = [(1 - prob) / 2, 0.25, 0.5, 0.75, (1 + prob) / 2]
    ends = {name: np.quantile(x, levels, method="inverted_cdf") for name, x in named(fit, names).items()}
    scales = _by_scale(ends)
    texts = {name: label(name, 44, 2) for name in ends}
    line = 0.36 if any("\n" in text for text in texts.values()) else 0.24
    heights = [line * (len(scale) + 0.6) if len(scale) <= _MOST_LABELLED else 5 for scale in scales]
    figure.set_size_inches(WIDTH, sum(heights) + 0.35 * len(scales) + 1.1)
    for axes, scale in zip(
        figure.subplots(len(scales), squeeze=False, height_ratios=heights).flat, scales, strict=True
    ):
        if crowded := len(scale) > _MOST_LABELLED:
            scale.sort(key=lambda name: ends[name][2])
            axes.set(yticks=[], ylabel=label(f"{len(scale):,} values, such as {scale[0]}, in order"))
        else:
            axes.set_yticks(range(len(scale)), [texts[name] for name in scale])
        key = _intervals(axes, np.array([ends[name] for name in scale]), 0.3 if crowded else 1)
    axes.set_xlabel("value")
    title(figure, "Prior intervals" if fit.description.prior_only else "Posterior intervals")
    legend(figure, dict(zip(["median", "50% interval", f"{100 * prob:g}% interval"], key, strict=True)))


def _by_scale(ends: dict[str, np.ndarray]) -> list[list[str]]:
    """The levels of one term stay together."""
    sizes: dict[str, float] = {}
    for name, x in ends.items():
        sizes[name.partition("[")[0]] = max(sizes.get(name.partition("[")[0], 0), np.abs(x).max())
    least, scale_of = -1.0, {}
    for term in sorted(sizes, key=sizes.__getitem__):
        least = scale_of[term] = sizes[term] if sizes[term] > _SAME_SCALE * least else least
    scales: dict[float, list[str]] = {}
    for name in ends:
        scales.setdefault(scale_of[name.partition("[")[0]], []).append(name)
    return list(scales.values())


def _intervals(axes: Axes, ends: np.ndarray, weight: float) -> list[object]:
    places = np.arange(len(ends))
    wide = axes.hlines(places, ends[:, 0], ends[:, 4], color=MODEL, lw=1.2 * weight)
    narrow = axes.hlines(places, ends[:, 1], ends[:, 3], color=MODEL, lw=3.5 * weight)
    (median,) = axes.plot(ends[:, 2], places, "o", ms=5 * weight, color=MODEL, mfc="white")
    if ends.min() < 0 < ends.max():
        axes.axvline(0, color=FAINT, lw=0.8, zorder=0)
    axes.set_ylim(len(ends) - 0.2, -0.8)
    axes.grid(axis="x", lw=0.3)
    return [median, narrow, wide]


def prior(fit: Fit, figure: Figure, names: Names = None) -> None:
    """Each posterior against its prior, both as densities, in a window around the posterior."""
    draws, priors, which = named(fit, names), prior_draws(fit), ""
    if unknown := [name for name in draws if name not in priors]:
        raise SpecError(f"{unknown[0]} is not a population parameter, so it has no prior of its own. Leave it out.")
    if not names and len(draws) > _PANELS_BY_DEFAULT:
        which = f": the first {_PANELS_BY_DEFAULT} of {len(draws)} parameters"
        draws = dict(list(draws.items())[:_PANELS_BY_DEFAULT])
    require_at_most(list(draws), _MOST_PANELS, "quantities")
    key: dict[str, object] = {}
    for axes, (name, x) in zip(panels(figure, len(draws), 4, 1.5), draws.items(), strict=True):
        low, high = np.quantile(x, [0.002, 0.998])
        edges = np.linspace(low, high, 31)
        key["posterior"] = axes.stairs(_density(x, edges), edges, fill=True, color=MODEL, alpha=0.6)
        if (before := priors[name]) is not None:
            least, most = np.quantile(before, [0.002, 0.998])
            reach = 1.5 * (high - low)
            edges = np.linspace(np.clip(least, low - reach, low), np.clip(most, high, high + reach), 31)
            (key["prior"],) = axes.plot((edges[1:] + edges[:-1]) / 2, _density(before, edges), color=COLOURS[1])
        axes.set(xlabel=label(name, 26) + "\n(improper prior)" * (before is None), yticks=[])
        axes.locator_params("x", nbins=3)
    figure.supylabel("density")
    title(figure, f"Posterior against prior{which}")
    legend(figure, key)


def prior_draws(fit: Fit) -> dict[str, np.ndarray | None]:
    """Stratified draws of each population parameter. One whose prior is flat, or hangs on a flat one, has none."""
    model, rng = fit.model, np.random.default_rng(0)

    def shares(parameter: Parameter) -> np.ndarray:
        size = model.space.sizes[parameter.node.level] if parameter.node.level else 1
        return (rng.permuted(np.tile(np.arange(_PRIOR_DRAWS)[:, None], size), axis=0) + 0.5) / _PRIOR_DRAWS

    improper: set[Node] = set()
    for parameter in model.sampled:
        density, bounded = parameter.prior.density, parameter.prior.lower and parameter.prior.upper
        if improper & set(leaves(list(density.args.values()), "parameter")) if density else not bounded:
            improper.add(parameter.node)
    quantities = [quantity for quantity in model.quantities if quantity.kind == "parameter"]
    values = evaluate(model, [quantity.node for quantity in quantities], population_at(model, shares), rng)
    return {
        quantity.name: None if improper & set(leaves([quantity.node], "parameter")) else x.ravel()
        for quantity, x in zip(quantities, values, strict=True)
    }


def _density(draws: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """From the interpolated distribution function, which stays smooth where a wide prior has few draws."""
    below = np.interp(edges, np.sort(draws, axis=None), (np.arange(draws.size) + 0.5) / draws.size)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.diff(below) / np.diff(edges))
