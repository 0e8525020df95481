"""A family at arrays of numbers: densities, tail probabilities, quantiles and random draws."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesplug.graph.evaluator import Evaluator
from bayesplug.graph.node import Node
from bayesplug.graph.tails import log1m_exp
from bayesplug.graph.workspace import Workspace
from bayesplug.model.density import Density
from bayesplug.model.quadrature import Areas
from bayesplug.model.summation import Sums
from bayesplug.spec.family import Family

_MOST_COUNTED = 200
_BISECTIONS = 62
_NEWTON_STEPS = 16
_MAX_FINAL_STEP = 1e-4
"""As a fraction of y. Steps towards a root soon fall below it, and those along a plateau of the CDF never do."""
_AT_ONCE = 1_000
_FAR = 1e100
_LINE_END = 700.0
"""exp(700) is near the largest float."""


class Distribution:
    """Arguments broadcast against each other and against whatever a method is given. What the family leaves out
    is found numerically, from its density."""

    def __init__(self, family: Family, args: Mapping[str, ArrayLike]) -> None:
        self.family = family
        self.args = {name: np.asarray(value, dtype=float) for name, value in args.items()}
        self._x = Node("parameter", value="y")
        self._density = Density(family, {name: Node("parameter", value=name) for name in args}, Workspace())
        self._evaluators: dict[str, Evaluator] = {}

    def log_density(self, y: ArrayLike) -> np.ndarray:
        y, (least, most), support = np.asarray(y, dtype=float), self.limits, self.family.values
        outside = (y < least) | (y > most) | (support.discrete & (y != np.floor(y)))
        return np.where(outside, -np.inf, self._at("log_density", y))

    def log_survival(self, y: ArrayLike) -> np.ndarray:
        if not self.family.has_tails:
            return self.log_between(y, np.inf)
        return self._tail("log_survival", y, below=0, above=-np.inf)

    def log_cdf(self, y: ArrayLike) -> np.ndarray:
        if not self.family.has_tails:
            return self.log_between(-np.inf, y)
        return self._tail("log_cdf", y, below=-np.inf, above=0)

    def log_between(self, lower: ArrayLike, upper: ArrayLike) -> np.ndarray:
        """log P(lower < Y <= upper)."""
        if not self.family.has_tails:
            return np.minimum(self.log_integral(lower, upper), 0)
        high = (beyond := self.log_survival(lower)) < np.log(0.5)
        wider = np.where(high, beyond, self.log_cdf(upper))
        narrower = np.where(high, self.log_survival(upper), self.log_cdf(lower))
        with np.errstate(all="ignore"):
            return np.where(narrower >= wider, -np.inf, wider + log1m_exp(narrower - wider))

    def log_integral(self, lower: ArrayLike, upper: ArrayLike, moment: int = 0) -> np.ndarray:
        """The log of the integral or sum of |y|^moment times the density, over (lower, upper]."""
        result, cuts = np.full(self._shape(lower, upper), -np.inf), self.family.cuts
        # Quadrature needs a smooth density, and one may jump at a cut.
        jumps = cuts.places if cuts and not self.family.values.discrete else []
        with np.errstate(all="ignore"):
            for start, end in pairwise([-np.inf, *jumps, np.inf]):
                for where, masses in self._masses(np.clip(lower, start, end), np.clip(upper, start, end), moment):
                    result.flat[where] = np.logaddexp(result.flat[where], masses.log_total)
        return result

    def mean(self) -> np.ndarray:
        return self.mean_by_density() if self.family.mean is None else self._at("mean")

    def mean_by_density(self) -> np.ndarray:
        """It is infinite if one tail is too heavy or some never have the event, and NaN if both tails are heavy."""
        parts = []
        with np.errstate(all="ignore"):
            for far, lower, upper in ((_FAR, 0.0, np.inf), (-_FAR, -np.inf, 0.0)):
                log_part = self.log_integral(lower, upper, moment=1)
                endless = self.log_density(far) + 2 * np.log(_FAR) > log_part - 15
                if (self.family.log_hazard or self.family.log_survival) and far > 0:
                    endless = endless | (self.log_survival(far) + np.log(far) > log_part - 15)
                parts.append(np.where(endless, np.inf, np.exp(log_part)))
            return parts[0] - parts[1]

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the support."""
        lower, upper = (
            self._at(end) if getattr(self.family, end) else getattr(self.family.values, end)
            for end in ("lower", "upper")
        )
        return np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)

    def quantile(self, share: ArrayLike, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> np.ndarray:
        """The least y for which P(Y <= y | lower < Y <= upper) is at least `share`. It is infinite if there is none,
        as in a cure model, where some never have the event."""
        share, lower, upper = (np.asarray(x, dtype=float) for x in (share, lower, upper))
        least, most = self.limits
        from_start = np.all(lower < least if self.family.values.discrete else lower <= least)
        if self.family.quantile and from_start and np.all(upper >= most):
            found = self._at("quantile", share)
            is_invalid = ~(found >= least)
            if not (self.family.has_tails and is_invalid.any()):
                return found
            # A closed form has no valid value beyond the share that ever has the event.
            return np.where(is_invalid & (np.exp(self.log_cdf(_FAR)) < share), np.inf, found)
        with np.errstate(all="ignore"):
            if not self.family.has_tails:
                return self._quantile_by_density(share, lower, upper)
            weights = np.log1p(-share), np.log(share)
            log_cdf = np.logaddexp(weights[0] + self.log_cdf(lower), weights[1] + self.log_cdf(upper))
            high = log_cdf > np.log(0.5)
            if from_start:
                return self._bisect(lambda y: self.log_cdf(y) >= log_cdf, log_cdf.shape)
            # Far into the upper tail the CDF rounds to 1, and only the survival function tells values apart.
            log_survival = np.logaddexp(weights[0] + self.log_survival(lower), weights[1] + self.log_survival(upper))
            return self._bisect(
                lambda y: np.where(high, self.log_survival(y) <= log_survival, self.log_cdf(y) >= log_cdf), high.shape
            )

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf
    ) -> np.ndarray:
        share = rng.uniform(np.finfo(float).epsneg, 1, shape)
        family, least = self.family, self.family.values.lower
        from_start = np.all(np.less(lower, least) if family.values.discrete else np.less_equal(lower, least))
        if family.quantile or family.lower or not (from_start and np.all(np.equal(upper, np.inf))):
            return self.quantile(share, lower, upper)
        if not family.values.discrete and (family.upper or not self.family.has_tails):
            return self.quantile(share)
        share = np.broadcast_to(share, self._shape(share))
        drawn = self._count_up(share) if family.values.discrete else self._by_newton(share)
        if (rest := np.isnan(drawn)).any():
            args = {name: np.broadcast_to(value, share.shape)[rest] for name, value in self.args.items()}
            drawn[rest] = Distribution(family, args).quantile(share[rest])
        return drawn

    def _count_up(self, share: np.ndarray) -> np.ndarray:
        """Quantiles by adding up probabilities from 0, which is quick for small counts. The rest are NaN."""
        left, counts = share.copy(), np.zeros(share.shape)
        for count in range(_MOST_COUNTED):
            left -= np.nan_to_num(np.exp(self.log_density(count)))
            counts += left > 0
            if (left > 0).mean() < 0.01:
                break
        return np.where(left > 0, np.nan, counts)

    def _by_newton(self, share: np.ndarray) -> np.ndarray:
        """Quantiles by Newton's method from the mean, on the logit of the CDF, which is nearly straight in y, or in
        its log or logit if it is bounded. Those that don't settle are NaN."""
        found, active, wanted = np.full(share.size, np.nan), np.arange(share.size), special.logit(share).ravel()
        args = {name: np.broadcast_to(value, share.shape).ravel() for name, value in self.args.items()}
        below, above = np.isfinite([self.family.values.lower, self.family.values.upper])
        y = np.broadcast_to(self.mean() if self.family.mean else 0.5, share.shape).ravel()
        y = np.where(np.isfinite(y), y, 0.5)
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                log_survival = log1m_exp(log_cdf := self._at("log_cdf", y, args))
                miss = wanted[active] - log_cdf + log_survival
                step = miss * np.exp(log_cdf + log_survival - self._at("log_density", y, args))
                # Where the CDF levels off below 1, a small miss can still call for an endless step.
                is_local = np.abs(step) < _MAX_FINAL_STEP * y if below else True
                if above:
                    y = special.expit(special.logit(y) + step / (y * (1 - y)))
                else:
                    y = y * np.exp(np.minimum(step / y, 3)) if below else y + step
                # The step just taken has squared the error.
                settled = (np.abs(miss) < 1e-5) & is_local & np.isfinite(y)
                found[active[settled]] = y[settled]
                if not (going := ~settled & np.isfinite(y)).any():
                    break
                active, y, args = active[going], y[going], {name: value[going] for name, value in args.items()}
        return found.reshape(share.shape)

    def _shape(self, *others: ArrayLike) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, [*self.args.values(), *others]))

    def _masses(self, lower: ArrayLike, upper: ArrayLike, moment: int = 0) -> Iterator[tuple[slice, Areas | Sums]]:
        """An integrator for each batch of the flattened distributions."""
        shape = self._shape(lower, upper)
        ends = [np.broadcast_to(np.asarray(x, dtype=float), shape).ravel() for x in (lower, upper, *self.limits)]
        args = {name: np.broadcast_to(value, shape).reshape(-1, 1) for name, value in self.args.items()}
        for start in range(0, len(ends[0]), _AT_ONCE):

            def log_density(which: np.ndarray, y: np.ndarray, start: int = start) -> np.ndarray:
                logs = self._at("log_density", y, {name: value[start + which] for name, value in args.items()})
                logs = logs + moment * np.log(np.abs(y)) if moment else logs
                return np.where(np.isfinite(logs), logs, -np.inf)

            where = slice(start, start + _AT_ONCE)
            yield where, (Sums if self.family.values.discrete else Areas)(log_density, *(x[where] for x in ends))

    def _quantile_by_density(self, share: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Each distribution is integrated once, however many shares are asked of it."""
        shape = self._shape(lower, upper)
        which, share = np.broadcast_arrays(np.arange(np.prod(shape, dtype=int)).reshape(shape), share)
        order, result = np.argsort(which, axis=None), np.empty(share.shape)
        owners = which.ravel()[order]
        for where, masses in self._masses(lower, upper):
            own = slice(*np.searchsorted(owners, [where.start, where.stop]))
            result.flat[order[own]] = masses.quantile(owners[own] - where.start, share.flat[order[own]])
        return result

    def _bisect(self, reached: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """The least y of the support at which `reached` holds, found on a scale that spans all floats. It is the upper
        end of the support if `reached` holds nowhere."""
        low, high = np.full(shape, -_LINE_END), np.full(shape, _LINE_END)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            done = reached(self._from_line(middle))
            low, high = np.where(done, low, middle), np.where(done, middle, high)
        return np.where(high < _LINE_END, self._from_line(high), self.family.values.upper)

    def _from_line(self, t: np.ndarray) -> np.ndarray:
        support = self.family.values
        if support.discrete:
            return np.floor(np.exp(t / 20))
        if np.isfinite(support.upper):
            return special.expit(t)
        return np.exp(t) if np.isfinite(support.lower) else np.sinh(t)

    def _tail(self, method: str, y: ArrayLike, below: float, above: float) -> np.ndarray:
        y = np.floor(y) if self.family.values.discrete else np.asarray(y, dtype=float)
        least, most = self.limits
        under = y < least if self.family.values.discrete else y <= least
        return np.where(under, below, np.where(y >= most, above, self._at(method, y)))

    def _at(self, what: str, x: ArrayLike = 0.0, args: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """One of Density's methods, or else one of the family's expressions, at x."""
        given = {self._density.args[name]: value for name, value in (args or self.args).items()}
        given[self._x] = np.asarray(x, dtype=float)
        if what not in self._evaluators:
            node = (
                getattr(self._density, what)(self._x)
                if hasattr(Density, what)
                else self._density.expression(what, u=self._x)
            )
            self._evaluators[what] = self._density.space.evaluator([node], list(given))
        shape = np.broadcast_shapes(*(value.shape for value in given.values()))
        values = {
            leaf: (value if value.size == 1 else np.broadcast_to(value, shape)).reshape(-1, 1)
            for leaf, value in given.items()
        }
        return self._evaluators[what](values)[0].reshape(shape)
