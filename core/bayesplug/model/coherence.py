"""Checking that the parts of a family that a spec writes out describe one distribution."""

from collections.abc import Iterator

import numpy as np

from bayesplug.errors import SpecError
from bayesplug.model.distribution import Distribution
from bayesplug.spec.family import Family

_TRIAL_VALUES = {"real": 0.4, "positive": 1.3, "nonnegative": 1.3, "unit": 0.3, "count": 3, "binary": 1}
_SHARES = np.array([[0.2], [0.5], [0.8]])
_TOLERANCE = 1e-4


def check_family(family: Family) -> None:
    """A family may hold only for some values of its parameters, so it is refused if it fails at all that are tried."""
    args = {"trials": np.array(7.0)} if "trials" in family.arguments else {}
    for i, (name, support) in enumerate(family.parameters.items()):
        spacing = np.array([1 + 0.23 * i, 2.1 / (1 + 0.31 * i), 0.83 + 1.1 * i / (1 + i)])
        args[name] = _TRIAL_VALUES[support] * (np.ones(3) if support in ("count", "binary") else spacing)
    with np.errstate(all="ignore"):
        for fault, found, expected in _comparisons(Distribution(family, args)):
            found, expected = (np.atleast_2d(x) for x in np.broadcast_arrays(found, expected))
            tried = np.flatnonzero((np.isfinite(found) & np.isfinite(expected)).all(axis=0))
            gaps = np.abs(found - expected) / np.maximum(np.abs(expected), 1)
            if tried.size and (gaps[:, tried].max(axis=0) > _TOLERANCE).all():
                place = gaps[:, tried[0]].argmax(), tried[0]
                at = ", ".join(f"{name} = {np.broadcast_to(x, 3)[tried[0]]:.3g}" for name, x in args.items())
                raise SpecError(
                    f"{fault}: it gives {found[place]:.5g} in place of {expected[place]:.5g}{at and f', at {at}'}. "
                    "Check its constants and its support."
                )


def _comparisons(whole: Distribution) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """What would be at fault, what the family says, and what its density says."""
    family = whole.family
    # A hazard may leave a share that never has the event, so its density need not integrate to 1.
    if family.log_hazard is None:
        total = np.exp(whole.log_integral(-np.inf, np.inf))
        yield f"the density of {family.name} doesn't integrate to 1", total, np.ones(1)
    y = whole.quantile(_SHARES)
    below = np.exp(whole.log_integral(-np.inf, y))
    if family.log_hazard:
        fault = f"the cumulative_hazard of {family.name} is not the integral of its hazard"
        yield fault, -whole.log_survival(y), -np.log1p(-below)
    if family.log_cdf:
        yield f"the log_cdf of {family.name} doesn't match its density", np.exp(whole.log_cdf(y)), below
    if family.log_survival:
        yield f"the log_survival of {family.name} doesn't match its density", np.exp(whole.log_survival(y)), 1 - below
    if family.mean:
        yield f"the mean of {family.name} doesn't match its density", whole.mean(), whole.mean_by_density()
    if family.quantile and not family.values.discrete:
        yield f"the quantile of {family.name} doesn't match its density", below, _SHARES
