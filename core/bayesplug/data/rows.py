"""The rows that a model uses, and where each came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesplug.errors import listing
from bayesplug.filesystem.permissions import InputFile


@dataclass(frozen=True, eq=False)
class Rows:
    """Each column of `frame` is float64, datetime64 or a Categorical of str. Its index is the row in the file."""

    frame: pd.DataFrame
    source: str = ""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows were left out, for each reason."""
    sheets: np.ndarray | None = None
    """Each row's sheet, where several were stacked. Row numbers then start again in each."""
    auxiliary: Mapping[str, pd.Series] = field(default_factory=dict)
    """Columns of the same rows that the model doesn't use, but analyses need, such as inputs of derived columns."""
    input_files: tuple[InputFile, ...] = ()
    """The files that the rows came from. `api.model_of` and `bayesplug.load` set them."""

    def __len__(self) -> int:
        return len(self.frame)

    def subset(self, kept: np.ndarray, reason: str | None = None) -> "Rows":
        """The rows for which `kept` is true. With a `reason`, the others are counted as dropped."""
        frame, dropped = self.frame[kept].copy(), dict(self.dropped)
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
        if reason and not kept.all():
            dropped[reason] = dropped.get(reason, 0) + int((~kept).sum())
        sheets = None if self.sheets is None else self.sheets[kept]
        auxiliary = {name: column[kept] for name, column in self.auxiliary.items()}
        return replace(self, frame=frame, dropped=dropped, sheets=sheets, auxiliary=auxiliary)

    def where(self, mask: ArrayLike) -> str:
        """Name the rows for which `mask` is true: 'rows 3, 7 and 12 of trial.csv'."""
        chosen = np.broadcast_to(np.asarray(mask, dtype=bool), len(self))
        numbers = self.frame.index[chosen]
        if self.sheets is None:
            return _in_words(list(numbers)) + (f" of {self.source}" if self.source else "")
        sheets = self.sheets[chosen]
        parts = [f"{_in_words(list(numbers[sheets == name]))} of sheet {name}" for name in pd.unique(sheets)]
        return f"{'; '.join(parts)} of {self.source}"


def _in_words(numbers: list[int]) -> str:
    if len(numbers) <= 1:
        return f"row {numbers[0]}" if numbers else "no rows"
    return f"rows {listing(numbers)}" if len(numbers) > 5 else f"rows {listing(numbers[:-1])} and {numbers[-1]}"
