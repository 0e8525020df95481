"""New responses for a model's rows, and the model that has seen them in place of the real ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.model.course import Course
from bayesplug.model.distribution import Distribution
from bayesplug.model.likelihood import Likelihood
from bayesplug.model.model import Block, Model, Outcome
from bayesplug.model.selection import attach_selection
from bayesplug.model.sheet import Sheet, TableSpace

_HORIZON_FACTOR = 1_000
"""Times the latest finite event or follow-up: a time past which a finite event time is too improbable to matter."""


def responses(model: Model, block: Block, values: Values, rng: np.random.Generator) -> np.ndarray:
    """A response for each point of the model's leaves and each row, as (points, rows).

    It is on the scale of the spec's `value`, is not censored, and lies within the row's truncation and after its entry.
    """
    if block.hazard:
        course = Course(block.hazard, values, np.arange(len(block.rows)), float(block.outcome.values.max()))
        return course.draw(rng, block.outcome.floor, block.outcome.ceiling)
    nodes = [model.space.lift(node, block.level) for node in block.density.args.values()]
    args = dict(zip(block.density.args, model.space.evaluator(nodes, list(values))(values), strict=True))
    shape = max(map(len, values.values()), default=1), len(block.rows)
    return Distribution(block.density.family, args).draw(rng, shape, block.outcome.floor, block.outcome.ceiling)


def censored_by_order(block: Block) -> bool:
    """Whether `as_observed` keeps the number of censored rows, rather than their limits.

    Unless the family is given by its hazard, that number is part of a compiled program's shape.
    """
    left, right, between = _kinds(block.outcome)
    by_hazard = block.density.family.log_hazard and not left.any() and np.isinf(block.outcome.ceiling).all()
    possible = block.outcome.exact.any() and not (between.any() or block.density.family.values.discrete)
    # The place of an unseen response in the order would tell something of the parameters.
    all_seen = block.outcome.counts.all()
    return bool(possible and all_seen and not (by_hazard or block.hazard) and (left | right).any())


def as_observed(block: Block, y: np.ndarray) -> Outcome:
    """What would be recorded of one response for each row. Censoring tells nothing further of the parameters.

    A row that the real table censors keeps its limits, which are constants: its new response is seen exactly only on
    the near side of a single limit. Or else, by order, the lowest and highest responses are censored at the nearest
    that isn't (type II censoring). A row with a weight counts once, since its response is drawn once.
    """
    real = block.outcome
    left, right, between = _kinds(real)
    if censored_by_order(block):
        ordered = np.sort(y)
        least, most = ordered[left.sum()], ordered[-1 - right.sum()]
        below, above = y < least, y > most
    else:
        least = np.select([left, between], [real.upper, real.lower], -np.inf)
        most = np.select([right, between], [real.lower, real.upper], np.inf)
        if block.hazard:
            # An event may never come, and one that is far off would need a far finer quadrature.
            most = np.where(np.isinf(most) & np.isinf(real.ceiling), real.values.max(), most)
        below, above = (y <= least) & (left | between), y > most
    if block.observed.is_timed:
        # An event that never comes, as in a cure model, is censored at a time by which all others have come.
        never = np.isposinf(y) & np.isinf(most)
        horizon = _HORIZON_FACTOR * np.max(y, where=np.isfinite(y), initial=real.values.max())
        most = np.where(never, horizon, most)
        above |= never
    lower = np.select([below, above, between], [real.floor, np.maximum(most, real.floor), least], y)
    upper = np.select([below, above, between], [np.minimum(least, real.ceiling), real.ceiling, most], y)
    weights = None if real.weights is None else (real.weights > 0).astype(float)
    return Outcome(lower, upper, real.floor, real.ceiling, weights)


def _kinds(outcome: Outcome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are censored on the left, on the right, and within an interval."""
    right = ~outcome.exact & (outcome.upper == outcome.ceiling)
    left = ~outcome.exact & ~right & (outcome.lower == outcome.floor)
    return left, right, ~(outcome.exact | left | right)


def with_outcomes(model: Model, outcomes: Sequence[Outcome]) -> Model:
    """The model with another outcome for each block. Only the likelihood is built again, so priors, scaling and
    knots stay as the real table made them, and a block's `rows` still has the real responses. Any selection
    is that of the real table too, since a row that is held out has entered all the same."""
    space, blocks = model.space.copy(), []
    for block, outcome in zip(model.blocks, outcomes, strict=True):
        if block.hazard:
            order = model.learned["quadrature"][block.observed.name]
            blocks.append(replace(block.hazard.on(space), order=order).block(outcome))
        else:
            sheet = Sheet(TableSpace(space, block.level), block.level, block.rows)
            blocks.append(Likelihood(block.observed, sheet, outcome, replace(block.density, space=sheet.space)).build())
    rebuilt = replace(model, space=space, blocks=tuple(blocks))
    return attach_selection(rebuilt, model.selection.entries, model.selection.nested) if model.selection else rebuilt
