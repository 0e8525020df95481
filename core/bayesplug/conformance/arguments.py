"""The arguments and the values of y at which a family is tested, chosen from its supports alone."""

import numpy as np

from bayesplug.model.distribution import Distribution
from bayesplug.spec.family import Family

# Shapes below and above 1, and values that rise or fall along the parameters, for families that need an order.
# None of the first two is near 0, where a beta has mass closer to 1 than a float can tell.
_POSITIVE = [(1.7, 2.9, 0.8, 1.2), (0.6, 0.75, 2.4, 3.1), (6.5, 11.0, 4.2, 0.7), (3.3, 1.4, 0.45, 0.2)]
_VALUES = {
    "real": [(0.4, 1.9, 2.6, 3.8), (-1.3, 0.2, -2.2, 0.9), (-3.0, -0.7, 0.6, 1.5), (2.1, 0.3, -0.8, -1.6)],
    "positive": _POSITIVE,
    "nonnegative": _POSITIVE,
    "unit": [(0.3, 0.45, 0.6, 0.8), (0.85, 0.1, 0.5, 0.2), (0.02, 0.7, 0.25, 0.9), (0.6, 0.35, 0.2, 0.05)],
    "count": [(12, 3, 5, 2), (1, 7, 2, 4), (60, 2, 9, 3), (5, 4, 3, 1)],
    "binary": [(1, 0, 1, 0), (0, 1, 0, 1), (1, 1, 0, 0), (0, 0, 1, 1)],
}
_SHARES = np.array([0.45, 0.1, 0.8, 1e-3, 1 - 1e-3, 1e-9, 1 - 1e-9])
_LEAST_LOG_DENSITY = -3000


def trial_distributions(family: Family) -> Distribution | None:
    """The family with a row of arguments for each trial. Rows at which it has no finite density are left out."""
    if family.cuts and not family.cuts.labels:
        family = family.cut(family.cuts.places)
    supports = {name: family.parameters.get(name, "count") for name in family.arguments}
    args = {name: np.array(_VALUES[support], float)[:, [i % 4]] for i, (name, support) in enumerate(supports.items())}
    if family.cuts and family.cuts.ordered:
        for elements in map(family.cuts.elements, family.cuts.parameters):
            args |= dict(zip(elements, np.sort([args[name] for name in elements], axis=0), strict=True))
    with np.errstate(all="ignore"):
        whole = Distribution(family, args)
        holds = np.isfinite(whole.log_density(whole.quantile(_SHARES[None, :3]))).all(axis=1)
    return Distribution(family, {name: value[holds] for name, value in args.items()}) if holds.any() else None


def trial_points(distribution: Distribution) -> np.ndarray:
    """For each trial a row of y: first the middle, then further into each tail, to where the density underflows."""
    with np.errstate(all="ignore"):
        y = distribution.quantile(_SHARES[None])
        middle, low, high = y[:, [0]], y[:, [-2]], y[:, [-1]]
        (least, most), far = distribution.limits, np.array([2.5, 7, 45])
        below = np.where(np.isfinite(least), least + (low - least) * np.exp(-far), middle + (low - middle) * far)
        y = np.hstack([y, below, middle + (high - middle) * far])
        if distribution.family.values.discrete:
            y = np.floor(y)
            inside = np.ones(y.shape, bool)
        else:
            # Close to an end other than 0, a float can't tell how close it is.
            inside = ~(np.isclose(y, least, rtol=1e-5, atol=0) | np.isclose(y, most, rtol=1e-5, atol=0))
        logs = distribution.log_density(y)
    return np.where(inside & np.isfinite(logs) & (logs > _LEAST_LOG_DENSITY), y, middle)


def is_resolved(family: Family, kind: str, logs: np.ndarray) -> np.ndarray:
    """A tail that a family leaves to be found as 1 minus the other is accurate only while it isn't small."""
    is_given = kind == "log_density" or family.log_hazard or getattr(family, kind)
    return np.isfinite(logs) & (logs > (_LEAST_LOG_DENSITY if is_given else np.log(1e-5)))
