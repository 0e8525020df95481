"""How numbers and dates are written as text. Whatever could be read in two ways is left unread."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.errors import DataError, Key

DOUBTFUL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A number whose mark may be a decimal mark or may group thousands."""

MAX_TYPED_DATE_COUNT = 7
"""Three in five days of a month are after the 12th. That more dates than this were typed as text, and all fall on
such days, has a probability below 2%."""

_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SPACES = " '\u00a0\u202f\u2009\u2019"


@dataclass(frozen=True)
class Notation:
    """`decimal` and `date_format` are the user's word. `usual` is the mark that this file suggests, if any."""

    decimal: str | None = None
    usual: str | None = "."
    date_format: str | None = None
    key: Key = ("data",)


def _pattern(mark: str) -> str:
    group = "," if mark == "." else "."
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def evident_marks(text: pd.Series) -> list[str]:
    """The decimal marks without which some of these cells would not be numbers."""
    point, comma = (text.str.fullmatch(_pattern(mark)) for mark in ".,")
    return [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]


def read_numbers(text: pd.Series, notation: Notation) -> np.ndarray:
    """Each cell's number, or NaN. True and false are 1 and 0."""
    text = text.str.replace("\u2212", "-")
    readable = text.str.fullmatch(_PLAIN)
    numbers = np.full(len(text), np.nan)
    if not (readable | (text == "")).all():
        numbers = text.str.lower().map(_WORDS).to_numpy(float, copy=True)
    elif (notation.decimal or notation.usual) == ".":
        return _fill(numbers, text, readable)
    marks = [notation.decimal] if notation.decimal else evident_marks(text)
    mark = marks[0] if marks else notation.usual or "."
    readable = text.str.fullmatch(_pattern(mark))
    if not marks:
        readable &= ~text.str.fullmatch(DOUBTFUL) | (text.str.contains(mark, regex=False) & bool(notation.usual))
    text = text.str.replace(f"[{',' if mark == '.' else '.'}{_SPACES}]", "", regex=True).str.replace(",", ".")
    return _fill(numbers, text, readable)


def _fill(numbers: np.ndarray, text: pd.Series, readable: pd.Series) -> np.ndarray:
    # Arrow rounds correctly; pandas.to_numeric can miss the last bit.
    numbers[readable.to_numpy()] = text[readable].astype("float64[pyarrow]").to_numpy(float)
    return numbers


_TIME = r"(?:[T :] *(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? *([AaPp][Mm])?)?"
_ZONE = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)"
_ZONED_TIME = rf"(\d:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?)({_ZONE})$"
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
_SEP = r"[-/. ]"
_DATE = (
    rf"(?:\d{{4}}{_SEP}\d\d?{_SEP}\d\d?|\d\d?{_SEP}\d\d?{_SEP}\d\d(?:\d\d)?"
    rf"|\d\d?{_SEP}*[A-Za-z]{{3,9}}[-/., ]*\d\d(?:\d\d)?|[A-Za-z]{{3,9}}\.? \d\d?,? \d{{4}})"
)
_ZONE_DIRECTIVE = re.compile(r" ?%[zZ]")
_CLEAR_FORMATS = ["%Y %m %d", "%d %b %Y", "%d %b %y", "%d %B %Y", "%d %B %y", "%b %d %Y", "%B %d %Y"]
_RIVAL_FORMATS = [["%d %m %Y", "%m %d %Y"], ["%d %m %y", "%m %d %y", "%y %m %d"]]


def looks_like_date(text: pd.Series) -> np.ndarray:
    return text.str.fullmatch(f"(?:{_ISO}|{_DATE}{_TIME})(?:{_ZONE})?").to_numpy(bool)


def _remove_zones(text: pd.Series) -> pd.Series:
    return text.str.replace(_ZONED_TIME, r"\1", regex=True) if _has_times(text) else text


def _has_times(text: pd.Series) -> bool:
    return bool(text.str.contains(":", regex=False).any())


def read_utc_offsets(text: pd.Series, notation: Notation) -> np.ndarray:
    """Return local time minus UTC, in days, for each timestamp in `text`. It is NaN where no zone is written."""
    offsets = pd.Series(np.nan, index=text.index)
    is_zoned = _remove_zones(text) != text
    if is_zoned.any():
        zones = text[is_zoned].str.extract(_ZONED_TIME)[1]
        parts = zones.str.extract(r"([+-])(\d\d):?(\d\d)?")
        minutes = 60 * parts[1].astype(float).fillna(0) + parts[2].astype(float).fillna(0)
        offsets[zones.index] = minutes.where(parts[0] != "-", -minutes) / (24 * 60)
    if notation.date_format and _ZONE_DIRECTIVE.search(notation.date_format):
        shifts = _parse_local(text, notation.date_format) - _parse(text, notation.date_format)
        offsets = (shifts / pd.Timedelta(days=1)).fillna(offsets)
    return offsets.to_numpy()


def find_half_converted_dates(text: pd.Series) -> np.ndarray:
    """Return a mask of the dates in `text` whose day and month a spreadsheet may have swapped.

    A spreadsheet that expects the month first converts 03/01/2023 to 1 March, and leaves 15/01/2023 as text. The
    column then has converted dates whose day is at most 12, and text that is valid in one order only.
    """
    no_rows = np.zeros(len(text), dtype=bool)
    is_unconverted = text.str.match(r"\d\d?[-/]\d\d?[-/]\d\d")
    if is_unconverted.all() or not is_unconverted.any():
        return no_rows
    fields = text[is_unconverted].str.extract(r"(\d+)\D(\d+)").astype(int)
    if (fields.max(axis=1) <= 12).any():  # A spreadsheet would have converted this one.
        return no_rows
    converted = pd.Series(read_dates(text.where(~is_unconverted, ""), Notation(), "")).dt
    unswappable_count = (converted.day > 12).sum()
    if unswappable_count >= len(fields) and len(fields) <= MAX_TYPED_DATE_COUNT:
        return no_rows
    return ((converted.day <= 12) & (converted.day != converted.month)).to_numpy()


def read_dates(text: pd.Series, notation: Notation, name: str) -> np.ndarray:
    """Each cell's local date and time, or NaT. The order of day and month must be stated, or be plain from the
    whole column."""
    written = text
    text = _remove_zones(text)
    iso = text.str.fullmatch(_ISO + r"|(?:19|20)\d{6}")
    dates = _parse(text.where(iso), "ISO8601")
    if notation.date_format:
        try:
            return _parse_local(written, notation.date_format).fillna(dates).to_numpy()
        except (ValueError, re.error) as error:
            raise DataError(f"this is not a date format: {error}.", (*notation.key, "date_format")) from None
    if (rest := text[~iso & looks_like_date(text)]).empty:
        return dates.to_numpy()
    parts = rest.str.extract(f"^({_DATE}){_TIME}$")
    days = parts[0].str.findall(r"\d+|[A-Za-z]+").str.join(" ")
    found = _parse(days, _CLEAR_FORMATS[0])
    for form in _CLEAR_FORMATS[1:]:
        found = found.fillna(_parse(days, form))
    for forms in _RIVAL_FORMATS:
        unread = days[found.isna()]
        readings = {form: _parse(unread, form) for form in forms}
        most = max(reading.count() for reading in readings.values())
        best = [form for form in forms if readings[form].count() == most]
        if parts[0].str.fullmatch(r"\d+\.\d+\.\d+").all() and forms[0] in best:
            best = forms[:1]  # No country writes the month first with dots.
        for rival in best[1:]:
            if (differ := readings[rival].notna() & (readings[rival] != readings[best[0]])).any():
                cell = parts[0][differ.idxmax()]
                choices = " or ".join(f'"{form.replace(" ", re.findall(_SEP, cell)[0])}"' for form in best)
                message = f"{cell!r} in {name} can be read as more than one date. Set date_format to {choices}."
                raise DataError(message, (*notation.key, "date_format"))
        found = found.fillna(readings[best[0]])
    hours, minutes, seconds = (parts[i].astype(float).fillna(0) for i in (1, 2, 3))
    hours = hours.where(parts[4].isna(), hours % 12 + 12 * (parts[4].str.lower() == "pm"))
    found += pd.to_timedelta(3600 * hours + 60 * minutes + seconds, unit="s")
    return dates.fillna(found.astype("datetime64[us]")).to_numpy()


def _parse_local(text: pd.Series, form: str) -> pd.Series:
    """Parse `text` in the format `form`, without applying a time zone that it contains."""
    dates = _parse(text, form)
    if _ZONE_DIRECTIVE.search(form):
        return _parse(text, _ZONE_DIRECTIVE.sub("", form), exact=False).where(dates.notna())
    return dates


def _parse(text: pd.Series, form: str, **options: Any) -> pd.Series:
    dates = pd.to_datetime(text, format=form, errors="coerce", utc=True, **options)
    return dates.dt.tz_localize(None).astype("datetime64[us]")
