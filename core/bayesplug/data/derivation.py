"""Expressions of columns, for `derive` and `where`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from bayesplug.data.column import Column, Fault, Reading, fold
from bayesplug.data.dates import check_dates, find_subtracted_column, is_date, with_days
from bayesplug.data.notation import Notation
from bayesplug.data.time_zones import OFFSET_PREFIX, apply_time_zones
from bayesplug.errors import DataError, suggest
from bayesplug.language.columns import evaluate_columns
from bayesplug.language.compiler import CONSTANTS
from bayesplug.language.syntax import Application, Name, Number, Operation, Text, Tree, unparse, walk
from bayesplug.spec.schema import Cell

type Lookup = Callable[[str], Column]
type Levels = Callable[[str], Sequence[Cell] | None]


def evaluate(tree: Tree, lookup: Lookup, levels: Levels, size: int, blank_is_text: bool = False) -> Reading:
    """The value in each row, which is missing where an input is. An input's faults become the result's."""
    check_dates(tree, lookup)
    return _compute(apply_time_zones(tree, lookup).value, unparse(tree), lookup, levels, size, blank_is_text)


def derive_column(name: str, tree: Tree, lookup: Lookup, levels: Levels, size: int, notation: Notation) -> Column:
    """Return the column `name`, with the value of `tree` in each of `size` rows.

    `lookup` and `levels` return an input column and its declared levels.
    """
    reading = evaluate(tree, lookup, levels, size)
    # A row at fault is not a missing one, which `missing: drop` would remove without a word.
    values = np.where(np.isnan(reading.values) & ~reading.missing, 0.0, reading.values)
    offset = apply_time_zones(tree, lookup).offset
    return Column(
        name,
        values,
        notation=notation,
        faults=reading.faults,
        counts_days=is_date(tree, lookup),
        utc_offsets=None if offset is None else np.nan_to_num(_compute(offset, name, lookup, levels, size).values),
        subtracted_column=find_subtracted_column(tree, lookup),
    )


def replace_constants(tree: Tree, column_names: Collection[str]) -> Tree:
    """Return `tree` with `pi` and `inf` as numbers, unless one of `column_names` hides them."""
    match tree:
        case Name(name) if name in CONSTANTS and name not in column_names:
            for other in column_names:
                if fold(other) == name:
                    raise DataError(
                        f"{name} could be the constant or the column {other}. Write {other} for the column, or give "
                        "the column another name under data.columns."
                    )
            return Number(CONSTANTS[name])
        case Operation(symbol, operands):
            return Operation(symbol, tuple(replace_constants(operand, column_names) for operand in operands))
        case Application(_, args):
            return replace(tree, args=tuple(replace_constants(arg, column_names) for arg in args))
    return tree


def _compute(
    tree: Tree, description: str, lookup: Lookup, levels: Levels, size: int, blank_is_text: bool = False
) -> Reading:
    """Evaluate `tree`, whose time zones have been applied. `description` names it in messages."""
    tree = with_days(tree)
    inputs: dict[tuple[str, bool], Reading] = {}

    def column(name: str, as_text: bool) -> np.ndarray:
        if name.startswith(OFFSET_PREFIX):
            return np.asarray(lookup(name.removeprefix(OFFSET_PREFIX)).get_utc_offsets())
        if (name, as_text) not in inputs:
            found = lookup(name)
            inputs[name, as_text] = _text(found, tree, levels(name)) if as_text else _numbers(found)
        return inputs[name, as_text].values

    with np.errstate(all="ignore"):
        values = np.array(np.broadcast_to(evaluate_columns(tree, column), size), dtype=float)
    missing = np.zeros(size, dtype=bool)
    for (_, is_text), reading in inputs.items():
        # #N/A is both missing and a fault. Unlike blank text, it is never a known value.
        is_unknown = _any([fault.rows for fault in reading.faults], size) if is_text and blank_is_text else True
        missing |= reading.missing & is_unknown
    faults = tuple(dict.fromkeys(fault for found in inputs.values() for fault in found.faults))
    known = ~missing & ~_any([fault.rows for fault in faults], size)
    values[~known] = np.nan
    if (undefined := known & np.isnan(values)).any():
        advice = "It has no value there, as with log(-1) or 0/0. Correct the data, or leave those rows out with where."
        faults += (Fault(undefined, np.full(size, "NaN", dtype=object), description, advice),)
    return Reading(values, missing, faults)


def condition(tree: Tree, lookup: Lookup, levels: Levels, size: int) -> Reading:
    """1 or 0 for each row. False and unknown is false, and true or unknown is true, so a test of one kind of row
    is not upset by the gaps in another. Blank text is known: it equals "" and nothing else, as ADaM's flags need."""
    if not isinstance(tree, Operation) or tree.symbol not in ("and", "or", "not"):
        found = evaluate(tree, lookup, levels, size, blank_is_text=True)
        return Reading(np.where(np.isnan(found.values), np.nan, found.values != 0), found.missing, found.faults)
    parts = [condition(operand, lookup, levels, size) for operand in tree.operands]
    if tree.symbol == "not":
        return Reading(1 - parts[0].values, parts[0].missing, parts[0].faults)
    decisive = float(tree.symbol == "or")
    settled = _any([part.values == decisive for part in parts], size)
    return Reading(
        np.where(settled, decisive, np.max([part.values for part in parts], axis=0)),
        _any([part.missing for part in parts], size) & ~settled,
        tuple(replace(fault, rows=fault.rows & ~settled) for part in parts for fault in part.faults),
    )


def unmet_labels(tree: Tree, lookup: Lookup) -> Iterator[str]:
    """A sentence for each label that a column is compared with and lacks. It may be misspelt, or may be in a later
    cut of the data."""
    for part in walk(tree):
        match part:
            case Operation("==" | "!=", (Name(name), Text(label)) | (Text(label), Name(name))):
                column = lookup(name)
                if label and not column.matches(label).any() and not column.holds_dates():
                    yield f'No row has "{label}" in {name}.{suggest(label, filter(None, column.text.unique()))}'


def _any(masks: list[np.ndarray], size: int) -> np.ndarray:
    return reduce(np.logical_or, masks, np.zeros(size, dtype=bool))


def _numbers(column: Column) -> Reading:
    return column.as_days() if column.is_date else column.as_numbers(finite=False)


def _text(column: Column, tree: Tree, levels: Sequence[Cell] | None) -> Reading:
    if column.holds_dates():
        dates = column.as_dates()
        text = pd.Series(dates.values).dt.strftime("%Y-%m-%d").fillna("").to_numpy(object)
        return Reading(text, dates.missing, dates.faults)
    labels = column.as_labels()
    quoted = {fold(part.value): part.value for part in walk(tree) if isinstance(part, Text)}
    exact = {part.value for part in walk(tree) if isinstance(part, Text)} | set(levels or ())
    for label in pd.unique(labels.values):
        if fold(label) in quoted and label not in exact:
            raise DataError(
                f'{column.name} has {label!r}, which differs from "{quoted[fold(label)]}" only in case, spaces or '
                "a stop. Spell it as the data do, or give the data one spelling with recode."
            )
    return labels
