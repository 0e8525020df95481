"""A Model in the coordinates that a backend samples, and the way there and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesplug.backend import Target, Term
from bayesplug.graph.evaluator import Evaluator, Values
from bayesplug.graph.node import Node
from bayesplug.model.model import Model
from bayesplug.tuning.fence import Fence
from bayesplug.tuning.folding import fold
from bayesplug.tuning.rewrite import Change, by_group, rewrite, rewrite_terms, unconstrain, whiten
from bayesplug.tuning.standardise import Standardised, Summary, find_levers, non_centred


@dataclass(frozen=True)
class Geometry:
    """The numbers that tuning finds: a Summary for each factor, and the mean and a square root of the covariance
    of the unconstrained population parameters, followed by the standardised effects of the first `dense` factors.
    With a `fence`, the other numbers are for its stand-in."""

    summaries: tuple[Summary, ...]
    centre: np.ndarray
    root: np.ndarray
    dense: int = 0
    fence: Fence | None = None


def get_prior_terms(model: Model) -> list[Term]:
    """The log priors of the population parameters of `model`."""
    return [term for parameter in model.sampled for term in parameter.prior.terms]


def get_likelihood_terms(model: Model, quick: bool) -> list[Term]:
    """The log likelihood of `model`: with `quick` in the fewest operations, else in the form of native calls."""
    blocks = () if model.resolved.prior_only else model.blocks
    return [term for block in blocks for term in (block.quick_terms if quick else block.terms)]


def model_terms(model: Model, quick: bool) -> list[Term]:
    """The priors of the population parameters, and the likelihood."""
    return [*get_prior_terms(model), *get_likelihood_terms(model, quick)]


def split(points: np.ndarray, leaves: Sequence[Node], sizes: Mapping[str, int]) -> dict[Node, np.ndarray]:
    """Rows that hold the leaves end to end, as the evaluator takes them."""
    ends = np.cumsum([sizes[leaf.level] if leaf.level else 1 for leaf in leaves], dtype=int)
    return dict(zip(leaves, np.split(points, ends[:-1], axis=1), strict=False))


def join(values: Values, leaves: Sequence[Node]) -> np.ndarray:
    points = max((len(values[leaf]) for leaf in leaves), default=1)
    return np.hstack(
        [np.empty((points, 0)), *(np.broadcast_to(values[x], (points, values[x].shape[1])) for x in leaves)]
    )


class Coordinates:
    """With a geometry these are the tuned coordinates. Without, they are the plain ones: each parameter
    unconstrained by itself, effects non-centred, and the likelihood in the form that native distributions take."""

    def __init__(self, model: Model, geometry: Geometry | None = None) -> None:
        self.model, self.geometry, self.space = model, geometry, model.space.copy()
        population = unconstrain(model.sampled)
        factors = [non_centred(factor) for factor in model.factors] if geometry is None else []
        for factor, summary in zip(model.factors, geometry.summaries if geometry else (), strict=False):
            levers = list(find_levers(factor, model.sampled, population).values())
            standardised = Standardised(factor, self.space, levers, summary.bends)
            self.space.data |= {
                leaf.value: values[0] if leaf.level else values[0].reshape(())
                for leaf, values in standardised.values(summary).items()
            }
            factors.append(standardised.change)
        # A finer factor's centres hold the coarser factors' effects, so it is rewritten first.
        self._changes: list[Change] = [*reversed(factors), population]
        self.fence = geometry.fence if geometry else None
        if self.fence:
            self._changes[:0] = self.fence.changes(self.space)
        self.leaves = [leaf for change in (population, *factors) for leaf in change.new]
        if geometry is not None and len(geometry.centre):
            dense = [leaf for change in (population, *factors[: geometry.dense]) for leaf in change.new]
            self._changes.append(whitening := whiten(dense, geometry.centre, geometry.root, self.space))
            self.leaves = [*whitening.new, *self.leaves[len(dense) :]]

    @cached_property
    def terms(self) -> list[Term]:
        return rewrite_terms(model_terms(self.model, quick=self.geometry is not None), self._changes)

    @cached_property
    def target(self) -> Target:
        # Where a node has several names, the last and most familiar is kept.
        named = {node.args[0]: f"log {name}" for node, name in self.model.names.items() if node.op == "exp"}
        for change in reversed(self._changes):
            named |= {**change.names, **{leaf: str(leaf.value) for leaf in change.old}}
        named |= self.model.names
        names = dict(zip(rewrite(named, self._changes), named.values(), strict=True))
        return fold(self.leaves, self.terms, self.space, names)

    def values(self, points: np.ndarray) -> dict[Node, np.ndarray]:
        """The model's leaves at each row of `points`."""
        return dict(zip(self.model.leaves, self._to_model(split(points, self.leaves, self.space.sizes)), strict=True))

    def points(self, values: Values) -> np.ndarray:
        """The inverse of `values`."""
        found = dict(values)
        for change, inverse in zip(self._changes, self._inverses, strict=True):
            found |= zip(change.new, inverse(found), strict=True)
        return join(found, self.leaves)

    def taken_from(self, other: "Coordinates", points: np.ndarray) -> np.ndarray:
        """Points of other coordinates, in these."""
        return points if other is self else self.points(other.values(points))

    @cached_property
    def unfenced(self) -> "Coordinates":
        """Without any fence, so that the finest factor's groups are independent given all else."""
        if self.geometry is None or self.fence is None:
            return self
        return Coordinates(self.model, replace(self.geometry, fence=None))

    @cached_property
    def finest(self) -> np.ndarray:
        """Where in a point the effects of the factor with the most groups lie: (groups, effects)."""
        level = self.model.factors[-1].level
        return np.column_stack([np.r_[where] for leaf, where in self.target.slices.items() if leaf.level == level])

    def heights(self, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Each of that factor's groups' share of the log density, with each of `z`, (candidates, groups, effects),
        in their places in one point: (candidates, groups). The coordinates must be unfenced."""
        own = [leaf for leaf in self.leaves if leaf.level == self.model.factors[-1].level]
        values = split(point[None], self.leaves, self.space.sizes)
        return self._heights(values | dict(zip(own, z.transpose(2, 0, 1).copy(), strict=True)))[0]

    @cached_property
    def _heights(self) -> Evaluator:
        return self.space.evaluator([by_group(self.terms, self.model.factors[-1].level, self.space)], self.leaves)

    @cached_property
    def _inverses(self) -> list[Evaluator]:
        known, found = list(self.model.leaves), []
        for change in self._changes:
            found.append(self.space.evaluator(list(change.new.values()), known))
            known += change.new
        return found

    @cached_property
    def _to_model(self) -> Evaluator:
        return self.space.evaluator(rewrite(self.model.leaves, self._changes), self.leaves)
