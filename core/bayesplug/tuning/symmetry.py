"""Modes that fit the data equally well, and the error for a model in which only default priors choose between them."""

import math
from collections.abc import Mapping

import numpy as np

from bayesplug.errors import SpecError, listing
from bayesplug.model.model import Model, Parameter
from bayesplug.tuning.coordinates import get_likelihood_terms, join, split
from bayesplug.tuning.linearity import is_generalised_linear
from bayesplug.tuning.newton import Peaks
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import Change, rewrite, substitute_terms

MAX_SQUARED_DISTANCE = 4.0
"""Two modes are equivalent if the squared differences of their rows' log likelihoods sum to less than this. The sum
estimates the squared Mahalanobis distance between the two fitted distributions."""
MIN_SEPARATION = 2.0
"""A parameter distinguishes two modes if its values there differ by this many posterior sds."""
DECISIVE_LOG_ODDS = math.log(100)


def reject_modes_chosen_by_default(model: Model, population: Change, modes: Peaks) -> None:
    """Raise SpecError if the highest of `modes` has an equivalent one that the stated priors of `model` don't exclude,
    and the two differ in a parameter with a default prior. `modes` are in the coordinates of `population`.

    The modes are compared with all group effects at 0. Where those break the symmetry, as in flip-flop kinetics, they
    choose a mode by the form of the variation between groups, which says nothing of which mode is meant.
    """
    if len(modes.values) < 2 or model.resolved.prior_only or not any(map(_has_default_prior, model.sampled)):
        return
    space = model.space
    natural = [parameter.node for parameter in model.sampled]
    leaves = list(population.new)
    constrained = space.evaluator(rewrite(natural, [population]), leaves)(split(modes.points, leaves, space.sizes))
    values = dict(zip(natural, constrained, strict=True))
    estimates = join(values, natural)
    values |= {effect.node: np.zeros((1, space.sizes[f.level])) for f in model.factors for effect in f.effects}
    pointwise = np.hstack(space.evaluator([block.pointwise for block in model.blocks], list(values))(values))
    stated_terms = [term.value for p in model.sampled if not _has_default_prior(p) for term in p.prior.terms]
    stated_log_prior = np.zeros(len(modes.values))
    for term_values in space.evaluator(stated_terms, list(values))(values):
        stated_log_prior += term_values.sum(axis=1)
    names = [name for parameter in model.sampled for name in parameter.names]
    is_default = np.array([_has_default_prior(parameter) for parameter in model.sampled for _ in parameter.names])
    sds = np.linalg.norm(modes.roots, axis=2)
    for other in range(1, len(modes.values)):
        with np.errstate(all="ignore"):
            is_equivalent = np.square(pointwise[other] - pointwise[0]).sum() < MAX_SQUARED_DISTANCE
        if not is_equivalent or stated_log_prior[0] - stated_log_prior[other] > DECISIVE_LOG_ODDS:
            continue
        separation = np.abs(modes.points[other] - modes.points[0]) / np.maximum(sds[other], sds[0])
        indices = [i for i in np.argsort(-separation) if is_default[i] and separation[i] > MIN_SEPARATION]
        if indices:
            raise _make_ambiguity_error({names[i]: (estimates[0, i], estimates[other, i]) for i in indices})


def find_loadings(model: Model, population: Change, point: np.ndarray) -> list[np.ndarray]:
    """Masks of the parameters of `model` whose signs can change with a group effect's, as in `loading * effect`.

    A search with the effects at 0 can't see this symmetry of the likelihood. It is tested near `point`, which is in
    the coordinates of `population`.
    """
    if model.resolved.prior_only or not model.sampled or is_generalised_linear(model):
        return []
    space = model.space
    effects = [effect.node for effect in model.effects]
    terms = substitute_terms(get_likelihood_terms(model, quick=True), population)
    likelihood = Objective(terms, list(population.new), space.data, space.sizes, effects)
    is_unbounded = np.array([not (p.prior.lower or p.prior.upper) for p in model.sampled for _ in p.names])
    rng = np.random.default_rng(0)
    points = point + rng.normal(0, 0.01, (1, len(point)))
    values = {effect: rng.normal(0, 0.1, (1, space.sizes[effect.level or ""])) for effect in effects}
    expected, gradient = likelihood.value_and_gradient(points, values)
    masks = []
    for effect in effects:
        _, gradient_at_zero = likelihood.value_and_gradient(points, values | {effect: 0 * values[effect]})
        mask = is_unbounded & (gradient_at_zero[0] == 0) & (gradient[0] != 0)
        if not mask.any():
            continue
        reflected = likelihood.value(np.where(mask, -points, points), values | {effect: -values[effect]})
        if np.allclose(reflected, expected, rtol=1e-12):
            masks.append(mask)
    return masks


def reject_sign_chosen_by_default(model: Model, point: np.ndarray, mask: np.ndarray) -> None:
    """Raise SpecError if the loadings of `model` that `mask` selects from the mode `point` all have default priors."""
    elements = [(parameter, name) for parameter in model.sampled for name in parameter.names]
    indices = np.flatnonzero(mask)
    if all(_has_default_prior(elements[index][0]) for index in indices):
        raise _make_ambiguity_error({elements[index][1]: (point[index], -point[index]) for index in indices})


def _make_ambiguity_error(estimates: Mapping[str, tuple[float, float]]) -> SpecError:
    both = listing(f"{name} is {first:.3g} or {second:.3g}" for name, (first, second) in estimates.items())
    return SpecError(
        f"the data fit two modes equally well, in which {both}. A default prior can't choose between them. Give "
        f"{listing(estimates)} a prior that excludes the mode that you don't mean, with lower= or upper= if needed.",
        ("priors",),
    )


def _has_default_prior(parameter: Parameter) -> bool:
    return parameter.prior.origin in ("default", "family")
