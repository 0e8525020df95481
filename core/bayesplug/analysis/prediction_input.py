"""Loading a table of new rows, which may be raw, or may be fitted rows that have been prepared already."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.data.table import Table, load_table
from bayesplug.errors import DataError
from bayesplug.model.auxiliary import parse_derivations
from bayesplug.model.episodes import list_response_columns
from bayesplug.model.model import Block
from bayesplug.spec.schema import Data

PREPARED_MARK = "prepared_for"
"""The key in the `attrs` of a fit's own frames, which pandas carries over to their slices and copies."""


@dataclass(frozen=True)
class _Match:
    """How a table of `row_count` rows compares with the fitted rows, on the columns that they share: whether each row
    is a fitted one, whether they are all of them in order, and whether the response is among those columns."""

    row_count: int
    is_subset: bool = False
    is_whole: bool = False
    has_response: bool = False

    @property
    def positions(self) -> np.ndarray | None:
        """Each row's position among the fitted rows, if the table is certain to be those."""
        return np.arange(self.row_count) if self.is_whole and self.has_response else None


def load_new_rows(source: Any, block: Block, relations: ColumnRelations) -> tuple[Table, np.ndarray | None]:
    """Return the table in `source`, a frame or a path, and each row's position among the fitted rows, if it is known.

    A raw table goes through the steps that made the rows of `block`. One that holds those rows skips the steps that
    would change it a second time, such as `time: time / 365.25` or a recode that swaps two values.
    """
    steps = relations.data
    # The layout is a fact of the fitted file alone.
    if not (isinstance(source, str | os.PathLike) and Path(source).name == Path(steps.path or "").name):
        steps = steps.model_copy(update=dict.fromkeys(["sheet", "header_row", "separator"]))
    derivations = parse_derivations(steps.derive, ()).values()
    repeatable = {name: x.expression for name, x in zip(steps.derive, derivations, strict=False) if x.repeatable}
    final_steps = steps.model_copy(update={"columns": {}, "recode": {}, "derive": repeatable})
    if has_prepared_mark(source, block):
        return load_table(final_steps, source, (), partial=True), locate_fitted_rows(source, block)

    raw = load_table(steps, source, (), partial=True)
    is_idempotent = _is_idempotent(steps, final_steps)
    if is_idempotent and len(raw) != len(block.rows):
        return raw, None
    raw_match = _match_fitted_rows(raw, block, relations)
    if is_idempotent or raw_match.is_whole:
        return raw, raw_match.positions
    prepared = load_table(final_steps, source, (), partial=True)
    match = _match_fitted_rows(prepared, block, relations)
    # Fewer rows count as prepared only on the evidence of their responses, and only if they can't be raw ones.
    if match.is_whole or (match.is_subset and match.has_response and not raw_match.is_subset):
        return prepared, match.positions
    return raw, None


def has_prepared_mark(source: Any, block: Block) -> bool:
    """Whether `source` is the fitted frame of `block`, or was made from it by pandas."""
    mark = block.rows.frame.attrs.get(PREPARED_MARK)
    return isinstance(source, pd.DataFrame) and mark is not None and source.attrs.get(PREPARED_MARK) == mark


def locate_fitted_rows(frame: pd.DataFrame, block: Block) -> np.ndarray | None:
    """Return the position among the rows of `block` of each row of `frame`, a slice of its frame, by their index. It
    is None if the index has been reset, which the response's columns show, or has repeats."""
    fitted = block.rows.frame
    if frame.index.equals(fitted.index):
        positions = np.arange(len(fitted))
    elif fitted.index.is_unique and frame.index.is_unique and frame.index.isin(fitted.index).all():
        positions = fitted.index.get_indexer(frame.index)
    else:
        return None
    names = [name for name in list_response_columns(block.observed, fitted) if name in frame]
    return positions if frame[names].equals(fitted[names].iloc[positions]) else None


def _is_idempotent(steps: Data, final_steps: Data) -> bool:
    """Whether `steps` leave a prepared table as it is. `final_steps` have only the derivations that do."""
    chains_values = any(old in changes.values() for changes in steps.recode.values() for old in changes)
    chains_names = any(old in steps.columns and old != new for new, old in steps.columns.items())
    return not chains_values and not chains_names and len(steps.derive) == len(final_steps.derive)


def _match_fitted_rows(table: Table, block: Block, relations: ColumnRelations) -> _Match:
    names = [name for name in block.rows.frame if table.has(name) and name not in relations.borrowed]
    try:
        frame = table.select({x: "label" if relations.get_use(x) == "label" else "open" for x in names}).frame
    except DataError:
        return _Match(len(table))
    if not names or len(frame) < len(table):
        return _Match(len(table))
    keys = _index_values(frame)
    fitted_keys = _index_values(block.rows.frame[names])
    has_response = set(list_response_columns(block.observed, block.rows.frame)) <= set(names)
    return _Match(len(table), bool(keys.isin(fitted_keys).all()), keys.equals(fitted_keys), has_response)


def _index_values(frame: pd.DataFrame) -> pd.MultiIndex:
    """The rows in single precision, since the last digits of a double may not survive a text file or a workbook."""
    with np.errstate(over="ignore"):
        return pd.MultiIndex.from_arrays([x.to_numpy("f" if x.dtype == float else object) for _, x in frame.items()])
