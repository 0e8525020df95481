"""Finding and sampling posterior mass near the lower bound of a scale parameter, such as a group sd of about 0.

The likelihood is flat there, so a prior with much mass near the bound gives the posterior a plateau, which a valley may
separate from the mode. A chain is moved by a Gibbs step over a lattice through its current value
(Liu and Sabatti, 2000).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesplug.model.model import Model
from bayesplug.sampling.mode_jumps import SEGMENT_LENGTH
from bayesplug.tuning.coordinates import Coordinates, Geometry, get_prior_terms, join, split
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import rewrite, rewrite_terms, unconstrain
from bayesplug.tuning.spike import find_spike

LATTICE_SIZE = 48
_LOG_RANGE = (-18.0, 4.0)
"""The lattice's extent around the mode, in the logarithm of the distance from the bound."""
_SPIKE_RANGE = (-13.0, 5.0)
"""The lattice's extent under a SpikeTransform, which holds all of gamma(1e-4, 1e-4)."""
_MIN_LOG_SD = 0.05
"""If the logarithm has a smaller posterior sd, the likelihood at 0 is about 1 / (8 sd^2) = 50 log units lower."""
_MIN_PLATEAU_WIDTH = 3.0
"""The prior's mass below a third of the mode, divided by its density at the mode on the log scale. Under a prior that
is flat near 0 this is 1/3, and the posterior has an ordinary tail."""
_MAX_RELATIVE_VALUE = 2.0
"""Beyond this multiple of its value at the mode, a scale shifts the other parameters no further."""
_EXCURSION_DISTANCE = 6.0
"""A draw that is this many sds from the mode, by Laplace's approximation, lies on a plateau or in another mode."""
_MAX_TEST_COST = 20_000_000
"""Lattice points times rows times draws, when estimating the mass that a run missed."""


@dataclass(frozen=True)
class Scale:
    """The parameter `name`, at `index` among the unconstrained ones, whose lattice spans `lower` to `upper`."""

    name: str
    index: int
    lower: float
    upper: float


def find_scales(model: Model, geometry: Geometry) -> list[Scale]:
    """The parameters of `model` that may have a plateau, given the mode and the covariance in `geometry`."""
    elements = [(parameter, name) for parameter in model.sampled for name in parameter.names]
    centre = geometry.centre[: len(elements)]
    sds = np.linalg.norm(geometry.root, axis=1)
    indices = [
        index
        for index, (parameter, _) in enumerate(elements)
        if parameter.prior.lower is not None and parameter.role != "correlation"
    ]
    scales = []
    log_prior = None
    for index in indices:
        parameter, name = elements[index]
        if find_spike(parameter.prior):
            if sds[index] * np.cosh(centre[index]) > _MIN_LOG_SD:
                scales.append(Scale(name, index, *_SPIKE_RANGE))
        elif sds[index] > _MIN_LOG_SD:
            log_prior = log_prior or _build_log_prior(model)
            offsets, spacing = np.linspace(_LOG_RANGE[0], -np.log(3), LATTICE_SIZE, retstep=True)
            values = log_prior.value(centre + np.append(offsets, 0)[:, None] * np.eye(len(centre))[index])
            log_mass = special.logsumexp(np.nan_to_num(values[:-1], nan=-np.inf)) + np.log(spacing)
            if log_mass - values[-1] > np.log(_MIN_PLATEAU_WIDTH):
                scales.append(Scale(name, index, *(centre[index] + _LOG_RANGE)))
    return scales


def _build_log_prior(model: Model) -> Objective:
    population = unconstrain(model.sampled)
    terms = rewrite_terms(get_prior_terms(model), [population])
    return Objective(terms, list(population.new), model.space.data, model.space.sizes)


class ScaleJumper:
    """Moves each of `scales` along its lattice, with the standardised group effects fixed.

    `geometry` must have no bends, since those don't shrink with a group sd. The other population parameters move too,
    linearly in the square of the scale, as a residual variance does when it absorbs a group variance.
    """

    every = SEGMENT_LENGTH

    def __init__(self, model: Model, geometry: Geometry, scales: list[Scale]) -> None:
        self.coordinates = Coordinates(model, geometry)
        self.scales = scales
        self._geometry = geometry
        self._objective = Objective.of(self.coordinates.target)
        population = unconstrain(model.sampled)
        self._leaves = list(population.new)
        self._natural = [parameter.node for parameter in model.sampled]
        self._constrain = model.space.evaluator(rewrite(self._natural, [population]), self._leaves)
        self._population_size = sum(len(parameter.names) for parameter in model.sampled)

    def hop(self, points: np.ndarray, rng: np.random.Generator, cores: int = 1) -> np.ndarray:
        """One Gibbs step for each scale in turn, for `points` of shape (chains, dimension)."""
        for scale in self.scales:
            candidates, log_weights = self._evaluate_lattice(scale, points)
            chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
            position = self._get_position(scale, points)
            can_move = (scale.lower <= position) & (position < scale.upper) & np.isfinite(log_weights.max(axis=0))
            points = np.where(can_move[:, None], candidates[chosen, np.arange(len(points))], points)
        return points

    def estimate_missed_mass(self, coordinates: Coordinates, points: np.ndarray) -> dict[str, float]:
        """For each scale, the mean conditional probability that it lies outside the range of its draws.

        `points` are in `coordinates`, with shape (chains, draws, dimension).
        """
        draws = self._convert_draws(coordinates, points)
        count = int(np.clip(_MAX_TEST_COST // (LATTICE_SIZE * self.coordinates.model.cost), 4, 48))
        tested = draws[:: max(1, len(draws) // count)]
        missed_mass = {}
        for scale in self.scales:
            candidates, log_weights = self._evaluate_lattice(scale, tested)
            positions = self._get_position(scale, candidates)
            visited = self._get_position(scale, draws)
            is_outside = (positions < np.nanmin(visited)) | (positions > np.nanmax(visited))
            weights = special.softmax(log_weights.clip(-1e300), axis=0) * np.isfinite(log_weights)
            missed_mass[scale.name] = float((weights * is_outside).sum(axis=0).mean())
        return missed_mass

    def has_excursion(self, coordinates: Coordinates, points: np.ndarray) -> bool:
        """Whether a scale is far from its mode in any of `points`, which are as in `estimate_missed_mass`."""
        draws = self._convert_draws(coordinates, points)
        for scale in self.scales:
            offsets = self._get_position(scale, draws) - self._geometry.centre[scale.index]
            if np.abs(offsets).max() > _EXCURSION_DISTANCE * np.linalg.norm(self._geometry.root[scale.index]):
                return True
        return False

    def _convert_draws(self, coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
        """About 2,000 of `points`, as rows in this jumper's coordinates."""
        flat = points.reshape(-1, points.shape[2])
        return self.coordinates.taken_from(coordinates, flat[:: max(1, len(flat) // 2000)].astype(float))

    def _get_position(self, scale: Scale, points: np.ndarray) -> np.ndarray:
        """The scale's unconstrained value at each of `points`."""
        row = self._geometry.root[scale.index]
        return self._geometry.centre[scale.index] + points[..., : len(row)] @ row

    def _evaluate_lattice(self, scale: Scale, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lattice through each point, of shape (lattice, points, dimension), and the log density on it."""
        root = self._geometry.root
        position = self._get_position(scale, points)
        spacing = (scale.upper - scale.lower) / LATTICE_SIZE
        lattice = scale.lower + (position - scale.lower) % spacing + spacing * np.arange(LATTICE_SIZE)[:, None]
        covariances = root @ root[scale.index]
        shifts = self._compute_shift(scale, lattice) - self._compute_shift(scale, position)
        displacements = shifts[..., None] * covariances / covariances[scale.index]
        displacements[..., scale.index] = lattice - position
        candidates = np.tile(points, (LATTICE_SIZE, 1, 1))
        candidates[..., : len(root)] += displacements @ np.linalg.inv(root).T
        values = self._objective.value(candidates.reshape(-1, points.shape[1])).reshape(lattice.shape)
        return candidates, np.where(np.isfinite(values), values, -np.inf)

    def _compute_shift(self, scale: Scale, positions: np.ndarray) -> np.ndarray:
        """A function of `positions` that has slope 1 at the mode, is linear in the squared scale, and is bounded."""
        step = 1e-3
        centre = self._geometry.centre[: self._population_size]
        free = np.tile(centre, (positions.size + 2, 1))
        free[:, scale.index] = [*positions.ravel(), centre[scale.index] + step, centre[scale.index]]
        constrained = self._constrain(split(free, self._leaves, self.coordinates.space.sizes))
        values = join(dict(zip(self._natural, constrained, strict=True)), self._natural)[:, scale.index]
        with np.errstate(all="ignore"):
            squares = np.minimum(np.abs(values / values[-1]), _MAX_RELATIVE_VALUE) ** 2
        slope = (squares[-2] - 1) / step
        # The slope is 2 for the logarithm of a scale. A much smaller one means that the bound is far from 0.
        return (squares[:-2] / slope if slope > 1 else np.zeros(positions.size)).reshape(positions.shape)
