"""Delayed entry with group effects: the likelihood is conditional on each group's marginal probability of entry.

A group is in the table only because its subjects reached their entry times, which favours low hazards. Each row's
term is conditional on its entry given the effects u, so the effects must have the distribution of those who entered:

    p(u | entry) = p(u) P(entry | u) / E[P(entry | u)].

See van den Berg and Drepper (2011), "Inference for shared-frailty survival models with left-truncated data".
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import Key, SpecError, at_key, listing, suggest
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node, leaves
from bayesplug.graph.workspace import Workspace
from bayesplug.model.likelihood import Likelihood
from bayesplug.model.marginalisation import NormalEffects, integrate_effects, list_orders
from bayesplug.model.model import Block, Factor, Model, Outcome, Selection
from bayesplug.model.prior_draws import effects_given
from bayesplug.model.sheet import Sheet, TableSpace
from bayesplug.model.subjects import identify_follow_up
from bayesplug.spec.schema import ROW

_MAX_DEFAULT_GROUP_SIZE = 20
"""Twins, families and litters may be recruited whole. A larger group is more likely a centre, whose estimates would
be far off if all of its subjects had had to survive."""
_METROPOLIS_STEP_COUNT = 1_000
"""Enough for a group's effects to forget a start that is tens of sds from where their distribution lies."""
_MIN_STEP_SIZE = 0.03


def add_selection(model: Model) -> Model:
    """Return `model` with its `selection` and that selection's terms, if group effects reach a delayed entry.

    `model` must have neither yet. Its workspace gains the quadrature's data, and its `learned` the order.
    """
    if model.resolved.prior_only or model.learned.get("selection") == "conditional":
        return model
    entries: dict[str, Outcome] = {}
    remarks = []
    for block in model.blocks:
        _check_unit(model, block)
        if not _may_be_selected(model, block):
            continue
        sheet = next(sheet for sheet in model.scope.sheet.peers if sheet.level == block.level)
        levels = sorted(sheet.groups, key=model.space.sizes.__getitem__)
        follow_up = identify_follow_up(block, [model.space.index(block.level, level) for level in levels])
        is_selected = follow_up.is_first & _is_truncated(block)
        if not is_selected.any():
            continue
        if follow_up.is_recurrent and not block.observed.response.selection_unit:
            remarks.append(
                f"The events of {block.observed.label} are recurrent, so a late start of observation is taken to "
                "select no one. If a subject had to be free of events until then, set selection_unit to its grouping."
            )
            continue
        unbounded = np.full(len(block.rows), np.inf)
        outcome = block.outcome
        entries[block.observed.name] = Outcome(
            outcome.floor, outcome.ceiling, -unbounded, unbounded, outcome.counts * is_selected
        )
    if entries:
        nested = _choose_effects(model, [block for block in model.blocks if block.observed.name in entries])
        _check_group_size(model, entries, nested[0].level)
        initial_order = list_orders(nested)[0]
        model = replace(model, learned={"selection_order": initial_order, **model.learned})
        model = attach_selection(model, entries, nested)
        remarks.append(_describe(entries, nested[0].level))
    return replace(model, remarks=(*model.remarks, *remarks))


def attach_selection(model: Model, entries: Mapping[str, Outcome], nested: Sequence[NormalEffects]) -> Model:
    """Return `model` with the Selection of `entries` over the effects in `nested`, at the order in its `learned`."""
    space = model.space
    order = model.learned["selection_order"]
    terms = build_entry_terms(space, model.blocks, entries)
    log_factors = [term.value for term in terms]
    integrals = [integrate_effects(space, log_factors, nested[depth:], order) for depth in range(len(nested))]
    normalisers = [normaliser for normaliser, _ in integrals]
    log_probability = space.sum(space.sum_to(node, nested[-1].level) for node in log_factors)
    log_tilts = {
        effects.level: space.sum_to(numerator, effects.level) - normaliser
        for effects, numerator, normaliser in zip(nested, [*normalisers[1:], log_probability], normalisers, strict=True)
    }
    terms.append(Term(f"marginal probability of entry of each {nested[0].level}", -normalisers[0]))
    selection = Selection(entries, tuple(nested), order, log_probability, log_tilts, tuple(terms), integrals[0][1])
    blocks = list(model.blocks)
    position = next(index for index, block in enumerate(blocks) if block.observed.name in entries)
    first = blocks[position]
    blocks[position] = replace(first, terms=(*first.terms, *terms), quick_terms=(*first.quick_terms, *terms))
    return replace(model, blocks=tuple(blocks), selection=selection)


def build_entry_terms(space: Workspace, blocks: Sequence[Block], entries: Mapping[str, Outcome]) -> list[Term]:
    """Return the terms of log P(entry | effects) in `space`, for those of `blocks` that are named in `entries`."""
    terms = []
    for block in blocks:
        if (entry := entries.get(block.observed.name)) is None:
            continue
        if block.hazard:
            terms += block.hazard.on(space).build_selection_terms(entry)
        else:
            sheet = Sheet(TableSpace(space, block.level), block.level, block.rows)
            density = replace(block.density, space=sheet.space)
            terms += Likelihood(block.observed, sheet, entry, density).build_selection_terms()
    return terms


def draw_selected_effects(model: Model, population: Values, rng: np.random.Generator) -> dict[Node, np.ndarray]:
    """Draw every group's effects given entry, for each point of the `population` parameters, as (points, groups).

    Rejection sampling fails where entry is improbable, so each selected group runs a preconditioned Crank-Nicolson
    chain (Cotter, Roberts, Stuart and White, 2013), whose proposals leave the effects' normal distribution invariant.
    """
    population = dict(population)
    effects = effects_given(model, population, rng)
    if model.selection is None:
        return effects
    space = model.space
    unit = model.selection.unit
    levels = {each.level for each in model.selection.nested}
    integrated = replace(model, factors=tuple(factor for factor in model.factors if factor.level in levels))
    evaluator = space.evaluator([space.sum_to(model.selection.log_probability, unit)], [*population, *effects])
    (current,) = evaluator(population | effects)
    for _ in range(_METROPOLIS_STEP_COUNT):
        step_size = _MIN_STEP_SIZE ** rng.random()
        proposal = {
            leaf: np.sqrt(1 - step_size**2) * effects[leaf] + step_size * noise
            for leaf, noise in effects_given(integrated, population, rng).items()
        }
        (proposed,) = evaluator(population | effects | proposal)
        accepted = proposed > current - rng.exponential(size=current.shape)
        current = np.where(accepted, proposed, current)
        for leaf, values in proposal.items():
            effects[leaf] = np.where(accepted[:, space.index(str(leaf.level), unit)], values, effects[leaf])
    return effects


def _is_truncated(block: Block) -> np.ndarray:
    """The rows whose truncation cuts off part of the family's support."""
    support = block.observed.family.values
    floor = block.outcome.floor
    cuts_below = floor >= support.lower if support.discrete else floor > support.lower
    return (cuts_below & np.isfinite(floor)) | (block.outcome.ceiling < support.upper)


def _find_factors(model: Model, blocks: Sequence[Block]) -> tuple[list[Factor], set[Node]]:
    """The factors whose effects reach the families of `blocks`, and the leaves that do."""
    reached = set(leaves([arg for block in blocks for arg in block.density.args.values()], "parameter"))
    return [factor for factor in model.factors if any(effect.node in reached for effect in factor.effects)], reached


def _may_be_selected(model: Model, block: Block) -> bool:
    """By default the truncation of a measurement discards single rows, and not the group that they belong to."""
    response = block.observed.response
    if response.selection_unit == ROW or not (block.observed.is_timed or response.entry or response.selection_unit):
        return False
    return bool(_is_truncated(block).any() and _find_factors(model, [block])[0])


def _get_unit_key(block: Block) -> Key:
    return (*block.observed.key, "response", "selection_unit")


def _check_unit(model: Model, block: Block) -> None:
    unit = block.observed.response.selection_unit
    if unit is None:
        return
    choices = [*(factor.level for factor in _find_factors(model, [block])[0]), ROW]
    if unit not in choices:
        message = f"{unit} is not a grouping whose effects reach {block.observed.label}.{suggest(unit, choices)}"
        raise SpecError(message, _get_unit_key(block))


def _choose_effects(model: Model, blocks: Sequence[Block]) -> list[NormalEffects]:
    """The effects to integrate out: those of the selected grouping and of the groupings within it, coarsest first."""
    factors, reached = _find_factors(model, blocks)
    refines = model.space.refines
    levels = [factor.level for factor in factors]
    units = list(dict.fromkeys(filter(None, (block.observed.response.selection_unit for block in blocks)))) or levels
    alternative = f"`selection_unit: {ROW}` conditions each row on all of its effects instead."
    with at_key(*_get_unit_key(blocks[0])):
        if len(units) > 1:
            raise SpecError(
                f"with delayed entry and effects of {' and '.join(units)}, the likelihood depends on which of them is "
                "in the table only because all of its subjects survived to entry. Name that one in the response, "
                f"as in `selection_unit: {units[-1]}`. {alternative}"
            )
        unit = units[0]
        inner = [level for level in levels if level != unit and refines(level, unit)]
        chain = [unit, *inner]
        crossed = [level for level in levels if level not in chain and not refines(unit, level)]
        crossed += [fine for coarse, fine in zip(chain, inner, strict=False) if not refines(fine, coarse)]
        crossed += [block.observed.label for block in blocks if not refines(block.level, chain[-1])]
        if crossed:
            raise SpecError(
                f"the probability of entry of each {unit} can't be computed, since {listing(crossed)} is not nested "
                f"with {listing(level for level in chain if level not in crossed)}. {alternative}"
            )
        by_level = {factor.level: factor for factor in factors}
        nested = [NormalEffects.marginalise(by_level[level], reached) for level in chain]
        if not list_orders(nested):
            dimension = sum(len(effects.leaves) for effects in nested)
            raise SpecError(
                f"the probability of entry of each {unit} is an integral over {dimension} effects, which is too many "
                f"for quadrature. Let fewer effects reach the hazard. {alternative}"
            )
    return nested


def _check_group_size(model: Model, entries: Mapping[str, Outcome], unit: str) -> None:
    for block in model.blocks:
        if block.observed.name not in entries or block.observed.response.selection_unit:
            continue
        size = np.bincount(model.space.index(block.level, unit), entries[block.observed.name].counts).max()
        if size > _MAX_DEFAULT_GROUP_SIZE:
            raise SpecError(
                f"a group of {unit} has {size:g} subjects with delayed entry, and the likelihood depends on how they "
                f"were recruited. If the groups were chosen first and their subjects one by one, as in the centres of "
                f"a trial, write `selection_unit: {ROW}` in the response. If a group is in the table only because all "
                f"of its subjects survived to entry, write `selection_unit: {unit}`.",
                _get_unit_key(block),
            )


def _describe(entries: Mapping[str, Outcome], unit: str) -> str:
    count = sum(int((entry.counts > 0).sum()) for entry in entries.values())
    return (
        f"Delayed entry or truncation applies to {count:,} subjects. The likelihood is conditional on the marginal "
        f"probability that all subjects of a group of {unit} enter. If the groups were chosen first and their subjects "
        f"one by one, as in the centres of a trial, set `selection_unit: {ROW}` in the response."
    )
