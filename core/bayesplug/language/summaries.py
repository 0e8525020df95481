"""Functions that take a column to one number."""

from collections.abc import Callable
from typing import Any

import numpy as np


def spread(values: np.ndarray) -> float:
    """The sd of some values, or else their size, or else 1."""
    return float(values.std() if np.ptp(values) else np.abs(values).max() or 1.0)


SUMMARIES: dict[str, Callable[[np.ndarray], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda x: np.std(x, ddof=1),
    "mad": lambda x: 1.4826 * np.median(np.abs(x - np.median(x))),
    "min": np.min,
    "max": np.max,
    "spread": spread,
}
