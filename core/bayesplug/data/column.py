"""One column, and its readings as numbers, dates or labels. What it is read as depends on its use."""

import datetime
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesplug.data.error_cells import NOT_AVAILABLE, explain_error_cell, find_error_cells
from bayesplug.data.notation import (
    DOUBTFUL,
    Notation,
    find_half_converted_dates,
    looks_like_date,
    read_dates,
    read_numbers,
    read_utc_offsets,
)
from bayesplug.errors import DataError, listing
from bayesplug.spec.schema import Cell

EXACT_LIMIT = 2.0**53
"""From here on, a float no longer holds every whole number."""

MAX_CODES = 20
"""Digits in a column that its source types as text are codes, as for sites, unless there are more than this."""

_NO_NUMBER = ["na", "n/a", "nan", "null", "#n/a", "<na>", "nat"]
"""Missing among numbers and dates. Among labels, NA is a label."""

_DRESSED = r"[$€£( ]*[-+]?[\d., ]*\d[ %)€*-]*"
"""A number as an accountant writes it, or with a footnote's star."""
_BOUND = r"[<>=~≤≥]+ *[-+]?[\d., ]*\d[ %]*"
_WITH_UNIT = r"[-+]?\d+(?:[.,]\d+ ?| )[^\d\s]\S{0,11}|\d+:\d\d(?::\d\d)?"
"""A measurement such as 61.5 kg or 36:30."""


def fold(name: str) -> str:
    """What two spellings share if they differ only in case, spaces, the width of letters or a final stop."""
    return "".join(unicodedata.normalize("NFKC", name).split()).casefold().removesuffix(".")


def as_text(cell: Any) -> str:
    """A cell of any type as text, which is empty for a missing value. 588.0 is '588'."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float | np.floating):
        return (
            "" if cell != cell else str(int(cell)) if cell.is_integer() and abs(float(cell)) < EXACT_LIMIT else _e(cell)
        )
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _convert_to_days(cell: datetime.time | datetime.timedelta) -> float:
    """Return a duration, or the time since midnight, in days: the unit of spreadsheets and of date differences."""
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell, tzinfo=None) - datetime.datetime.min
    return cell / datetime.timedelta(days=1)


def _e(number: Any) -> str:
    # The exponent marks a whole number that has lost digits, which matters if it is an id.
    return np.format_float_scientific(number, trim="-") if abs(number) >= EXACT_LIMIT else str(number)


@dataclass(frozen=True, eq=False)
class Fault:
    """What is wrong with some rows. It becomes an error only if one of them is used."""

    rows: np.ndarray
    cells: np.ndarray
    column: str
    problem: str


@dataclass(frozen=True)
class Reading:
    """A column's values under one use."""

    values: Any
    missing: np.ndarray
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Column:
    """`numbers` is NaN where a cell is no number. `written` is None where the source holds only floats."""

    name: str
    numbers: np.ndarray
    written: pd.Series | None = None
    notation: Notation = field(default_factory=Notation)
    order: tuple[str, ...] | None = None
    """The categories, in order, of a source that has its own."""
    typed_as_text: bool = False
    faults: tuple[Fault, ...] = ()
    """Inherited from the columns that this one was derived from."""
    counts_days: bool = False
    """Whether it was derived as a date, so that its numbers are days since 1970."""
    utc_offsets: np.ndarray | None = None
    """Local time minus UTC, in days, if it was derived as a zoned timestamp."""
    subtracted_column: str | None = None
    """If it was derived as a date minus a numeric column, that column's name."""

    @classmethod
    def of(cls, name: str, cells: pd.Series | Sequence[Any], notation: Notation) -> Self:
        """From a Series, whose type is believed, or from the cells of a text file or a sheet."""
        order, typed_as_text = None, False
        if isinstance(cells, pd.Series):
            if cells.dtype.kind == "m":
                cells = cells / pd.Timedelta(days=1)
            if str(cells.dtype) in ("float32", "Float32", "float[pyarrow]"):
                # By way of text, so that 0.1 is not 0.10000000149.
                cells = pd.Series(cells.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float))
            if cells.dtype.kind in "iuf":
                numbers = cells.to_numpy(float, na_value=np.nan)
                if cells.dtype.kind == "f" or not (np.abs(numbers) >= EXACT_LIMIT).any():
                    return cls(name, numbers, notation=notation)
            if isinstance(cells.dtype, pd.CategoricalDtype):
                order = tuple(as_text(level).strip() for level in cells.cat.categories)
            typed_as_text = pd.api.types.infer_dtype(cells) == "string"
            cells = cells.astype(object).fillna("").tolist()
        worded = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
        text = pd.Series(cells if worded.all() else [as_text(cell) for cell in cells], dtype="str")
        if not text.str.isascii().all():
            text = text.str.replace("\u00a0", " ").str.strip(" \u200b\ufeff").str.normalize("NFC").astype("str")
        text = text.str.strip()
        text = text.where(text != ".", "")
        numbers = np.empty(len(text))
        numbers[worded] = read_numbers(text[worded], notation)
        if worded.all():
            return cls(name, numbers, text, notation, order, typed_as_text)
        numbers[~worded] = read_numbers(text[~worded], Notation("."))
        return cls(name, numbers, text, notation, order, typed_as_text)._convert_durations(cells)

    def _convert_durations(self, cells: Sequence[Any]) -> Self:
        """Return the column with those of its `cells` that are times or durations as days."""
        unread_rows = np.flatnonzero(~self._is_number).tolist()
        rows = [row for row in unread_rows if isinstance(cells[row], datetime.time | datetime.timedelta)]
        if not rows:
            return self
        numbers = self.numbers.copy()
        numbers[rows] = [_convert_to_days(cells[row]) for row in rows]
        advice = "Its other cells are times, so the unit of a plain number is unknown. Enter it as a time too."
        return replace(self, numbers=numbers, faults=self._fault(self._is_number & (self.numbers != 0), advice))

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def text(self) -> pd.Series:
        """Each cell as it was written, without outer spaces."""
        if self.written is not None:
            return self.written
        codes, distinct = pd.factorize(self.numbers, use_na_sentinel=False)
        return pd.Series(np.array([as_text(x) for x in distinct.tolist()], dtype=object)[codes], dtype="str")

    @cached_property
    def _is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @cached_property
    def _absent(self) -> np.ndarray:
        """Blank, or a word for a missing number."""
        if self.written is None or self._is_number.all():
            return ~self._is_number
        return self.text.str.lower().isin(["", *_NO_NUMBER]).to_numpy()

    @cached_property
    def _is_error(self) -> np.ndarray:
        """A spreadsheet's error value."""
        if self.written is None or self._is_number.all():
            return np.zeros(len(self), dtype=bool)
        return find_error_cells(self.text)

    @cached_property
    def _is_blank_label(self) -> np.ndarray:
        return self.text.isin(["", NOT_AVAILABLE]).to_numpy()

    @cached_property
    def _is_word(self) -> np.ndarray:
        return ~self._is_number & ~self._absent & ~self._is_error

    @cached_property
    def is_date(self) -> bool:
        """Whether it holds dates, or was derived as a date."""
        return self.counts_days or self.holds_dates()

    def get_utc_offsets(self) -> np.ndarray | None:
        """Return local time minus UTC for each row, in days, or None unless it holds zoned timestamps."""
        if self.counts_days or not self.is_date:
            return self.utc_offsets
        return None if np.isnan(self._written_offsets).all() else np.nan_to_num(self._written_offsets)

    @cached_property
    def _written_offsets(self) -> np.ndarray:
        return read_utc_offsets(self.text, self.notation)

    def has_time_of_day(self) -> bool:
        """Whether it is a date column with a time other than midnight."""
        return self.is_date and bool((self.as_days().values % 1 > 0).any())

    def holds_dates(self, among: np.ndarray | slice = slice(None)) -> bool:
        """Whether most of the cells are dates, rather than numbers or other text."""
        has_value = self._is_number | self._is_word
        if not self._is_word[among].any():
            compact = self.notation.date_format in ("%Y%m%d", "%d%m%Y", "%m%d%Y")
            return compact and bool(self.text[has_value].str.fullmatch(r"\d{8}").all())
        dated = looks_like_date(self.text)
        if self.notation.date_format:
            dated = dated | ~np.isnat(read_dates(self.text, self.notation, self.name))
        return bool((dated & self._is_word)[among].sum() * 2 > has_value[among].sum())

    def resembles_dates(self) -> bool:
        """Whether every number could be a date such as 20240131."""
        numbers = self.numbers[self._is_number]
        if not len(numbers) or numbers.min() < 1900e4 or numbers.max() > 2100e4:
            return False
        return bool((np.isin(numbers // 100 % 100, range(1, 13)) & np.isin(numbers % 100, range(1, 32))).all())

    def holds_numbers(self, among: np.ndarray) -> bool:
        """Whether these rows are numbers, perhaps with some text among them, rather than categories."""
        if self.order is not None:
            return False
        if self.written is None or not self._is_word[among].any():
            if self.typed_as_text:
                return bool(self.text[self._is_number & among].nunique() > MAX_CODES)
            return bool(self._is_number[among].any())
        codes, spellings = pd.factorize(self.text)
        numeric = (self._is_number | spellings.str.fullmatch(_DRESSED)[codes]) & among
        if numeric.any():  # Beside numbers, <5 is a measurement. Alone, <65 and >=65 are age groups.
            numeric |= spellings.str.fullmatch(_BOUND)[codes] & among
        words = self._is_word & ~numeric & among
        numbers = np.unique(self.numbers[self._is_number & among])
        measured = numeric | (spellings.str.fullmatch(_WITH_UNIT)[codes] & among)
        return bool(
            numeric.sum() > words.sum()
            or self.text[numeric].nunique() > 4 * self.text[words].nunique()
            or (numbers != numbers.round()).sum() > 1
            or self.text[measured].nunique() > MAX_CODES
        )

    def matches(self, value: Cell) -> np.ndarray:
        """The cells that a value in a spec stands for: the same text, or for a number, the same number."""
        if value is None:
            return self._absent if self._is_number.any() else self._is_blank_label
        if not isinstance(value, str) and (isinstance(value, float) or abs(value) < EXACT_LIMIT):
            return self.numbers == value
        return ((self.text == as_text(value).strip()) | (self._labels == as_text(value).strip())).to_numpy()

    def recoded(self, changes: Mapping[Cell, Cell]) -> Self:
        """With all of the changes made at once, so that two values can be swapped."""
        text, numbers = self.text.copy(), self.numbers.copy()
        new = Column.of(self.name, list(changes.values()), Notation())
        for old, new_text, new_number in zip(changes, new.text, new.numbers, strict=True):
            hit = self.matches(old)
            text[hit], numbers[hit] = new_text, new_number
        order, to_text = None, all(isinstance(value, str | None) for value in changes.values())
        if self.order is not None and to_text:
            renamed = dict(zip(self.text, text, strict=True))
            order = tuple(renamed.get(level, level) for level in self.order)
        still_codes = self.typed_as_text and to_text and not self._is_word.any()
        is_unchanged = (text == self.text).to_numpy()
        faults = tuple(replace(fault, rows=fault.rows & is_unchanged) for fault in self.faults)
        return replace(self, numbers=numbers, written=text, order=order, typed_as_text=still_codes, faults=faults)

    def _fault(self, rows: np.ndarray, problem: str) -> tuple[Fault, ...]:
        return (Fault(rows, self.text.to_numpy(object), self.name, problem),) if rows.any() else ()

    def _get_error_faults(self, is_exempt: np.ndarray | bool = False) -> tuple[Fault, ...]:
        """Return a fault for each distinct error value, except in the rows where `is_exempt` is true."""
        rows = self._is_error & np.logical_not(is_exempt)
        faults: tuple[Fault, ...] = ()
        for value in self.text[rows].unique() if rows.any() else ():
            faults += self._fault(rows & (self.text == value).to_numpy(), explain_error_cell(value, self.name))
        return faults

    def as_numbers(self, finite: bool = True) -> Reading:
        faults = self.faults + self._get_error_faults()
        if self._is_word.any():
            doubtful = self._is_word & self.text.str.fullmatch(DOUBTFUL).to_numpy(bool)
            faults += self._fault(doubtful, 'The mark may be decimal or may group thousands. Set decimal: "." or ",".')
            example = f"recode: {{{self.name}: {{VALUE: null}}}}"
            advice = f"A number is needed. Replace it, or make it missing, with {example}; or give the column levels."
            if self.holds_dates():
                advice = "A number is needed, not a date. Use derive: subtracting two dates gives days."
            faults += self._fault(self._is_word, advice)
        if finite:
            faults += self._fault(np.isinf(self.numbers), "A finite number is needed. Correct it, or leave it out.")
        return Reading(self.numbers, self._absent, faults)

    def as_dates(self) -> Reading:
        """Local dates and times."""
        dates = read_dates(self.text, self.notation, self.name)
        advice = 'A date is needed. Write it as 2024-01-31, or set date_format, such as "%d/%m/%Y".'
        faults = self.faults + self._get_error_faults() + self._fault(np.isnat(dates) & ~self._absent, advice)
        advice = (
            "Other dates in this column are text with a day after the 12th, so a spreadsheet has probably swapped "
            "the day and the month of those that it could convert. Import the original file again with this column "
            "as text, or, if the dates are right, write all of them in one form."
        )
        faults += self._fault(find_half_converted_dates(self.text), advice)
        # 01JAN55 is read as 2055, but is more likely a date of birth.
        ahead = dates.astype("datetime64[Y]") > np.datetime64("today", "Y")
        ahead &= ~self.text.str.contains(r"\d{4}").to_numpy(bool)
        return Reading(dates, self._absent, faults + self._fault(ahead, "Its century is in doubt. Write it in full."))

    def as_days(self) -> Reading:
        """Days since 1970, in UTC if the column has time zones."""
        if self.counts_days:
            return self.as_numbers(finite=False)
        dates = self.as_dates()
        instants = dates.values
        faults = dates.faults
        offsets = self.get_utc_offsets()
        if offsets is not None:
            # Offsets are subtracted as whole seconds, so that one instant has the same value in every zone.
            instants = instants - np.round(offsets * 86_400).astype("timedelta64[s]")
            advice = "Other cells of this column have a time zone, and this has none. Give all of them one."
            faults += self._fault(np.isnan(self._written_offsets) & ~np.isnat(instants), advice)
        return Reading((instants - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), dates.missing, faults)

    @cached_property
    def _labels(self) -> pd.Series:
        """The text, but 588.0 is 588 and 0,5 is 0.5. Other spellings stay: 007 and 1.10 may be ids."""
        labels = self.text.str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
        labels = labels.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        if (labels != self.text).any():
            labels = labels.where(read_numbers(labels, Notation(".")) == self.numbers, self.text)
        if (long := np.isfinite(self.numbers) & labels.str.fullmatch(r"-?[\d.]+e\+\d+").to_numpy(bool)).any():
            labels[long] = [str(int(Decimal(label))) for label in labels[long]]
        return labels

    def as_labels(self, levels: Sequence[Cell] | None = None) -> Reading:
        """Text for each row, which is empty where it is missing."""
        labels, faults = self._labels.copy(), self.faults
        missing = self._is_blank_label if self._is_word.any() or not self._is_number.any() else self._absent
        known = np.zeros(len(self), dtype=bool)
        if levels is not None:
            for level in levels:
                hit = self.matches(level) & ~known
                labels[hit], known = as_text(level).strip(), known | hit
            missing = self._absent & ~known
            advice = f"Its levels are {listing(map(as_text, levels), 12)}. Add it to levels, or change it with recode."
            faults += self._fault(~known & ~missing & ~self._is_error, advice)
        faults += self._get_error_faults(is_exempt=known)
        rounded = self._rounded_ids()
        advice = "It has been rounded, so different ids may have become one. Store the column as text, from its source."
        return Reading(labels.where(~missing, "").to_numpy(object), missing, faults + self._fault(rounded, advice))

    def _rounded_ids(self) -> np.ndarray:
        """Long ids that have passed through floats and may have merged. Hashes that keep 15 digits and lie far
        apart are safe. Ids that lie close together are not, nor are those that a spreadsheet cut to 3.65702E+18."""
        floats = (np.abs(self.numbers) >= 1e11) & self.text.str.contains(r"[.,]\d{3,}[eE]\+?\d").to_numpy(bool)
        if not floats.any():
            return floats
        distinct = np.unique(self.numbers[floats])
        crowded = len(distinct) == 1 or (np.diff(distinct) < 1e-12 * np.abs(distinct[1:])).any()
        return floats & (crowded or not self.text[floats].str.contains(r"\d{12}").any())

    def sorted_levels(self, labels: np.ndarray, levels: Sequence[Cell] | None = None) -> list[str]:
        """The distinct labels: in the declared order, or else the source's, or else sorted."""
        found = pd.unique(labels).tolist()
        if levels is not None:
            used = set(found)
            return [level for level in dict.fromkeys(as_text(level).strip() for level in levels) if level in used]
        self.check_spellings(found)
        numbers = read_numbers(pd.Series(found, dtype="str"), Notation("."))
        if np.isnan(numbers).any():
            found.sort(key=lambda label: (label.casefold(), label))
        else:
            found = [label for _, label in sorted(zip(numbers.tolist(), found, strict=True))]
        rank = {level: i for i, level in enumerate(self.order or ())}
        return sorted(found, key=lambda label: rank.get(label, len(rank)))

    def check_spellings(self, labels: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for label in labels:
            if (other := first.setdefault(fold(label), label)) != label:
                raise DataError(
                    f"{self.name} has both {other!r} and {label!r}, which differ only in case, spaces or a stop. "
                    f"Join them with recode: {{{self.name}: {{{label!r}: {other!r}}}}}, or list both under levels.",
                    self.notation.key,
                )
