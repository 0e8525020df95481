"""Which columns of a design can stand in for others, overall and within groups."""

from collections.abc import Callable

import numpy as np

from bayesplug.errors import DataError, listing
from bayesplug.graph.evaluator import sum_by
from bayesplug.model.design import Column

RANK_TOLERANCE = 1e-10
"""A column of norm 1 is collinear with others if its residual from them is smaller than this."""


def group_regression(effects: np.ndarray, index: np.ndarray, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives, for a column, its least-squares coefficients on the effects' columns in each group: (effects, groups)."""
    products = np.stack([sum_by(effects * one, index, size) for one in effects]).transpose(2, 0, 1)
    inverse = np.linalg.pinv(products, hermitian=True)

    def regress(values: np.ndarray) -> np.ndarray:
        # Where the column is one effect's column times a constant for each group, say so exactly.
        for j, own in enumerate(effects):
            shares, used = np.zeros((len(effects), size)), own != 0
            shares[j] = np.array_equal(values, own)
            shares[j, index[used]] = values[used] / own[used]
            if np.allclose(shares[j, index] * own, values, rtol=1e-12, atol=0):
                return shares
        return np.einsum("gjk,kg->jg", inverse, sum_by(effects * values, index, size))

    return regress


def check_rank(columns: dict[str, Column]) -> None:
    """Refuse the first column that those before it add up to."""
    columns = {name: column for name, column in columns.items() if not column.multipliers}
    if not columns:
        return
    names, matrix = list(columns), np.column_stack([column.values for column in columns.values()])
    norms = np.linalg.norm(matrix, axis=0)
    triangle = np.linalg.qr(matrix / np.where(norms > 0, norms, 1), mode="r")
    for j, name in enumerate(names):
        if j < len(triangle) and abs(triangle[j, j]) > RANK_TOLERANCE:
            continue
        weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j]) if j else np.empty(0)
        others = [other for other, weight in zip(names, weights, strict=False) if abs(weight) > 1e-6]
        cause = "is constant" if np.ptp(matrix[:, j]) == 0 else f"is collinear with {listing(others)}"
        raise DataError(
            f"the column of {name} {cause}, so the data can't estimate it. Leave the term out, merge levels with "
            f"data.recode, or give {name} a prior of its own."
        )
