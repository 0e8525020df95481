"""Logarithms of the regularised incomplete gamma and beta functions, accurate where those underflow.

A generated program that uses one of them includes this file.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

_MOST_TERMS = 100_000
_kernel = numba.njit(error_model="numpy")


@_kernel
def _log_complement(log_p: float) -> float:
    return math.log(-math.expm1(log_p)) if log_p > -0.7 else math.log1p(-math.exp(log_p))


@_kernel
def _lentz(numerator: float, denominator: float, c: float, d: float) -> tuple[float, float]:
    """One step of Lentz's method: the continued fraction is multiplied by the new c * d."""
    return (denominator + numerator / c) or 1e-300, 1 / ((denominator + numerator * d) or 1e-300)


@_kernel
def _log_gamma_tails(a: float, x: float) -> tuple[float, float]:
    """log P(a, x) and log Q(a, x), from the series DLMF 8.7.1 or the continued fraction DLMF 8.9.2."""
    if not (0 < a < math.inf and x >= 0):
        return math.nan, math.nan
    if x == math.inf:
        return 0.0, -math.inf
    front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:
        term = series = 1 / a
        for n in range(1, _MOST_TERMS):
            term *= x / (a + n)
            series += term
            if term < 1e-17 * series:
                return front + math.log(series), _log_complement(front + math.log(series))
    else:
        fraction, c, d = x + 1 - a, x + 1 - a, 0.0
        for n in range(1, _MOST_TERMS):
            c, d = _lentz(n * (a - n), x + 2 * n + 1 - a, c, d)
            fraction *= c * d
            if abs(c * d - 1) < 1e-15:
                return _log_complement(front - math.log(fraction)), front - math.log(fraction)
    return math.nan, math.nan


@_kernel
def _log_gamma_p(a: float, x: float) -> float:
    return _log_gamma_tails(a, x)[0]


@_kernel
def _log_gamma_q(a: float, x: float) -> float:
    return _log_gamma_tails(a, x)[1]


@_kernel
def _log_beta_inc(a: float, b: float, x: float) -> float:
    """log I_x(a, b), from the continued fraction DLMF 8.17.22 for the tail in which it converges quickly."""
    if not (0 < a < math.inf and 0 < b < math.inf and 0 <= x <= 1):
        return math.nan
    front = a * math.log(x) + b * math.log1p(-x) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    upper = x > (a + 1) / (a + b + 2)
    if upper:
        a, b, x = b, a, 1 - x
    fraction, c, d = 1.0, 1.0, 0.0
    for n in range(1, _MOST_TERMS):
        m = n // 2
        numerator = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        c, d = _lentz(numerator * x / ((a + n - 1) * (a + n)), 1.0, c, d)
        fraction *= c * d
        if n % 2 and abs(c * d - 1) < 1e-15:
            tail = front - math.log(a * fraction)
            return _log_complement(tail) if upper else tail
    return math.nan


def _gamma_density(log_tail: Any, a: Any, x: Any) -> Any:
    return ps.exp((a - 1) * ps.log(x) - x - ps.gammaln(a) - log_tail)


def _beta_density(log_tail: Any, a: Any, b: Any, x: Any) -> Any:
    log_beta = ps.gammaln(a) + ps.gammaln(b) - ps.gammaln(a + b)
    return ps.exp((a - 1) * ps.log(x) + (b - 1) * ps.log1p(-x) - log_beta - log_tail)


def _log_tail(kernel: Any, arity: int, slope: Callable[..., Any]) -> Any:
    """An elementwise function of shapes and x. `slope` gives its derivative in x from its value and arguments.

    The derivatives in the shapes have no closed form. They are five-point differences, good to about 1e-10.
    """

    class LogTail(ps.ScalarOp):
        nin = arity

        def resolve_dtypes(self, input_dtypes: Any) -> Any:
            return ("float64",) * arity, ("float64",)

        def impl(self, *args: float) -> float:
            return kernel(*map(float, args))

        def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            partials = [*(self._in_shape(inputs, i) for i in range(arity - 1)), slope(*outputs, *inputs)]
            return [cotangents[0] * partial for partial in partials]

        def _in_shape(self, inputs: Sequence[Any], i: int) -> Any:
            step = 1e-3 * inputs[i] / ps.sqrt(1 + inputs[i])
            at = {k: self(*inputs[:i], inputs[i] + k * step, *inputs[i + 1 :]) for k in (-2, -1, 1, 2)}
            return (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step)

    register_funcify_and_cache_key(LogTail)(lambda op, **_: (kernel, None))
    return pt.elemwise.Elemwise(LogTail())


log_gamma_p = _log_tail(_log_gamma_p, 2, _gamma_density)
log_gamma_q = _log_tail(_log_gamma_q, 2, lambda *args: -_gamma_density(*args))
log_beta_inc = _log_tail(_log_beta_inc, 3, _beta_density)
