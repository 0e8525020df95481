"""Measures of a survival function, whether it is one row's or an average over rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from bayesplug.analysis.patient_paths import PathDistribution
from bayesplug.analysis.prediction import distribution_at
from bayesplug.analysis.prediction_draws import Predictive
from bayesplug.analysis.survival_running import Running, RunningAverage
from bayesplug.model.distribution import Distribution
from bayesplug.spec.family import Family

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_HALVINGS = 8
_MAX_CHANGE_TIMES = 50
"""Each adds a panel to an integral. Any further one concerns under 2% of the changes, and barely bends the average."""
_LOG_REACH, _BISECTIONS = 30.0, 30


@dataclass(frozen=True)
class Individuals:
    """Each row's own distribution. Results have shape (draws, rows)."""

    distribution: Distribution

    def survival(self, times: np.ndarray) -> Iterator[np.ndarray]:
        return (np.exp(self.distribution.log_survival(time)) for time in times)

    def hazard(self, times: np.ndarray) -> Iterator[np.ndarray]:
        return (np.exp(self.distribution.log_density(time) - self.distribution.log_survival(time)) for time in times)

    def median(self, scale: float) -> np.ndarray:
        median = self.distribution.quantile(0.5)
        return np.where(median > 1e300, np.inf, median)


class Average:
    """The mixture of patients in proportion to `weights`: S(t) = sum of w S(t | patient). Results have shape
    (draws, 1)."""

    def __init__(self, family: Family, predictive: Predictive, weights: np.ndarray) -> None:
        self._family, self.predictive = family, predictive
        self.paths = predictive.find_paths(weights)

    def survival(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """A time may be a column, with a value for each draw."""
        totals = np.zeros(1)
        for weights, rows in self._parts():
            totals = totals + np.stack([np.exp(rows.log_survival(time)) @ weights for time in times])
        return iter(totals[..., None])

    def hazard(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """The average density over the average survival."""
        logs = np.array(-np.inf)
        for weights, rows in self._parts():
            both = rows.log_density, rows.log_survival
            logs = np.logaddexp(logs, [[special.logsumexp(f(time), 1, weights) for time in times] for f in both])
        return iter(np.exp(logs[0] - logs[1])[..., None])

    def median(self, scale: float) -> np.ndarray:
        """By bisection of log time. It is infinite in a draw where the curve stays above a half."""
        middle, step = np.zeros((1, 1)), _LOG_REACH
        for _ in range(_BISECTIONS):
            step /= 2
            middle = middle + step * np.sign(next(self.survival(scale * np.exp(middle)[None])) - 0.5)
        return np.where(middle > _LOG_REACH - 2 * step, np.inf, scale * np.exp(middle))

    def _parts(self) -> Iterator[tuple[np.ndarray, PathDistribution]]:
        offset = 0
        for where, args in self.predictive.chunks(self.paths.rows, self.paths.starts):
            paths = self.paths.select_segments(offset, len(where))
            offset += len(where)
            segments = distribution_at(self._family, [np.ascontiguousarray(arg) for arg in args])
            yield paths.weights[paths.starts], PathDistribution(segments, paths)


@dataclass(frozen=True)
class Measure:
    """`times` increase. `scale` is a time of the size of the data's."""

    family: Family
    what: str
    times: np.ndarray
    scale: float

    def of(self, curves: Individuals | Average | Running) -> Iterator[np.ndarray]:
        """The draws at each time. The median has none, and comes alone."""
        if self.what == "median":
            return iter([curves.median(self.scale)])
        if self.what == "rmst":
            return self._areas(curves)
        return curves.hazard(self.times) if self.what == "hazard" else curves.survival(self.times)

    def _areas(self, curves: Individuals | Average | Running) -> Iterator[np.ndarray]:
        """The integral of S from 0, by Gauss-Legendre. Panels halve towards 0, where S may be steep, and end at the
        family's cuts and where covariates change, since it has corners there."""
        last = self.times.max() or self.scale
        first = min([self.scale, *self.times[self.times > 0]])
        halves = last / 2.0 ** np.arange(_HALVINGS + np.ceil(np.log2(last / first)) + 1)
        cuts = [time for time in (self.family.cuts.at if self.family.cuts else []) if time < last]
        if isinstance(curves, Average | RunningAverage):
            cuts += [time for time in curves.paths.find_change_times(_MAX_CHANGE_TIMES) if time < last]
        edges = np.unique([0, *halves, *cuts, *self.times])
        heights = curves.survival((edges[:-1, None] + np.diff(edges)[:, None] * (_NODES + 1) / 2).ravel())
        area = np.zeros(1)
        for start, end in pairwise(edges):
            for weight in _WEIGHTS:
                area = area + (end - start) / 2 * weight * next(heights)
            if start == 0 == self.times[0]:
                yield np.zeros_like(area)
            if end in self.times:
                yield area
