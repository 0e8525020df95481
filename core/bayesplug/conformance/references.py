"""Distributions from outside bayesplug, for families to be checked against."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import stats

from bayesplug.registry.registry import FILE_PREFIX, default_registry
from bayesplug.spec.family import Cuts

type Reference = Callable[..., Any]
"""Takes a family's arguments by name, as arrays, and gives something like a frozen SciPy distribution: it has
`logpdf` or `logpmf`, and may have `logsf` and `logcdf`."""

_UNDERFLOW = -700
_METHODS = {"log_density": ("logpdf", "logpmf"), "log_survival": ("logsf",), "log_cdf": ("logcdf",)}


def _half(whole: Any) -> Any:
    return SimpleNamespace(logpdf=lambda y: np.log(2) + whole.logpdf(y), logsf=lambda y: np.log(2) + whole.logsf(y))


def _ordered_logistic(mu: np.ndarray, cutpoint: list[np.ndarray], cuts: list[float]) -> Any:
    """The category is the one between whose cutpoints a logistic variable falls."""
    latent = stats.logistic(mu)

    def above(y: np.ndarray) -> np.ndarray:
        return np.select([y < cuts[0], *(y == cut for cut in cuts)], [-np.inf, *cutpoint], np.inf)

    def logpmf(y: np.ndarray) -> np.ndarray:
        low, high = above(y - 1), above(y)
        return np.log(np.where(low > mu, latent.sf(low) - latent.sf(high), latent.cdf(high) - latent.cdf(low)))

    return SimpleNamespace(
        logpmf=logpmf, logsf=lambda y: latent.logsf(above(y)), logcdf=lambda y: latent.logcdf(above(y))
    )


def _piecewise_exponential(rate: np.ndarray, ratio: list[np.ndarray], cuts: list[float]) -> Any:
    """Each interval has an exponential waiting time of its own, from its start."""
    waits = [stats.expon(start, 1 / (rate * own)) for start, own in zip([0, *cuts], [1, *ratio], strict=True)]
    pieces = list(zip(waits, [*cuts, np.inf], strict=True))

    def logsf(y: np.ndarray) -> Any:
        return sum(wait.logsf(np.minimum(y, end)) for wait, end in pieces)

    def logpdf(y: np.ndarray) -> Any:
        return logsf(y) - np.log(np.select([y <= end for _, end in pieces], [wait.std() for wait in waits]))

    return SimpleNamespace(logpdf=logpdf, logsf=logsf)


def _log_logistic_ph(rate: np.ndarray, shape: np.ndarray, scale: np.ndarray) -> Any:
    """Burr's type XII. SciPy's own log CDF of it rounds 1 + x^c, and so loses digits when the power d is large."""
    burr = stats.burr12(shape, rate * scale**shape, scale=scale)
    return SimpleNamespace(logpdf=burr.logpdf, logsf=burr.logsf, logcdf=lambda y: np.log(-np.expm1(burr.logsf(y))))


_SCIPY: dict[str, Reference] = {
    "normal": lambda mu, sigma: stats.norm(mu, sigma),
    "student_t": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
    "cauchy": lambda mu, sigma: stats.cauchy(mu, sigma),
    "logistic": lambda mu, sigma: stats.logistic(mu, sigma),
    "double_exponential": lambda mu, sigma: stats.laplace(mu, sigma),
    "skew_normal": lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
    "half_normal": lambda scale: stats.halfnorm(0, scale),
    "half_student_t": lambda nu, scale: _half(stats.t(nu, 0, scale)),
    "half_cauchy": lambda scale: stats.halfcauchy(0, scale),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inv_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "beta": lambda a, b: stats.beta(a, b),
    "uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "weibull_ph": lambda rate, shape: stats.weibull_min(shape, scale=rate ** (-1 / shape)),
    "log_logistic": lambda shape, scale: stats.fisk(shape, scale=scale),
    "log_logistic_ph": _log_logistic_ph,
    "gompertz": lambda rate, growth: stats.gompertz(rate / growth, scale=1 / growth),
    "piecewise_exponential": _piecewise_exponential,
    "ordered_logistic": _ordered_logistic,
    "bernoulli": lambda p: stats.bernoulli(p),
    "binomial": lambda trials, p: stats.binom(trials, p),
    "poisson": lambda mu: stats.poisson(mu),
    "negative_binomial": lambda mu, phi: stats.nbinom(phi, phi / (mu + phi)),
}


def reference_for(name: str, cuts: Cuts | None = None) -> Reference | None:
    """A registered family's entry in the `REFERENCES` of its plugin's module, or else SciPy's distribution.

    A family with cuts has one only at given `cuts`. Its entry takes a list for each vector, and the places as `cuts`.
    """
    for offer in default_registry().offers("families"):
        if offer.name == name:
            module = sys.modules.get(offer.provider) or sys.modules.get(f"{FILE_PREFIX}{Path(offer.provider).stem}")
            reference = getattr(module, "REFERENCES", {}).get(name) or _SCIPY.get(name)
            if reference and offer.item.cuts:
                return partial(_with_vectors, reference, cuts) if cuts else None
            return reference
    return None


def _with_vectors(reference: Reference, cuts: Cuts, /, **args: np.ndarray) -> Any:
    vectors = {name: [args.pop(element) for element in cuts.elements(name)] for name in cuts.parameters}
    return reference(**args, **vectors, cuts=cuts.places)


def reference_values(reference: Reference | None, kind: str, y: np.ndarray, args: dict[str, np.ndarray]) -> np.ndarray:
    """NaN where the reference has no value, or only the logarithm of a number that has underflowed."""
    with np.errstate(all="ignore"):
        distribution = reference and reference(**args)
        methods = [getattr(distribution, name) for name in _METHODS[kind] if hasattr(distribution, name)]
        values = np.asarray(methods[0](y), dtype=float) if methods else np.full(np.shape(y), np.nan)
    return np.where(np.isfinite(values) & (values > _UNDERFLOW), values, np.nan)
