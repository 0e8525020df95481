"""Correlated group effects whose default priors are stated for standardised covariates.

In `(1 + year | id)`, the intercept's sd and its correlation with the slope depend on where year 0 is. So the
model's leaves are the effects, sds and correlations for an orthonormal basis of the term's columns, and those that
are reported are computed from them: `reported effects = basis @ leaves`.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesplug.errors import DataError, listing
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import ZERO, Node, apply
from bayesplug.graph.workspace import Workspace
from bayesplug.model.aliasing import RANK_TOLERANCE
from bayesplug.model.correlations import compute_partial_correlations, make_unit_cholesky
from bayesplug.model.defaults import select_distinct_rows
from bayesplug.model.design import Column
from bayesplug.model.model import Correlation, Model

_MIN_PIVOT = 1e-7
"""Reported correlations differ from 1 by about its square, and must keep some digits of that in double precision."""


def compute_basis(columns: Sequence[Column]) -> np.ndarray | None:
    """The upper triangular matrix that makes `columns`, an intercept first, orthonormal. None if they are collinear."""
    design = select_distinct_rows(columns)
    if len(design) < len(columns) or not design.any(axis=0).all():
        return None
    triangle = np.linalg.qr(design / math.sqrt(len(design)), mode="r")
    pivots = np.abs(triangle.diagonal()) / np.linalg.norm(triangle, axis=0)
    if pivots.min() < RANK_TOLERANCE:
        return None
    if pivots.min() < _MIN_PIVOT:
        raise DataError(
            f"the group effects of {listing(column.name for column in columns)} would have correlations too close "
            "to 1 to be stored, because the covariates are far from 0. Centre them, with center(...) or poly(...)."
        )
    basis = np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
    basis[0, 0] = 1
    return basis


def combine_rows(basis: np.ndarray, nodes: Sequence[Node], label: str, space: Workspace) -> list[Node]:
    """`basis @ nodes`, for an upper triangular `basis`, whose entries become data named after `label`."""
    combined = []
    for row, weights in enumerate(basis):
        total = ZERO
        for column in reversed(range(row, len(nodes))):
            total += space.add(f"{label} basis {row + 1} {column + 1}", weights[column]) * nodes[column]
        combined.append(total)
    return combined


def make_reported_cholesky(block: Correlation, space: Workspace) -> list[list[Node]]:
    """A square root of the covariance of a block's reported effects. An effect outside every basis has sd 1 here."""
    unit_rows = make_unit_cholesky(block.size, block.partials)
    rows = [[*row, *[ZERO] * (block.size - len(row))] for row in unit_rows]
    for indices, basis in block.bases:
        scaled = [[block.effects[index].sd * entry for entry in rows[index]] for index in indices]
        label = block.effects[indices[0]].name
        columns = [combine_rows(basis, column, label, space) for column in zip(*scaled, strict=True)]
        for index, row in zip(indices, zip(*columns, strict=True), strict=True):
            rows[index] = list(row)
    return rows


def compute_norm(row: Sequence[Node]) -> Node:
    """The Euclidean norm of the scalars in `row`."""
    return apply("sqrt", sum((entry * entry for entry in row), ZERO))


def change_basis(model: Model, values: Values, to_reported: bool) -> dict[Node, np.ndarray]:
    """Convert `values` of the model's leaves to the reported effects, sds and partial correlations, or back.

    Either way the keys are the leaves, and each value has a row for each point.
    """
    changed = dict(values)
    for block in (block for factor in model.factors for block in factor.correlations if block.bases):
        partials = {pair: values[node] for pair, node in block.partials.items()}
        cholesky = _evaluate_unit_cholesky(block, partials, model.space)
        for indices, basis in block.bases:
            matrix = basis if to_reported else np.linalg.inv(basis)
            effects = [block.effects[index] for index in indices]
            stacked = np.stack([values[effect.node] for effect in effects])
            sds = np.stack([values[effect.sd] for effect in effects], axis=1)
            rows = matrix @ (sds * cholesky[:, indices])
            sds = np.linalg.norm(rows, axis=2, keepdims=True)
            cholesky[:, indices] = rows / sds
            for index, (effect, moved) in enumerate(zip(effects, np.tensordot(matrix, stacked, 1), strict=True)):
                changed[effect.node] = moved
                changed[effect.sd] = sds[:, index]
        # A QR decomposition makes the square root triangular again without squaring its condition number.
        upper = np.linalg.qr(cholesky.transpose(0, 2, 1), mode="r")
        signs = np.sign(upper.diagonal(axis1=1, axis2=2))
        matrices = compute_partial_correlations(upper.transpose(0, 2, 1) * signs[:, None])
        changed |= {node: matrices[:, i, j, None] for (i, j), node in block.partials.items()}
    return changed


def _evaluate_unit_cholesky(
    block: Correlation, partials: dict[tuple[int, int], np.ndarray], space: Workspace
) -> np.ndarray:
    values = {block.partials[pair]: points for pair, points in partials.items()}
    cholesky = np.zeros((len(partials[1, 0]), block.size, block.size))
    cholesky[:, 0, 0] = 1
    for index, row in enumerate(make_unit_cholesky(block.size, block.partials)[1:], 1):
        cholesky[:, index, : index + 1] = np.hstack(space.evaluator(row, list(values))(values))
    return cholesky
