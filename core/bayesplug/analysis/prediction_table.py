"""Draws of predictions as a tidy table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.errors import SpecError
from bayesplug.results.fit import APPROXIMATE, NOT_CONVERGED
from bayesplug.results.summary import check_prob

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

SUMMARY = ("mean", "sd", "median", "lower", "upper")
MAX_VALUES = 20_000_000
_RESERVED = (*SUMMARY, "draw", "value", "approximate", "converged")


class Collector:
    """Gathers draws, or their summaries, for each pair of a row of `rows` and a row of `inner`."""

    def __init__(self, rows: pd.DataFrame, inner: pd.DataFrame, draws: int, prob: float, summary: bool) -> None:
        check_prob(prob)
        shape = len(rows), len(inner), len(SUMMARY) if summary else draws
        if (size := shape[0] * shape[1] * (1 if summary else draws)) > MAX_VALUES:
            raise SpecError(
                f"the result would have {size:,} rows, and the limit is {MAX_VALUES:,}. Ask for fewer rows or draws."
            )
        self._rows, self._inner, self._prob, self._summary = rows, inner, prob, summary
        self._values = np.empty(shape)

    def add(self, rows: np.ndarray | list[int], position: int, draws: np.ndarray) -> None:
        """`draws` has shape (draws, rows)."""
        self._values[rows, position] = _summaries(draws, self._prob) if self._summary else draws.T

    def table(self, fit: Fit, prior: bool, notes: Sequence[str]) -> pd.DataFrame:
        """A column of the data that has the name of one of the result's is called `data.NAME`."""
        shape = self._values.shape if not self._summary else self._values.shape[:2]
        outer, inner, *draw = np.indices(shape).reshape(len(shape), -1)
        rows = self._rows.rename(columns={name: f"data.{name}" for name in (*_RESERVED, *self._inner)})
        if self._summary:
            values = pd.DataFrame(self._values.reshape(-1, len(SUMMARY)), columns=list(SUMMARY))
        else:
            values = pd.DataFrame({"draw": draw[0], "value": self._values.ravel()})
        parts = [rows.iloc[outer], self._inner.iloc[inner], values]
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        if prior:
            notes = ["These are draws from the prior alone.", *notes]
        elif fit.approximate:
            table = table.assign(approximate=True).rename_axis(columns=APPROXIMATE)
        elif not fit.converged:
            table = table.assign(converged=False).rename_axis(columns=NOT_CONVERGED)
        table.attrs |= {"converged": fit.converged, "prob": self._prob, "notes": list(notes)}
        return table


def identified(frame: pd.DataFrame, numbered: bool) -> pd.DataFrame:
    """The rows' columns, after their numbers in the table if they come from one."""
    return frame.rename(columns={"row": "data.row"}).reset_index(names="row") if numbered else frame


def _summaries(draws: np.ndarray, prob: float) -> np.ndarray:
    # One sort is several times quicker than np.quantile's partitions.
    ranked = np.array(draws.T, order="C")
    ranked.sort()
    undefined = np.isnan(ranked[:, -1])
    places = (len(draws) - 1) * np.array([0.5, (1 - prob) / 2, (1 + prob) / 2])
    low, high = ranked[:, np.floor(places).astype(int)], ranked[:, np.ceil(places).astype(int)]
    with np.errstate(all="ignore"):
        quantiles = np.where(np.isfinite(high - low), low + places % 1 * (high - low), low)
        mean = ranked.mean(axis=1)
        ranked -= mean[:, None]
        sd = np.sqrt(np.einsum("ij,ij->i", ranked, ranked) / (len(draws) - 1))
    sd[np.isinf(mean)] = np.inf
    quantiles[undefined] = np.nan
    return np.column_stack([mean, sd, quantiles])
