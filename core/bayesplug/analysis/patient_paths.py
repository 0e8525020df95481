"""Survival along the covariate path of each patient in start-stop rows.

A row's hazard applies from its start until the patient's next row starts. The first row also covers the time before
it, and the last row all later time. So S(t) is the product over rows of S(end) / S(begin), cut off at t.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.model.auxiliary import list_inputs
from bayesplug.model.course import Course
from bayesplug.model.distribution import Distribution
from bayesplug.model.episodes import Episodes


def extend_episodes(
    relations: ColumnRelations, frame: pd.DataFrame, episodes: Episodes, wanted: Collection[str], fixed: Collection[str]
) -> tuple[np.ndarray, pd.DataFrame, Episodes]:
    """Add rows for the periods before each patient's entry and after their exit.

    A column such as `period`, which has one value for all the fitted patients at risk at a time, goes on changing
    after a patient has left. This applies to the `wanted` columns of `frame` that are not `fixed`. The result has each
    row's position in `frame`, the rows, and their `episodes`.
    """
    candidates = [name for name in {*wanted, *list_inputs(relations.derivations, wanted)} if name not in fixed]
    found = {name: _find_schedule(relations, name) for name in sorted(candidates) if name in frame}
    schedules = {name: schedule for name, schedule in found.items() if schedule is not None}
    positions = np.arange(len(frame))
    if not schedules:
        return positions, frame, episodes

    changes = np.unique([0.0, *(time for schedule in schedules.values() for time in schedule.index[1:])])
    order = np.lexsort((episodes.start, episodes.patient))
    first = order[np.unique(episodes.patient[order], return_index=True)[1]]
    last = np.flatnonzero(episodes.is_last)
    early_rows, early_changes = np.nonzero(changes < episodes.start[first, None])
    is_late = (changes >= episodes.stop[last, None]) & (changes > episodes.start[last, None])
    late_rows, late_changes = np.nonzero(is_late)
    copied = np.r_[first[early_rows], last[late_rows]]
    times = changes[np.r_[early_changes, late_changes]]
    if not len(copied):
        return positions, frame, episodes

    added = frame.iloc[copied].copy()
    for name, schedule in schedules.items():
        added[name] = schedule.array.take(np.maximum(schedule.index.searchsorted(times, "right") - 1, 0))
    added = relations.update_dependents(added, list(schedules), wanted, fixed)
    extended = pd.concat([frame, added])
    extended = extended.astype(dict.fromkeys(frame.select_dtypes("category"), "category"))
    positions = np.r_[positions, copied]
    start = np.r_[episodes.start, times]
    return positions, extended, Episodes(episodes.patient[positions], start, np.r_[episodes.stop, times])


def _find_schedule(relations: ColumnRelations, name: str) -> pd.Series | None:
    """Return the values of the column `name`, by the time from which each holds, if it is a function of time."""
    episodes = relations.episodes
    if episodes is None or name not in relations.frame:
        return None
    column = relations.frame[name]
    if column.groupby(episodes.patient).nunique().max() == 1:
        return None
    order = np.argsort(episodes.start, kind="stable")
    codes = pd.factorize(column)[0][order]
    changes = np.flatnonzero(np.diff(codes)) + 1
    latest_stop = np.maximum.accumulate(episodes.stop[order])[changes - 1]
    change_times = episodes.start[order][changes]
    if not ((change_times >= latest_stop) | np.isclose(change_times, latest_stop, rtol=1e-9, atol=0)).all():
        return None
    first_rows = order[np.r_[0, changes]]
    return pd.Series(column.array.take(first_rows), episodes.start[first_rows])


@dataclass(frozen=True)
class Paths:
    """Segments, path by path and in order of time. Segment i is row `rows[i]`, in force over (begin[i], end[i]], and
    `weights[i]` is that of its path."""

    rows: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_rows(cls, codes: np.ndarray, weights: np.ndarray, episodes: Episodes | None) -> "Paths":
        """Return the distinct paths through the rows whose `weights` are above 0, with weights that sum to 1. Rows
        with equal `codes` have the same hazard. Without `episodes`, each row is a patient."""
        rows = np.flatnonzero(weights)
        if episodes is None:
            is_first = np.ones(len(rows), bool)
            begin = np.zeros(len(rows))
            path_codes = codes[rows]
        else:
            rows = rows[np.lexsort((episodes.start[rows], episodes.patient[rows]))]
            is_first = np.r_[True, np.diff(episodes.patient[rows]) != 0]
            is_change = is_first | np.r_[True, np.diff(codes[rows]) != 0]
            rows = rows[is_change]
            is_first = is_first[is_change]
            begin = np.where(is_first, 0, episodes.start[rows])
            segments = np.split(np.column_stack([codes[rows], begin]), np.flatnonzero(is_first)[1:])
            path_codes = np.array([segment.tobytes() for segment in segments], object)
        end = np.where(np.r_[is_first[1:], True], np.inf, np.r_[begin[1:], 0])
        # Of the patients that share a path, the first has the weight of all.
        path_codes = pd.factorize(path_codes)[0]
        representative = np.unique(path_codes, return_index=True)[1][path_codes]
        totals = np.bincount(representative, weights[rows[is_first]], len(path_codes))
        segment_weights = (totals / totals.sum())[np.cumsum(is_first) - 1]
        kept = segment_weights > 0
        return cls(rows[kept], begin[kept], end[kept], segment_weights[kept])

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each path's first segment."""
        return np.flatnonzero(np.r_[True, np.isinf(self.end[:-1])])

    @property
    def is_constant(self) -> bool:
        """Whether every path has one segment."""
        return len(self.starts) == len(self.rows)

    def select_segments(self, offset: int, count: int) -> "Paths":
        """Return `count` segments from index `offset`, which must be whole paths."""
        part = slice(offset, offset + count)
        return Paths(self.rows[part], self.begin[part], self.end[part], self.weights[part])

    def find_change_times(self, limit: int) -> np.ndarray:
        """Return the times at which a segment gives way to another: up to `limit` of those that have most weight."""
        totals = pd.Series(self.weights).groupby(self.begin).sum().drop(0.0)
        return totals.nlargest(limit).index.to_numpy(float)

    def sum_segments(self, values: np.ndarray) -> np.ndarray:
        """Return the total for each path of `values`, whose axis 1 runs over the segments."""
        return np.add.reduceat(values, self.starts, axis=1)


@dataclass(frozen=True)
class PathDistribution:
    """The distribution of the event time along each of `paths`, from that of each of its `segments`. Results have
    shape (draws, paths), and a time is a number or a column with one for each draw."""

    segments: Distribution
    paths: Paths

    def log_survival(self, time: np.ndarray) -> np.ndarray:
        """Return log P(T > `time`)."""
        if self.paths.is_constant:
            return self.segments.log_survival(time)
        return self._accumulate(time, self.segments.log_survival(np.minimum(time, self.paths.end)))

    def log_density(self, time: np.ndarray) -> np.ndarray:
        """Return the log density of the event time at `time`."""
        if self.paths.is_constant:
            return self.segments.log_density(time)
        logs = np.where(
            time > self.paths.end, self.segments.log_survival(self.paths.end), self.segments.log_density(time)
        )
        return self._accumulate(time, logs)

    @cached_property
    def _log_survival_at_begin(self) -> np.ndarray:
        return self.segments.log_survival(self.paths.begin)

    def _accumulate(self, time: np.ndarray, logs: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            conditional = np.where(np.isneginf(logs), -np.inf, logs - self._log_survival_at_begin)
        return self.paths.sum_segments(np.where(time > self.paths.begin, conditional, 0))


def integrate_paths(course: Course, paths: Paths, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative hazard and the log hazard along `paths`, as (draws, paths, `times`). `course` has the
    time-varying hazard of their segments."""
    cumulative, log_hazard = course.at(times)
    if paths.is_constant:
        return cumulative, log_hazard
    has_begun = times > paths.begin[:, None]
    has_ended = times > paths.end[:, None]
    reached = np.where(has_ended, course.integrate_to(paths.end)[..., None], cumulative)
    with np.errstate(invalid="ignore"):
        increments = np.where(np.isinf(reached), np.inf, reached - course.integrate_to(paths.begin)[..., None])
    total = paths.sum_segments(np.where(has_begun, increments, 0))
    return total, paths.sum_segments(np.where(has_begun & ~has_ended, log_hazard, 0))
