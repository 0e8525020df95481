"""Between canonical partial correlations and the Cholesky factor of a correlation matrix."""

from collections.abc import Mapping

import numpy as np

from bayesplug.graph.node import ONE, Node, apply


def make_unit_cholesky(size: int, partials: Mapping[tuple[int, int], Node]) -> list[list[Node]]:
    """The rows of the lower triangular factor of `size` effects, from `partials` by (row, column)."""
    rows = []
    for i in range(size):
        row = []
        remaining = ONE
        for j in range(i):
            row.append(partials[i, j] * remaining)
            remaining = remaining * apply("sqrt", 1 - apply("square", partials[i, j]))
        rows.append([*row, remaining])
    return rows


def compute_partial_correlations(cholesky: np.ndarray) -> np.ndarray:
    """Below the diagonal, the partial correlations for a stack of lower triangular factors `cholesky`."""
    remaining = np.cumsum(cholesky[..., ::-1] ** 2, axis=-1)[..., ::-1]
    return np.tril(cholesky / np.sqrt(np.maximum(remaining, np.finfo(float).tiny)), -1)
