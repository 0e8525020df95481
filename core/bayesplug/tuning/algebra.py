"""Small dense linear algebra, one matrix for each group: on lists of nodes, and on stacks of arrays."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayesplug.graph.node import ZERO, Node, apply


def dot(first: Iterable[Node], second: Iterable[Node]) -> Node:
    """Over the entries that both have, so that a triangular matrix's short rows serve as they are."""
    return sum((a * b for a, b in zip(first, second, strict=False)), ZERO)


def solve_lower(rows: Sequence[Sequence[Node]], right: Sequence[Node]) -> list[Node]:
    solution: list[Node] = []
    for row, value in zip(rows, right, strict=True):
        solution.append((value - dot(row, solution)) * (1 / row[len(solution)]))
    return solution


def cholesky(matrix: Sequence[Sequence[Node]]) -> tuple[list[list[Node]], list[Node]]:
    """The factor's entries below the diagonal, and one over those on it."""
    rows: list[list[Node]] = []
    inverse_diagonal: list[Node] = []
    for i, given in enumerate(matrix):
        row: list[Node] = []
        for j in range(i):
            row.append((given[j] - dot(row, rows[j])) * inverse_diagonal[j])
        inverse_diagonal.append(1 / apply("sqrt", given[i] - dot(row, row)))
        rows.append(row)
    return rows, inverse_diagonal


def power(matrices: np.ndarray, exponent: float, least: float = 1e-300, most: float = np.inf) -> np.ndarray:
    """A power of symmetric matrices, with their eigenvalues held within limits."""
    sizes, axes = np.linalg.eigh(np.nan_to_num(matrices))
    return (axes * np.clip(sizes, least, most)[:, None, :] ** exponent) @ axes.mT


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each group's matrix times its vector, or times each of its draws, which come first."""
    if vectors.ndim == 2:
        return np.einsum("gij,gj->gi", matrices, vectors)
    return (vectors.transpose(1, 0, 2) @ matrices.mT).transpose(1, 0, 2)


def quadratic(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("sgi,sgi->sg", vectors, times(matrices, vectors))
