"""The rows to predict: the fitted ones, a new table, a grid, or a table crossed with a grid."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.analysis.patient_paths import extend_episodes
from bayesplug.analysis.prediction_input import has_prepared_mark, load_new_rows, locate_fitted_rows
from bayesplug.data.rows import Rows
from bayesplug.data.table import Table, Use, load_table
from bayesplug.errors import DataError, listing, suggest
from bayesplug.model.auxiliary import list_inputs
from bayesplug.model.episodes import (
    PATIENT_INDEX,
    Episodes,
    attach_patient_index,
    count_observations,
    find_episodes,
    list_response_columns,
    read_column,
)
from bayesplug.model.model import Block, Model
from bayesplug.spec.schema import Data

MAX_GRID_ROWS = 1_000_000


@dataclass(frozen=True)
class Chosen:
    """`origin` has each row's position in the table before any grid was crossed with it. `held` has the columns
    that were given a typical value. For an average over patients, `weights` has the weight of each row's patient, and
    `episodes` the patients of start-stop rows."""

    rows: Rows
    origin: np.ndarray
    held: Mapping[str, Any]
    weights: np.ndarray | None = None
    episodes: Episodes | None = None


class RowSource:
    """`rows` is None, a frame, a path, or Rows that are prepared already."""

    def __init__(self, model: Model, block: Block, rows: Any, grid: Mapping[str, Any] | None) -> None:
        self._observed = block.observed
        self._fitted = block.rows.frame
        self._relations = ColumnRelations(model, block)
        self._auxiliary = self._relations.frame.columns.difference(self._fitted.columns)
        self._axes = self._read_grid(grid or {})
        self._base: Rows | Table | None = None
        # For each row of the table, its position among the fitted rows, if it is known to be one of them.
        self._positions: np.ndarray | None = None
        if rows is block.rows or (rows is None and not self._axes):
            self._base = block.rows
            self._positions = np.arange(len(block.rows))
        elif isinstance(rows, Rows):
            self._base = rows
            self._positions = locate_fitted_rows(rows.frame, block) if has_prepared_mark(rows.frame, block) else None
        elif rows is not None:
            self._base, self._positions = load_new_rows(rows, block, self._relations)

    @property
    def is_table(self) -> bool:
        return self._base is not None

    def has(self, name: str) -> bool:
        return name in self._axes or self._relations.is_derived(name, self._axes) or self._in_base(name)

    def select(
        self, needed: Collection[str], welcome: Collection[str], may_be_blank: Collection[str], counted: bool = False
    ) -> Chosen:
        """The `needed` columns, and those of the `welcome` ones, which hold groups' ids, that are given. If the rows
        are to be `counted`, they also have any weights, and the patients and times of start-stop rows."""
        wanted = self._list_wanted(needed, welcome)
        if self._base is None:
            return self._select_grid(wanted, welcome)
        base = self._select_base(wanted, may_be_blank)
        return self._cross_with_grid(self._add_patient_columns(base, wanted) if counted else base, wanted)

    def select_patients(self, needed: Collection[str], welcome: Collection[str], fixed: Collection[str]) -> Chosen:
        """As `select` does with `needed` and `welcome`, with the weights and episodes that an average needs. A column
        in `fixed` keeps its value before a patient's first row and after their last."""
        relations = self._relations
        on_paths = not self.is_table and relations.episodes is not None
        inputs = [name for name in list_inputs(relations.derivations, needed) if on_paths and name in relations.frame]
        chosen = self.select([*needed, *fixed, *inputs], welcome, (), counted=True)
        fixed = [*fixed, *self._axes]
        fixed += relations.list_dependents(fixed, needed, relations.derivations)
        if not self.is_table:
            return self._follow_schedules(chosen, needed, fixed) if on_paths else chosen
        episodes = find_episodes(self._observed, chosen.rows, ())
        counts = count_observations(self._observed, chosen.rows, episodes, per_trial=False)
        if (counts < 0).any() or not counts.any():
            raise DataError(f"the weights, {self._observed.response.weights}, must be 0 or more, and not all 0.")
        if episodes is None:
            return replace(chosen, weights=counts)
        weights = np.bincount(episodes.patient, counts)[episodes.patient]
        positions, frame, extended = extend_episodes(relations, chosen.rows.frame, episodes, needed, fixed)
        # Where the rows have no ids, those of one patient share new group effects.
        origin = pd.Series(chosen.origin).groupby(episodes.patient).transform("min").to_numpy()
        return Chosen(_take_rows(chosen.rows, positions, frame), origin[positions], {}, weights[positions], extended)

    def _follow_schedules(self, chosen: Chosen, needed: Collection[str], fixed: Collection[str]) -> Chosen:
        """Give each point of the grid in `chosen` a row for each period, in place of a held column such as `period`."""
        count = len(chosen.rows)
        # The grid's own rows end at time 0, and have no weight.
        episodes = Episodes(np.arange(count), np.full(count, -1.0), np.zeros(count))
        positions, frame, extended = extend_episodes(self._relations, chosen.rows.frame, episodes, needed, fixed)
        if len(positions) == count:
            return chosen
        held = {name: value for name, value in chosen.held.items() if frame[name].nunique() == 1}
        weights = (extended.start >= 0).astype(float)
        return Chosen(_take_rows(chosen.rows, positions, frame), chosen.origin[positions], held, weights, extended)

    def add_inputs(self, base: Rows, wanted: Collection[str]) -> Rows:
        """Return `base`, some rows of the table, with whichever inputs of the `wanted` derived columns there are."""
        inputs = list(list_inputs(self._relations.derivations, wanted))
        return self._add_fitted_columns(self._add_table_columns(base, inputs), inputs)

    def _list_wanted(self, needed: Collection[str], welcome: Collection[str]) -> list[str]:
        columns = dict.fromkeys([*self._fitted, *needed])
        return [name for name in columns if name in needed or (name in welcome and self.has(name))]

    def _select_grid(self, wanted: list[str], ids: Collection[str]) -> Chosen:
        """The grid alone. Other columns are those of the groups that it names, or have a typical value."""
        relations = self._relations
        if unknown := [name for name in wanted if name not in relations.frame and name not in self._axes]:
            raise DataError(f"the fit has no column {unknown[0]}.{suggest(unknown[0], self._fitted)}")
        rows, origin = self._crossed(Rows(pd.DataFrame(index=[0]), "the grid"))
        grid = rows.frame
        dependents = relations.list_dependents(self._axes, wanted)
        roots = [name for name in relations.list_roots(wanted, self._axes) if name not in self._axes]
        of_groups = self._read_group_columns(grid, [*roots, *ids], ids)
        roots = [name for name in roots if name not in of_groups]
        typical = {name: values.take(origin) for name, values in relations.find_typical_values(roots).items()}
        frame = pd.DataFrame(typical, grid.index).join(grid).assign(**of_groups)
        relevant = [*wanted, *list_inputs(relations.derivations, wanted)]
        frame = relations.derive_missing(frame, [name for name in relevant if name not in dependents])
        frame = relations.update_dependents(frame, self._axes, wanted, of_groups)

        inputs = list_inputs(relations.derivations, [name for name in dependents if name in wanted])
        shown = [name for name in dict.fromkeys([*wanted, *roots]) if name in wanted or name in inputs]
        varying = [*self._axes, *of_groups, *dependents]
        held = [name for name in shown if name not in varying and not relations.is_derived(name, varying)]
        columns = dict.fromkeys([*held, *self._axes, *(x for x in of_groups if x in ids), *shown])
        return Chosen(replace(rows, frame=frame[list(columns)]), origin, {x: frame[x].iloc[0] for x in held})

    def _read_group_columns(self, grid: pd.DataFrame, columns: Collection[str], ids: Collection[str]) -> dict[str, Any]:
        """If the `grid` names fitted groups, each one's own value of the `columns` that are constant within them."""
        fitted = self._relations.frame
        keys = [key for key in dict.fromkeys(ids) if key in grid and grid[key].isin(fitted[key]).all()]
        found = {}
        # A nested id names a group only together with its site.
        for level in [*([key] for key in keys), *([keys] if len(keys) > 1 else [])]:
            members = pd.MultiIndex.from_frame(fitted[level]).to_flat_index()
            named = pd.MultiIndex.from_frame(grid[level]).to_flat_index()
            for name in (name for name in columns if name not in grid and named.isin(members).all()):
                groups = fitted[name].groupby(members)
                if groups.nunique().max() == 1:
                    found[name] = groups.first().array.take(groups.first().index.get_indexer(named))
        return found

    def _select_base(self, wanted: list[str], may_be_blank: Collection[str]) -> Rows:
        """The table's own values of the `wanted` columns that the grid doesn't set, and of the others' inputs."""
        assert self._base is not None
        relations = self._relations
        dependents = relations.list_dependents(self._axes, wanted, self._list_explicit(wanted))
        derived = [name for name in dependents if relations.is_derived(name, [*self._axes, *dependents])]
        inputs = [name for x in derived for name in relations.derivations[x].inputs]
        plain = [name for name in dict.fromkeys([*wanted, *inputs]) if name not in self._axes and name not in derived]
        absent = [name for name in wanted if name in plain and name not in dependents and not self._in_base(name)]
        if self._positions is not None:
            # The fit supplies its own rows with what their table, or their frame, never had.
            absent = [name for name in absent if name not in relations.borrowed and name not in self._auxiliary]
        if absent:
            raise DataError(
                f"{self._base.source or 'the table'} has no column {listing(absent)}, which this prediction needs. "
                "Add it, or give its values in grid."
            )
        base = self._base
        if isinstance(base, Table):
            base = base.select({name: self._use(name, name in may_be_blank) for name in plain if base.has(name)})
        return self._add_fitted_columns(base, plain)

    def _list_explicit(self, wanted: list[str]) -> list[str]:
        """The columns that go with the grid's in the fitted rows, but that the table sets in its own way."""
        relations = self._relations
        if not isinstance(self._base, Table):
            return []
        explicit = []
        for name in relations.list_dependents(self._axes, wanted):
            if self._base.has(name) and not relations.is_derived(name, self._axes):
                explicit.append(name)
                with suppress(DataError):
                    given = self._base.select({x: self._use(x) for x in (name, *self._axes) if self._base.has(x)})
                    if relations.is_consistent(given.frame, name, self._axes):
                        explicit.pop()
        return explicit

    def _add_fitted_columns(self, base: Rows, names: Collection[str]) -> Rows:
        """If the rows of `base` are fitted ones, add those of the columns `names` that only the fit has."""
        positions = self._locate(base)
        if positions is None:
            return base
        fitted = self._relations.frame
        added = {
            name: fitted[name].array.take(positions) for name in names if name in fitted and name not in base.frame
        }
        return replace(base, frame=base.frame.assign(**added)) if added else base

    def _add_table_columns(self, base: Rows, names: Collection[str]) -> Rows:
        """Add to `base` those of the columns `names` for which the table has a valid value in every row."""
        added = {}
        for name in names:
            if isinstance(self._base, Table) and self._base.has(name) and name not in base.frame:
                with suppress(DataError):
                    added[name] = read_column(self._base, name, self._use(name, may_be_blank=True), base).array
        return replace(base, frame=base.frame.assign(**added))

    def _locate(self, base: Rows) -> np.ndarray | None:
        """The position among the fitted rows of each row of `base`, which `missing` may have left fewer of."""
        return self._positions if self._positions is not None and len(self._positions) == len(base) else None

    def _add_patient_columns(self, base: Rows, wanted: list[str]) -> Rows:
        """Add to `base` the table's weights and times, each row's patient, and the inputs of the `wanted` columns."""
        relations = self._relations
        table = self._base if isinstance(self._base, Table) else None
        for name in list_response_columns(self._observed, self._fitted, ["weights"]):
            if table is not None and table.has(name):
                weights = read_column(table, name, self._use(name), base)
                base = replace(base, frame=base.frame.assign(**{name: weights.array}))
        time_parts = (
            ["entry", "truncate lower", "value", "lower", "event", "censored"] if self._observed.is_timed else []
        )
        subject = [name for name in self._fitted if name == self._observed.response.subject]
        base = self._add_table_columns(
            base, [*list_response_columns(self._observed, self._fitted, time_parts), *subject]
        )
        positions = self._locate(base)
        if positions is None:
            if table is not None:
                base = attach_patient_index(self._observed, base, relations.groupings, table)
            episodes = find_episodes(self._observed, base, relations.groupings)
            patient = None if episodes is None else episodes.patient
        else:
            patient = None if relations.episodes is None else pd.factorize(relations.episodes.patient[positions])[0]
        if patient is None:
            return replace(base, auxiliary={PATIENT_INDEX: pd.Series(np.arange(len(base)))})
        return replace(self.add_inputs(base, wanted), auxiliary={PATIENT_INDEX: pd.Series(patient)})

    def _cross_with_grid(self, base: Rows, wanted: list[str]) -> Chosen:
        if not self._axes:
            return Chosen(base, np.arange(len(base)), {})
        relations = self._relations
        rows, origin = self._crossed(base)
        explicit = self._list_explicit(wanted)
        frame = relations.update_dependents(rows.frame, self._axes, wanted, explicit)
        updated = [*self._axes, *relations.list_dependents(self._axes, wanted, explicit)]
        stale = [name for name in frame if name not in updated and relations.is_derived(name, self._axes)]
        rows = replace(rows, frame=frame.drop(columns=stale))
        if PATIENT_INDEX in base.auxiliary:
            # Each patient counts as another one at each point of the grid.
            point_count = len(rows) // len(base)
            patient = (
                base.auxiliary[PATIENT_INDEX].to_numpy()[origin] * point_count + np.arange(len(rows)) % point_count
            )
            rows = replace(rows, auxiliary={PATIENT_INDEX: pd.Series(patient)})
        return Chosen(rows, origin, {})

    def _in_base(self, name: str) -> bool:
        if isinstance(self._base, Table):
            return self._base.has(name)
        return self._base is not None and name in self._base.frame

    def _use(self, name: str, may_be_blank: bool = False) -> Use:
        use = self._relations.get_use(name)
        return "open" if may_be_blank and use == "number" else use

    def _read_grid(self, grid: Mapping[str, Any]) -> dict[str, pd.Series]:
        if not isinstance(grid, Mapping):
            raise DataError('a grid maps columns to their values, as in {"dose": [0, 10, 20]}.')
        data = self._relations.data
        final = {old: new for new, old in data.columns.items() if old not in self._fitted}
        inputs = list_inputs(self._relations.derivations, self._relations.derivations)
        axes = {}
        for given, values in grid.items():
            if (name := final.get(given, given)) not in self._fitted and name not in inputs:
                raise DataError(
                    f"the grid has {given}, which the model doesn't use.{suggest(str(given), self._fitted)}"
                )
            cells = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values])
            if cells.empty or cells.isna().any():
                raise DataError(f"the grid's values of {given} are empty or have a gap. Give one value or more.")
            steps = Data.model_validate({"levels": {k: v for k, v in data.levels.items() if k == name}})
            table = load_table(steps, pd.DataFrame({name: cells}), ("grid",))
            axes[name] = table.select({name: self._use(name)}).frame[name]
        return axes

    def _crossed(self, base: Rows) -> tuple[Rows, np.ndarray]:
        shape = len(base), *map(len, self._axes.values())
        if (size := math.prod(shape)) > MAX_GRID_ROWS:
            raise DataError(f"the grid would have {size:,} rows, and the limit is {MAX_GRID_ROWS:,}. Use fewer values.")
        origin, *positions = np.indices(shape).reshape(len(shape), -1)
        frame = base.frame.iloc[origin].copy()
        for (name, values), position in zip(self._axes.items(), positions, strict=True):
            frame[name] = values.array.take(position)
        if self._base is None:
            frame.index = pd.RangeIndex(1, size + 1)
        return _take_rows(base, origin, frame), origin


def _take_rows(rows: Rows, positions: np.ndarray, frame: pd.DataFrame) -> Rows:
    """`frame`, whose rows come from those of `rows` at `positions`."""
    return replace(rows, frame=frame, sheets=None if rows.sheets is None else rows.sheets[positions], auxiliary={})
