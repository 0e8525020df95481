"""Patients in start-stop (counting process) rows, and how many observations each row of a table stands for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesplug.data.rows import Rows
from bayesplug.data.table import Table, Use
from bayesplug.errors import DataError
from bayesplug.language.compiler import CONSTANTS
from bayesplug.model.groups import Grouping
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet
from bayesplug.model.uses import names_in, response_entries
from bayesplug.spec.resolve import Observed
from bayesplug.spec.schema import ROW

PATIENT_INDEX = "(patient index)"
"""The key in `Rows.auxiliary` of each row's patient, if a column of ids that the model doesn't use identifies them."""

_ID_NAME = re.compile(r"(.*[_. ])?(u?subj(ect)?|pat(ient)?|pt|person|participant|p)?[_. ]?id|subject|patient", re.I)
_MIN_CONSECUTIVE_FRACTION = 0.8
"""Of the rows that start where another stops, nearly all follow that row in a table that is sorted by patient. In any
other order, up to about half do by chance."""
_TIME_DECIMALS = 9
"""Times that agree to this many decimals of the longest follow-up are equal: a stop may be computed as a sum."""


@dataclass(frozen=True)
class Episodes:
    """For each row, its patient, numbered by first appearance, and the interval (start, stop] that it covers."""

    patient: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def is_last(self) -> np.ndarray:
        """Whether each row is its patient's latest."""
        return self.start == pd.Series(self.start).groupby(self.patient).transform("max").to_numpy()


def list_response_columns(observed: Observed, columns: Iterable[str], parts: Iterable[str] | None = None) -> list[str]:
    """Return the names that `parts` of the response use, by default all parts. `columns` are the table's."""
    entries = response_entries(observed)
    columns = set(columns)
    texts = [entries[part][0] for part in (entries if parts is None else parts) if part in entries]
    found = (name for text in texts for name in names_in(text, columns))
    return list(dict.fromkeys(name for name in found if name in columns or name not in CONSTANTS))


def read_start_times(observed: Observed, rows: Rows) -> np.ndarray | None:
    """Return the time from which each of `rows` is at risk, or None if they, or the response `observed`, have none."""
    part = "entry" if observed.response.entry else "truncate lower"
    start = _read_response_part(observed, rows, part) if observed.is_timed else None
    # A blank entry is no delay.
    return None if start is None else np.fmax(start, 0)


def count_observations(observed: Observed, rows: Rows, episodes: Episodes | None, per_trial: bool = True) -> np.ndarray:
    """Return how many patients or trials each of `rows` stands for in an average.

    That is its weight, times its number of trials if `per_trial`. Among `episodes`, a patient's latest row stands for
    the patient, as the only row would in a table that is not split, and their other rows count 0.
    """
    counts = np.ones(len(rows))
    for part in ("weights", "trials") if per_trial else ("weights",):
        values = _read_response_part(observed, rows, part)
        if values is not None:
            counts = counts * values
    return counts if episodes is None else counts * episodes.is_last


def find_episodes(observed: Observed, rows: Rows, groupings: Iterable[Grouping]) -> Episodes | None:
    """Return the patients of start-stop `rows` of the response `observed`, or None if each row is a patient.

    Patients are those of `PATIENT_INDEX` or of the response's `subject`, or else the members of one of `groupings` in
    which no rows overlap in time. Without such ids, rows are chained by their times.
    """
    intervals = _read_intervals(observed, rows)
    if intervals is None or observed.response.subject == ROW:
        return None
    start, stop = _round_times(*intervals)
    groups = _index_groups(rows, groupings)
    patient = _get_known_patients(observed, rows, groups, start, stop)
    if patient is None:
        patient = _chain_consecutive_rows(groups[-1] if groups else np.zeros(len(rows), int), start, stop)
        if patient.max() + 1 == len(rows):
            covariates = rows.frame.drop(columns=list_response_columns(observed, rows.frame), errors="ignore")
            patient = _chain_rows(covariates, start, np.where(_has_event(observed, rows), np.inf, stop))
    return Episodes(patient, *intervals) if patient.max() + 1 < len(rows) else None


def attach_patient_index(observed: Observed, rows: Rows, groupings: Iterable[Grouping], table: Table) -> Rows:
    """Return `rows` with `PATIENT_INDEX` if the response `observed` has entry times, and neither it nor one of
    `groupings` identifies the patients, but a column of `table`, the source of the rows, does."""
    intervals = _read_intervals(observed, rows)
    if intervals is None or observed.response.subject == ROW:
        return rows
    start, stop = _round_times(*intervals)
    if _get_known_patients(observed, rows, _index_groups(rows, groupings), start, stop) is not None:
        return rows
    patient = _find_id_column(table, rows, list_response_columns(observed, rows.frame), start, stop)
    if patient is None:
        return rows
    return replace(rows, auxiliary={**rows.auxiliary, PATIENT_INDEX: pd.Series(patient, rows.frame.index, float)})


def read_column(table: Table, name: str, use: Use, rows: Rows) -> pd.Series:
    """Return the column `name` of `table`, read for `use`, in `rows`, which were selected from that table."""
    selected = table.select({name: use})
    positions = _index_rows(selected).get_indexer(_index_rows(rows))
    if (positions < 0).any():
        raise DataError(f"{name} is missing in {rows.where(positions < 0)}.")
    return selected.frame[name].iloc[positions]


def _index_rows(rows: Rows) -> pd.Index:
    return rows.frame.index if rows.sheets is None else pd.MultiIndex.from_arrays([rows.sheets, rows.frame.index])


def _read_response_part(observed: Observed, rows: Rows, part: str) -> np.ndarray | None:
    """Return a `part` of the response, such as "weights", or None if it has none or `rows` lack its columns."""
    if not all(name in rows.frame for name in list_response_columns(observed, rows.frame, [part])):
        return None
    return ResponseReader(observed, Sheet.alone(rows)).read(part)


def _read_intervals(observed: Observed, rows: Rows) -> tuple[np.ndarray, np.ndarray] | None:
    start = read_start_times(observed, rows)
    if start is None or not np.ptp(start):
        return None
    stop = _read_response_part(observed, rows, "value" if observed.response.value else "lower")
    # A blank lower end is an event at some time after the entry.
    return None if stop is None else (start, np.fmax(stop, start))


def _round_times(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = stop.max() or 1.0
    return np.round(start / scale, _TIME_DECIMALS), np.round(stop / scale, _TIME_DECIMALS)


def _index_groups(rows: Rows, groupings: Iterable[Grouping]) -> list[np.ndarray]:
    """Return each row's group for each of the `groupings` that `rows` have, coarsest first."""
    sheet = Sheet.alone(rows)
    present = [grouping for grouping in groupings if all(name in sheet for name in grouping.columns)]
    return sorted((pd.factorize(sheet.group_labels(grouping.columns).codes)[0] for grouping in present), key=np.max)


def _get_known_patients(
    observed: Observed, rows: Rows, groups: list[np.ndarray], start: np.ndarray, stop: np.ndarray
) -> np.ndarray | None:
    if PATIENT_INDEX in rows.auxiliary:
        return pd.factorize(rows.auxiliary[PATIENT_INDEX])[0]
    if observed.response.subject in rows.frame:
        return pd.factorize(rows.frame[observed.response.subject])[0]
    return next((index for index in groups if (_measure_gaps(index, start, stop) >= 0).all()), None)


def _find_id_column(
    table: Table, rows: Rows, excluded: list[str], start: np.ndarray, stop: np.ndarray
) -> np.ndarray | None:
    """Return each row's code in the column that has the fewest values, of which none has overlapping rows.

    A column that is named as an id may have gaps between a patient's rows, or one row for each. Any other must be
    unused by the model, and link most of the rows that start where another stops.
    """
    names = [name for name in table.names if name not in excluded]
    id_names = [name for name in names if _ID_NAME.fullmatch(name)]
    candidates = _read_codes(table, rows, id_names, "label")
    found = [patient for patient in candidates if (_measure_gaps(patient, start, stop) >= 0).all()]
    continuation_count = np.isin(start, stop).sum()
    if continuation_count and all(patient.max() + 1 == len(rows) for patient in found):
        unused_names = [name for name in names if name not in id_names and name not in rows.frame]
        for patient in _read_codes(table, rows, unused_names, "any"):
            gaps = _measure_gaps(patient, start, stop)
            if (gaps >= 0).all() and (gaps == 0).sum() > continuation_count / 2:
                found.append(patient)
    return min(found, key=np.max, default=None)


def _read_codes(table: Table, rows: Rows, names: Iterable[str], use: Use) -> Iterator[np.ndarray]:
    """Yield each row's code in each of the columns `names` that has a valid value for `use` in every row."""
    for name in names:
        with suppress(DataError):
            yield pd.factorize(read_column(table, name, use, rows))[0]


def _measure_gaps(patient: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the time between each pair of successive rows of a patient. It is negative if they overlap."""
    order = np.lexsort((start, patient))
    is_same_patient = patient[order[1:]] == patient[order[:-1]]
    gaps = np.where(start[order[1:]] > start[order[:-1]], start[order[1:]] - stop[order[:-1]], -1)
    return gaps[is_same_patient]


def _has_event(observed: Observed, rows: Rows) -> np.ndarray:
    """Whether each row is known to end in an event."""
    event = _read_response_part(observed, rows, "event")
    if event is not None:
        return event == 1
    code = _read_response_part(observed, rows, "censored")
    return np.zeros(len(rows), bool) if code is None else code == 0


def _chain_consecutive_rows(groups: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return each row's chain of rows that follow on from each other in the table's order, within `groups`."""
    order = np.argsort(groups, kind="stable")
    continues = (groups[order[1:]] == groups[order[:-1]]) & (start[order[1:]] == stop[order[:-1]])
    chain = np.arange(len(start))
    if continues.sum() > _MIN_CONSECUTIVE_FRACTION * np.isin(start, stop).sum():
        chain[order] = np.cumsum(np.r_[True, ~continues])
    return pd.factorize(chain)[0]


def _chain_rows(covariates: pd.DataFrame, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Pair each row with one that stops at its start, in any order of the rows, and return each row's chain.

    Where several rows stop at that time, the pair must have equal `covariates`, apart from any that the start itself
    determines. Unless every row that starts late finds a pair, the table has delayed entry, and no row is chained.
    """
    is_late = start > start.min()
    keys = []
    if pd.Series(stop[np.isin(stop, start)]).duplicated().any():
        keys = [x.to_numpy() for _, x in covariates.items() if x.groupby(start).nunique().max() > 1]

    def index_times(times: np.ndarray) -> pd.MultiIndex:
        rank = pd.Series(times).groupby([times, *keys], dropna=False).cumcount()
        return pd.MultiIndex.from_arrays([times, rank, *keys])

    previous = index_times(stop).get_indexer(index_times(start))
    chain = np.arange(len(start))
    if (previous[is_late] < 0).any():
        return chain
    for row in np.flatnonzero(is_late)[np.argsort(start[is_late])]:
        chain[row] = chain[previous[row]]
    return pd.factorize(chain)[0]
