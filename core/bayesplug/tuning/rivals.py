"""Secondary modes with real mass, and whether a sampler's chains visit them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesplug.errors import listing
from bayesplug.graph.evaluator import Values
from bayesplug.model.model import Model
from bayesplug.tuning.coordinates import Coordinates, join
from bayesplug.tuning.hierarchy import Basin
from bayesplug.tuning.rewrite import unconstrain

REAL_MASS = 0.01
"""The modes that are ignored together have less than this probability, by Laplace's approximation."""
_DEGREES_OF_FREEDOM = 6
_ISOLATION_DISTANCE = 20.0
"""No trajectory connects two modes that are this many sds apart. Two on one curved ridge can be 10 apart."""


@dataclass(frozen=True)
class Rival:
    """A second mode. `places` has each population parameter's value there, and then at the main mode."""

    share: float
    places: Mapping[str, Sequence[float]]

    @classmethod
    def from_basins(cls, model: Model, main: Basin, rival: Basin, share: float) -> "Rival":
        """Describe `rival`, which has the probability `share`, against the `main` mode of `model`."""
        parameters = [quantity for quantity in model.quantities if quantity.kind == "parameter"]
        evaluator = model.space.evaluator([quantity.node for quantity in parameters], model.leaves)
        here, there = ([float(x[0, 0]) for x in evaluator(basin.examples)] for basin in (main, rival))
        return cls(share, {quantity.name: pair for quantity, *pair in zip(parameters, there, here, strict=True)})

    def describe(self) -> str:
        apart = sorted(self.places.items(), key=lambda item: -abs(np.ptp(item[1]) / (np.abs(item[1]).sum() or 1)))
        places = listing(f"{name} is {there:.3g} (not {here:.3g})" for name, (there, here) in apart[:3])
        return f"There is a rival mode with roughly {self.share:.0%} of the mass, where {places}."


class ModePartition:
    """Divides the space of the population parameters of `model` into one cell for each of `basins`.

    A point belongs to the mode under whose Student t approximation it has the highest density.
    """

    def __init__(self, model: Model, basins: Sequence[Basin]) -> None:
        population = unconstrain(model.sampled)
        self._unconstrain = model.space.evaluator(list(population.new.values()), [p.node for p in model.sampled])
        self._leaves = list(population.new)
        size = sum(len(parameter.names) for parameter in model.sampled)
        self._centres = np.stack([basin.geometry.centre[:size] for basin in basins])
        roots = np.stack([basin.geometry.root[:size] for basin in basins])
        self._inverse_roots = np.linalg.inv(np.linalg.qr(roots.mT, mode="r").mT)

    @property
    def has_isolated_mode(self) -> bool:
        """Whether some mode is too far from the first for a sampler to reach it without jumps."""
        distances = np.sqrt(self._compute_squared_distances(self._centres))
        return bool((np.minimum(distances[0], distances[:, 0]) > _ISOLATION_DISTANCE).any())

    def assign_cells(self, values: Values) -> np.ndarray:
        """The index of the cell for each point of the model's leaves in `values`."""
        return self._assign(self._to_unconstrained(values))

    def find_unvisited(self, coordinates: Coordinates, points: np.ndarray) -> list[int]:
        """The indices of the modes whose cell some chain never entered, or whose centre lies outside the range of all
        draws. `points` are in `coordinates`, with shape (chains, draws, dimension)."""
        draws = np.stack([self._to_unconstrained(coordinates.values(chain)) for chain in points])
        cells = np.stack([self._assign(chain) for chain in draws])
        is_in_range = (draws.min(axis=(0, 1)) < self._centres) & (self._centres < draws.max(axis=(0, 1)))
        return [
            mode for mode, within in enumerate(is_in_range) if not (within.all() and (cells == mode).any(axis=1).all())
        ]

    def _to_unconstrained(self, values: Values) -> np.ndarray:
        return join(dict(zip(self._leaves, self._unconstrain(values), strict=True)), self._leaves)

    def _assign(self, points: np.ndarray) -> np.ndarray:
        exponent = (_DEGREES_OF_FREEDOM + points.shape[1]) / 2
        log_kernels = -exponent * np.log1p(self._compute_squared_distances(points) / _DEGREES_OF_FREEDOM)
        return (log_kernels + np.linalg.slogdet(self._inverse_roots)[1][:, None]).argmax(axis=0)

    def _compute_squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Mahalanobis distances, of shape (modes, points)."""
        with np.errstate(all="ignore"):
            return np.square((points - self._centres[:, None]) @ self._inverse_roots.mT).sum(axis=2)
