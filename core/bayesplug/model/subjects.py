"""Which rows of a table of event times are a subject's first, and which continue a subject's follow-up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesplug.errors import DataError
from bayesplug.model.episodes import PATIENT_INDEX
from bayesplug.model.model import Block, Outcome
from bayesplug.model.sheet import Sheet
from bayesplug.spec.schema import ROW

_TIME_DIGITS = 9
"""Times that agree to this many digits of the longest follow-up are equal. The rest is rounding in derived columns."""
_MIN_CHAINED_FRACTION = 0.9
"""Of the rows that start at an exit time of a start-stop table, a few may be delayed entries that do so by chance."""
_MAX_COINCIDENT_FRACTION = 0.2
"""If more of the late rows than this start at an exit in their group, start-stop rows can't be ruled out."""
_CHANCE_SD_COUNT = 3
"""How far a count of coincidences may exceed that between unrelated groups, in Poisson sds, and still be chance."""


@dataclass(frozen=True)
class FollowUp:
    """`is_first` marks each subject's first row. `is_recurrent` is whether subjects stay at risk after an event."""

    is_first: np.ndarray
    is_recurrent: bool


def _read_subject_index(block: Block) -> np.ndarray | None:
    """Return each row's subject as a code, from the response key `subject`, or None if that key is not given."""
    column = block.observed.response.subject
    if column is None:
        return None
    sheet = Sheet.alone(block.rows)
    return sheet.labels(column).codes if column in sheet else np.arange(len(block.rows))


def identify_follow_up(block: Block, group_indices: Sequence[np.ndarray]) -> FollowUp:
    """Find the first row of each subject of `block`. A row of weight 0 is treated as absent.

    `group_indices` has each row's group for every grouping of the table, coarsest first. Without the response key
    `subject`, a grouping whose rows never overlap in time is the subject, or else a column of ids in the table. With
    neither, rows are linked by their times within the finest grouping. A DataError is raised where that is ambiguous.
    """
    rows = _tabulate_times(block.outcome)
    subjects = _read_subject_index(block)
    if subjects is None:
        subjects = next((index for index in group_indices if not _has_overlap(rows, index)), None)
    table_ids = block.rows.auxiliary.get(PATIENT_INDEX)
    if subjects is None and table_ids is not None and not table_ids.is_unique:
        subjects = table_ids.to_numpy()
    if subjects is None:
        continues, is_recurrent = _link_within_clusters(block, rows, group_indices[-1], table_ids is not None)
    else:
        previous = _get_previous_rows(rows, subjects)
        continues = previous["stop"].notna()
        is_recurrent = bool(previous["has_event"].eq(True).any())
    is_first = np.zeros(len(block.rows), bool)
    is_first[continues.index[~continues]] = True
    return FollowUp(is_first, is_recurrent)


def _tabulate_times(outcome: Outcome) -> pd.DataFrame:
    """The rows of positive weight, indexed by position and sorted by start."""
    scale = np.abs(outcome.values).max() or 1.0
    columns = {
        "start": np.round(outcome.floor / scale, _TIME_DIGITS),
        "stop": np.round(outcome.values / scale, _TIME_DIGITS),
        "has_event": np.isfinite(outcome.upper),
    }
    return pd.DataFrame(columns)[outcome.counts > 0].sort_values(["start", "stop"], kind="stable")


def _get_previous_rows(rows: pd.DataFrame, subjects: np.ndarray) -> pd.DataFrame:
    return rows.groupby(subjects[rows.index]).shift()


def _has_overlap(rows: pd.DataFrame, groups: np.ndarray) -> bool:
    return bool((rows["start"] < _get_previous_rows(rows, groups)["stop"]).any())


def _match_exits(rows: pd.DataFrame, exits: pd.DataFrame, groups: np.ndarray, exit_groups: np.ndarray) -> pd.Series:
    """Whether each of `rows` starts where one of `exits` in its group stops. Each exit serves one row."""

    def enumerate_ties(times: pd.Series, index: np.ndarray) -> pd.MultiIndex:
        keys = [index[times.index], times.to_numpy()]
        return pd.MultiIndex.from_arrays([*keys, times.groupby(keys).cumcount()])

    matched = enumerate_ties(rows["start"], groups).isin(enumerate_ties(exits["stop"], exit_groups))
    return pd.Series(matched, rows.index)


def _link_within_clusters(
    block: Block, rows: pd.DataFrame, clusters: np.ndarray, has_unique_ids: bool
) -> tuple[pd.Series, bool]:
    """Return which rows continue another in clusters of several subjects, and whether events are recurrent.

    In a start-stop table nearly every row that starts at an exit time has such an exit in its own cluster. A
    coincidence is no more frequent within a cluster than between clusters. If the table `has_unique_ids`, its rows are
    subjects, unless so many of them chain that the ids may number the records.
    """
    is_event = rows["has_event"]
    follows_exit = _match_exits(rows, rows, clusters, clusters)
    follows_censoring = _match_exits(rows, rows[~is_event], clusters, clusters)
    # The follow-up of recurrent events ends by censoring, so nearly every event has a row after it.
    is_recurrent = bool(follows_exit.sum() - follows_censoring.sum() > is_event.sum() / 2)
    exits = rows if is_recurrent else rows[~is_event]
    continues = follows_exit if is_recurrent else follows_censoring
    is_chained = continues.sum() >= _MIN_CHAINED_FRACTION * rows["start"].isin(exits["stop"]).sum()
    if is_chained and not has_unique_ids:
        return continues, is_recurrent
    is_rare = continues.sum() <= _MAX_COINCIDENT_FRACTION * (rows["start"] > 0).sum()
    if has_unique_ids:
        is_coincidence = is_rare or not is_chained
    else:
        chance_count = _match_exits(rows, exits, clusters, (clusters + 1) % (clusters.max() + 1)).sum()
        is_coincidence = is_rare and continues.sum() <= chance_count + _CHANCE_SD_COUNT * np.sqrt(chance_count + 1)
    if is_coincidence:
        return pd.Series(False, rows.index), False
    ambiguous = np.isin(np.arange(len(block.rows)), rows.index[continues])
    raise DataError(
        f"the entry equals another row's exit in the same group in {block.rows.where(ambiguous)}. That may continue "
        "one subject's follow-up or be another subject's delayed entry, and the likelihood differs. Name the column "
        f"of subject ids in the response, as in `subject: id`, or write `subject: {ROW}` if each row is a subject.",
        (*block.observed.key, "response"),
    )
