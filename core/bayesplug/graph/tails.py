"""Logarithms of special functions that stay accurate where the function itself underflows."""

import numpy as np
from scipy import special

_UNDERFLOW = 1e-280


def log1p_exp(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log1m_exp(x: np.ndarray) -> np.ndarray:
    return np.where(x > -np.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_gamma_p(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, x = np.broadcast_arrays(*np.atleast_1d(a, x))
    result, far = _log(special.gammainc, special.gammaincc, a, x)
    a, x = a[far], x[far]
    result[far] = a * np.log(x) - x - special.gammaln(a + 1) + np.log(special.hyp1f1(1, a + 1, x))
    return result


def log_gamma_q(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, x = np.broadcast_arrays(*np.atleast_1d(a, x))
    result, far = _log(special.gammaincc, special.gammainc, a, x)
    far &= np.isfinite(x)
    a, x = a[far], x[far]
    # Legendre's continued fraction, from the inside out. So far into the tail a few terms are enough.
    fraction = np.zeros_like(x)
    for n in range(30 if x.size else 0, 0, -1):
        fraction = n * (n - a) / (x + 2 * n + 1 - a - fraction)
    result[far] = a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a - fraction)
    return result


def log_beta_inc(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, b, x = np.broadcast_arrays(*np.atleast_1d(a, b, x))
    result, far = _log(special.betainc, special.betaincc, a, b, x)
    a, b, x = a[far], b[far], x[far]
    series = special.hyp2f1(a + b, 1, a + 1, x)
    result[far] = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b) + np.log(series)
    return result


def _log(function: np.ufunc, complement: np.ufunc, *args: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of a probability, and where it is too small to have been computed."""
    result = np.log(p := function(*args))
    near = p > 0.5
    result[near] = np.log1p(-complement(*(arg[near] for arg in args)))
    return result, p < _UNDERFLOW
