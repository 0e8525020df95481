"""A column of values that are looked up by id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesplug.data.column import EXACT_LIMIT, Column, Fault, Reading, fold
from bayesplug.errors import DataError, listing

_IDS_SHOWN = 20


@dataclass(frozen=True)
class Lookup:
    """`values` has a number for each id of the table's column `by`. They come from the file `source`, and `origin`
    completes the sentence "The column is ...". `is_unsound` says that the fit there can't be relied on."""

    values: Mapping[str, float]
    by: str
    source: str
    origin: str
    is_unsound: bool = False


class Join:
    """Ids match only if their text is the same."""

    def __init__(self, name: str, lookup: Lookup, ids: Reading) -> None:
        self._name, self._lookup, self._ids = name, lookup, ids
        self._values = np.array([lookup.values.get(label, np.nan) for label in ids.values])
        self._unmatched = np.isnan(self._values) & ~ids.missing
        present = set(ids.values)
        self._unused = [label for label in lookup.values if label not in present]
        if np.isnan(self._values).all():
            raise DataError(
                f"no {lookup.by} of the table ({listing(pd.unique(ids.values), 3)}) is in {lookup.source} "
                f"({listing(lookup.values, 3)}). Name the column of ids with `id`, or recode it to the same text."
            )

    def column(self, drop: bool) -> Column:
        """An id that has no match is a missing value if `drop`, and otherwise a fault. One that looks like another
        spelling of an unused id is always a fault, since dropping it would lose a patient who is in both."""
        lookup, labels = self._lookup, self._ids.values
        spare = {_likeness(label): label for label in self._unused}
        alike = self._unmatched & np.array([_likeness(label) in spare for label in labels])
        faults = list(self._ids.faults)
        if alike.any():
            theirs = listing((repr(spare[_likeness(label)]) for label in pd.unique(labels[alike])), 3)
            advice = "Write them alike, with recode or in the file; or, if they are others, leave them out with where."
            faults.append(Fault(alike, labels, lookup.by, f"{lookup.source} has {theirs} instead. {advice}"))
        if not drop:
            advice = "Correct the ids, or set `missing: drop` under data to leave such rows out."
            problem = f"{lookup.source} has no such {lookup.by}, so {self._name} has no value there. {advice}"
            faults.append(Fault(self._unmatched, labels, lookup.by, problem))
        # A row at fault must not pass for a missing one.
        values = np.where(alike if drop else self._unmatched, 0.0, self._values)
        return Column(self._name, values, faults=tuple(faults))

    def remarks(self, kept: np.ndarray) -> Iterator[str]:
        lookup = self._lookup
        yield f"{self._name} is {lookup.origin}"
        if len(absent := pd.unique(self._ids.values[self._unmatched & kept])):
            ids = listing(absent, _IDS_SHOWN)
            yield f"In the table but not in {lookup.source} ({len(absent):,}): {lookup.by} {ids}."
        if self._unused:
            ids = listing(self._unused, _IDS_SHOWN)
            yield f"In {lookup.source} but not in the table ({len(self._unused):,}): {lookup.by} {ids}."


def _likeness(label: str) -> str:
    """What an id keeps through a spreadsheet, which drops leading zeros and all but 15 digits."""
    if label.isascii() and label.removeprefix("-").isdigit() and abs(float(label)) >= EXACT_LIMIT:
        return f"{float(label):.13e}"
    return fold(label).lstrip("0")
