"""Softening the wall in exp(coefficient * x), where x is each group's own and may be enormous.

A hazard that follows a tumour's size is an example. Once a size is huge the coefficient can hardly be above 0, and the
wall there is as steep as the size is large, which no one step size suits. So the sampler gets a stand-in for the
coefficient. It is the coefficient itself away from the wall, and moves it ever more slowly on the way there.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import ONE, ZERO, Node, apply, largest, leaves, ordered, total
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Model
from bayesplug.model.slope import chain_rule
from bayesplug.tuning.rewrite import Change
from bayesplug.tuning.standardise import non_centred

_MARGIN, _ROOMS = 2.0, (4.0, 12.0)
"""The wall is taken to stand this far above the exponent's highest entry in a typical draw, within these limits."""
_HEAVY = 30.0
"""An x is heavy-tailed if it reaches this many times its usual size."""

type Products = Mapping[Node, Node]
"""The x of each coefficient in one exponent."""


@dataclass(frozen=True)
class Fence:
    """The wall stands where `coefficient * x + rest` first reaches `room`. `unit` is about the coefficient's
    posterior sd, with the sign that leads to the wall, and `usual` is the usual size of x.

    Let the stand-in lie g units short of the wall, and let m be 1 plus the largest x times the unit. The coefficient
    then lies h units short of it, where softplus(m h) = m softplus(g). The slope of h falls from 1 to 1 / m, so beyond
    the wall the exponent rises by about 1 for each unit. Whatever the numbers, the posterior is the same.
    """

    coefficient: Node
    x: Node
    rest: Node
    usual: float
    unit: float
    room: float = _ROOMS[0]

    def fitted_to(self, draws: Values, space: Workspace) -> "Fence":
        """With the unit and the room that suit these draws of the model's leaves."""
        [highest] = _medians(space, [largest(space.apply("add", self.coefficient * self.x, self.rest))], draws)
        unit = math.copysign(draws[self.coefficient].std() or self.unit, self.unit)
        return replace(self, unit=unit, room=float(np.clip(highest + _MARGIN, *_ROOMS)))

    def changes(self, space: Workspace) -> list[Change]:
        """The stand-in then takes the coefficient's leaf, so that the rest of tuning works on it unawares."""
        leaf, name = self.coefficient, self.coefficient.value
        numbers = {"unit": self.unit, "floor": self.usual * abs(self.unit), "room": self.room}
        unit, floor, room = (space.add(f"fence {part}", number) for part, number in numbers.items())
        space.notes |= dict.fromkeys([unit.value, floor.value, room.value], f"tuning: softens a wall in {name}")
        steepest = apply("max", largest(rises := unit * self.x), floor)
        wall = room / steepest
        if self.rest is not ZERO:
            wall = -largest(space.apply("divide", self.rest - room, apply("max", rises, floor)))
        free, m = Node("parameter", (), None, f"free {name}"), 1 + steepest
        gap = wall - free / unit
        soft = apply("log1p_exp", gap)
        tail = apply("log1m_exp", -soft * m)
        back = apply("log1p_exp", (wall - leaf / unit) * m) / m
        change = Change(
            {leaf: unit * (wall - soft - tail / m)},
            {free: unit * (wall - back - apply("log1m_exp", -back))},
            (Term(f"Jacobian of {name}", -apply("log1p_exp", -gap) - tail),),
            {wall: f"wall of {name}", m: f"steepness of {name}"},
        )
        return [change, Change({free: leaf}, {leaf: free})]


def find_products(model: Model) -> dict[Node, Products]:
    """For each exponential in the likelihood, its free scalar coefficients whose x depends on group effects."""
    if model.resolved.prior_only or not model.factors:
        return {}
    # The changes that come after a fence would take the stand-in for the coefficient in these.
    ends = [end for parameter in model.sampled for end in (parameter.prior.lower, parameter.prior.upper) if end]
    taken = leaves([*ends, *(x for factor in model.factors for row in factor.cholesky for x in row)], "parameter")
    free = [p.node for p in model.sampled if not (p.node.level or p.prior.lower or p.prior.upper or p.node in taken)]
    effects, found = {effect.node for effect in model.effects}, {}
    for node in ordered([_log_likelihood(model)]):
        if node.op == "exp" and not effects.isdisjoint(inside := leaves([node], "parameter")):
            xs = {leaf: _multiplier(model.space, node.args[0], leaf) for leaf in free if leaf in inside}
            found[node] = {leaf: x for leaf, x in xs.items() if x.level and effects & {*leaves([x], "parameter")}}
    return {node: products for node, products in found.items() if products}


def _log_likelihood(model: Model) -> Node:
    return sum((total(term.value) for block in model.blocks for term in block.quick_terms), ZERO)


def _multiplier(space: Workspace, exponent: Node, leaf: Node) -> Node:
    """What the leaf multiplies in the exponent, or 0 if it isn't linear in the leaf."""
    with suppress(SpecError):
        x = chain_rule(space, exponent, lambda other: ONE if other is leaf else ZERO)
        if leaf not in leaves([x], "parameter"):
            return x
    return ZERO


def choose_fence(model: Model, found: Mapping[Node, Products], draws: Values, rng: np.random.Generator) -> Fence | None:
    """For the x with the heaviest tail, if any has one, by rough posterior draws of the model's leaves.

    The wall itself keeps such draws out of the tail, so that is judged with effects drawn from their prior.
    """
    space, fresh, best, heaviest = model.space, dict(draws), None, _HEAVY
    for change in map(non_centred, model.factors):
        given = fresh | {z: rng.standard_normal(draws[x].shape) for z, x in zip(change.new, change.old, strict=True)}
        fresh |= zip(change.old, space.evaluator(list(change.old.values()), list(given))(given), strict=True)
    for node, products in found.items():
        tails = {leaf: _tail(space, x, fresh) for leaf, x in products.items()}
        leaf = max(tails, key=lambda leaf: tails[leaf].reach)
        if (tail := tails[leaf]).reach > heaviest and _is_a_wall(model, node, draws):
            others = [other for other in products if other is not leaf and tails[other].reach > _HEAVY / 3]
            rest = space.sum(other * products[other] for other in others)
            best, heaviest = Fence(leaf, products[leaf], rest, tail.usual, tail.side / tail.usual), tail.reach
    return best and best.fitted_to(draws, space)


def _is_a_wall(model: Model, exponential: Node, draws: Values) -> bool:
    """Whether the likelihood collapses as it grows. In a curve that levels off, it doesn't."""
    values = {leaf: x[:1] for leaf, x in draws.items()}
    values[exponential] = np.full((1, model.space.sizes[exponential.level or ""]), 1e40)
    return not model.space.evaluator([_log_likelihood(model)], list(values))(values)[0].item() > -1e20


class _Tail(NamedTuple):
    """The usual size of an x, the sign of its longer tail, and how many usual sizes that tends to reach."""

    usual: float
    side: int
    reach: float


def _tail(space: Workspace, x: Node, draws: Values) -> _Tail:
    sizes = np.abs(space.evaluator([x], list(draws))({leaf: values[:4] for leaf, values in draws.items()})[0])
    usual = float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else np.inf
    up, down = _medians(space, [largest(x), largest(-x)], draws)
    return _Tail(usual, 1 if up > down else -1, max(up, down) / usual)


def _medians(space: Workspace, scalars: Sequence[Node], draws: Values) -> list[float]:
    """A value that has overflowed counts as huge."""
    found = space.evaluator(scalars, list(draws))(draws)
    return [float(np.median(np.nan_to_num(values, nan=1e300, posinf=1e300))) for values in found]
