"""Posterior summaries, and how they are shown."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from bayesplug.errors import SpecError
from bayesplug.results.page import Table
from bayesplug.sampling import diagnostics

COLUMNS = ("mean", "sd", "median", "lower", "upper", "mcse_mean", "ess_bulk", "ess_tail", "r_hat")
_AT_ONCE = 64


def check_prob(prob: float) -> None:
    if not 0 < prob < 1:
        raise SpecError(f"prob is {prob}, but an interval's probability lies between 0 and 1, such as 0.95.")


def summarise(draws: Mapping[str, np.ndarray], prob: float = 0.95) -> pd.DataFrame:
    """A row for each (chains, draws) array. `lower` and `upper` are the ends of the equal-tailed interval."""
    check_prob(prob)
    arrays = list(draws.values())
    parts = [_rows(np.stack(arrays[i : i + _AT_ONCE], dtype=float), prob) for i in range(0, len(arrays), _AT_ONCE)]
    values = np.vstack([np.empty((0, len(COLUMNS))), *parts])
    return pd.DataFrame(values, pd.Index(list(draws), name="name"), list(COLUMNS))


def _rows(draws: np.ndarray, prob: float) -> np.ndarray:
    flat, levels = draws.reshape(len(draws), -1), [0.5, (1 - prob) / 2, (1 + prob) / 2]
    with np.errstate(all="ignore"):
        quantiles = np.quantile(flat, levels, axis=1)
        # Interpolation next to an infinite draw gives NaN, though the quantile is well defined.
        unbounded = np.isinf(flat).any(axis=1)
        quantiles[:, unbounded] = np.quantile(flat[unbounded], levels, axis=1, method="inverted_cdf")
        checks = (diagnostics.mcse_mean, diagnostics.ess_bulk, diagnostics.ess_tail, diagnostics.r_hat)
        rows = np.column_stack([flat.mean(axis=1), flat.std(axis=1, ddof=1), *quantiles, *(f(draws) for f in checks)])
    rows[np.isnan(flat).any(axis=1)] = np.nan
    return rows


def summary_table(summary: pd.DataFrame, prob: float) -> Table:
    ends = [f"{100 * level:g}%" for level in ((1 - prob) / 2, (1 + prob) / 2)]
    rows = [
        [str(name), *(_date_cells if str(name).startswith("date(") else _cells)(row)]
        for name, row in zip(summary.index, summary[list(COLUMNS)].values, strict=True)
    ]
    return Table(("", "mean", "sd", "median", *ends, "ess_bulk", "ess_tail", "r_hat"), rows, numbers=True)


def _date_cells(row: Sequence[float]) -> list[str]:
    """A quantity named `date(...)` counts days since 1970, as dates in a table do."""
    mean, _, median, lower, upper = map(_date, row[:5])
    _, sd, _, _, _, *checks = _cells(row)
    return [mean, f"{sd} d", median, lower, upper, *checks]


def _date(days: float) -> str:
    try:
        return (date(1970, 1, 1) + timedelta(math.floor(days))).isoformat()
    except (OverflowError, ValueError):
        return "after 9999" if days > 0 else f"{days:g}"


def _cells(row: Sequence[float]) -> list[str]:
    """Estimates go to the second significant digit of the posterior's spread, and have at least three of their own."""
    *estimates, _, bulk, tail, r_hat = row
    spread = min(row[1], (row[4] - row[3]) / 4)
    cells = []
    for value in estimates:
        if not (math.isfinite(value) and value):
            cells.append(f"{value:g}")
            continue
        size = math.floor(math.log10(abs(value)))
        digits = min(max(3, size - math.floor(math.log10(spread)) + 2), 12) if 0 < spread < math.inf else 4
        cells.append(f"{value:.{max(digits - 1 - size, 0)}f}" if -5 < size < 9 else f"{value:.{digits - 1}e}")
    return [*cells, f"{bulk:.0f}", f"{tail:.0f}", f"{r_hat:.3f}"]
