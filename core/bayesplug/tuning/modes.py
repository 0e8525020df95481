"""A multi-start search for the modes of the population parameters, with every group effect at 0."""

from collections.abc import Callable

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, apply
from bayesplug.model.model import Model, Parameter
from bayesplug.model.prior_draws import population_at
from bayesplug.tuning.coordinates import get_likelihood_terms, get_prior_terms, join, model_terms, split
from bayesplug.tuning.linearity import is_generalised_linear
from bayesplug.tuning.newton import Peaks
from bayesplug.tuning.population_density import PopulationDensity
from bayesplug.tuning.rewrite import Change, rewrite, rewrite_terms, substitute_terms
from bayesplug.tuning.scan import MAX_LOG_DENSITY_GAP, scan_for_modes
from bayesplug.tuning.spike import find_spike
from bayesplug.tuning.subsample import subsample_terms

_CANDIDATES = 96
_BUDGET = 300_000
"""Rows times parameters times starts: a few tenths of a second."""
_MAX_STARTS = 32
_MIN_SUBSAMPLE_SIZE = 256
_MAX_START_ROUNDS = 5
_MIN_HITS = 3
"""While a mode with mass was reached from fewer starts than this, others like it may have been missed."""
_MAX_REFINED_MODES = 8


def why_not_finite(model: Model, values: dict[Node, np.ndarray]) -> str:
    """Which term, and which rows, have no finite log density at a point."""
    for term in model_terms(model, quick=False):
        wrong = ~np.isfinite(model.space.evaluator([term.value], list(values))(values)[0][0])
        if not wrong.any():
            continue
        for block in model.blocks:
            if term in block.terms and term.value.level and model.space.refines(term.value.level, block.level):
                rows = np.isin(
                    np.arange(len(block.rows.frame)), model.space.index(term.value.level, block.level)[wrong]
                )
                family = block.observed.family
                needs = ", ".join(f"{name} {support}" for name, support in family.parameters.items())
                where = block.rows.where(rows)
                return f"the likelihood of {term.label} is not finite in {where} ({family.name} needs {needs})"
        return f"the {term.label} is not finite"
    return "the gradient is not finite"


def find_modes(
    model: Model, population: Change, hints: list[dict[Node, np.ndarray]], rng: np.random.Generator
) -> Peaks:
    """Distinct modes of `model` in the coordinates of `population`, the highest first.

    `hints` are further starts, which may leave parameters out. A model that isn't a generalised linear one also gets
    more starts, on a subsample of the rows if there are many, and a scan along each coordinate.
    """
    priors = [*rewrite_terms(get_prior_terms(model), [population]), *_anchor_sds(model, population)]
    likelihood = substitute_terms(get_likelihood_terms(model, quick=True), population)
    density = PopulationDensity(model, [*priors, *likelihood], population, model.space)
    candidates = draw_candidates(model, population, hints, rng)
    heights = density.evaluate(candidates[: max(12, _BUDGET * 10 // model.cost)])
    if not np.isfinite(heights).any():
        more = [draw_candidates(model, population, [], rng) for _ in range(10)]
        candidates = np.concatenate([candidates[:1], *more])
        heights = density.evaluate(candidates)
    size = candidates.shape[1]
    scales = 0.1 * np.maximum(np.abs(candidates[0]), np.minimum(np.nanstd(candidates, axis=0), 1))
    root = np.diag(np.where(scales > 0, scales, 0.1))
    is_linear = model.resolved.prior_only or is_generalised_linear(model)
    subsample_size = max(_MIN_SUBSAMPLE_SIZE, 10 * size)
    is_subsampled = not is_linear and _count_starts(model.cost, size) < _MAX_STARTS and model.cost > 2 * subsample_size
    count = _count_starts(model.cost * (2 if is_subsampled else 1), size)
    peaks = density.maximise_from(candidates[_choose_starts(heights, count, len(hints))], root)
    if not np.isfinite(peaks.values).any():
        raise _explain_no_start(model, population, candidates[:1], density)
    if is_linear:
        return density.merge_peaks(peaks)[0]

    # The extended search has its own stream, so that what follows doesn't depend on how long it took.
    [rng] = rng.spawn(1)
    coarse_density = density

    def maximise_from_new_starts() -> Peaks:
        points = draw_candidates(model, population, [], rng)
        start_count = _count_starts(subsample_size if is_subsampled else model.cost, size)
        indices = _choose_starts(coarse_density.evaluate(points), start_count, 0)
        return coarse_density.maximise_from(points[indices], root)

    if is_subsampled:
        space = model.space.copy()
        subsample = subsample_terms(likelihood, subsample_size / model.cost, space, rng)
        coarse_density = PopulationDensity(model, [*priors, *subsample], population, space)
        coarse_modes = _repeat_search(coarse_density, maximise_from_new_starts(), maximise_from_new_starts)
        modes, _ = density.merge_peaks(peaks, density.maximise_from(coarse_modes.points[:_MAX_REFINED_MODES], root))
    else:
        modes = _repeat_search(density, peaks, maximise_from_new_starts)
    return scan_for_modes(density, coarse_density, modes, candidates, model.cost)


def has_scale_free_prior(parameter: Parameter) -> bool:
    """Whether the prior of `parameter` is flat and unbounded or has a spike at 0, so that its mode is no start."""
    prior = parameter.prior
    return (prior.density is None and prior.upper is None) or find_spike(prior) is not None


def _anchor_sds(model: Model, population: Change) -> list[Term]:
    """With the effects at 0 a group sd has only its prior, which may have no mode. These terms give it one."""
    return [
        Term(f"anchor of {free.value}", -apply("square", free))
        for parameter, free in zip(model.sampled, population.new, strict=True)
        if parameter.role == "sd" and has_scale_free_prior(parameter)
    ]


def _count_starts(cost: int, dimension: int) -> int:
    return int(np.clip(_BUDGET // (cost * (dimension + 3)), 2, _MAX_STARTS))


def _choose_starts(heights: np.ndarray, count: int, hint_count: int) -> list[int]:
    """The indices of `count` candidates with finite `heights`, among them the first and the `hint_count` hints."""
    finite = np.flatnonzero(np.isfinite(heights))
    # The best-looking starts tend to lie in one basin, so half are taken as they come.
    first = finite[: max(count // 2, 1 + hint_count)]
    return list(dict.fromkeys([*first, *finite[np.argsort(-heights[finite])]]))[: max(count, len(first))]


def _repeat_search(density: PopulationDensity, first: Peaks, search: Callable[[], Peaks]) -> Peaks:
    """The modes among `first` and further results of `search`, until each one with mass has been reached often."""
    rounds = [first]
    while True:
        modes, hits = density.merge_peaks(*rounds)
        has_mass = modes.values > modes.values.max(initial=-np.inf) - MAX_LOG_DENSITY_GAP
        if len(rounds) == _MAX_START_ROUNDS or (hits[has_mass] >= _MIN_HITS).all():
            return modes
        rounds.append(search())


def _explain_no_start(model: Model, population: Change, medians: np.ndarray, density: PopulationDensity) -> SpecError:
    natural = [parameter.node for parameter in model.sampled]
    leaves = list(population.new)
    values = model.space.evaluator(rewrite(natural, [population]), leaves)(split(medians, leaves, model.space.sizes))
    cause = why_not_finite(model, dict(zip(natural, values, strict=True)) | density.zero_effects)
    return SpecError(
        f"no starting point has a finite density. At the priors' medians, {cause}. Check the data and the "
        "structure there, bound a prior, or give inits.",
        ("structure",),
    )


def draw_candidates(
    model: Model, population: Change, hints: list[dict[Node, np.ndarray]], rng: np.random.Generator
) -> np.ndarray:
    """The priors' medians, the hints, then points from ever more of the priors' width, and some near 0."""
    widths = np.resize([0.9, 0.3, 0.98, 0.05], (_CANDIDATES, 1))
    widths[: 1 + len(hints)] = 0

    def shares(parameter: Parameter) -> np.ndarray:
        # A slope far out in a vague prior makes a hopeless start.
        is_slope = parameter.role == "coefficient" and not parameter.names[0].endswith(".Intercept")
        return 0.5 + widths ** (8 if is_slope else 1) * rng.uniform(-0.5, 0.5, (_CANDIDATES, len(parameter.names)))

    values = population_at(model, shares)
    for i, hint in enumerate(hints, 1):
        for leaf, given in hint.items():
            values[leaf][i] = np.where(np.isnan(given), values[leaf][i], given)
    free = model.space.evaluator(list(population.new.values()), list(values))(values)
    points = join(dict(zip(population.new, free, strict=True)), list(population.new))
    near_zero = points[5 + len(hints) :: 6]
    near_zero[:] = rng.uniform(-2, 2, near_zero.shape)
    return np.where(np.isfinite(points), points, 0.0)
