"""Matching the tables of several responses by id: who is in which, what they lend each other, and when."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from bayesplug.data.column import fold
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError, listing
from bayesplug.model.groups import Grouping
from bayesplug.model.model import Outcome
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sharing import Share
from bayesplug.model.sheet import Sheet
from bayesplug.spec.resolve import Observed, Resolved

_IDS_SHOWN = 20
_NAMED_AS_TIME = re.compile(r"(.*_)?(t|time|hours?|days?|weeks?|months?|years?)(_.*)?", re.IGNORECASE)
_LEAST_SHARE = 0.2
"""Measurements that span less of the follow-up than this may be in a longer unit."""
ROUNDING = 1e-6
"""The share by which a measurement on the last day may seem to be later, in files that round times differently."""


@dataclass
class Matched:
    """By response, its rows and the columns among them that came from elsewhere."""

    rows: dict[str, Rows]
    borrowed: dict[str, list[str]]
    remarks: list[str] = field(default_factory=list)


def match(resolved: Resolved, shares: Mapping[str, Share], rows: Mapping[str, Rows]) -> Matched:
    return _Matcher(resolved, shares, rows).run()


def united(lists: Sequence[Sequence[str]]) -> list[str]:
    """All the labels, in the order of the first list that has them all, or else sorted."""
    labels = {label for each in lists for label in each}
    whole = next((list(each) for each in lists if len(each) == len(labels)), None)
    return whole or sorted(labels, key=lambda label: (len(label) if label.isdecimal() else np.inf, label))


def ids_of(rows: Rows, grouping: Grouping) -> np.ndarray:
    return np.asarray(Sheet.alone(rows).group_labels(grouping.columns))


def time_column(timed: Observed, measured: Observed, rows: Rows) -> str | None:
    """The column that says when a row of another response was measured: the clock's, or the one named as a time."""
    numbers = [str(name) for name, x in rows.frame.items() if x.dtype == float and name != measured.response.value]
    if exact := [name for name in [*timed.clocks, *["time"] * (not timed.response.clock)] if name in numbers]:
        return exact[0]
    alike = [name for name in numbers if _NAMED_AS_TIME.fullmatch(name)]
    return alike[0] if len(alike) == 1 else None


class _Matcher:
    def __init__(self, resolved: Resolved, shares: Mapping[str, Share], rows: Mapping[str, Rows]) -> None:
        self._blocks, self._shares = {block.name: block for block in resolved.observed}, shares
        given = resolved.spec.matching
        self._policy = resolved.base.matching.model_copy(update=given.model_dump(exclude_unset=True))
        self._result = Matched(dict(rows), {name: [] for name in rows})
        self._rows, self._remarks = self._result.rows, self._result.remarks

    def run(self) -> Matched:
        pairs = [(a, b, key) for a, b in permutations(self._blocks, 2) if (key := self._key(a, b))]
        for a, b, key in pairs:
            if self._blocks[a].is_timed:
                self._check_repeats(a, key)
                if not self._blocks[b].is_timed:
                    self._check_times(a, b, key)
        # With three tables, a patient who is dropped from one may then be missing from it.
        while sum(self._check_members(a, b, key) for a, b, key in pairs):
            pass
        for name, share in self._shares.items():
            for column, lender in share.lenders.items():
                self._borrow(name, column, lender)
        for a, b in combinations(self._blocks, 2):
            self._reconcile(a, b)
        for a, b, key in pairs:
            if self._blocks[a].is_timed:
                self._borrow_labels(a, b, key)
        for name, block in self._blocks.items():
            if block.response.clock and block.response.clock != block.response.value:
                self._result.borrowed[name].append(block.response.clock)
        self._result.remarks = list(dict.fromkeys(self._remarks))
        return self._result

    def _key(self, a: str, b: str) -> Grouping | None:
        """The finest grouping that either response's lines use, and that both tables have in use."""
        groupings = [*self._shares[a].groupings, *self._shares[b].groupings]
        common = [g for g in groupings if all(set(g.columns) <= set(self._rows[x].frame) for x in (a, b))]
        return max(common, key=lambda g: len(set(self._ids(a, g)) | set(self._ids(b, g))), default=None)

    def _ids(self, name: str, key: Grouping) -> np.ndarray:
        return ids_of(self._rows[name], key)

    def _outcome(self, name: str) -> Outcome:
        return ResponseReader(self._blocks[name], Sheet.alone(self._rows[name])).outcome()

    def _error(self, name: str, message: str) -> DataError:
        return DataError(message, (*self._blocks[name].key, "data"))

    def _drop(self, name: str, out: np.ndarray, reason: str) -> None:
        if out.all():
            raise self._error(name, f"every row of {name} is {reason}, so none would be left. Check the ids and times.")
        self._rows[name] = self._rows[name].subset(~out, reason)

    def _check_repeats(self, name: str, key: Grouping) -> None:
        ids, outcome = self._ids(name, key), self._outcome(name)
        order = np.lexsort((outcome.lower, pd.factorize(ids)[0]))
        earlier, later = order[:-1], order[1:]
        follows = np.isinf(outcome.upper[earlier]) & (outcome.floor[later] >= outcome.lower[earlier])
        twice = np.isin(ids, ids[later[(ids[earlier] == ids[later]) & ~follows]])
        if twice.any() and self._policy.repeated == "error":
            raise self._error(
                name,
                f"{name} has more than one row for {_named(key, ids[twice])} ({self._rows[name].where(twice)}). Keep "
                "one for each, with data.where if the file has several endpoints. If they are separate times to an "
                "event, set `matching: {repeated: keep}`.",
            )

    def _check_times(self, timed: str, measured: str, key: Grouping) -> None:
        block, rows = self._blocks[timed], self._rows[measured]
        if self._policy.late == "keep":
            return
        unchecked = f"The times of {measured} are not checked against those of {timed}"
        if (column := time_column(block, self._blocks[measured], rows)) is None:
            self._remarks.append(f"{unchecked}. To have that done, name their column as the clock of {timed}.")
            return
        ends = pd.Series(self._outcome(timed).values).groupby(self._ids(timed, key)).max()
        ids, times = self._ids(measured, key), rows.frame[column].to_numpy()
        own = ends.reindex(ids).to_numpy()
        if column in block.clocks and 0 < times.max() < _LEAST_SHARE * ends.max():
            self._remarks.append(
                f"{column} reaches {times.max():.3g} in {measured} and {ends.max():.3g} in {timed}. Check that both "
                "have the same unit."
            )
        if not (late := times > own * (1 + ROUNDING)).any():
            return
        most = len(set(ids[late])) > len(set(ids)) / 2
        if most and column not in [*block.clocks, "time"]:
            self._remarks.append(f"{unchecked}, since {column} seems to be in another unit.")
        elif self._policy.late == "drop":
            self._drop(measured, late, f"after the end of {timed}")
            self._remarks.append(f"Rows of {measured} after the end of {timed} are left out: {_named(key, ids[late])}.")
        else:
            raise self._error(
                measured,
                f"{measured} is measured after the event or censoring in {timed} for {_named(key, ids[late])} "
                f"({rows.where(late)}; the first is at {times[late][0]:g}, after {own[late][0]:g}). "
                + "Both tables need the same unit and origin of time. " * most
                + "Correct the times, or set `matching: {late: drop}` to leave those rows out.",
            )

    def _check_members(self, name: str, other: str, key: Grouping) -> bool:
        """Whether rows were dropped."""
        ids, theirs = self._ids(name, key), self._ids(other, key)
        if not (alone := ~pd.Index(ids).isin(theirs)).any():
            return False
        spare = {fold(label).lstrip("0"): label for label in set(theirs) - set(ids)}
        if alike := [label for label in pd.unique(ids[alone]) if fold(label).lstrip("0") in spare]:
            spelt = listing((repr(spare[fold(label).lstrip("0")]) for label in alike), 3)
            message = f"{name} has {key.name} {listing(map(repr, alike), 3)} where {other} has {spelt}."
            raise self._error(name, f"{message} Write them alike, with data.recode or in the files.")
        is_joint = self._blocks[name].is_timed or self._blocks[other].is_timed
        policy = self._policy.unmatched or ("error" if is_joint or alone.all() else "keep")
        who = _named(key, ids[alone])
        if policy == "error":
            back = ~pd.Index(theirs).isin(ids)
            also = f" In {other} but not in {name}: {_named(key, theirs[back])}." if back.any() else ""
            why = [
                f"{n:,} rows of {x} were dropped ({r})" for x in (name, other) for r, n in self._rows[x].dropped.items()
            ]
            raise self._error(
                name,
                f"in {name} but not in {other}: {who}.{also} {listing(why) + '. ' if why else ''}Correct the ids, or "
                "set `matching: {unmatched: drop}` to leave them out, or `keep` to use the rows that they have.",
            )
        self._remarks.append(f"In {name} but not in {other}, and {'kept' if policy == 'keep' else 'left out'}: {who}.")
        if policy == "drop":
            self._drop(name, alone, f"not in {other}")
        return policy == "drop"

    def _members(self, name: str, column: str, key: Grouping) -> tuple[pd.Series, list[str]]:
        """Each member's first value of a column, and the members in which it changes."""
        groups = self._rows[name].frame[column].groupby(self._ids(name, key))
        counts = groups.nunique()
        return groups.first(), list(counts.index[counts > 1])

    def _borrow(self, name: str, column: str, lender: str) -> None:
        block, lines = self._blocks[name], listing(dict.fromkeys(self._shares[name].needs[column]))
        lacks = f"{name} needs {column}, for {lines}, and its table has no such column."
        if (key := self._key(name, lender)) is None:
            raise self._error(name, f"{lacks} It shares no group term with {lender}, which has one. Add the column.")
        values, changing = self._members(lender, column, key)
        if changing:
            advice = "Add the column to the table."
            if block.is_timed:
                advice = f"If it is the running time, add `clock: {column}` to the response of {name}."
            raise self._error(name, f"{lacks} In {lender} it changes within {_named(key, changing, 3)}. {advice}")
        ids = self._ids(name, key)
        if (absent := ~pd.Index(ids).isin(values.index)).any():
            advice = "Add the column, or set `matching: {unmatched: drop}`."
            raise self._error(name, f"{lacks} {lender} has one, but lacks {_named(key, ids[absent])}. {advice}")
        self._put(name, column, values.loc[ids].array)

    def _borrow_labels(self, name: str, lender: str, key: Grouping) -> None:
        """So that survival can be shown by arm, even if only the other response's lines use that."""
        ids = self._ids(name, key)
        for column in self._rows[lender].frame.select_dtypes("category"):
            if column not in self._rows[name].frame:
                values, changing = self._members(lender, str(column), key)
                if not changing and pd.Index(ids).isin(values.index).all():
                    self._put(name, str(column), values.loc[ids].array)

    def _put(self, name: str, column: str, values: object) -> None:
        self._set(name, column, values)
        self._result.borrowed[name].append(column)

    def _set(self, name: str, column: str, values: object) -> None:
        frame = self._rows[name].frame.copy()
        frame[column] = values
        self._rows[name] = replace(self._rows[name], frame=frame)

    def _reconcile(self, a: str, b: str) -> None:
        """A line that both responses use must mean the same on both tables."""
        key = self._key(a, b)
        for column in self._in_shared_lines(a, b):
            if any(self._rows[x].frame[column].dtype == "category" for x in (a, b)):
                both = sorted((a, b), key=lambda x: column not in self._blocks[x].data.levels)
                labels = {x: Sheet.alone(self._rows[x]).labels(column) for x in both}
                levels = united([list(own.categories) for own in labels.values()])
                for x, own in labels.items():
                    self._set(x, column, own.set_categories(levels))
            if key is None:
                continue
            moving = [x for x in (a, b) if self._members(x, column, key)[1]]
            for timed in (x for x in (a, b) if len(moving) == 1 and x not in moving and self._blocks[x].is_timed):
                raise self._error(
                    timed,
                    f"{column} changes over a patient's rows of {moving[0]}, and the hazard would hold it at its one "
                    f"value in {timed}. If it is the running time, add `clock: {column}` to the response of {timed}. "
                    "Otherwise give the hazard a line of its own.",
                )
            if moving:
                continue
            first, second = self._members(a, column, key)[0].align(self._members(b, column, key)[0], join="inner")
            same = np.isclose(first, second, rtol=ROUNDING, atol=0) if first.dtype == float else first == second
            if (differs := ~np.asarray(same)).any():
                raise self._error(
                    b,
                    f"{column} differs between {a} and {b} for {_named(key, first.index[differs])} (the first has "
                    f"{first[differs].iloc[0]} and {second[differs].iloc[0]}). Make them agree, with data.recode or "
                    "in the files.",
                )

    def _in_shared_lines(self, a: str, b: str) -> Iterator[str]:
        skipped = {column for x in (a, b) for g in self._shares[x].groupings for column in g.columns}
        skipped |= {*self._blocks[a].clocks, *self._blocks[b].clocks}
        for column, lines in self._shares[a].needs.items():
            in_both = all(column in self._rows[x].frame for x in (a, b))
            if in_both and column not in skipped and set(lines) & set(self._shares[b].lines):
                yield column


def _named(key: Grouping, ids: Sequence[str] | np.ndarray | pd.Index, most: int = _IDS_SHOWN) -> str:
    return f"{key.name} {listing(dict.fromkeys(ids), most)}"
