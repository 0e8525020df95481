"""A prepared table, and the choice of its rows and columns for a model."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesplug.data.column import Column, Fault, Reading, as_text, fold
from bayesplug.data.dates import explain_subtracted_column
from bayesplug.data.derivation import condition, derive_column, replace_constants, unmet_labels
from bayesplug.data.grid import RawTable
from bayesplug.data.joining import Join, Lookup
from bayesplug.data.notation import Notation
from bayesplug.data.readers import read_source
from bayesplug.data.rows import Rows
from bayesplug.data.summary_rows import find_summary_rows
from bayesplug.errors import DataError, Key, at_key, listing, suggest
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Name, Operation, Text, Tree, walk
from bayesplug.spec.schema import Cell, Data

type Use = Literal["number", "open", "label", "date", "any"]
"""A finite number; a number that may be blank or infinite; a group's id; a date; or a factor of a formula."""


def load_table(
    data: Data,
    source: Any = None,
    key: Key = ("data",),
    partial: bool = False,
    lookups: Mapping[str, Lookup] | None = None,
) -> "Table":
    """Read a table and run `columns`, `recode`, `from_fit`, `derive` and `where`.

    `source`, a path or a pandas or Polars frame, replaces the table that `data` names. `partial` is for new rows to
    predict: steps whose inputs are absent are skipped, and `where` is not applied. `lookups` has the values for
    `from_fit`; without it, the table must hold those columns itself.
    """
    with at_key(*key):
        raw = read_source(data, source, key)
        table = Table(raw, data, key)
        # Inline values and frames of new rows were written for the model, not exported from a report.
        is_file = isinstance(source, str | os.PathLike) or (source is None and data.values is None)
        if is_file or (source is not None and not partial):
            table._drop_summary_rows(raw)
    table._prepare(partial, lookups or {})
    return table


class _NoSuchColumn(DataError):
    pass


class Table:
    """Named columns, each of which is read only when it is used."""

    def __init__(self, raw: RawTable, data: Data, key: Key) -> None:
        self._rows, self._data, self._key = raw.rows, data, key
        self._is_hidden = raw.is_hidden
        self._suspected_summaries: dict[int, str] = {}
        if not len(raw.rows):
            raise DataError(f"{self.source} has no rows below its header.")
        self._kept = np.ones(len(raw.rows), dtype=bool)
        self._dropped: dict[str, int] = {}
        self._joins: list[Join] = []
        self._unmet: list[str] = []
        self._levels: dict[str, Sequence[Cell]] = {}
        self._columns: dict[str, Callable[[], Column]] = {}
        notation = Notation(data.decimal, raw.usual_decimal, data.date_format, key)
        self._raw_readers = [cache(partial(Column.of, name, cells, notation)) for name, cells in raw.columns]
        for (name, _), read in zip(raw.columns, self._raw_readers, strict=True):
            self._columns[name] = partial(self._repeated, name) if name in self._columns else read

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def source(self) -> str:
        """The file's name, for messages."""
        return self._rows.source

    @property
    def remarks(self) -> list[str]:
        """Where joined columns came from, which ids found no match, labels that no row has, and hidden rows."""
        remarks = [*(remark for join in self._joins for remark in join.remarks(self._kept)), *self._unmet]
        hidden_count = 0 if self._is_hidden is None else (self._is_hidden & self._kept).sum()
        if hidden_count:
            remarks.append(
                f"Hidden rows are read like any other ({hidden_count:,} in {self.source}). To exclude rows, use where."
            )
        return remarks

    def __len__(self) -> int:
        return int(self._kept.sum())

    def has(self, name: str) -> bool:
        """Whether a column has this name, exactly, or else just one has it up to case and spaces."""
        return len(self._candidates(name)) == 1

    def select(self, uses: Mapping[str, Use]) -> Rows:
        """These columns, each read for its use, with `missing` applied to them alone."""
        with at_key(*self._key):
            columns = {name: self._column(name) for name in uses}
            settled = {name: self._settle(name, columns[name], use) for name, use in uses.items()}
            readings = {name: self._read(name, columns[name], use) for name, use in settled.items()}
            kept, dropped = self._kept.copy(), dict(self._dropped)
            self._check_summary_rows()
            for name, reading in readings.items():
                if uses[name] != "open":
                    self._drop_missing(name, reading, kept, dropped)
            if not kept.any():
                counts = listing(f"{count:,} {reason}" for reason, count in dropped.items())
                raise DataError(f"no rows of {self.source} are left. Dropped: {counts}.")
            frame = {}
            for name, reading in readings.items():
                self._raise_faults(reading.faults, kept)
                frame[name] = reading.values[kept]
                if settled[name] == "label":
                    levels = columns[name].sorted_levels(frame[name], self._levels_of(name))
                    frame[name] = pd.Categorical(frame[name], levels)
        sheets = None if self._rows.sheets is None else self._rows.sheets[kept]
        return Rows(pd.DataFrame(frame, self._rows.frame.index[kept]), self.source, dropped, sheets)

    def _settle(self, name: str, column: Column, use: Use) -> Use:
        if (levels := self._levels_of(name)) is not None and use != "date":
            declared = Column.of(name, levels, Notation())
            if use in ("number", "open") and np.isnan(declared.numbers).any():
                message = f"{name} is used as a number, but its levels are {listing(declared.text)}."
                raise DataError(f"{message} Use it in a formula, or recode it.", (*self._key, "levels", name))
            return "label"
        if use != "any":
            return use
        return "number" if column.holds_numbers(self._kept) or column.holds_dates(self._kept) else "label"

    def _read(self, name: str, column: Column, use: Use) -> Reading:
        if use == "label":
            return column.as_labels(self._levels_of(name))
        if use != "date" and column.subtracted_column is not None:
            raise DataError(explain_subtracted_column(name, column.subtracted_column))
        return column.as_dates() if use == "date" else column.as_numbers(finite=use != "open")

    def _drop_missing(self, name: str, reading: Reading, kept: np.ndarray, dropped: dict[str, int]) -> None:
        if not (gaps := reading.missing & kept).any():
            return
        if self._data.missing == "error":
            self._raise_faults(reading.faults, gaps)
            message = f"{name} is missing in {self._rows.where(gaps)}."
            raise DataError(f"{message} Fill it in, or set `missing: drop` under data to leave such rows out.")
        dropped[f"missing {name}"] = int(gaps.sum())
        kept &= ~gaps

    def _raise_faults(self, faults: Iterable[Fault], kept: np.ndarray) -> None:
        for fault in faults:
            if (rows := fault.rows & kept).any():
                found = listing((f"{cell!r:.60}" for cell in pd.unique(fault.cells[rows])), 3)
                problem = fault.problem.replace("{VALUE:", f"{{{fault.cells[rows][0]!r:.60}:")
                raise DataError(f"{fault.column} has {found} in {self._rows.where(rows)}. {problem}")

    def _drop_summary_rows(self, raw: RawTable) -> None:
        """Drop confirmed summary rows and record suspected ones, unless the spec names their label."""
        summaries = find_summary_rows(raw, self._raw_readers)
        data = self._data
        named = {as_text(level).strip() for levels in data.levels.values() for level in levels}
        named |= {as_text(old) for changes in data.recode.values() for old, new in changes.items() if new is not None}
        named.discard("")
        self._suspected_summaries = {row: label for row, label in summaries.suspected.items() if label not in named}
        if data.where is not None and summaries.confirmed:
            with at_key(*self._key, "where"):
                for part in walk(parse_expression(data.where)):
                    match part:
                        case Operation("==", (Text(label), _) | (_, Text(label))):
                            named.add(label)
        confirmed = {row: label for row, label in summaries.confirmed.items() if label not in named}
        if confirmed:
            self._kept[list(confirmed)] = False
            self._dropped[f"summarising other rows ({listing(dict.fromkeys(confirmed.values()))})"] = len(confirmed)

    def _check_summary_rows(self) -> None:
        """Refuse suspected summary rows that would be fitted together with other rows."""
        rows = sorted(row for row in self._suspected_summaries if self._kept[row])
        if not rows or len(rows) == self._kept.sum():
            return
        label = self._suspected_summaries[rows[0]]
        location = self._rows.where(np.arange(len(self._kept)) == rows[0])
        if not label:
            raise DataError(
                f"{location} holds the total or the mean of the rows above it. Delete it, or leave it out with where. "
                "If it is an observation, move it to the top of the table."
            )
        others = f", as are {len(rows) - 1:,} more" if len(rows) > 1 else ""
        raise DataError(
            f"{location} is labelled {label!r}, as a total or a summary of other rows{others}. Delete such rows, or "
            "leave them out with where. If they are observations, list the label under levels, or recode it."
        )

    def _candidates(self, name: str) -> list[str]:
        return [name] if name in self._columns else [other for other in self._columns if fold(other) == fold(name)]

    def _resolve(self, name: str) -> str:
        found = self._candidates(name)
        if len(found) > 1:
            raise DataError(f"{name} could be any of the columns {listing(found)}. Spell it exactly.")
        if not found:
            hint = suggest(name, self._columns)
            if not hint.endswith("?"):
                hint += " If these are not the file's column names, set header_row or separator."
            raise _NoSuchColumn(f"{self.source} has no column called {name}.{hint}")
        return found[0]

    def _column(self, name: str) -> Column:
        return self._columns[self._resolve(name)]()

    def _levels_of(self, name: str) -> Sequence[Cell] | None:
        return self._levels.get(self._resolve(name))

    def _repeated(self, name: str) -> Column:
        raise DataError(f"{self.source} has more than one column called {name}. Give them different names.")

    def _put(self, name: str, column: Column) -> None:
        self._columns[name] = partial(replace, column, name=name)

    def _prepare(self, lenient: bool, lookups: Mapping[str, Lookup]) -> None:
        self._rename(lenient)
        steps: list[tuple[str, Mapping[str, Any], Callable[[str, Any], None]]] = [
            ("recode", self._data.recode, self._recode),
            ("from_fit", lookups, self._join),
            ("derive", self._data.derive, self._derive),
            ("levels", self._data.levels, self._declare),
        ]
        for section, entries, step in steps:
            for name, entry in entries.items():
                try:
                    with at_key(*self._key, section, name):
                        step(name, entry)
                except _NoSuchColumn:
                    if not lenient:
                        raise
        if self._data.where is not None and not lenient:
            with at_key(*self._key, "where"):
                self._filter(self._data.where)

    def _rename(self, lenient: bool) -> None:
        renames = self._data.columns
        originals = {}
        for new, old in renames.items():
            # A column that has its final name already is used, unless another looks like the one that was meant.
            others = [name for name in self._columns if fold(name) != fold(new) and name not in renames]
            near = not lenient and difflib.get_close_matches(old.casefold(), map(str.casefold, others), 1, 0.85)
            if self._candidates(old) or not (lenient or (self.has(new) and not near)):
                with at_key(*self._key, "columns", new):
                    originals[new] = self._resolve(old)
        if len(originals) < len(renames) and all(new in self._columns for new in renames):
            # The table has its final names, so one that is both an old name and a new one stays as it is.
            originals = {new: old for new, old in originals.items() if old not in renames}
        moved = {new: self._columns[old] for new, old in originals.items()}
        self._columns = {name: read for name, read in self._columns.items() if name not in originals.values()}
        for new, read in moved.items():
            self._columns[new] = cache(partial(lambda name, read: replace(read(), name=name), new, read))

    def _recode(self, name: str, changes: Mapping[Cell, Cell]) -> None:
        column = self._column(name)
        keys = {fold(old): old for old in changes if isinstance(old, str)}
        meant = {as_text(cell).strip() for cell in (*changes, *changes.values(), *(self._declared(name) or ()))}
        for cell in column.text[np.isnan(column.numbers)].unique():
            if cell and cell not in meant and (old := keys.get(fold(cell))):
                message = f"{name} has {cell!r}, which differs from {old!r} only in case, spaces or a stop."
                raise DataError(f"{message} Recode that spelling too.")
        self._put(self._resolve(name), column.recoded(changes))

    def _join(self, name: str, lookup: Lookup) -> None:
        if not self.has(lookup.by):
            advice = f"Name the column of ids with `id`.{suggest(lookup.by, self._columns)}"
            raise DataError(f"{self.source} has no column {lookup.by} to match with {lookup.source}. {advice}")
        self._joins.append(join := Join(name, lookup, self._column(lookup.by).as_labels()))
        self._put(name, join.column(drop=self._data.missing == "drop"))

    def _derive(self, name: str, expression: str) -> None:
        tree, size = self._parse_expression(expression), len(self._kept)
        notation = Notation(key=self._key)
        if isinstance(tree, Name) and self.has(tree.text):
            self._put(name, self._column(tree.text))
        elif isinstance(tree, Text):
            self._put(name, Column.of(name, [tree.value] * size, notation))
        else:
            self._put(name, derive_column(name, tree, self._column, self._declared, size, notation))
            self._unmet += unmet_labels(tree, self._column)

    def _parse_expression(self, expression: str) -> Tree:
        return replace_constants(parse_expression(expression), self._columns)

    def _declared(self, name: str) -> Sequence[Cell] | None:
        return next((levels for other, levels in self._data.levels.items() if fold(other) == fold(name)), None)

    def _declare(self, name: str, levels: Sequence[Cell]) -> None:
        labels = [as_text(level).strip() for level in levels]
        if not labels or "" in labels or len(set(labels)) < len(labels):
            raise DataError(f"list each level once, and none that is blank, but found {list(levels)!r:.80}.")
        self._levels[self._resolve(name)] = levels

    def _filter(self, expression: str) -> None:
        tree = self._parse_expression(expression)
        found = condition(tree, self._column, self._declared, len(self._kept))
        self._unmet += unmet_labels(tree, self._column)
        self._drop_missing(f"a value for `{expression}`", found, self._kept, self._dropped)
        self._raise_faults(found.faults, self._kept)
        if (failed := self._kept & (found.values == 0)).any():
            self._dropped[f"outside `{expression}`"] = int(failed.sum())
            self._kept &= ~failed
        if not self._kept.any():
            raise DataError(f"no row of {self.source} meets this condition. Check its values against the file's.")
