"""Layer 3 without a user's spec: models whose posteriors are known exactly, through real sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bayesplug.api import fit_model, model_of, spec_of
from bayesplug.conformance.check import Check
from bayesplug.sampling.diagnostics import ess_mean

_LIMIT = 5
"""In Monte Carlo errors. Right draws pass all of a backend's comparisons but for about 1 time in 20,000."""
_SHARES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class ClosedForm:
    """`posteriors` has a frozen SciPy distribution for each of some of the spec's quantities."""

    spec: Mapping[str, Any]
    posteriors: Mapping[str, Any]


def _accrual() -> ClosedForm:
    """The rate is gamma, and the wait for the other patients, a gamma with that rate, is then beta prime."""
    options = {"target": 350, "planned_duration": 1095, "confidence": 0.5, "enrolled": 39, "elapsed": 239}
    shape, rate = 0.5 * 350 + 39, 0.5 * 1095 + 239
    exact = {"rate": stats.gamma(shape, scale=1 / rate), "remaining_time": stats.betaprime(350 - 39, shape, scale=rate)}
    return ClosedForm({"model": "accrual", "options": options}, exact)


def _normal_mean() -> ClosedForm:
    y = [31.0, 45.0, 38.0, 52.0, 41.0]
    precision = 1 / 10**2 + len(y) / 8**2
    return ClosedForm(
        {"data": {"values": {"y": y}}, "response": "y", "family": "normal"}
        | {"priors": {"mu": "normal(30, 10)", "sigma": 8}},
        {"mu": stats.norm((30 / 10**2 + sum(y) / 8**2) / precision, precision**-0.5)},
    )


def _censored_exponential() -> ClosedForm:
    """Events add to the gamma's shape, and all time at risk adds to its rate."""
    time, event = [0.4, 2.5, 1.1, 3.0, 0.7, 3.0, 1.9], [1, 0, 1, 0, 1, 0, 0]
    return ClosedForm(
        {"data": {"values": {"time": time, "event": event}}, "response": {"value": "time", "event": "event"}}
        | {"family": "exponential", "priors": {"rate": "gamma(2, 4)"}},
        {"rate": stats.gamma(2 + sum(event), scale=1 / (4 + sum(time)))},
    )


def _binomial() -> ClosedForm:
    y, n = [1, 0, 3], [6, 4, 9]
    return ClosedForm(
        {"data": {"values": {"y": y, "n": n}}, "response": {"value": "y", "trials": "n"}}
        | {"family": "binomial", "priors": {"p": "beta(1.5, 3)"}},
        {"p": stats.beta(1.5 + sum(y), 3 + sum(n) - sum(y))},
    )


CLOSED_FORMS = {
    "accrual": _accrual,
    "normal mean": _normal_mean,
    "censored exponential": _censored_exponential,
    "binomial": _binomial,
}


def check_closed_form(name: str, backend: str, seed: int = 1) -> list[Check]:
    form = CLOSED_FORMS[name]()
    fit = fit_model(model_of(spec_of(form.spec, seed)), backend, progress=False)
    checks = [Check("truth", f"{name}: a sound fit", backend, fit.converged, " ".join(fit.problems) or "converged")]
    for quantity, exact in form.posteriors.items():
        distances = _distances(fit[quantity], exact)
        worst = max(distances, key=distances.__getitem__)
        detail = f"at worst its {worst} is {distances[worst]:.1f} Monte Carlo errors from the closed form"
        checks.append(Check("truth", f"{name}: {quantity}", backend, distances[worst] < _LIMIT, detail))
    return checks


def _distances(draws: np.ndarray, exact: Any) -> dict[str, float]:
    """Each statistic is a mean of something whose true mean and variance are known."""
    standard = (draws - exact.mean()) / exact.std()
    means: dict[str, tuple[Any, float, float]] = {
        "mean": (standard, 0, 1),
        "variance": (standard**2, 1, 2 + exact.stats("k")),
    }
    means |= {f"{p:.0%} quantile": (draws <= exact.ppf(p), p, p * (1 - p)) for p in _SHARES}
    with np.errstate(all="ignore"):
        return {
            what: float(np.nan_to_num(abs(x.mean() - mean) * np.sqrt(ess_mean(x[None])[0] / variance), nan=np.inf))
            for what, (x, mean, variance) in means.items()
        }
