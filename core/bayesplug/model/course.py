"""A running hazard at arrays of numbers: its integral up to any times, and the times at which that reaches a level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.model.hazard import Hazard

_PANELS = 12
_HOPELESS = 50.0
"""A cumulative hazard past which no survival is left."""
_SEARCHED = (
    np.r_[np.geomspace(1e-18, 1e-3, 6), np.geomspace(2e-3, 0.09, 9), np.linspace(0.1, 1, 37)],
    np.geomspace(1, 5, 31),
    np.geomspace(5, 10_000, 41),
)
"""The times that are tried, stage by stage, in units of the longest follow-up."""

type Bracket = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""An earlier and a later time, and the cumulative hazard at each."""


@dataclass(frozen=True)
class Course:
    """The hazard of some `rows` of its sheet, at each point of `values`. `scale` is the longest follow-up."""

    hazard: Hazard
    values: Values
    rows: np.ndarray
    scale: float

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard and the log hazard, as (points, rows, times)."""
        last = times.max() or self.scale
        near = min(last, self.scale)
        beyond = np.geomspace(near, last, 1 + int(4 * np.log2(last / near)))
        edges = np.unique([*np.linspace(0, near, _PANELS + 1), *beyond, *times])
        cumulative, log_hazard = self._along(np.tile(edges, (len(self.rows), 1)))
        place = np.searchsorted(edges, times) - 1
        return np.where(times > 0, cumulative[..., place], 0), np.where(times > 0, log_hazard[..., place], np.nan)

    def draw(self, rng: np.random.Generator, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """An event time within each row's (floor, ceiling], as (points, rows). It is infinite if it never comes."""
        before, after = self.integrate_to(np.maximum(floor, 0)), self.integrate_to(ceiling)
        share = rng.uniform(np.finfo(float).epsneg, 1, (self._points, len(self.rows)))
        with np.errstate(all="ignore"):
            target = before - np.log1p(share * np.expm1(before - after))
        found = bracket(lambda times: self.at(times)[0], target, self.scale)
        # A lone point is a simulated trial, whose times must follow the model exactly.
        for _ in range(3 if self._points == 1 else 0):
            found = self._narrowed(found, target)
        return np.clip(between(found, target), np.nextafter(floor, np.inf), ceiling)

    @property
    def _points(self) -> int:
        return max(map(len, self.values.values()), default=1)

    def integrate_to(self, ends: np.ndarray) -> np.ndarray:
        """Return the cumulative hazard of each row from 0 to its entry in `ends`, as (points, rows)."""
        open_ended = np.isinf(ends)
        if (open_ended | (ends == 0)).all():
            return ends[None]
        edges = np.where(open_ended, 0, ends)[:, None] * np.linspace(0, 1, _PANELS + 1)
        return np.where(open_ended, np.inf, self._along(edges)[0][..., -1])

    def _narrowed(self, found: Bracket, target: np.ndarray) -> Bracket:
        start, end, low, _ = (x[0] for x in found)
        if not (known := np.isfinite(end)).any():
            return found
        edges = np.linspace(np.where(known, start, 0), np.where(known, end, 0), _PANELS + 1, axis=1)
        cumulative = np.dstack([low[None], low[:, None] + self._along(edges)[0]])
        start, end, low, high = _straddling(edges[None], cumulative, target)
        better = known & np.isfinite(end)
        start, end, low, high = (np.where(better, *pair) for pair in zip((start, end, low, high), found, strict=True))
        return start, end, low, high

    def _along(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row's own edges: the integral from its first to each later one, and the log hazard there."""
        hazard = self.hazard.on(self.hazard.sheet.space.copy())
        rows, ends = np.repeat(self.rows, edges.shape[1] - 1), edges[:, 1:].ravel()
        rule = hazard.rule(rows, edges[:, :-1].ravel(), ends, short=(hazard.order + 1) // 4)
        times = np.r_[rule.times, np.where(ends > 0, ends, self.scale)]
        _, node = hazard.at("times ahead", np.r_[rows[rule.spans], rows], times)
        pieces, log_hazard = np.empty((2, self._points, len(rows)))
        with np.errstate(all="ignore"):
            for where, (logs,) in hazard.sheet.space.evaluator([node], list(self.values)).chunks(self.values):
                pieces[where] = sum_by(np.exp(logs[:, : len(rule.times)]) * rule.weights, rule.spans, len(rows))
                log_hazard[where] = logs[:, len(rule.times) :]
            cumulative = pieces.reshape(self._points, len(self.rows), -1).cumsum(axis=2)
            # Far ahead a curve can overflow and leave the hazard undefined, when no one is alive to be affected.
            cumulative[np.isnan(cumulative) & (np.fmax.accumulate(cumulative, axis=2) > _HOPELESS)] = np.inf
        return cumulative, log_hazard.reshape(cumulative.shape)


def bracket(cumulative_at: Callable[[np.ndarray], np.ndarray], target: np.ndarray | float, scale: float) -> Bracket:
    """The two times between which each cumulative hazard reaches its target. The later is infinite if it doesn't."""
    times, values = np.zeros(1), list[np.ndarray]()
    for stage in _SEARCHED:
        found = cumulative_at(scale * stage)
        times, values = np.r_[times, scale * stage], [*(values or [np.zeros((*found.shape[:2], 1))]), found]
        if (found[..., -1] >= target).all():
            break
    return _straddling(times, np.concatenate(values, axis=2), target)


def between(found: Bracket, target: np.ndarray | float) -> np.ndarray:
    """Interpolated in the logarithms of both, which is exact for a Weibull."""
    start, end, low, high = found
    with np.errstate(all="ignore"):
        curved = start * (end / start) ** (np.log(target / low) / np.log(high / low))
        straight = start + (end - start) * (target - low) / (high - low)
    return np.where(np.isinf(end), np.inf, np.where((low > 0) & (start > 0), curved, straight))


def _straddling(times: np.ndarray, cumulative: np.ndarray, target: np.ndarray | float) -> Bracket:
    reached = cumulative >= np.asarray(target)[..., None]
    later, times = np.maximum(reached.argmax(axis=2), 1)[..., None], np.broadcast_to(times, cumulative.shape)
    start, end, low, high = (
        np.take_along_axis(x, later - back, 2)[..., 0] for x in (times, cumulative) for back in (1, 0)
    )
    return start, np.where(reached.any(axis=2), end, np.inf), low, high
