"""The log density of the population parameters with every group effect at 0, and local searches on it."""

from collections.abc import Sequence

import numpy as np

from bayesplug.backend import Term
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Model
from bayesplug.tuning.newton import Peaks, Problems, maximise
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import Change

MIN_VALLEY_DEPTH = 3.0
"""A sampler crosses a smaller drop in log density easily, so it doesn't separate two modes that are near."""
MAX_CONNECTED_DISTANCE = 10.0
"""In sds. Over a longer distance a sampler must cross by a random walk, and any valley separates two modes."""


class PopulationDensity:
    """The sum of `terms`, as a function of the unconstrained leaves of `population`, with data from `space`."""

    def __init__(self, model: Model, terms: Sequence[Term], population: Change, space: Workspace) -> None:
        self.zero_effects = {
            effect.node: np.zeros((1, space.sizes[factor.level]))
            for factor in model.factors
            for effect in factor.effects
        }
        self._objective = Objective(terms, list(population.new), space.data, space.sizes, list(self.zero_effects))

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """The log density at `points`, of shape (..., dimension). It is -inf wherever it isn't finite."""
        values = self._objective.value(points.reshape(-1, points.shape[-1]), self.zero_effects)
        return np.where(np.isfinite(values), values, -np.inf).reshape(points.shape[:-1])

    def maximise_from(self, starts: np.ndarray, root: np.ndarray) -> Peaks:
        """Run Newton's method from each row of `starts`. `root` is an initial square root of the covariance."""

        def compute_value_and_gradient(points: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = self._objective.value_and_gradient(points.reshape(-1, len(root)), self.zero_effects)
            return values.reshape(points.shape[:2]), gradients.reshape(points.shape)

        if not len(starts):
            return Peaks(starts, np.empty(0), np.empty((0, *root.shape)))
        problems = Problems(lambda points, _: self.evaluate(points), compute_value_and_gradient)
        return maximise(problems, starts, np.tile(root, (len(starts), 1, 1)), 80, 1e-3)

    def merge_peaks(self, *parts: Peaks) -> tuple[Peaks, np.ndarray]:
        """The distinct finite modes among `parts`, the highest first, and how many of the peaks belong to each."""
        points = np.concatenate([part.points for part in parts])
        values = np.concatenate([part.values for part in parts])
        roots = np.concatenate([part.roots for part in parts])
        counts: dict[int, int] = {}
        for index in np.argsort(-values)[: np.isfinite(values).sum()]:
            kept = list(counts)
            # Repeats of a mode are the usual case, and need no evaluation.
            offsets = np.linalg.solve(roots[kept], (points[index] - points[kept])[..., None])
            distances = np.linalg.norm(offsets, axis=(1, 2))
            is_connected = distances < 0.1
            if kept and not is_connected.any():
                between = np.linspace(points[index], points[kept], 9)[1:-1]
                depths = np.where(distances < MAX_CONNECTED_DISTANCE, MIN_VALLEY_DEPTH, 0.1)
                is_connected = (self.evaluate(between) > values[index] - depths).all(axis=0)
            mode = kept[is_connected.argmax()] if is_connected.any() else index
            counts[mode] = counts.get(mode, 0) + 1
        kept = list(counts)
        return Peaks(points[kept], values[kept], roots[kept]), np.array(list(counts.values()))
