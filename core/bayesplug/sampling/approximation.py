"""A quick look: Laplace's approximation in the tuned coordinates, corrected by importance sampling.

It runs on the evaluator, so it compiles nothing and is the same whichever backend is named.
"""

from typing import NoReturn

import numpy as np
from scipy import special

from bayesplug.errors import ApproximationError
from bayesplug.model.model import Model
from bayesplug.model.readout import read_out
from bayesplug.sampling.plan import DRAWS
from bayesplug.sampling.scale_jumps import ScaleJumper, find_scales
from bayesplug.sampling.session import Posterior
from bayesplug.sampling.size import check_size
from bayesplug.sampling.soundness import Soundness
from bayesplug.spec.schema import Sampler
from bayesplug.tuning.coordinates import Coordinates, Geometry
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rivals import REAL_MASS
from bayesplug.tuning.search import tune

_PROPOSALS = 4000
_MOST_ROWS = 5000
"""With more rows than this, weighting would be slow, and a model with no groups is nearly Gaussian anyway."""
_TAIL = 6
_LEAST_EFFECTIVE = 100


def approximate(model: Model, settings: Sampler) -> Posterior:
    """Independent draws, in the shape that chains would have. Raises ApproximationError if they can't be trusted."""
    check_size(model, settings)
    tuning, rng = tune(model, 1, settings.seed), np.random.default_rng([settings.seed, 3])
    if tuning.rivals:
        _refuse(f"the posterior has a second mode, with roughly {tuning.rivals[0].share:.0%} of the mass")
    coordinates, count = tuning.coordinates.unfenced, settings.chains * (settings.draws or DRAWS)
    objective, size = Objective.of(coordinates.target), coordinates.target.dimension
    with np.errstate(all="ignore"):
        if model.factors or model.rows > _MOST_ROWS:
            mean, sd = _moments(coordinates, rng)
            points = mean + sd * rng.standard_normal((count, size))
            _check_population(objective, points[:64], len(coordinates.geometry.centre) if coordinates.geometry else 0)
        else:
            points = _resampled(objective, size, count, rng)
        _check_plateaus(model, tuning.basins[0].unbent_geometry, coordinates, points)
    draws = read_out(model, model.quantities, coordinates.values(points), settings.chains, rng)
    return Posterior(draws, {}, Soundness(0, np.nan, np.nan, np.nan, ()), {}, (), (), method="approximate")


def _refuse(cause: str) -> NoReturn:
    raise ApproximationError(f"the approximation can't be trusted: {cause}. Run the full fit, without that method.")


def _check_plateaus(model: Model, geometry: Geometry, coordinates: Coordinates, points: np.ndarray) -> None:
    """Refuse `points` in `coordinates` if they miss real mass near the lower bound of a scale parameter."""
    scales = find_scales(model, geometry)
    if not scales:
        return
    for name, mass in ScaleJumper(model, geometry, scales).estimate_missed_mass(coordinates, points[None]).items():
        if mass >= REAL_MASS:
            _refuse(f"about {mass:.0%} of the posterior of {name} lies outside the range of its draws")


def _resampled(objective: Objective, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Importance resampling from a Student t, which is moved to the weighted draws' mean and covariance."""
    mean, root, total = np.zeros(size), np.eye(size), max(_PROPOSALS, 2 * count)
    for proposals in (_PROPOSALS // 2, _PROPOSALS // 2, total):
        noise = rng.standard_normal((proposals, size)) / np.sqrt(rng.chisquare(_TAIL, (proposals, 1)) / _TAIL)
        points = mean + noise @ root.T
        log_weights = objective.value(points) + (_TAIL + size) / 2 * np.log1p((noise**2).sum(axis=1) / _TAIL)
        weights = special.softmax(np.where(np.isfinite(log_weights), log_weights, -1e300))
        effective = 1 / (weights**2).sum()
        share = effective / (effective + 3 * size)
        offsets = points - weights @ points
        mean = mean + share * (weights @ points - mean)
        root = np.linalg.cholesky(share * (offsets.T * weights) @ offsets + (1 - share) * root @ root.T)
    if effective < _LEAST_EFFECTIVE:
        _refuse(f"it has collapsed onto about {effective:.0f} of its {total:,} draws")
    return points[rng.choice(total, count, p=weights)]


def _moments(coordinates: Coordinates, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's mean and sd: 0 and 1, but for the finest factor, whose groups are weighted one by one."""
    mean, sd = np.zeros(coordinates.target.dimension), np.ones(coordinates.target.dimension)
    if not coordinates.model.factors:
        return mean, sd
    places = coordinates.finest
    z = 1.4 * rng.standard_normal((256, *places.shape))
    log_weights = coordinates.heights(mean, z) + (z**2).sum(axis=2) / (2 * 1.4**2)
    weights = special.softmax(np.where(np.isfinite(log_weights), log_weights, -1e300), axis=0)[..., None]
    effective = 1 / (weights**2).sum(axis=0)
    if (collapsed := (effective < 4).mean()) > 0.05:
        _refuse(f"it has collapsed for {collapsed:.0%} of the groups of {coordinates.model.factors[-1].level}")
    mean[places] = (weights * z).sum(axis=0)
    sd[places] = np.sqrt((effective * (weights * (z - mean[places]) ** 2).sum(axis=0) + 2) / (effective + 1))
    return mean, sd


def _check_population(objective: Objective, points: np.ndarray, size: int) -> None:
    """If the first `size` coordinates are standard normal, the log density's slope in them is about minus their
    value. Mirrored pairs of points cancel the noise that the group effects add to it."""
    mirrored = points.copy()
    mirrored[:, :size] *= -1
    there, back = (objective.value_and_gradient(x)[1][:, :size] for x in (points, mirrored))
    finite = np.isfinite(there + back).all(axis=1)
    if finite.mean() < 0.9:
        _refuse(f"{1 - finite.mean():.0%} of its draws have no finite density")
    if not size:
        return
    z, there, back = points[finite, :size], there[finite], back[finite]
    curvature = (z * (back - there) / 2).sum(axis=0) / (z**2).sum(axis=0)
    if curvature.min() < 0.1:
        _refuse("it has collapsed, and is far narrower than the posterior in some direction")
    # Given the effects a parameter is better known than it is overall, so a few times the curvature is usual.
    if curvature.max() > 50:
        _refuse("it is far wider than the posterior in some direction")
    if (offset := np.abs(np.median(there + back, axis=0) / 2 / np.sqrt(np.maximum(curvature, 1))).max()) > 8:
        _refuse(f"its centre is about {offset:.0f} sds from the posterior's")
