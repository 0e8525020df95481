"""Each of core's functions at chosen arguments, with values from Python's own library and from finite sums."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bayesplug.conformance.check import Check
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace


@dataclass(frozen=True)
class Known:
    """`smooth` has arguments at which the gradient is checked too, and `edges` those where only the value is."""

    value: Callable[..., float]
    smooth: Sequence[float | tuple[float, ...]]
    edges: Sequence[float | tuple[float, ...]] = ()

    @property
    def arguments(self) -> np.ndarray:
        """A row for each argument."""
        return np.array([np.atleast_1d(x) for x in (*self.smooth, *self.edges)], dtype=float).T

    @property
    def values(self) -> np.ndarray:
        return np.array([self.value(*point) for point in self.arguments.T.tolist()], dtype=float)


def _log_sum(logs: Iterable[float]) -> float:
    *rest, top = sorted(logs)
    return top + math.log1p(math.fsum(math.exp(x - top) for x in rest))


def _log_share(part: Sequence[float], rest: Sequence[float]) -> float:
    """The log of the probability of some outcomes, from their log masses and those of all others."""
    return -_log_sum([0, _log_sum(rest) - _log_sum(part)])


def _log_gamma(a: float, x: float, upper: bool) -> float:
    """For a whole shape, Q(a, x) is the chance that a Poisson count with mean x is below a."""
    if a == 0.5:
        return math.log(math.erfc(x**0.5) if upper else math.erf(x**0.5))
    masses = [k * math.log(x) - math.lgamma(k + 1) for k in range(int(2 * max(a, x)) + 100)]
    below, above = masses[: int(a)], masses[int(a) :]
    return _log_share(below, above) if upper else _log_share(above, below)


def _log_beta(a: float, b: float, x: float) -> float:
    """For whole shapes, I_x(a, b) is the chance of at least a successes in a + b - 1 trials."""
    if a == b == 0.5:
        return math.log(2 / math.pi * math.asin(x**0.5))
    n = int(a + b - 1)
    masses = [math.log(math.comb(n, k)) + k * math.log(x) + (n - k) * math.log1p(-x) for k in range(n + 1)]
    return _log_share(masses[int(a) :], masses[: int(a)])


def _normal_cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


def _log_normal_cdf(x: float) -> float:
    if x > -35:
        return math.log1p(-_normal_cdf(-x)) if x > 0 else math.log(_normal_cdf(x))
    series = sum(math.prod(range(1, 2 * n, 2)) * (-1 / x**2) ** n for n in range(8))
    return -(x**2) / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log(series)


_PAIRS, _TIES = [(0.3, 1.7), (2.5, -0.4), (1.0, 1 + 1e-12)], [(1.0, 1.0), (0.0, -0.0)]
_GAMMA = [(3, 1.2), (2, 30), (300, 2), (2, 900), (500, 510), (0.5, 0.01), (0.5, 4), (3, 1e-9)]
KNOWN: dict[str, Known] = {
    "add": Known(operator.add, _PAIRS),
    "subtract": Known(operator.sub, _PAIRS),
    "multiply": Known(operator.mul, _PAIRS),
    "divide": Known(operator.truediv, _PAIRS),
    "negate": Known(operator.neg, [0.3, -2]),
    "power": Known(math.pow, [(1e-8, 0.5), (1, 0), (30, 2), (2, -1), (0.3, 1.7)]),
    "square": Known(lambda x: x * x, [0.3, -2, 0]),
    "sqrt": Known(math.sqrt, [0.3, 1e-20, 1e20]),
    "less": Known(operator.lt, _PAIRS, _TIES),
    "less_equal": Known(operator.le, _PAIRS, _TIES),
    "equal": Known(operator.eq, _PAIRS, _TIES),
    "not_equal": Known(operator.ne, _PAIRS, _TIES),
    "step": Known(lambda x: x >= 0, [0.3, -2], [0.0, -0.0, -1e-300]),
    "floor": Known(math.floor, [0.3, -2.5], [3, -2, 3 - 1e-15]),
    "ifelse": Known(lambda test, a, b: a if test else b, [(1, 2, 3), (0, 2, 3)]),
    "abs": Known(abs, [0.3, -2], [0]),
    "min": Known(min, _PAIRS, _TIES),
    "max": Known(max, _PAIRS, _TIES),
    "exp": Known(math.exp, [0.3, -600, 30]),
    "expm1": Known(math.expm1, [0.3, 1e-20, -5, 30]),
    "log": Known(math.log, [0.3, 1, 1e-100, 1e100]),
    "log1p": Known(math.log1p, [0.3, 1e-20, -0.999]),
    "log1m": Known(lambda x: math.log1p(-x), [0.3, 1e-20, 0.999, -5]),
    "log1p_exp": Known(lambda x: _log_sum([0, x]), [0.3, 0, -40, 40, -800, 800]),
    "log1m_exp": Known(
        lambda x: math.log(-math.expm1(x)) if x > -1 else math.log1p(-math.exp(x)), [-0.3, -1e-20, -1e-5, -2, -40]
    ),
    "log_sum_exp": Known(lambda a, b: _log_sum([a, b]), [*_PAIRS, (-900, -901), (900, 3), (3, 3)]),
    "logistic": Known(lambda x: math.exp(-_log_sum([0, -x])), [0.3, 0, -40, 40, -800, 800]),
    "inv_cloglog": Known(lambda x: -math.expm1(-math.exp(x)), [0.3, -40, 4, 600]),
    "Phi": Known(_normal_cdf, [0.3, 0, -4.9, -30, 9]),
    "log_Phi": Known(_log_normal_cdf, [0.3, 0, -8, -19.99, -20.01, -29.99, -30.01, -40, -300, 4, 6, 9, 45]),
    "inv_Phi": Known(NormalDist().inv_cdf, [0.3, 0.5, 1e-9, 1e-100, 1 - 1e-9]),
    "sin": Known(math.sin, [0.3, -2, 100]),
    "cos": Known(math.cos, [0.3, -2, 100]),
    "tanh": Known(math.tanh, [0.3, -2, 1e-20, 40]),
    "atan": Known(math.atan, [0.3, -2, 1e20]),
    "lgamma": Known(math.lgamma, [0.3, 7.5, 1e-9, 1e9]),
    "log_gamma_p": Known(lambda a, x: _log_gamma(a, x, upper=False), _GAMMA),
    "log_gamma_q": Known(lambda a, x: _log_gamma(a, x, upper=True), _GAMMA),
    "log_beta_inc": Known(
        _log_beta, [(2, 3, 0.3), (400, 2, 0.1), (2, 30, 0.5), (50, 60, 0.45), (15, 1, 1e-30), (0.5, 0.5, 0.9)]
    ),
}


def check_functions() -> Iterator[Check]:
    """Every row of core's table, on the evaluator."""
    for name in FUNCTIONS:
        if (known := KNOWN.get(name)) is None:
            yield Check("density", f"function {name}", None, False, "has no known values to be checked against")
            continue
        space = Workspace()
        space.sizes["points"] = len(expected := known.values)
        found = space.value(Node(name, tuple(space.add("x", row, "points") for row in known.arguments), "points"))
        wrong = np.flatnonzero(~np.isclose(found, expected, rtol=1e-10, atol=1e-300))
        faults = [f"gives {found[i]:.12g} at {show(known.arguments[:, i])}, not {expected[i]:.12g}" for i in wrong]
        yield Check("density", f"function {name}", None, not faults, [*faults, f"right at {len(found)} points"][0])


def show(numbers: Iterable[float]) -> str:
    return f"({', '.join(f'{x:.6g}' for x in numbers)})"
