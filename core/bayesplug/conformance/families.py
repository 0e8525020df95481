"""A family on the evaluator: against its reference, and each of its parts against its density."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesplug.conformance.arguments import is_resolved, trial_distributions, trial_points
from bayesplug.conformance.check import Check
from bayesplug.conformance.references import reference_for, reference_values
from bayesplug.model.distribution import Distribution
from bayesplug.spec.family import Family

_EXACT, _BY_QUADRATURE = 1e-8, 1e-6
_SHARES = np.array([[1e-4, 0.05, 0.3, 0.5, 0.7, 0.95, 0.9999]])
_DRAWS = 2000
_FAR = 1e100


def check_family(family: Family) -> list[Check]:
    if (trials := trial_distributions(family)) is None:
        return [
            Check("density", f"family {family.name}", None, False, "its density is not finite at any arguments tried")
        ]
    with np.errstate(all="ignore"):
        y = trial_points(trials)
        return [*_against_reference(trials, y), *_against_density(trials, y), _draws(trials)]


def _compare(
    trials: Distribution, fact: str, found: np.ndarray, expected: np.ndarray, tolerance: float, y: np.ndarray | None
) -> Check:
    """Entries for which nothing is expected are NaN there."""
    found, expected = np.broadcast_arrays(*np.atleast_2d(found, expected))
    tried = ~np.isnan(expected)
    wrong = tried & ~np.isclose(found, expected, rtol=tolerance, atol=tolerance)
    detail = f"within {tolerance:g} at {tried.sum()} points"
    if wrong.any():
        given = trials.args | ({} if y is None else {"y": y})
        at = ", ".join(f"{name} = {np.broadcast_to(x, wrong.shape)[wrong][0]:.6g}" for name, x in given.items())
        detail = f"it gives {found[wrong][0]:.10g} in place of {expected[wrong][0]:.10g}, at {at}"
    return Check("density", f"family {trials.family.name}: {fact}", None, not wrong.any(), detail)


def _against_reference(trials: Distribution, y: np.ndarray) -> Iterator[Check]:
    if (reference := reference_for(trials.family.name, trials.family.cuts)) is None:
        return
    for kind in ("log_density", "log_survival", "log_cdf"):
        ours, theirs = getattr(trials, kind)(y), reference_values(reference, kind, y, trials.args)
        tolerance = _EXACT if kind == "log_density" or trials.family.has_tails else _BY_QUADRATURE
        if kind != "log_density":
            # SciPy takes some tails as 1 minus the other, which leaves an absolute error in the probability.
            rounded = np.abs(np.exp(ours) - np.exp(theirs)) < 1e-15
            theirs = np.where(rounded & ~np.isclose(ours, theirs, rtol=tolerance, atol=tolerance), np.nan, theirs)
        if kind == "log_density" or not np.isnan(theirs).all():
            yield _compare(trials, f"{kind} matches the reference", ours, theirs, tolerance, y)


def _against_density(trials: Distribution, y: np.ndarray) -> Iterator[Check]:
    family = trials.family
    # A hazard may leave a share that never has the event.
    never = np.nan_to_num(trials.log_survival([[1e300]]), nan=-np.inf) if family.log_hazard else np.array(-np.inf)
    total = np.exp(trials.log_integral(-np.inf, np.inf)) + np.exp(never)
    yield _compare(trials, "integrates to 1", total, np.ones(1), _BY_QUADRATURE, None)
    if family.has_tails:
        integrals = {
            "log_survival": np.logaddexp(trials.log_integral(y, np.inf), never),
            "log_cdf": trials.log_integral(-np.inf, y),
        }
        for kind, integral in integrals.items():
            expected = np.where(is_resolved(family, kind, integral), integral, np.nan)
            yield _compare(trials, f"{kind} matches the density", getattr(trials, kind)(y), expected, _BY_QUADRATURE, y)
    quantiles = trials.quantile(_SHARES)
    reached = np.exp(trials.log_integral(-np.inf, quantiles))
    before = np.exp(trials.log_integral(-np.inf, quantiles - 1)) if family.values.discrete else reached
    shares = np.where(1 - np.exp(never) > _SHARES, _SHARES, np.nan)
    yield _compare(
        trials, "quantiles match the density", np.clip(_SHARES, before, reached), shares, _BY_QUADRATURE, None
    )
    if family.mean:
        # There is no mean to compare with if y^2 times the density is still noticeable so far out.
        endless = (trials.log_density([[-_FAR, _FAR]]) + 2 * np.log(_FAR) > -20).any(axis=1, keepdims=True)
        means = np.where(endless, np.nan, trials.mean_by_density())
        yield _compare(trials, "mean matches the density", trials.mean(), means, _BY_QUADRATURE, None)


def _draws(trials: Distribution) -> Check:
    """Kolmogorov's distance at some quantiles, with a limit that right draws pass but for 1 time in a million."""
    edges = trials.quantile(_SHARES)
    draws = trials.draw(np.random.default_rng(0), (len(edges), _DRAWS))
    shares = (draws[:, None] <= edges[..., None]).mean(axis=-1)
    gaps = np.abs(shares - np.exp(trials.log_integral(-np.inf, edges)))
    gap = np.where(np.abs(edges) < 1e300, gaps, 0).max()
    passed = bool(gap < special.kolmogi(1e-6 / len(edges)) / _DRAWS**0.5)
    detail = f"the CDF of {_DRAWS:,} draws differs by {gap:.2g}"
    return Check("density", f"family {trials.family.name}: random draws match the density", None, passed, detail)
