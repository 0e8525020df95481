"""Setting a column to other values, together with every column that it determines.

Contrasts, standardised survival and grids all go through `ColumnRelations`, so that `active`, derived from `arm` or
stored beside it in the file, changes with `arm` as `I(arm != "Placebo")` in a formula does.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.data.table import Use, load_table
from bayesplug.errors import DataError, listing
from bayesplug.language.syntax import Application, names, walk
from bayesplug.model.auxiliary import (
    MIN_UNITS_PER_LEVEL,
    join_auxiliary,
    list_groupings,
    list_inputs,
    parse_derivations,
)
from bayesplug.model.episodes import (
    Episodes,
    count_observations,
    find_episodes,
    list_response_columns,
)
from bayesplug.model.matching import ids_of
from bayesplug.model.model import Block, Model
from bayesplug.spec.schema import Data

MAX_NUMERIC_LEVELS = 12
"""A numeric column with more distinct values is a measurement, which determines no other column of the file."""


class ColumnRelations:
    """How the columns of a response's table depend on each other. `frame` has the fitted rows, with the inputs of
    their derived columns. `data` has the steps that prepared them, and `borrowed` the columns that came from another
    response's table."""

    def __init__(self, model: Model, block: Block) -> None:
        self._model = model
        self._block = block
        self.data = block.observed.data if model.resolved.rows is None else Data.model_validate({})
        self.groupings = [
            grouping
            for grouping in list_groupings(model.scope.structure.known)
            if set(grouping.columns) <= set(block.rows.frame)
        ]
        self.frame = join_auxiliary(block.rows)
        self.derivations = parse_derivations(self.data.derive, self.frame)
        self.borrowed: list[str] = model.learned.get("tables", {}).get(block.observed.name, {}).get("borrowed", [])
        self._levels = dict(self.data.levels)
        for other in model.blocks:
            if other is not block:
                self._borrow_derivations(other)

    @cached_property
    def episodes(self) -> Episodes | None:
        """The patients of the fitted rows, if these are start-stop rows."""
        return find_episodes(self._block.observed, self._block.rows, self.groupings)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many patients or trials each fitted row stands for."""
        return count_observations(self._block.observed, self._block.rows, self.episodes)

    def get_use(self, name: str) -> Use:
        """Return how new values of the column `name` are read."""
        if name not in self.frame:
            return "any"
        return "label" if isinstance(self.frame[name].dtype, pd.CategoricalDtype) else "number"

    def list_dependents(
        self, assigned: Collection[str], wanted: Collection[str], fixed: Collection[str] = ()
    ) -> list[str]:
        """Return the `wanted` columns, and their inputs, that change with those `assigned`, in the order in which to
        set them. A `fixed` column never changes."""
        relevant = dict.fromkeys([*list_inputs(self.derivations, wanted), *wanted])
        free = [name for name in relevant if name not in assigned and name not in fixed]
        determined = [
            name
            for name in free
            if any(self._fit_line(key, name) or self._tabulate(key, name) is not None for key in assigned)
        ]
        changed = [*assigned, *determined]
        derived = [name for name in self.derivations if name in free and self.is_derived(name, changed)]
        return [*(name for name in determined if name not in derived), *derived]

    def list_roots(self, wanted: Iterable[str], fixed: Collection[str]) -> list[str]:
        """Return the columns from which those `wanted` can be derived, without going back beyond any `fixed` one."""
        roots = []
        for name in wanted:
            if name not in fixed and self._can_derive(name, self.frame):
                roots += self.list_roots(self.derivations[name].inputs, fixed)
            else:
                roots.append(name)
        return list(dict.fromkeys(roots))

    def update_dependents(
        self, frame: pd.DataFrame, assigned: Collection[str], wanted: Collection[str], fixed: Collection[str] = ()
    ) -> pd.DataFrame:
        """Return `frame`, whose columns `assigned` have been set, with the `wanted` columns made consistent with them.

        A derived column is computed again. A column that is a function of an assigned one in the fitted rows takes the
        value that goes with it there, and keeps its own in rows where the assigned value is new. `fixed` columns stay.
        """
        frame = frame.copy()
        dependents = self.list_dependents(assigned, wanted, fixed)
        for name in dependents:
            is_derived = self.is_derived(name, [*assigned, *dependents])
            if is_derived and self._can_derive(name, frame):
                frame[name] = self._derive(name, frame)
                continue
            values = self._look_up(name, frame, assigned)
            if values is not None and not is_derived and name in frame:
                values = _fill_missing(values, frame[name])
            if values is not None and not values.isna().any():
                frame[name] = values.array
            elif name in wanted:
                raise self._describe_unknown(name, frame)
            else:
                frame = frame.drop(columns=name, errors="ignore")
        return frame

    def derive_missing(self, frame: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
        """Return `frame` with those of the `wanted` derived columns that it lacks, and has the inputs of."""
        frame = frame.copy()
        for name in self.derivations:
            if name in wanted and name not in frame and self._can_derive(name, frame):
                frame[name] = self._derive(name, frame)
        return frame

    def find_typical_values(self, columns: Collection[str]) -> dict[str, Any]:
        """Return a one-element array for each of `columns`, with its commonest level or its median over the patients.
        A column that a categorical one among them determines has the value that goes with that one's."""
        trial_columns = list_response_columns(self._block.observed, self.frame, ["trials"])
        row_counts = count_observations(self._block.observed, self._block.rows, self.episodes, per_trial=False)
        typical = {
            name: _find_typical_value(self.frame[name], row_counts if name in trial_columns else self.counts)
            for name in columns
        }
        keys = [name for name in columns if self.get_use(name) == "label"]
        for key in sorted(keys, key=lambda name: self.frame[name].nunique()):
            for name in columns:
                if name != key and (table := self._tabulate(key, name)) is not None:
                    typical[name] = table.loc[list(typical[key])].array
        return typical

    def is_consistent(self, frame: pd.DataFrame, name: str, keys: Collection[str]) -> bool:
        """Whether the column `name` of `frame` is the function of one of `keys` that it is in the fitted rows."""
        expected = self._look_up(name, frame, [key for key in keys if key in frame])
        if expected is None:
            return False
        if self.get_use(name) == "number":
            return bool(np.allclose(expected, frame[name], atol=0))
        return expected.tolist() == frame[name].tolist()

    def is_derived(self, name: str, changed: Collection[str]) -> bool:
        """Whether the column `name` is derived from any of those `changed`, directly or through others."""
        return not list_inputs(self.derivations, [name]).keys().isdisjoint(set(changed) - {name})

    def _can_derive(self, name: str, frame: pd.DataFrame) -> bool:
        derivation = self.derivations.get(name)
        if derivation is None or not derivation.repeatable or not derivation.inputs:
            return False
        return all(column in frame for column in derivation.inputs)

    def _derive(self, name: str, frame: pd.DataFrame) -> Any:
        derivation = self.derivations[name]
        inputs = frame[list(derivation.inputs)]
        codes = pd.MultiIndex.from_frame(inputs).factorize()[0]
        distinct = inputs.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
        levels = {column: self._levels[column] for column in (name, *inputs) if column in self._levels}
        steps = Data.model_validate({"derive": {name: derivation.expression}, "levels": levels})
        table = load_table(steps, distinct, ("grid",), partial=True)
        return table.select({name: self.get_use(name)}).frame[name].array.take(codes)

    def _look_up(self, name: str, frame: pd.DataFrame, keys: Iterable[str]) -> pd.Series | None:
        """Return the values of `name` that go with the first of `keys` to determine it, missing where none does."""
        for key in keys:
            if line := self._fit_line(key, name):
                return line[0] + line[1] * frame[key]
            if (table := self._tabulate(key, name)) is not None:
                return table.reindex(frame[key].tolist())
        return None

    def _fit_line(self, key: str, name: str) -> tuple[float, float] | None:
        """Return the intercept and slope that give `name` from `key`, if `key` is derived from it alone and is a
        linear function of it, as weeks are of days."""
        derivation = self.derivations.get(key)
        if derivation is None or not derivation.repeatable or len(derivation.inputs) != 1:
            return None
        (source,) = derivation.inputs
        if source != name and not self._fit_line(source, name):
            return None
        if not self.get_use(key) == self.get_use(name) == "number" or self.frame[key].nunique() < 3:
            return None
        x = self.frame[key].to_numpy()
        y = self.frame[name].to_numpy()
        slope = (y[x.argmax()] - y[x.argmin()]) / np.ptp(x)
        intercept = y[x.argmin()] - slope * x.min()
        return (intercept, slope) if np.allclose(intercept + slope * x, y, rtol=0, atol=1e-10 * np.ptp(y)) else None

    def _tabulate(self, key: str, name: str) -> pd.Series | None:
        """Return the value of `name` for each value of `key`, if it has only one for each in the fitted rows."""
        if key not in self.frame or name not in self.frame or {key, name} & self._id_columns:
            return None
        codes = pd.factorize(self.frame[key], use_na_sentinel=False)[0]
        first_rows = np.unique(codes, return_index=True)[1]
        values = pd.factorize(self.frame[name])[0]
        if (values != values[first_rows][codes]).any():
            return None
        table = pd.Series(self.frame[name].array.take(first_rows), self.frame[key].to_numpy()[first_rows])
        return table if self.is_derived(name, [key]) or self._is_by_design(key, name, table) else None

    def _is_by_design(self, key: str, name: str, table: pd.Series) -> bool:
        """Whether `table`, the value of `name` for each of `key`, is a fact of the design rather than a coincidence."""
        if table.nunique() < 2 or {key, name} & self._exposure_columns:
            return False
        if self.get_use(key) == "number" and not _is_recoding(table):
            return False
        unit_count = self.counts.sum() if self.episodes is None else len(self.frame)
        # Rows of one group that have the same value of the key are a single unit.
        by_group = [self.frame[key].groupby(ids_of(self._block.rows, grouping)) for grouping in self.groupings]
        group_count = max((members.nunique().sum() for members in by_group), default=np.inf)
        return bool(min(unit_count, group_count) >= MIN_UNITS_PER_LEVEL * len(table))

    @cached_property
    def _id_columns(self) -> set[str]:
        return {column for grouping in self.groupings for column in grouping.columns}

    @cached_property
    def _exposure_columns(self) -> set[str]:
        """Those of the response and of offsets. They say how a row was observed, whichever level it is given."""
        trees = [part for line in self._model.scope.structure.known.lines.values() for part in walk(line.tree)]
        offsets = [
            x for tree in trees if isinstance(tree, Application) and tree.function == "offset" for x in names(tree)
        ]
        columns = [*offsets, *list_response_columns(self._block.observed, self.frame)]
        return {*columns, *list_inputs(self.derivations, columns)}

    def _describe_unknown(self, name: str, frame: pd.DataFrame) -> DataError:
        derivation = self.derivations.get(name)
        if derivation is None:
            return DataError(
                f"the rows have no column {name}, which this prediction needs. Add it, or give it in grid."
            )
        absent = [column for column in list_inputs(self.derivations, [name]) if column not in frame]
        if absent:
            cause = (
                f"there are no values of {listing(absent)}. Give them, or {name} itself, in rows or grid, or fit again"
            )
        else:
            cause = "derive replaces one of its inputs. Give the replacement a name of its own, and fit again"
        return DataError(f"{name} is derived as {derivation.expression}, and can't be computed again: {cause}.")

    def _borrow_derivations(self, lender: Block) -> None:
        """Add the derivations of the columns that came from the table of `lender`, and their inputs."""
        source = join_auxiliary(lender.rows)
        derivations = parse_derivations(lender.observed.data.derive, source)
        columns = [name for name in self.borrowed if name in derivations and name not in self.derivations]
        shared = [grouping for grouping in self.groupings if set(grouping.columns) <= set(source)]
        if not columns or not shared:
            return
        key = max(shared, key=lambda grouping: len(set(ids_of(lender.rows, grouping))))
        inputs = list_inputs(derivations, columns)
        for name in inputs:
            if name in source and name not in self.frame:
                members = source[name].groupby(ids_of(lender.rows, key))
                values = members.first().reindex(ids_of(self._block.rows, key))
                if members.nunique().max() == 1 and not values.isna().any():
                    self.frame[name] = values.array
        lent = {name: derivation for name, derivation in derivations.items() if name in {*columns, *inputs}}
        self.derivations = lent | self.derivations
        self._levels = lender.observed.data.levels | self._levels


def _is_recoding(table: pd.Series) -> bool:
    """Whether `table` maps a few numbers to labels one to one, to numbers monotonically, or to an indicator of 0.
    Any other function of a number may be a covariate of each dose's cohort, which the model adjusts for."""
    if len(table) > MAX_NUMERIC_LEVELS:
        return False
    is_indicator = table.nunique() == 2 and table[table.index != 0].nunique() == 1
    values = table.sort_index()
    is_ordered = table.dtype != float or values.is_monotonic_increasing or values.is_monotonic_decreasing
    return bool(is_indicator or (table.is_unique and is_ordered))


def _fill_missing(values: pd.Series, fallback: pd.Series) -> pd.Series:
    if not values.isna().any():
        return values
    filled = pd.Series(np.where(values.isna(), fallback.to_numpy(), values.to_numpy()))
    return filled.astype("category" if isinstance(values.dtype, pd.CategoricalDtype) else float)


def _find_typical_value(column: pd.Series, counts: np.ndarray) -> Any:
    """The commonest level, or the median: the lower of two middle values, so that a count stays whole."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Categorical([column.cat.categories[np.bincount(column.cat.codes, counts).argmax()]])
    known = column.notna().to_numpy()
    if not counts[known].any():
        return np.array([np.nan])
    return np.quantile(column[known], [0.5], method="inverted_cdf", weights=counts[known])
