"""Areas and quantiles under many densities at once, of which nothing is known but their logarithms."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import special

type LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the positions of some of the densities, and a row of values for each. It gives -inf rather than NaN."""

# Lobatto's rule includes a panel's ends, so a jump can't hide between the last node and the end.
_LEGENDRE = legendre.Legendre.basis(10)
_ROOTS = np.concatenate([[-1], np.sort(_LEGENDRE.deriv().roots().real), [1]])
_NODES, _LOG_WEIGHTS = (_ROOTS + 1) / 2, -np.log(110 * _LEGENDRE(_ROOTS) ** 2)
_STEPS = np.array([1.0, 2, 3, 4, 6, 9, 14, 24, 48, np.inf])
_EDGES = np.concatenate([-_STEPS[::-1], [0], _STEPS])
_FIRST_GRID = np.concatenate([[-np.inf], np.linspace(-16, 16, 65), [np.inf]])
_TOLERANCE = 1e-11
_MAX_HALVINGS = 40
_MAX_PANELS = 500


class Areas:
    """Density i lives on (least[i], most[i]), and is taken between lower[i] and upper[i].

    The support is stretched over the whole line, t. With t = peak + width * sinh(s), panels in s resolve a peak
    of any place and size, and reach far into a heavy tail. They are halved until their areas settle.
    """

    def __init__(
        self, log_density: LogDensity, lower: np.ndarray, upper: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> None:
        self._log_density, self._least, self._most = log_density, least[:, None], most[:, None]
        self._closed = bool(np.isfinite(least).all()), bool(np.isfinite(most).all())
        self._everyone = np.arange(len(lower))
        ends = np.stack([lower, np.maximum(lower, upper)], axis=1)
        self._ends = self._to_line(np.clip(ends, self._least, self._most))
        self._peak, self._width = self._find_peak()
        self._owner, self._left, self._right, self._log_area = self._settled_panels()

    @cached_property
    def log_total(self) -> np.ndarray:
        return self._log_sums(self._owner, self._log_area)

    def quantile(self, which: np.ndarray, share: np.ndarray) -> np.ndarray:
        """For each of the densities `which`, the value that has this share of the area below it."""
        areas = np.nan_to_num(np.exp(self._log_area - self.log_total[self._owner]))
        before = np.cumsum(areas) - areas
        first, last = np.searchsorted(self._owner, which), np.searchsorted(self._owner, which, "right") - 1
        panel = np.clip(np.searchsorted(before, before[first] + share) - 1, first, last)
        wanted, log_total = share - (before[panel] - before[first]), self.log_total[which]
        left, low, high = self._left[panel], self._left[panel], self._right[panel]
        s, active = (low + high) / 2, np.arange(len(which))
        for _ in range(_MAX_HALVINGS):
            log_area, logs = self._panels(which[active], left[active], s[active])
            excess, now = np.exp(log_area - log_total[active]) - wanted[active], s[active]
            low[active], high[active] = np.where(excess < 0, now, low[active]), np.where(excess < 0, high[active], now)
            newton = now - excess / np.exp(logs[:, -1] - log_total[active])
            inside = (newton >= low[active]) & (newton <= high[active])
            s[active] = np.where(inside, newton, (low[active] + high[active]) / 2)
            if not (active := active[np.abs(s[active] - now) > 1e-9]).size:
                break
        y, _ = self._from_line(which, self._peak[which] + self._width[which] * np.sinh(s[:, None]))
        return np.where(np.isfinite(log_total), y[:, 0], np.nan)

    def _to_line(self, y: np.ndarray) -> np.ndarray:
        if not any(self._closed):
            return np.clip(y, -1e150, 1e150)
        above, below = (np.log(gap) for gap in (y - self._least, self._most - y))
        return np.clip((above if self._closed[0] else 0) - (below if self._closed[1] else 0), -700, 700)

    def _from_line(self, which: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """y, and log dy/dt."""
        least, most = self._least[which], self._most[which]
        match self._closed:
            case True, True:
                slope = np.log(most - least) + special.log_expit(t) + special.log_expit(-t)
                return least + (most - least) * special.expit(t), slope
            case True, False:
                return least + np.exp(t), t
            case False, True:
                return most - np.exp(-t), -t
        return t, 0.0

    def _on_line(self, which: np.ndarray, t: np.ndarray) -> np.ndarray:
        y, log_slope = self._from_line(which, t)
        return self._log_density(which, y) + log_slope

    def _find_peak(self) -> tuple[np.ndarray, np.ndarray]:
        """Zoom in on the highest point of a grid until its neighbours are nearly as high."""
        peak, width = np.zeros((2, len(self._everyone), 1))
        which, ends = self._everyone, np.arcsinh(self._ends)
        grid = np.clip(_FIRST_GRID, ends[:, :1], ends[:, 1:])
        for _ in range(_MAX_HALVINGS):
            logs = self._on_line(which, np.sinh(grid))
            best = np.take_along_axis(grid, logs.argmax(axis=1)[:, None], axis=1)
            around = np.stack([(grid < best).sum(axis=1) - 1, (grid <= best).sum(axis=1)], axis=1)
            around = np.clip(around, 0, grid.shape[1] - 1)
            bracket = np.take_along_axis(grid, around, axis=1)
            peak[which], width[which] = np.sinh(best), np.diff(np.sinh(bracket))
            drop = logs.max(axis=1) - np.take_along_axis(logs, around, axis=1).min(axis=1)
            steep = (drop > 1) & (np.diff(bracket)[:, 0] > 1e-13 * np.abs(best[:, 0]))
            if not (which := which[steep]).size:
                break
            grid = np.linspace(bracket[steep, 0], bracket[steep, 1], 9, axis=1)
        return peak, np.maximum(width, 1e-150)

    def _panels(self, which: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of each panel's area, and the log of the integrand at its nodes."""
        s, width = left[:, None] + (right - left)[:, None] * _NODES, self._width[which]
        logs = self._on_line(which, self._peak[which] + width * np.sinh(s)) + np.log(width * np.cosh(s))
        top = np.maximum(logs.max(axis=1), -1e300)
        return top + np.log(np.exp(logs + _LOG_WEIGHTS - top[:, None]).sum(axis=1) * (right - left)), logs

    def _settled_panels(self) -> tuple[np.ndarray, ...]:
        """The owner, the two edges and the log area of each panel, in order."""
        ends = np.arcsinh((self._ends - self._peak) / self._width)
        edges = np.clip(_EDGES, ends[:, :1], ends[:, 1:])
        # Each density keeps one panel, however narrow, so that it can always be looked up.
        which, start = np.nonzero((np.diff(edges) > 0) | (_EDGES[:-1] == 0))
        left, right = edges[which, start], edges[which, start + 1]
        whole, logs = self._panels(which, left, right)
        error, total = whole, self._log_sums(which, whole)
        settled = []
        for halvings in range(_MAX_HALVINGS + 1):
            # A narrow second peak shows in the logarithms long before it shows in the area.
            hill = (logs.max(axis=1) > np.maximum(logs[:, 0], logs[:, -1]) + 3) & (np.ptp(logs, axis=1) > 10)
            hill &= np.isfinite(logs).all(axis=1)
            split = (hill | (error > total[which] + np.log(_TOLERANCE))) & (halvings < _MAX_HALVINGS)
            split &= np.bincount(which)[which] < _MAX_PANELS
            settled.append([part[~split] for part in (which, left, right, whole)])
            if not split.any():
                break
            middle, before = (left + right)[split] / 2, whole[split]
            which, left, right = np.tile(which[split], 2), np.r_[left[split], middle], np.r_[middle, right[split]]
            whole, logs = self._panels(which, left, right)
            after = np.logaddexp(*whole.reshape(2, -1))
            error = np.tile(np.maximum(before, after) + np.log(-np.expm1(-np.abs(before - after))), 2)
            total = np.maximum(total, self._log_sums(which, whole))
        parts = [np.concatenate(part) for part in zip(*settled, strict=True)]
        order = np.lexsort((parts[1], parts[0]))
        return tuple(part[order] for part in parts)

    def _log_sums(self, which: np.ndarray, logs: np.ndarray) -> np.ndarray:
        sums = np.full(len(self._everyone), -np.inf)
        np.logaddexp.at(sums, which, logs)
        return sums
