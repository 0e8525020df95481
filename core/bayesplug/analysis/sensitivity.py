"""Prior sensitivity by power scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2024), through ArviZ."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.analysis.expressions import Draws, Expressions, listed, marked
from bayesplug.backend import Term
from bayesplug.errors import SpecError
from bayesplug.graph.node import ZERO, total

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

THRESHOLD = 0.05


def sensitivity(fit: Fit, names: Expressions | None = None) -> pd.DataFrame:
    """How far each quantity's posterior moves when the priors, or the likelihood, are raised to a power near 1.

    `names` are names or expressions; by default, all that have a single value. Only the population parameters' priors
    are scaled: the distribution of the group effects is part of the model. Above 0.05 counts as sensitive.
    """
    if fit.description.prior_only:
        raise SpecError("these draws are from the prior alone, so there is no likelihood to weigh it against.")
    draws, values = Draws(fit), {}
    model = draws.model
    for text in [q.name for q in model.quantities if q.node.level is None] if names is None else listed(names):
        members = draws.members(text, draws.node(text))
        for label, found in zip(members, draws.of(list(members.values())), strict=True):
            values[f"{text}[{label}]" if label else text] = found[..., 0]
    stacked = np.stack(list(values.values()), axis=-1)
    prior = _shift(stacked, _summed(draws, (term for each in model.sampled for term in each.prior.terms)))
    likelihood = _shift(stacked, _summed(draws, (term for block in model.blocks for term in block.quick_terms)))
    diagnosis = np.select(
        [np.isnan(prior), prior < THRESHOLD, likelihood < THRESHOLD],
        ["not finite", "insensitive to the priors", "strong prior or weak likelihood"],
        "possible prior-data conflict",
    )
    table = {"name": list(values), "prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}
    return marked(fit, pd.DataFrame(table))


def _summed(draws: Draws, terms: Iterable[Term]) -> np.ndarray:
    return draws.of([sum((total(term.value) for term in terms), ZERO)])[0][..., 0]


def _shift(values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """For each of (chains, draws, quantities), the derivative of the cumulative Jensen-Shannon distance with respect
    to log2 of the power of one part of the density."""
    import xarray
    from arviz_stats import psense

    finite = np.isfinite(values).all(axis=(0, 1))
    shift = np.where(finite, 0.0, np.nan)
    # A power of a flat density changes nothing, and nothing moves a constant.
    moving = finite & (values != values[:1, :1]).any(axis=(0, 1)) & (np.ptp(log_density) > 1e-9)
    if moving.any():
        groups = {
            "posterior": xarray.Dataset({"value": (("chain", "draw", "quantity"), values[..., moving])}),
            "log_prior": xarray.Dataset({"scaled": (("chain", "draw"), log_density)}),
        }
        tree = xarray.DataTree.from_dict(groups)
        with warnings.catch_warnings():
            # ArviZ's own use of xarray, which a user can do nothing about.
            warnings.filterwarnings("ignore", "DataTree.ds is deprecated")
            shift[moving] = psense(tree, group="prior", sample_dims=["chain", "draw"])["value"].to_numpy()
    return shift
