"""Logarithms of the regularised incomplete gamma and beta functions, accurate where those underflow."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special


def _until_still(advance: Callable[..., Any], *start: Any) -> Any:
    """Repeat `advance(n, *state)` until the state's first array stops changing, or else give NaN."""

    def step(carried: Any) -> Any:
        n, moving, state = carried
        new = advance(n, *state)
        return n + 1, moving & (abs(new[0] / state[0] - 1) > 1e-15), (jnp.where(moving, new[0], state[0]), *new[1:])

    first = 1.0, jnp.ones(start[0].shape, bool), start
    _, moving, state = jax.lax.while_loop(lambda carried: carried[1].any() & (carried[0] < 100_000), step, first)
    return jnp.where(moving, jnp.nan, state[0])


def _lentz(numerator: Any, denominator: Any, fraction: Any, c: Any, d: Any) -> tuple[Any, Any, Any]:
    """One more level of a continued fraction, by Lentz's method."""
    c, d = (jnp.where(x == 0, 1e-300, x) for x in (denominator + numerator / c, denominator + numerator * d))
    return fraction * c / d, c, 1 / d


def _log_gamma_tail(a: Any, x: Any, upper: bool) -> Any:
    """From the series DLMF 8.7.1 below the mean, and the continued fraction DLMF 8.9.2 above it."""
    below, endless = x < a + 1, x == jnp.inf
    low, high = jnp.where(below, x, 0), jnp.where(below | endless, 1e9 * (a + 1), x)
    series = _until_still(lambda n, total, term: (total + term * low / (a + n), term * low / (a + n)), 1 / a, 1 / a)
    start = high + 1 - a
    fraction = _until_still(lambda n, *state: _lentz(n * (a - n), start + 2 * n, *state), start, start, 0 * a)
    tail = a * jnp.log(x) - x - special.gammaln(a) + jnp.log(jnp.where(below, series, 1 / fraction))
    tail = jnp.where(a > 0, jnp.where(endless, -jnp.inf, tail), jnp.nan)
    return jnp.where(below == upper, jax.nn.log1mexp(-tail), tail)


def _log_beta_tail(a: Any, b: Any, x: Any) -> Any:
    """From the continued fraction DLMF 8.17.22, for the tail in which it converges quickly."""
    front = a * jnp.log(x) + b * jnp.log1p(-x) + special.gammaln(a + b) - special.gammaln(a) - special.gammaln(b)
    upper = x > (a + 1) / (a + b + 2)
    a, b, x = jnp.where(upper, b, a), jnp.where(upper, a, b), jnp.clip(jnp.where(upper, 1 - x, x), 0, 1)

    def two_levels(m: Any, *state: Any) -> Any:
        state = _lentz(-(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)), 1, *state)
        return _lentz(m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)), 1, *state)

    tail = front - jnp.log(a * _until_still(two_levels, jnp.ones_like(x), jnp.ones_like(x), jnp.zeros_like(x)))
    return jnp.where((a > 0) & (b > 0), jnp.where(upper, jax.nn.log1mexp(-tail), tail), jnp.nan)


def _differentiable(log_tail: Callable[..., Any], slope: Callable[..., Any]) -> Callable[..., Any]:
    """`slope` gives the derivative in x. Those in the shapes have no closed form, and are five-point differences."""
    function = jax.custom_jvp(jax.jit(lambda *args: log_tail(*jnp.broadcast_arrays(*args))))

    def in_shape(args: Any, i: int) -> Any:
        args = jnp.broadcast_arrays(*args)
        step = 1e-3 * args[i] / jnp.sqrt(1 + args[i])
        at = function(*args[:i], jnp.stack([args[i] + k * step for k in (1, -1, 2, -2)]), *args[i + 1 :])
        return (8 * (at[0] - at[1]) - (at[2] - at[3])) / (12 * step)

    def forward(args: Any, tangents: Any) -> Any:
        value = function(*args)
        return value, sum(
            tangent * (slope(value, *args) if i == len(args) - 1 else in_shape(args, i))
            for i, tangent in enumerate(tangents)
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        )

    function.defjvp(forward, symbolic_zeros=True)
    return lambda *args: function(*(jnp.asarray(arg, float) for arg in args))


def _gamma_density(log_tail: Any, a: Any, x: Any) -> Any:
    return jnp.exp((a - 1) * jnp.log(x) - x - special.gammaln(a) - log_tail)


def _beta_density(log_tail: Any, a: Any, b: Any, x: Any) -> Any:
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return jnp.exp((a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) - log_beta - log_tail)


log_gamma_p = _differentiable(lambda a, x: _log_gamma_tail(a, x, upper=False), _gamma_density)
log_gamma_q = _differentiable(lambda a, x: _log_gamma_tail(a, x, upper=True), lambda *args: -_gamma_density(*args))
log_beta_inc = _differentiable(_log_beta_tail, _beta_density)
