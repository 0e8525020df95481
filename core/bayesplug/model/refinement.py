"""The quadrature's error at the posterior, and a fit with more nodes where that matters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.model.marginalisation import ORDERS, integrate_effects, list_orders
from bayesplug.model.model import Block, Model, Selection
from bayesplug.model.readout import leaves_from
from bayesplug.model.selection import build_entry_terms
from bayesplug.model.simulation import with_outcomes

if TYPE_CHECKING:
    from bayesplug.sampling.session import Posterior

MOST_NODES = 255
SHIFT = 0.05
"""The most that the error in the whole log likelihood may vary over the draws, as an sd. To first order no posterior
mean is then out by more than this many of its own sds."""
ROW_ERROR = 0.01
"""The most that any row's log likelihood may be out on average, which bounds the harm to that patient's effects."""
_DRAWS = 200
_MAX_EVALUATIONS = 100_000_000
"""Draws times nodes in a check of the probability of entry: a few seconds."""
_MIN_DRAWS = 25


@dataclass(frozen=True)
class Error:
    shift: float
    row: float

    @property
    def matters(self) -> bool:
        return not (self.shift <= SHIFT and self.row <= ROW_ERROR)


def error_of(model: Model, block: Block, order: int, values: Values) -> Error:
    """That of `order` nodes, against four times as many."""
    assert block.hazard is not None
    hazard = block.hazard.on(space := model.space.copy())
    nodes = []
    for count in (order, 4 * order + 3):
        rebuilt = replace(hazard, order=count).block(block.outcome)
        entry_terms = build_entry_terms(space, [rebuilt], model.selection.entries if model.selection else {})
        nodes.append(space.sum([rebuilt.pointwise, *(space.sum_to(term.value, block.level) for term in entry_terms)]))
    return _compare(space, nodes, values)


def compute_selection_error(model: Model, order: int, values: Values) -> Error:
    """Return the error at `values` of the marginal probability of entry on `order` nodes, against the next order."""
    selection = model.selection
    assert selection is not None
    space = model.space.copy()
    log_factors = [term.value for term in selection.terms[:-1]]
    rough, _ = integrate_effects(space, log_factors, selection.nested, order)
    fine, size = integrate_effects(space, log_factors, selection.nested, ORDERS[ORDERS.index(order) + 1], bounded=False)
    draw_count = max(_MIN_DRAWS, _MAX_EVALUATIONS // size)
    return _compare(space, [rough, fine], {leaf: x[:: max(1, len(x) // draw_count)] for leaf, x in values.items()})


def _compare(space: Workspace, nodes: Sequence[Node], values: Values) -> Error:
    rough, fine = space.evaluator(nodes, list(values))(values)
    with np.errstate(all="ignore"):
        return Error(float((rough - fine).sum(axis=1).std()), float(np.abs(rough - fine).mean(axis=0).max()))


def sampled_accurately(
    model: Model, sample: Callable[[Model], Posterior], announce: Callable[[str], None] = lambda message: None
) -> tuple[Model, Posterior]:
    """Sample, and again with more nodes for as long as the error matters. If the most won't do, that is a problem."""
    while True:
        posterior = sample(model)
        running = [block for block in model.blocks if block.hazard and not model.resolved.prior_only]
        if not running and model.selection is None:
            return model, posterior
        every = leaves_from(model, posterior.draws)
        values = {leaf: draws[:: max(1, len(draws) // _DRAWS)] for leaf, draws in every.items()}
        errors = [error_of(model, block, _order(block), values) for block in running]
        posterior = _with_verdict(posterior, running, errors)
        wanted = {b.observed.name: _enough(model, b, values) for b, x in zip(running, errors, strict=True) if x.matters}
        learned = dict(model.learned)
        if raised := {name: n for name, n in wanted.items() if n > learned["quadrature"][name]}:
            announce(f"The cumulative hazard is not accurate enough. Fitting again with {max(raised.values())} nodes")
            learned["quadrature"] = learned["quadrature"] | raised
        if model.selection:
            error = compute_selection_error(model, model.selection.order, values)
            posterior = _add_selection_verdict(posterior, model.selection, error)
            order = _choose_selection_order(model, model.selection, values) if error.matters else model.selection.order
            if order > model.selection.order:
                announce(f"The probability of entry is not accurate enough. Fitting again with {order} nodes")
                learned["selection_order"] = order
        if all(learned[key] == model.learned[key] for key in learned.keys() & {"quadrature", "selection_order"}):
            return model, posterior
        model = with_outcomes(replace(model, learned=learned), [block.outcome for block in model.blocks])


def _choose_selection_order(model: Model, selection: Selection, values: Values) -> int:
    """The least higher order that is accurate at `values`, or else the highest allowed."""
    orders = list_orders(selection.nested)
    higher = (order for order in orders if order > selection.order)
    return next((order for order in higher if not compute_selection_error(model, order, values).matters), orders[-1])


def _add_selection_verdict(posterior: Posterior, selection: Selection, error: Error) -> Posterior:
    sentence = (
        f"The probability of entry is integrated on {selection.order} nodes per effect, with errors of up to "
        f"{error.row:.1g} in a group's log likelihood and {error.shift:.1g} sd in an estimate"
    )
    if not error.matters:
        return replace(posterior, remarks=(*posterior.remarks, f"{sentence}."))
    problem = f"{sentence}, which is too much. Check selection_unit, or let fewer effects reach the hazard."
    return replace(posterior, soundness=replace(posterior.soundness, problems=(*posterior.soundness.problems, problem)))


def _order(block: Block) -> int:
    assert block.hazard is not None
    return block.hazard.order


def _enough(model: Model, block: Block, values: Values) -> int:
    order = min(2 * _order(block) + 1, MOST_NODES)
    while order < MOST_NODES and error_of(model, block, order, values).matters:
        order = 2 * order + 1
    return order


def _with_verdict(posterior: Posterior, blocks: Sequence[Block], errors: Sequence[Error]) -> Posterior:
    def sentences(matters: bool) -> Iterator[str]:
        for block, error in zip(blocks, errors, strict=True):
            start = f"The hazard{' of ' * bool(block.observed.name)}{block.observed.name} is integrated on"
            size = f"{_order(block)} nodes, with errors of up to {error.row:.1g} in a row's log likelihood"
            if error.matters == matters:
                advice = ", which is too much. Smooth any jump at an estimated time" * matters
                yield f"{start} {size} and {error.shift:.1g} sd in an estimate{advice}."

    soundness = replace(posterior.soundness, problems=(*posterior.soundness.problems, *sentences(True)))
    return replace(posterior, soundness=soundness, remarks=(*posterior.remarks, *sentences(False)))
