"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), a few draws at a time.

Smoothing touches only each unit's largest ratios, so the rest are kept as sums. ArviZ would need them all at once.
"""

from collections.abc import Iterable

import numpy as np
from scipy import special


class Ratios:
    """Takes `draws` log ratios for each unit, in chunks of shape (some draws, units)."""

    def __init__(self, chunks: Iterable[np.ndarray], draws: int) -> None:
        self._draws, self._size = draws, int(min(draws / 5, 3 * draws**0.5))
        self._sum = self._sum_of_squares = np.array(-np.inf)
        waiting = []
        for chunk in chunks:
            waiting.append(chunk)
            if sum(map(len, waiting)) > 2 * self._size:
                waiting = [self._largest(waiting)]
        self._top = np.sort(self._largest(waiting), axis=0)

    def log_mean(self) -> tuple[np.ndarray, np.ndarray]:
        """Unsmoothed, and its effective number of draws."""
        total, ess = self._totals(self._top)
        return total - np.log(self._draws), ess

    def leave_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For ratios that are one over a density: its smoothed weighted log mean, Pareto k, and effective draws."""
        highest, tail = self._top[-1], self._top[1:]
        with np.errstate(all="ignore"):
            cutoff = np.exp(self._top[0] - highest)
            k, scale = _generalised_pareto(np.exp(tail - highest) - cutoff)
            shares = (np.arange(self._size)[:, None] + 0.5) / self._size
            smooth = highest + np.minimum(np.log(cutoff + scale * np.expm1(-k * np.log1p(-shares)) / k), 0)
            smooth = np.where(np.isfinite(smooth).all(axis=0), smooth, tail)
            total, ess = self._totals(np.vstack([self._top[:1], smooth]))
            elpd = np.log(self._draws - self._size + np.exp(smooth - tail).sum(axis=0)) - total
        # Ties leave nothing to fit. That is harmless if the largest ratios are all much the same.
        return elpd, np.where(np.isfinite(k), k, np.where(cutoff > 0.5, 0, np.inf)), ess

    def _largest(self, chunks: list[np.ndarray]) -> np.ndarray:
        ratios = np.vstack(chunks)
        if (spare := len(ratios) - self._size - 1) > 0:
            ratios.partition(spare, axis=0)
            self._sum = np.logaddexp(self._sum, log_sum(ratios[:spare]))
            self._sum_of_squares = np.logaddexp(self._sum_of_squares, log_sum(2 * ratios[:spare]))
        return ratios[-self._size - 1 :]

    def _totals(self, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = np.logaddexp(self._sum, log_sum(top))
        with np.errstate(invalid="ignore"):
            return total, np.exp(2 * total - np.logaddexp(self._sum_of_squares, log_sum(2 * top)))


def log_sum(logs: np.ndarray) -> np.ndarray:
    """Over the first axis. SciPy's takes several times as long."""
    highest = np.maximum(logs.max(axis=0), -1e300)
    with np.errstate(all="ignore"):
        return highest + np.log(np.exp(logs - highest).sum(axis=0))


def _generalised_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale for each sorted column (Zhang and Stephens, 2009), the shape drawn weakly towards 0.5."""
    size = len(excess)
    count, quartile = 30 + int(size**0.5), excess[int(size / 4 + 0.5) - 1]
    grid = 1 / excess[-1] + (1 - np.sqrt(count / (np.arange(count)[:, None] + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-slope * excess).mean(axis=0) for slope in grid])
    slope = (grid * special.softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=0)).sum(axis=0)
    shape = np.log1p(-slope * excess).mean(axis=0)
    return (size * shape + 5) / (size + 10), -shape / slope
