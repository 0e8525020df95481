"""A table's rows as data leaves, each at the coarsest level on which it is constant."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.data.rows import Rows
from bayesplug.errors import DataError, SpecError, listing, suggest
from bayesplug.graph.node import Node, ordered
from bayesplug.graph.workspace import Workspace

if TYPE_CHECKING:
    from bayesplug.model.design import Column


class TableSpace(Workspace):
    """A workspace as the table at `level` sees it: crossed groups meet in its own rows, and never in another's."""

    def __init__(self, shared: Workspace, level: str) -> None:
        self._shared: Workspace = shared._shared if isinstance(shared, TableSpace) else shared
        vars(self).update(vars(self._shared))
        self._level = level

    def copy(self) -> Workspace:
        return self._shared.copy()

    def common_level(self, nodes: Iterable[Node]) -> str | None:
        if not (levels := list(dict.fromkeys(node.level for node in nodes if node.level is not None))):
            return None
        own = [level for level in self.sizes if self.refines(self._level, level)]
        for fine in [*levels, *sorted(own, key=lambda level: (self.sizes[level], level))]:
            if all(self.refines(fine, coarse) for coarse in levels):
                return fine
        raise SpecError(f"this combines values for each of {' and '.join(levels)}, which have no rows in common.")


@dataclass(frozen=True)
class Shelf:
    """Data leaves, with the columns and any design columns that they were made from. Tables share one, so that what
    they have in common for each patient is computed once."""

    leaves: dict[tuple[str, str | None, bytes], Node] = field(default_factory=dict)
    sources: dict[Node, frozenset[str]] = field(default_factory=dict)
    designs: dict[Node, Sequence[Column]] = field(default_factory=dict)


class Sheet:
    """The rows of one table, at `level`. `groups` has the labels of each grouping of them, `clocks` the names that
    stand for the running time, and `peers` the sheets of all tables."""

    def __init__(self, space: Workspace, level: str, rows: Rows, clocks: frozenset[str] = frozenset()) -> None:
        self.space, self.level, self.rows, self.clocks = space, level, rows, clocks
        self.groups: dict[str, tuple[str, ...]] = {}
        self.shelf = Shelf()
        self.peers: list[Sheet] = [self]
        self._parents: list[str] = []
        space.sizes[level] = len(rows.frame)

    @classmethod
    def alone(cls, rows: Rows) -> Sheet:
        """For reading rows that are no part of a graph."""
        return cls(Workspace(), "rows", rows)

    def on(self, space: Workspace) -> Sheet:
        """The same sheet in a copy of its workspace."""
        moved = copy.copy(self)
        moved.space, moved.shelf = TableSpace(space, self.level), Shelf(*map(dict, vars(self.shelf).values()))
        return moved

    def at_times(self, name: str, rows: np.ndarray, times: np.ndarray) -> Sheet:
        """A sheet that has these rows, each as often as it is listed, with the clock set to `times`."""
        while name in self.space.sizes:
            name += "'"
        level, sheets = self.space.refinement(name, self.level, rows), self.rows.sheets
        frame = self.rows.frame.iloc[rows].assign(**{clock: times for clock in self.clocks if clock in self})
        chosen = replace(self.rows, frame=frame, sheets=None if sheets is None else sheets[rows])
        sheet = Sheet(TableSpace(self.space, level), level, chosen, self.clocks)
        sheet.groups, sheet.shelf, sheet._parents = self.groups, self.shelf, [*self._parents, self.level]
        return sheet

    def __contains__(self, name: object) -> bool:
        return name in self.rows.frame.columns

    def require(self, names: Sequence[str], known: Sequence[str]) -> None:
        for name in names:
            if name not in self:
                raise DataError(f"the table has no column {name}.{suggest(name, known)} data.columns can rename one.")

    def is_categorical(self, name: str) -> bool:
        return isinstance(self.rows.frame[name].dtype, pd.CategoricalDtype)

    def labels(self, name: str) -> pd.Categorical:
        column = self.rows.frame[name]
        if self.is_categorical(name):
            return pd.Categorical(column)
        return pd.Categorical(column).rename_categories(lambda number: f"{number:.15g}")

    def numbers(self, name: str) -> np.ndarray:
        column = self.rows.frame[name]
        if not self.is_categorical(name):
            return column.to_numpy(float)
        numbers = pd.to_numeric(column.cat.categories, errors="coerce").to_numpy(float)
        if np.isnan(numbers).any():
            example = f'{name} == "{column.cat.categories[0]}"'
            raise DataError(f"{name} holds text, and is used as a number. Compare it instead, as in {example}.")
        return numbers[column.cat.codes]

    def column(self, name: str) -> Node:
        return self.leaf(name, self.numbers(name), [name])

    def indicator(self, name: str, label: str, levels: Sequence[str]) -> Node:
        if label not in levels:
            raise DataError(f'no row has {name} == "{label}".{suggest(label, levels)}')
        return self.leaf(f"{name} is {label}", np.asarray(self.labels(name) == label, dtype=float), [name])

    def add_group(self, name: str, columns: Sequence[str], labels: Sequence[str] | None = None) -> None:
        """Make a level of the combinations of `columns`. `labels` fixes its members, which must cover the rows'."""
        own = self.group_labels(columns)
        self.groups[name] = tuple(own.categories if labels is None else labels)
        index = pd.Index(self.groups[name]).get_indexer(own.categories)[own.codes]
        self.space.sizes[name] = len(self.groups[name])
        self.space.link(self.level, name, index)
        if labels is None:
            self.nest(name)

    def nest(self, name: str) -> None:
        """Link a grouping with those that it lies within, or that lie within it, in every table that has both."""
        for other in self.groups:
            sheets = [sheet for sheet in self.peers if name in sheet.groups and other in sheet.groups]
            for fine, coarse in ((name, other), (other, name)):
                within = _per_member({sheet: self.space.index(sheet.level, coarse) for sheet in sheets}, fine)
                if fine != coarse and within is not None and not self.space.refines(fine, coarse):
                    self.space.link(fine, coarse, within)

    def group_labels(self, columns: Sequence[str]) -> pd.Categorical:
        parts = [self.labels(column) for column in columns]
        if len(parts) == 1:
            return parts[0]
        codes, index = np.unique(np.stack([part.codes for part in parts], axis=1), axis=0, return_inverse=True)
        labels = [":".join(part.categories[code] for part, code in zip(parts, row, strict=True)) for row in codes]
        if len(set(labels)) < len(labels):
            raise DataError(f"labels of {listing(columns)} hold colons, so that two groups get one name. Recode them.")
        return pd.Categorical.from_codes(index.ravel(), labels)

    def per_member(self, values: np.ndarray, level: str) -> np.ndarray | None:
        """The rows' values for each member of a level, if each member has rows and they all agree."""
        # Nothing is reported from a sheet of times, so a member that has none there may have any value.
        return _per_member({self: values}, level, whole=not self._parents)

    def member_codes(self, column: str, level: str, levels: Sequence[str]) -> np.ndarray | None:
        """The position among `levels` of each member's label, from any table that has it, if they all agree."""
        sheets = [sheet for sheet in self.peers if level in sheet.groups and column in sheet]
        codes = {sheet: pd.Index(levels).get_indexer(pd.Index(sheet.labels(column))) for sheet in sheets}
        return _per_member(codes, level, whole=not self._parents)

    def coarsest(self, values: np.ndarray) -> tuple[str, np.ndarray]:
        for level in sorted([*self.groups, *self._parents], key=self.space.sizes.__getitem__):
            if (members := self.per_member(values, level)) is not None:
                return level, members
        return self.level, values

    def leaf(self, name: str, values: np.ndarray, sources: Sequence[str] | frozenset[str]) -> Node:
        """A data leaf for a value in each row, or a matrix leaf for several, made from the `sources` columns."""
        level, members = (None, values[0]) if self.is_constant(values, sources) else self.coarsest(values)
        if (key := (name, level, members.tobytes())) not in self.shelf.leaves:
            leaf = self.space.add(name, members, level, "data" if values.ndim == 1 else "matrix")
            self.shelf.leaves[key], self.shelf.sources[leaf] = leaf, frozenset(sources if level else ())
        return self.shelf.leaves[key]

    def is_constant(self, values: np.ndarray, sources: Iterable[str]) -> bool:
        """The running time never is, even where all rows have the same."""
        return values.ndim == 1 and bool((values == values[0]).all()) and self.clocks.isdisjoint(sources)

    def row_leaf(self, name: str, values: np.ndarray) -> Node:
        return self.space.add(name, values, self.level)

    def index_leaf(self, column: str, level: str, codes: np.ndarray) -> Node:
        """The position of each member of `level` among a column's levels."""
        leaf = self.space.add(f"{column} of {level}", codes, level, "index")
        self.shelf.sources[leaf] = frozenset([column])
        return leaf

    def sources(self, *nodes: Node) -> frozenset[str]:
        """The columns that make these nodes differ between rows."""
        return frozenset().union(*(self.shelf.sources.get(part, frozenset()) for part in ordered(nodes)))

    def is_running(self, node: Node) -> bool:
        """Whether a node depends on the running time."""
        return not self.clocks.isdisjoint(self.sources(node))

    def cells(self, columns: frozenset[str]) -> Mapping[str, int] | None:
        """For categorical columns, the label and the first row of each combination of their levels."""
        names = [name for name in self.rows.frame.columns if name in columns]
        if not names or not all(map(self.is_categorical, names)):
            return None
        combined = self.group_labels(names)
        codes, first = np.unique(combined.codes, return_index=True)
        return dict(zip(combined.categories[codes], first.tolist(), strict=True))


def _per_member(values: Mapping[Sheet, np.ndarray], level: str, whole: bool = True) -> np.ndarray | None:
    index = np.concatenate([sheet.space.index(sheet.level, level) for sheet in values])
    joined = np.concatenate(list(values.values()))
    members = np.repeat(joined[:1], next(iter(values)).space.sizes[level], axis=0)
    members[index] = joined
    complete = not whole or np.bincount(index, minlength=len(members)).all()
    return members if complete and np.array_equal(members[index], joined) else None
