"""Sums and quantiles of many distributions of whole numbers at once, from the logarithms of their probabilities."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from bayesplug.errors import SpecError
from bayesplug.model.quadrature import LogDensity

MAX_TERMS = 2_000_000
_BLOCK = 1_000_000
_NEGLIGIBLE = 40


class Sums:
    """Distribution i lives on least[i] to most[i], and is taken above lower[i] and up to upper[i]."""

    def __init__(
        self, log_density: LogDensity, lower: np.ndarray, upper: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> None:
        self._log_density = log_density
        self._first, self._last = np.maximum(np.floor(lower) + 1, least), np.minimum(np.floor(upper), most)

    @cached_property
    def log_total(self) -> np.ndarray:
        total = np.full(len(self._first), -np.inf)
        for which, _, logs in self._blocks():
            total[which] = np.logaddexp(total[which], special.logsumexp(logs, axis=1))
        return total

    def quantile(self, which: np.ndarray, share: np.ndarray) -> np.ndarray:
        """For each of the distributions `which`, the least value that has this share of the sum at or below it."""
        found, so_far = np.full(len(which), np.nan), np.zeros(len(self._first))
        for active, values, logs in self._blocks():
            shares = so_far[active, None] + np.cumsum(np.exp(logs - self.log_total[active, None]), axis=1)
            so_far[active] = shares[:, -1]
            asked = np.flatnonzero(np.isnan(found) & (so_far[which] >= share * (1 - 1e-12)) & np.isin(which, active))
            row, wanted = np.searchsorted(active, which[asked]), share[asked] * (1 - 1e-12)
            low, high = np.zeros(len(asked), int), np.full(len(asked), shares.shape[1] - 1)
            while (low < high).any():
                reached = shares[row, middle := (low + high) // 2] >= wanted
                low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
            found[asked] = values[row, high]
        return found

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The distributions that have mass left, with their next values and log probabilities."""
        which, done = np.flatnonzero((self._first <= self._last) & np.isfinite(self._first)), 0
        highest = np.full(len(self._first), -np.inf)
        while which.size:
            if done > MAX_TERMS:
                raise SpecError(
                    f"this family's probabilities have not died away after {MAX_TERMS:,} values. Give it a log_cdf "
                    "and a mean."
                )
            size = max(32, min(done, _BLOCK // len(which)))
            values = self._first[which, None] + done + np.arange(size)
            logs = np.where(values <= self._last[which, None], self._log_density(which, values), -np.inf)
            yield which, values, logs
            highest[which], done = np.maximum(highest[which], logs.max(axis=1)), done + size
            # Tiny terms that still rise lead to a second peak, as after the zeros of a zero-inflated count.
            spent = (logs.max(axis=1) < highest[which] - _NEGLIGIBLE) & (logs[:, -1] <= logs[:, size // 2])
            which = which[~spent & (values[:, -1] < self._last[which])]
