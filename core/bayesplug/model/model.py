"""The Model: a graph over parameters on their own scales. Tuning turns it into a backend's Target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError, suggest
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace

if TYPE_CHECKING:
    from bayesplug.data.rows import Rows
    from bayesplug.model.density import Density
    from bayesplug.model.derived import DerivedScope
    from bayesplug.model.hazard import Hazard
    from bayesplug.model.links import Link
    from bayesplug.model.marginalisation import NormalEffects
    from bayesplug.spec.resolve import Observed, Origin, Resolved

type Role = Literal["scalar", "coefficient", "sd", "correlation"]


@dataclass(frozen=True, eq=False)
class JointNormal:
    """The prior of the coefficients `names`: `mean + root @ z` for standard normal z. `whitening` inverts `root`."""

    names: tuple[str, ...]
    mean: np.ndarray
    root: np.ndarray
    whitening: np.ndarray


@dataclass(frozen=True)
class Prior:
    """A parameter's prior, renormalised within `lower` and `upper`.

    `density` is None if the prior is flat. With a `link`, the density is that of the parameter's inverse link.
    `text` has the numbers worked out, and `exact_text` has them in full precision.
    For a member of a `joint` prior, `density` is the marginal one, and the last member has all the `terms`.
    """

    text: str
    exact_text: str
    origin: Origin
    terms: tuple[Term, ...] = ()
    lower: Node | None = None
    upper: Node | None = None
    density: Density | None = None
    link: Link | None = None
    joint: JointNormal | None = None


@dataclass(frozen=True)
class Parameter:
    """A population parameter: a scalar, or the coefficients of one term. `node` is data if the prior fixes it."""

    node: Node
    names: tuple[str, ...]
    role: Role
    prior: Prior


@dataclass(frozen=True)
class Effect:
    """Each group's deviation from the population, for one column of one predictor.

    `centre` is the part of the predictor that a group's own rows can't tell apart from this deviation.
    """

    name: str
    node: Node
    sd: Node
    centre: Node


@dataclass(frozen=True)
class Correlation:
    """The correlations among some of a factor's effects, through their canonical partial correlations.

    Both mappings are keyed by (row, column) below the diagonal. `partials` are the sampled parameters.
    Each of `bases` has indices among `effects`, and the matrix that takes those leaves to the reported effects.
    """

    size: int
    names: Mapping[tuple[int, int], str]
    partials: Mapping[tuple[int, int], Node]
    effects: tuple[Effect, ...] = ()
    bases: tuple[tuple[list[int], np.ndarray], ...] = ()


@dataclass(frozen=True)
class Factor:
    """A grouping, such as patients, and its effects. They are normal with mean 0 and covariance
    `cholesky @ cholesky.T`, where row i of `cholesky` has i + 1 entries."""

    level: str
    labels: tuple[str, ...]
    effects: tuple[Effect, ...]
    cholesky: tuple[tuple[Node, ...], ...]
    correlations: tuple[Correlation, ...]


@dataclass(frozen=True)
class Outcome:
    """What each row says of its response: it lies in (lower, upper], or equals both. The row is in the data only
    because the response lies in (floor, ceiling]."""

    lower: np.ndarray
    upper: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    weights: np.ndarray | None

    @property
    def counts(self) -> np.ndarray:
        """How many times each row counts."""
        return np.ones(len(self.lower)) if self.weights is None else self.weights

    @property
    def exact(self) -> np.ndarray:
        return self.lower == self.upper

    @property
    def values(self) -> np.ndarray:
        """A finite number for each row, to judge the response's scale by."""
        return np.where(np.isfinite(self.upper), self.upper, self.lower)


@dataclass(frozen=True)
class Block:
    """The likelihood of one table. `terms` keeps each kind of row apart, so that backends can use their own
    distributions. `quick_terms` has the same sum, in fewer operations. `pointwise` has it for each row.
    In the first block that a Selection applies to, both end with the Selection's terms, which `pointwise` leaves out.

    With a `hazard` the family's parameters change with time, and `density` has them only at each row's own."""

    observed: Observed
    level: str
    rows: Rows
    outcome: Outcome
    density: Density
    terms: tuple[Term, ...]
    quick_terms: tuple[Term, ...]
    pointwise: Node
    hazard: Hazard | None = None


@dataclass(frozen=True)
class Selection:
    """The change from the effects' distribution in the population to that among the groups that entered the study.

    `entries` has, by response, the interval that each row had to reach, with weight 0 where there was none. `nested`
    has the effects that are integrated out, on `order` nodes per dimension, from the coarsest factor. For each of their
    levels, `log_tilts` has log p(effects | entry) - log p(effects) for each group, given any coarser effects, so its
    exponential has mean 1. `terms` has the same sum, with the normaliser last. `log_probability` is log P(entry |
    effects) on the finest of those levels. `cost` is the size of the largest array.
    """

    entries: Mapping[str, Outcome]
    nested: tuple[NormalEffects, ...]
    order: int
    log_probability: Node
    log_tilts: Mapping[str, Node]
    terms: tuple[Term, ...]
    cost: int

    @property
    def unit(self) -> str:
        """The level of the groups that are selected as a whole."""
        return self.nested[0].level


@dataclass(frozen=True)
class Quantity:
    """Something reported: a scalar, or a vector with one of `labels` for each entry."""

    name: str
    node: Node
    kind: Literal["parameter", "effect", "structure", "derived"]
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class RandomDraw:
    """A leaf that `draw(...)` fills with a random value from `density`, for each posterior draw."""

    node: Node
    density: Density
    bounds: Mapping[str, Node]


@dataclass(frozen=True)
class Model:
    """`parameters` lists each after those that its prior depends on, and `factors` goes from fewest groups to most.

    `learned` is what new rows must share with the fitted ones: levels, scaling and knots. `remarks` are things
    that a user should know of how the spec was read. `scope` compiles further expressions of the model's names.
    """

    resolved: Resolved
    space: Workspace
    parameters: tuple[Parameter, ...]
    factors: tuple[Factor, ...]
    blocks: tuple[Block, ...]
    quantities: tuple[Quantity, ...]
    names: Mapping[Node, str]
    learned: Mapping[str, Any]
    remarks: tuple[str, ...]
    scope: DerivedScope
    selection: Selection | None = None
    unsound_columns: tuple[str, ...] = ()
    """The columns that `from_fit` took from a fit that is approximate, not converged or of the prior alone."""

    def block(self, response: str | None, timed: bool = False) -> Block:
        """By default the only response, or the only one that is a time to an event if `timed`, and isn't if not."""
        blocks = {block.observed.name or block.observed.response.value or "": block for block in self.blocks}
        suited = [block for block in self.blocks if len(blocks) == 1 or block.observed.is_timed == timed]
        if response is None and len(suited) == 1:
            return suited[0]
        if response not in blocks:
            raise SpecError(f"say which response to predict.{suggest(response or '', blocks)}")
        return blocks[response]

    @property
    def sampled(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.node.varies]

    @property
    def effects(self) -> list[Effect]:
        return [effect for factor in self.factors for effect in factor.effects]

    @property
    def leaves(self) -> list[Node]:
        """What is sampled: the population parameters, then the group effects."""
        return [*(parameter.node for parameter in self.sampled), *(effect.node for effect in self.effects)]

    @property
    def rows(self) -> int:
        return sum(len(block.rows.frame) for block in self.blocks)

    @property
    def cost(self) -> int:
        """The work in one evaluation of the likelihood: a unit for each row, or for each node of a quadrature."""
        return (self.selection.cost if self.selection else 0) + sum(
            max([len(block.rows), *(self.space.sizes.get(term.value.level or "", 1) for term in block.quick_terms)])
            for block in self.blocks
        )
