"""Finding the posterior's bulk: its geometry, its rival modes, and a start for each chain."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesplug.errors import SpecError
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node
from bayesplug.model.model import Model
from bayesplug.tuning.coordinates import Coordinates, Geometry, split
from bayesplug.tuning.fence import choose_fence, find_products
from bayesplug.tuning.hierarchy import Basin, Hierarchy
from bayesplug.tuning.inits import Inits
from bayesplug.tuning.modes import find_modes, why_not_finite
from bayesplug.tuning.newton import Peaks
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import Change, rewrite, unconstrain
from bayesplug.tuning.rivals import REAL_MASS, Rival
from bayesplug.tuning.standardise import Summary, find_levers
from bayesplug.tuning.symmetry import (
    MIN_SEPARATION,
    find_loadings,
    reject_modes_chosen_by_default,
    reject_sign_chosen_by_default,
)

_DISPERSION = 2.0
_HELD = 8
_SURVEYED = 100
_MAX_CLIMBED_MODES = 6
"""Enough for the relabellings of three components."""
_MAX_LOG_MASS_GAP = 15.0
"""A rough log mass can be out by 5 with hundreds of groups, so a mode this near the best gets a finer estimate."""
_SADDLE_OFFSET = 8.0
"""In sds by the curvature at a saddle point, how far from it a new climb starts."""

type _Mode = tuple[np.ndarray, float, np.ndarray]
"""A point, its log density, and a square root of the covariance there."""


@dataclass(frozen=True)
class Tuning:
    """`starts` has a point of `coordinates` for each chain. `regions` is as in Basin. `basins` has the main mode
    and then each of `rivals`."""

    coordinates: Coordinates
    starts: np.ndarray
    rivals: tuple[Rival, ...]
    regions: Sequence[Values]
    basins: tuple[Basin, ...]


def tune(model: Model, chains: int, seed: int, tune_geometry: bool = True) -> Tuning:
    """With `tune_geometry` off, the search serves only to find starts."""
    rng, inits = np.random.default_rng([seed, 0]), Inits(model, chains)
    basins = _basins(model, inits.hints(), chains, tune_geometry, rng)
    shares = special.softmax([basin.log_mass for basin in basins])
    rivals = list(zip(basins, shares, strict=True))[1 : _count_real_modes(shares)]
    homes = [basins[0]] * chains
    for chain, (rival, _) in zip(range(chains - 1, 0, -1), rivals, strict=False):
        homes[chain] = rival
    used = {id(basin): basin for basin in homes}
    tuned = {key: Coordinates(model, basin.geometry) for key, basin in used.items()}
    coordinates = _fenced(tuned[id(basins[0])], seed) if tune_geometry else Coordinates(model)
    objective = Objective.of(coordinates.target)
    mended = {key: _within_walls(basin, chains, coordinates, objective) for key, basin in used.items()}
    starts = [
        _start(chain, mended[key], tuned[key], coordinates, objective, inits, rng)
        for chain, key in enumerate(map(id, homes))
    ]
    described = tuple(Rival.from_basins(model, basins[0], *rival) for rival in rivals)
    real = tuple(mended.get(id(basin), basin) for basin in basins[: 1 + len(rivals)])
    return Tuning(coordinates, np.vstack(starts), described, basins[0].regions, real)


def _count_real_modes(shares: np.ndarray) -> int:
    """How many of the descending probabilities `shares` it takes to leave out less than REAL_MASS."""
    return max(1, int((np.cumsum(shares[::-1]) >= REAL_MASS).sum()))


def _fenced(coordinates: Coordinates, seed: int) -> Coordinates:
    model, geometry = coordinates.model, coordinates.geometry
    if geometry is None or not (products := find_products(model)):
        return coordinates
    size = sum(model.space.sizes.get(leaf.level or "", 1) for leaf in model.leaves)
    rng = np.random.default_rng([seed, 4])
    fence = choose_fence(model, products, coordinates.values(rng.standard_normal((_SURVEYED, size))), rng)
    return Coordinates(model, replace(geometry, fence=fence)) if fence else coordinates


def _basins(
    model: Model, hints: list[dict[Node, np.ndarray]], examples: int, bend: bool, rng: np.random.Generator
) -> list[Basin]:
    """The most massive first."""
    if model.resolved.prior_only:
        for parameter in model.sampled:
            if parameter.prior.density is None and not (parameter.prior.lower and parameter.prior.upper):
                raise SpecError(
                    f"{parameter.names[0]} has a flat prior, which can't be sampled alone.", ("prior_only",)
                )
    population = unconstrain(model.sampled)
    peaks = (
        find_modes(model, population, hints, rng)
        if model.sampled
        else Peaks(np.empty((1, 0)), np.zeros(1), np.empty((1, 0, 0)))
    )
    reject_modes_chosen_by_default(model, population, peaks)
    modes = list(zip(peaks.points, peaks.values, peaks.roots, strict=True))
    if not model.factors:
        return sorted((_laplace(model, population, *mode, examples) for mode in modes), key=lambda b: -b.log_mass)
    try:
        with np.errstate(all="ignore"):
            return _hierarchical(model, population, modes, examples, bend, rng)
    except np.linalg.LinAlgError:
        # Any summary gives the right posterior, so a search that breaks down costs only speed.
        return [_laplace(model, population, *modes[0], examples)]


def _hierarchical(
    model: Model, population: Change, modes: Sequence[_Mode], examples: int, bend: bool, rng: np.random.Generator
) -> list[Basin]:
    found: list[tuple[Geometry, Hierarchy]] = []

    def climb_from(point: np.ndarray, root: np.ndarray, raised: Sequence[Node] = ()) -> None:
        for held in (0, _HELD):
            geometry = (hierarchy := Hierarchy(model, population, point, root, rng)).climb(held, raised)
            if all(_distance(other, geometry) > 6 + 2 * len(point) ** 0.5 for other, _ in found):
                found.append((geometry, hierarchy))
            if not hierarchy.may_be_trapped:
                break

    # Without the effects the heights are only a rough guide, and the rougher the more rows there are.
    for point, height, root in modes[:_MAX_CLIMBED_MODES]:
        if height > modes[0][1] - 10 - 0.01 * model.rows:
            climb_from(point, root)
    best, hierarchy = _rank_by_mass(found)[0]
    if not model.resolved.prior_only and (negligible := hierarchy.find_negligible_sds()):
        # If the data say almost nothing of an effect, this start is extreme, and the first result stands.
        with suppress(np.linalg.LinAlgError):
            climb_from(best.centre, best.root, negligible)
    for mask in find_loadings(model, population, found[0][0].centre):
        best = _rank_by_mass(found)[0][0]
        if not _has_definite_sign(best, mask):
            # With every loading at 0 the gradient is 0 too, even if that point is a saddle between two modes.
            climb_from(best.centre + _SADDLE_OFFSET * mask * np.linalg.norm(best.root, axis=1), best.root)
            best = _rank_by_mass(found)[0][0]
        if _has_definite_sign(best, mask):
            reject_sign_chosen_by_default(model, best.centre, mask)
            signs = np.where(mask, -1, 1)
            climb_from(signs * best.centre, signs[:, None] * best.root)
    highest = _rank_by_mass(found)[0][1].log_mass()
    contenders = [hierarchy for _, hierarchy in found if hierarchy.log_mass() > highest - _MAX_LOG_MASS_GAP]
    for hierarchy in contenders if len(contenders) > 1 else ():
        hierarchy.refine_mass()
    ranked = [hierarchy for _, hierarchy in _rank_by_mass(found)]
    real_count = _count_real_modes(special.softmax([hierarchy.log_mass() for hierarchy in ranked]))
    return [hierarchy.finish(examples, bend and rank < real_count) for rank, hierarchy in enumerate(ranked)]


def _rank_by_mass(found: list[tuple[Geometry, Hierarchy]]) -> list[tuple[Geometry, Hierarchy]]:
    return sorted(found, key=lambda pair: -np.nan_to_num(pair[1].log_mass(), nan=-np.inf))


def _has_definite_sign(geometry: Geometry, mask: np.ndarray) -> bool:
    """Whether any of the parameters in `mask` is clearly away from 0."""
    return bool((np.abs(geometry.centre) > MIN_SEPARATION * np.linalg.norm(geometry.root, axis=1))[mask].any())


def _distance(first: Geometry, second: Geometry) -> float:
    """The Mahalanobis distance between the centres, by whichever covariance makes it the larger."""
    offset = second.centre - first.centre
    return max(float(np.linalg.norm(np.linalg.solve(geometry.root, offset))) for geometry in (first, second))


def _laplace(
    model: Model, population: Change, point: np.ndarray, height: float, root: np.ndarray, examples: int
) -> Basin:
    """With any group effects at 0, and non-centred."""
    free = split(np.tile(point, (examples, 1)), list(population.new), model.space.sizes)
    summaries = []
    for factor in model.factors:
        groups, size, levers = (
            len(factor.labels),
            len(factor.effects),
            len(find_levers(factor, model.sampled, population)),
        )
        shapes = (groups, size, size), (groups, size), (groups, size, levers), (1, levers)
        summaries.append(Summary(*map(np.zeros, shapes)))
        free |= {effect.node: np.zeros((examples, groups)) for effect in factor.effects}
    values = model.space.evaluator(rewrite(model.leaves, [population]), list(free))(free)
    log_mass = height + np.linalg.slogdet(root)[1]
    geometry = Geometry(tuple(summaries), point, root)
    return Basin(geometry, geometry, log_mass, dict(zip(model.leaves, values, strict=True)))


def _start(
    chain: int,
    home: Basin,
    own: Coordinates,
    coordinates: Coordinates,
    objective: Objective,
    inits: Inits,
    rng: np.random.Generator,
) -> np.ndarray:
    """A point that is further out than the posterior's own draws, though not where the density collapses."""
    typical = own.points({leaf: values[chain, None] for leaf, values in home.examples.items()})
    size = len(home.geometry.centre)
    noise, floor = rng.standard_normal(size), None
    best = None
    for spread in (0, *(_DISPERSION * 0.5 ** np.arange(8))):
        moved = typical.copy()
        moved[0, :size] += spread * noise
        values = inits.applied(own.values(moved), chain)
        point = coordinates.points(values)
        height, slope = objective.value_and_gradient(point)
        if not (np.isfinite(height).all() and np.isfinite(slope).all()):
            continue
        if spread == 0:
            best, floor = point, height[0] - 10 - 2 * _DISPERSION**2 * size
        elif floor is None or height[0] > floor:
            return point
    if best is None:
        cause = why_not_finite(coordinates.model, values)
        raise SpecError(f"at the start of chain {chain + 1}, {cause}. Change the inits, or leave them out.", ("inits",))
    return best


def _within_walls(basin: Basin, count: int, coordinates: Coordinates, objective: Objective) -> Basin:
    """Each of its `count` examples that lies beyond a wall gives way to the best of them, or to itself with no
    effects if that is better."""
    effects, own = {effect.node for effect in coordinates.model.effects}, np.arange(count)
    examples = {leaf: np.vstack([x, x * (leaf not in effects)]) for leaf, x in basin.examples.items()}
    points = coordinates.points(examples)
    heights = np.nan_to_num(objective.value(points), nan=-np.inf)
    best = heights[:count].argmax()
    other = np.where(heights[count:] > heights[best], own + count, best)
    chosen = np.where(heights[:count] >= heights[other] - 50 - points.shape[1], own, other)
    return replace(basin, examples={leaf: values[chosen] for leaf, values in examples.items()})
