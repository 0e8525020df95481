"""The mean of a probability over normal group effects, by quadrature on a tensor grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import special

from bayesplug.graph.factoring import factor_out
from bayesplug.graph.node import ZERO, Node, apply
from bayesplug.graph.replication import Replication
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Factor

MAX_NODE_COUNT = 4_000
"""The largest grid in a fit. It multiplies the cost of each row that enters late."""
ORDERS = (3, 5, 7, 11, 15, 21, 31, 45, 63, 91, 127, 181, 255, 361)
"""Nodes per dimension. The error falls exponentially along this list, so each order is the reference for the last."""
_INITIAL_NODE_COUNT = 125
_MAX_INITIAL_ORDER = 31
_MAX_TAIL_MASS = 1e-6
_MIN_TRAPEZOID_ORDER = 31
"""A large sd makes survival nearly a step in the effect. Many Gauss-Hermite nodes then lie uselessly far in the tails,
and the trapezoid rule, which converges exponentially here too, needs half as many."""
_TRAPEZOID_WIDTH = 2.3
"""Times the cube root of the order, the half-range in sds that balances the errors of the tails and of the spacing."""


@dataclass(frozen=True)
class NormalEffects:
    """Some effects of the factor at `level`, and the Cholesky factor of their marginal covariance."""

    level: str
    leaves: tuple[Node, ...]
    cholesky: tuple[tuple[Node, ...], ...]

    @classmethod
    def marginalise(cls, factor: Factor, kept: set[Node]) -> "NormalEffects":
        """Keep the effects of `factor` whose leaves are in `kept`, by Gram-Schmidt on their rows of its factor."""
        leaves = []
        cholesky = []
        basis: list[list[Node]] = []
        for effect, row in zip(factor.effects, factor.cholesky, strict=True):
            if effect.node not in kept:
                continue
            residual = [*row, *[ZERO] * (len(factor.effects) - len(row))]
            loadings = []
            for direction in basis:
                loading = sum((a * b for a, b in zip(residual, direction, strict=True)), ZERO)
                residual = [a - loading * b for a, b in zip(residual, direction, strict=True)]
                loadings.append(loading)
            norm = apply("sqrt", sum((apply("square", x) for x in residual if x is not ZERO), ZERO))
            basis.append([x * (1 / norm) for x in residual])
            leaves.append(effect.node)
            cholesky.append((*loadings, norm))
        return cls(factor.level, tuple(leaves), tuple(cholesky))


def list_orders(nested: Sequence[NormalEffects]) -> list[int]:
    """Return the orders that a fit may use for the effects in `nested`, from the initial one up. It may be empty."""
    dimension = sum(len(effects.leaves) for effects in nested)
    allowed = [order for order in ORDERS[:-1] if order**dimension <= MAX_NODE_COUNT]
    cheap = [order for order in allowed if order <= _MAX_INITIAL_ORDER and order**dimension <= _INITIAL_NODE_COUNT]
    return allowed[max(len(cheap) - 1, 0) :]


def compute_rule(order: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `order` nodes for the standard normal distribution, their weights, and about the mass beyond them."""
    if order < _MIN_TRAPEZOID_ORDER:
        points, weights = special.roots_hermitenorm(order)
    else:
        points = np.linspace(-1, 1, order) * _TRAPEZOID_WIDTH * order ** (1 / 3)
        weights = np.exp(-(points**2) / 2)
    weights = weights / weights.sum()
    return points, weights, min(weights[0], _MAX_TAIL_MASS)


def integrate_effects(
    space: Workspace, log_factors: Sequence[Node], nested: Sequence[NormalEffects], order: int, bounded: bool = True
) -> tuple[Node, int]:
    """Return log E[exp(sum of `log_factors`)] for each group of `nested[0]`, and the size of the largest array used.

    `log_factors` are log probabilities on levels within the last of `nested`, which lists nested factors from the
    coarsest. The mean is over their effects, on `order` nodes per dimension.

    With `bounded`, the mass beyond the outermost node is added. The rule misses it, so otherwise a density that is
    divided by the result would grow without limit where the probability is tiny.
    """
    points, weights, tail_mass = compute_rule(order)
    if not bounded:
        tail_mass = np.finfo(float).tiny
    dimension = sum(len(effects.leaves) for effects in nested)
    copy_count = order**dimension
    replication = Replication(space, copy_count)
    grid = iter(points[np.indices([order] * dimension).reshape(dimension, -1)])
    replacements = {}
    for effects in nested:
        standard = [replication.add_copy_values("quadrature node", next(grid), effects.level) for _ in effects.leaves]
        for leaf, row in zip(effects.leaves, effects.cholesky, strict=True):
            replacements[leaf] = sum((replication.tile(x) * z for x, z in zip(row, standard, strict=False)), ZERO)

    total = space.sum(factor_out(space.sum_to(x, nested[-1].level), replacements, space) for x in log_factors)
    (result,) = replication.replicate([total], replacements)
    level = nested[-1].level
    for effects in reversed(nested):
        if effects.level != level:
            inner = Node("parameter", (), level, "inner integral")
            (result,) = Replication(space, copy_count).replicate([space.sum_to(inner, effects.level)], {inner: result})
            level = effects.level
        grid_weights = reduce(np.multiply.outer, [weights] * len(effects.leaves)).ravel()
        mean = _average_copies(space, apply("exp", apply("min", result, 0)), level, grid_weights)
        copy_count //= len(grid_weights)
        result = apply("log", mean + space.add("tail mass", tail_mass))
    return result, replication.largest_size


def _average_copies(space: Workspace, values: Node, level: str, weights: np.ndarray) -> Node:
    """The weighted sum of each run of `len(weights)` consecutive copies of `level`."""
    size = space.sizes[level]
    copies, members = np.divmod(np.arange(space.sizes[str(values.level)]), size)
    runs, positions = np.divmod(copies, len(weights))
    run_count = int(runs[-1]) + 1
    target = Replication(space, run_count).get_level(level) if run_count > 1 else level
    weighted = values * space.add("quadrature weight", weights[positions], values.level)
    index = space.add(f"{target} of {values.level}", runs * size + members, values.level, "index")
    return Node("scatter", (weighted, index), target)
