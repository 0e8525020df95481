"""Moves between stretches of a chain, for groups that it can't get around: those with two modes, or a stiff one."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.mixture import Mixture, component_of

_TRIES = 15


class Hopper:
    """Given all else the finest factor's groups are independent. Each chooses among its own point and some fresh
    ones by their importance weights, which leaves the posterior as it is (Andrieu, Doucet and Holenstein, 2010).

    Each of `regions` holds draws of the model's leaves, and becomes a component of the proposal. There is a hop after
    `every` few draws.
    """

    def __init__(self, coordinates: Coordinates, regions: Sequence[Values], every: int) -> None:
        self._sampled, self._coordinates = coordinates, coordinates.unfenced
        self._places, self.every = self._coordinates.finest, every
        self._proposal = Mixture([component_of(self._coordinates.points(x)[:, self._places]) for x in regions])

    def hop(self, points: np.ndarray, rng: np.random.Generator, cores: int = 1) -> np.ndarray:
        points = self._coordinates.taken_from(self._sampled, points)
        with ThreadPoolExecutor(cores) as pool:
            points = np.stack(list(pool.map(self._hop, points, rng.spawn(len(points)))))
        return self._sampled.taken_from(self._coordinates, points)

    def _hop(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moved, own = point.copy(), np.concatenate([point[None, self._places], self._proposal.independent(_TRIES, rng)])
        with np.errstate(all="ignore"):
            log_weights = self._coordinates.heights(point, own) - self._proposal.log_density(own)
        log_weights[1:][~np.isfinite(log_weights[1:])] = -np.inf
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
        moved[self._places] = own[chosen, np.arange(len(chosen))]
        return moved
