"""Finding the rows of a table that summarise its other rows: totals, means and the like.

A label alone proves nothing, so a labelled row's numbers are recomputed from the rows above it, below it and in the
whole table. A row is confirmed if its label, its numbers and its layout agree, and is suspected if only some do.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.data.column import Column, as_text
from bayesplug.data.grid import RawTable
from bayesplug.data.summary_statistics import Statistic, is_summary_label, parse_summary_label

LEADING_COLUMN_COUNT = 3
"""Labels are searched for in this many columns, and in any later column that starts with text."""

FOOTER_ROW_COUNT = 5
"""In this many last rows of a file, an explicit label is suspect even if the numbers don't match."""

MIN_LABELLED_DIGITS = 2
"""A match to d digits occurs by chance with probability about 10^-d. This many suffice for a row that a label or its
position singles out."""

MIN_SUM_DIGITS = 3
"""For a last row that looks like any other, which is compared in every table."""

MIN_UNLABELLED_DIGITS = 4
"""For rows with a blank first cell or after an empty row, of which many are compared."""

SAMPLE_SIZE = 20
"""How many rows of one kind are recomputed to decide whether that kind is a summary."""

MIN_MATCHED_FRACTION = 0.9
"""Of the sampled rows with a recurring label. Small integers match a neighbouring mean up to half of the time."""

MAX_LABEL_COUNT = 2_000
"""A column with more distinct matching labels is free text."""

_NUMERAL = re.compile(r"[-+\u2212]?[\d.,' \u00a0]*\d[.,]?(?:[eE][-+]?\d+)?")

type _Block = tuple[int, int]
"""The start and the stop of a range of row indices."""


@dataclass(frozen=True)
class SummaryRows:
    """Each maps a row's index to its label, which is empty for an unlabelled row."""

    confirmed: dict[int, str] = field(default_factory=dict)
    suspected: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Match:
    """The numbers of a row equal a statistic of the data rows in `block`, to `digit_count` discriminating digits."""

    block: _Block
    digit_count: float


@dataclass(frozen=True)
class _Text:
    """A column's cells as text: that of row i is `distinct[codes[i]]`."""

    codes: np.ndarray
    distinct: np.ndarray


def find_summary_rows(raw: RawTable, readers: Sequence[Callable[[], Column]]) -> SummaryRows:
    """Search each sheet of `raw`. `readers` has, for each of its columns, a function that returns it parsed."""
    result = SummaryRows()
    sheets = raw.rows.sheets
    starts = [0] if sheets is None else [0, *(np.flatnonzero(sheets[1:] != sheets[:-1]) + 1)]
    for start, stop in pairwise([*starts, len(raw.rows)]):
        cells = _Cells(raw, readers, slice(start, stop))
        if not cells.columns:
            continue
        labelled = [_LabelColumn(cells, index).classify_rows() for index in cells.get_label_columns()]
        suspected = {row: label for found in labelled for row, label in found.suspected.items()}
        confirmed = {row: label for found in labelled for row, label in found.confirmed.items()}
        suspected |= dict.fromkeys(_find_unlabelled_rows(cells, [*confirmed, *suspected]), "")
        result.confirmed.update({start + row: label for row, label in confirmed.items()})
        result.suspected.update({start + row: label for row, label in suspected.items() if row not in confirmed})
    return result


class _Cells:
    """The rows of one sheet. A column is parsed only when one of its numbers is compared."""

    def __init__(self, raw: RawTable, readers: Sequence[Callable[[], Column]], rows: slice) -> None:
        self.columns: list[Any] = [getattr(cells, "array", cells)[rows] for _, cells in raw.columns]
        self.is_frame = any(isinstance(cells, pd.Series) for _, cells in raw.columns)
        row_numbers = raw.rows.frame.index.to_numpy()[rows]
        self.row_count = len(row_numbers)
        self.follows_gap = np.diff(row_numbers, prepend=row_numbers[0]) > 1
        if self.follows_gap.mean() > 1 / 2:  # The file is double-spaced.
            self.follows_gap[:] = False
        self._readers = readers
        self._rows = rows
        self.get_text = cache(self._convert_to_text)

    def get_cell(self, row: int, column: int) -> str:
        return as_text(self.columns[column][row]).strip()

    def get_numbers(self, column: int) -> np.ndarray:
        return self._readers[column]().numbers[self._rows]

    def _convert_to_text(self, column: int) -> _Text:
        codes, distinct_cells = pd.factorize(self._get_array(column), use_na_sentinel=False)
        return _Text(codes, np.array([as_text(cell).strip() for cell in distinct_cells.tolist()], dtype=object))

    def _get_array(self, column: int) -> Any:
        cells = self.columns[column]
        if not self.is_frame:
            return np.array(cells, dtype=object)
        # Other types may hold lists, which can't be hashed.
        is_hashable = isinstance(cells.dtype, pd.StringDtype | pd.CategoricalDtype) or cells.dtype.kind != "O"
        return cells if is_hashable else np.array(list(map(as_text, cells)), dtype=object)

    def find_blanks(self, column: int) -> np.ndarray:
        if not self._can_hold_text(column):
            return pd.isna(self.columns[column])
        text = self.get_text(column)
        return (text.distinct == "")[text.codes]

    def _can_hold_text(self, column: int) -> bool:
        return not self.is_frame or self.columns[column].dtype.kind in "OU"

    def get_label_columns(self) -> Iterator[int]:
        for column in filter(self._can_hold_text, range(len(self.columns))):
            if column < LEADING_COLUMN_COUNT or not _NUMERAL.fullmatch(self.get_cell(0, column)):
                yield column

    def compare_row(
        self, row: int, is_data: np.ndarray, block: _Block, statistics: Sequence[Statistic], is_strict: bool
    ) -> _Match | None:
        """Compare the numbers of `row` with `statistics` of the rows in `block` for which `is_data` is true.

        Unless `is_strict`, half of the numbers may differ, as a ratio in a row of totals does. A number that is the
        same in all of those rows, such as a group's dose, is no evidence either way.
        """
        digit_counts = []
        mismatch_count = 0
        for column in range(len(self.columns)):
            text = self.get_cell(row, column)
            if not _NUMERAL.fullmatch(text):
                continue
            numbers = self.get_numbers(column)
            values = numbers[slice(*block)][is_data[slice(*block)]]
            values = values[np.isfinite(values)]
            if len(values) < 2 or (values == numbers[row]).all():
                continue
            digit_count = _count_matched_digits(numbers[row], text, values, statistics)
            if digit_count is not None:
                digit_counts.append(digit_count)
            elif is_strict:
                return None
            else:
                mismatch_count += 1
        # A match of less than one digit, as in a column of 0s and 1s, does not outweigh a mismatch.
        if not digit_counts or sum(digit_count >= 1 for digit_count in digit_counts) < mismatch_count:
            return None
        return _Match(block, sum(digit_counts))


def _count_matched_digits(
    number: float, text: str, values: np.ndarray, statistics: Sequence[Statistic]
) -> float | None:
    """Return None unless `number`, written as `text`, is one of the `statistics` of `values`, after rounding.

    Otherwise return how many of its digits discriminate: none for a mean of 0s and 1s that is rounded to 1.
    """
    try:
        exponent: Any = Decimal(text.replace(",", ".")).as_tuple().exponent
    except InvalidOperation:  # It has thousands separators.
        exponent = Decimal(as_text(number) or 0).as_tuple().exponent
    resolution = 10.0 ** min(exponent, 0) + 1e-9 * abs(number)
    with np.errstate(all="ignore"):
        if not any(abs(statistic(values) - number) <= resolution / 2 for statistic in statistics):
            return None
    spread = max(np.std(values), abs(number - values.mean()), resolution)
    # An observation rarely exceeds all of several others.
    return np.log10(spread / resolution) + (len(values) >= 3 and number > values.max())


class _LabelColumn:
    """The rows whose cell in one column is a summary label."""

    def __init__(self, cells: _Cells, column: int) -> None:
        self._cells = cells
        self._column = column
        text = cells.get_text(column)
        self._codes = text.codes
        self._labels = text.distinct[text.codes]
        self._is_data = ~np.array(list(map(is_summary_label, text.distinct)), dtype=bool)[text.codes]
        labelled_rows = np.flatnonzero(~self._is_data)
        self._rows_by_label: dict[str, list[int]] = {}
        for row, label in zip(labelled_rows.tolist(), self._labels[labelled_rows], strict=True):
            self._rows_by_label.setdefault(label, []).append(row)
        self._blocks = _find_runs(self._is_data)
        self._get_match = cache(self._match_row)

    def classify_rows(self) -> SummaryRows:
        if not self._blocks or len(self._rows_by_label) > MAX_LABEL_COUNT:
            return SummaryRows()
        labels = {row: label for label, rows in self._rows_by_label.items() if self._is_summary(label) for row in rows}
        if not labels:
            return SummaryRows()
        is_summary = np.zeros(self._cells.row_count, dtype=bool)
        is_summary[list(labels)] = True
        runs = [range(*run) for run in _find_runs(is_summary)]
        # A label that is ambiguous alone is suspect next to a summary row.
        for start, stop in _find_runs(~self._is_data):
            if is_summary[start:stop].any():
                neighbours = {row: self._labels[row] for row in range(start, stop)}
                labels |= {row: label for row, label in neighbours.items() if len(self._rows_by_label[label]) == 1}
        is_confirmed = len(labels) == is_summary.sum() and all(map(self._is_confirmed, runs))
        if is_confirmed and self._accounts_for_all_rows(is_summary):
            return SummaryRows(confirmed=labels)
        return SummaryRows(suspected=labels)

    def _match_row(self, row: int) -> _Match | None:
        statistics = parse_summary_label(self._labels[row]).statistics
        position = int(np.searchsorted(self._block_starts, row))
        for block in [*self._blocks[max(position - 1, 0) : position + 1], (0, self._cells.row_count)]:
            match = self._cells.compare_row(row, self._is_data, block, statistics, is_strict=False)
            if match is not None:
                return match
        return None

    @cached_property
    def _block_starts(self) -> np.ndarray:
        return np.array([start for start, _ in self._blocks])

    def _is_summary(self, label: str) -> bool:
        """Whether there is any evidence, beyond the label, that the rows with `label` are summaries."""
        rows = self._rows_by_label[label]
        if self._is_set_apart(rows[0]):
            return True
        if parse_summary_label(label).is_explicit and self._has_summary_layout(rows):
            return True
        if len(rows) > 1:
            return self._is_sample_matched(rows[:SAMPLE_SIZE])
        match = self._get_match(rows[0])
        if match is None:
            return False
        return (
            parse_summary_label(label).is_explicit
            or match.digit_count >= MIN_LABELLED_DIGITS
            or (self._column == 0 and rows[0] >= self._blocks[-1][1])
            or self._lacks_identity(rows[0])
            or self._has_matched_neighbour(rows[0])
        )

    def _has_summary_layout(self, rows: list[int]) -> bool:
        """Whether the `rows` that have one label differ from data rows in their position or their blank cells."""
        cells = self._cells
        if len(rows) > 1:
            is_in_footer = self._column == 0 and len(rows) <= FOOTER_ROW_COUNT and rows[0] >= self._blocks[-1][1]
            return (is_in_footer and not cells.is_frame) or all(map(self._lacks_identity, rows[:SAMPLE_SIZE]))
        is_in_footer = rows[0] >= cells.row_count - FOOTER_ROW_COUNT and not self._has_identifier(rows[0])
        return self._is_incomplete(rows[0]) or (not cells.is_frame and (is_in_footer or self._holds_identifiers))

    def _is_sample_matched(self, sample: list[int]) -> bool:
        digit_count = 0.0
        mismatch_count = 0
        for row in sample:
            match = self._get_match(row)
            digit_count += match.digit_count if match else 0
            mismatch_count += match is None
            if len(sample) - mismatch_count < MIN_MATCHED_FRACTION * len(sample):
                return False
        return digit_count >= MIN_LABELLED_DIGITS or all(map(self._has_matched_neighbour, sample))

    def _has_matched_neighbour(self, row: int) -> bool:
        """Whether an adjacent row has another summary label, whose statistic matches."""
        neighbours = [other for other in (row - 1, row + 1) if 0 <= other < self._cells.row_count]
        return any(
            not self._is_data[other] and self._labels[other] != self._labels[row] and self._get_match(other)
            for other in neighbours
        )

    def _is_confirmed(self, run: range) -> bool:
        """Whether the adjacent rows `run` can be nothing but summaries."""
        matches = list(map(self._get_match, run))
        if not all(matches):
            return False
        row = run[0]
        label = self._labels[row]
        is_irregular = self._is_set_apart(row) or self._lacks_identity(row)
        if len(self._rows_by_label[label]) > 1:
            # A complete row, such as a questionnaire's total score, may be an outcome of its own.
            return is_irregular
        if len(run) > 1 or is_irregular:
            return True
        is_precise = matches[0] is not None and matches[0].digit_count >= MIN_LABELLED_DIGITS
        meaning = parse_summary_label(label)
        return meaning.is_explicit and (is_precise or np.sum in meaning.statistics) and not self._has_identifier(row)

    def _accounts_for_all_rows(self, is_summary: np.ndarray) -> bool:
        """Whether each run of other rows has a summary of its own. One that has none may be an unknown statistic."""
        runs = _find_runs(~is_summary)
        matches = map(self._get_match, np.flatnonzero(is_summary).tolist())
        return len(runs) == 1 or set(runs) <= {match.block for match in matches if match}

    def _is_set_apart(self, row: int) -> bool:
        """Whether `row` is among the labelled rows that end the table after an empty row, or among numeric ids."""
        footer_start = self._blocks[-1][1]
        if row >= footer_start and self._cells.follows_gap[footer_start]:
            return True
        return self._column == 0 and self._holds_numbers

    @cached_property
    def _holds_numbers(self) -> bool:
        data_rows = np.flatnonzero(self._is_data)[:SAMPLE_SIZE]
        return all(_NUMERAL.fullmatch(text) for text in self._labels[data_rows]) and self._is_data.mean() > 1 / 3

    @cached_property
    def _holds_identifiers(self) -> bool:
        return self._column == 0 and self._is_data.sum() > 2 and _is_unique(self._codes[self._is_data])

    def _lacks_identity(self, row: int) -> bool:
        """Whether `row` is blank in a leading column, or repeats its label where each data row has its own id."""
        if self._holds_identifiers and len(self._rows_by_label[self._labels[row]]) > 1:
            return True
        return self._is_incomplete(row, LEADING_COLUMN_COUNT - 1)

    def _is_incomplete(self, row: int, column_count: int | None = None) -> bool:
        """Whether `row` is blank in a column, among the first `column_count`, that every data row fills."""
        cells = self._cells
        columns = range(len(cells.columns))[:column_count]
        blank_columns = (column for column in columns if not cells.get_cell(row, column))
        return any(not cells.find_blanks(column)[self._is_data].any() for column in blank_columns)

    def _has_identifier(self, row: int) -> bool:
        """Whether the label is one of its column's recurring categories, and the first column identifies `row`."""
        if self._column == 0 or _is_unique(self._codes):
            return False
        return bool(self._cells.get_cell(row, 0)) and _is_unique(self._cells.get_text(0).codes)


def _is_unique(codes: np.ndarray) -> bool:
    return len(np.unique(codes)) == len(codes)


def _find_runs(mask: np.ndarray) -> list[_Block]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _compute_positive_sum(values: np.ndarray) -> float:
    """The sum, if it exceeds each of three or more values. Other sums match a data row too often by chance."""
    is_distinctive = len(values) >= 3 and values.min() >= 0 and values.sum() > values.max()
    return values.sum() if is_distinctive else np.nan


def _find_unlabelled_rows(cells: _Cells, labelled_rows: list[int]) -> Iterator[int]:
    """Yield rows whose numbers are all sums or means of the rows above, though no known label says so."""
    is_data = np.ones(cells.row_count, dtype=bool)
    is_data[labelled_rows] = False
    is_blank = cells.find_blanks(0)
    # A first column that is mostly blank holds merged cells or notes, and a blank there marks nothing.
    is_irregular = is_data & (cells.follows_gap | (is_blank if is_blank.mean() < 1 / 3 else False))
    irregular_rows = np.flatnonzero(is_irregular).tolist()
    for previous, row in list(pairwise([0, *irregular_rows]))[-SAMPLE_SIZE:]:
        start = previous + bool(is_blank[previous])
        for block in {(start, row), (0, row)}:
            match = cells.compare_row(row, is_data, block, (np.sum, np.mean), is_strict=True)
            min_digits = MIN_LABELLED_DIGITS if row == cells.row_count - 1 else MIN_UNLABELLED_DIGITS
            if match and match.digit_count >= min_digits:
                yield row
    last_row = cells.row_count - 1
    if is_data[last_row] and not is_irregular[last_row]:
        match = cells.compare_row(last_row, is_data, (0, last_row), (_compute_positive_sum,), is_strict=True)
        if match and match.digit_count >= MIN_SUM_DIGITS:
            yield last_row
