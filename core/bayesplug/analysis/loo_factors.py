"""What the integration over group effects needs of one factor: its rows, its prior and its posterior moments."""

from collections.abc import Sequence

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import ZERO, Node
from bayesplug.model.model import Factor, Model

type Moments = tuple[np.ndarray, np.ndarray]
"""Means and covariances of effects plus their centres, which depend far less on the population than effects do."""


def moments_of(model: Model, factor: Factor, values: Values) -> Moments:
    """Return the moments of each group of `factor` over the draws in `values`."""
    totals = [model.space.apply("add", effect.node, effect.centre) for effect in factor.effects]
    points = np.stack(model.space.evaluator(totals, list(values))(values), axis=2)
    offsets = (points - points.mean(axis=0)).transpose(1, 2, 0)
    return points.mean(axis=0), offsets @ offsets.mT / len(points)


def index_groups(model: Model, factor: Factor) -> np.ndarray:
    """Return each row's group in `factor`, with the blocks of `model` concatenated, or -1 for a row in none."""
    space = model.space
    parts = [
        space.index(block.level, factor.level)
        if space.refines(block.level, factor.level)
        else np.full(len(block.rows), -1)
        for block in model.blocks
    ]
    return np.concatenate(parts)


class FactorPrior:
    """The prior of each group of `factor`, at one draw of `leaves`: a normal distribution, which a selection by delayed
    entry tilts."""

    def __init__(self, model: Model, factor: Factor, leaves: Sequence[Node]) -> None:
        space = model.space
        self._group_count = len(factor.labels)
        self._size = len(factor.effects)
        # A centre has the level of the coarsest grouping on which it is constant, such as a patient's site.
        self._centres = space.evaluator([space.lift(effect.centre, factor.level) for effect in factor.effects], leaves)
        entries = [entry for row in factor.cholesky for entry in (*row, *[ZERO] * (self._size - len(row)))]
        self._cholesky = space.evaluator(entries, leaves)
        log_tilt = model.selection.log_tilts.get(factor.level) if model.selection else None
        self._log_tilt = None if log_tilt is None else space.evaluator([log_tilt], leaves)

    @property
    def is_tilted(self) -> bool:
        return self._log_tilt is not None

    def compute_log_tilt(self, values: Values) -> np.ndarray:
        """Return the log of the prior density over the normal one at `values`, as (points or 1, groups)."""
        return np.zeros((1, self._group_count)) if self._log_tilt is None else self._log_tilt(values)[0]

    def compute_centres(self, draw: Values) -> np.ndarray:
        """Return the effects' centres at `draw`, as (groups, effects)."""
        return np.stack([np.broadcast_to(centre[0], self._group_count) for centre in self._centres(draw)], axis=1)

    def compute_cholesky(self, draw: Values) -> np.ndarray:
        """Return the covariance's Cholesky factor at `draw`, as (groups or 1, effects, effects)."""
        return np.stack(np.broadcast_arrays(*self._cholesky(draw)), 2).reshape(-1, self._size, self._size)

    def compute_precision(self, draw: Values) -> np.ndarray:
        """Return the inverse covariance at `draw`, as (groups, effects, effects)."""
        inverse = np.linalg.inv(self.compute_cholesky(draw))
        return np.broadcast_to(inverse.mT @ inverse, (self._group_count, self._size, self._size))
