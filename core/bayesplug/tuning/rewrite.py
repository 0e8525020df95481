"""Changes of variables. Each replaces some of a model's leaves with functions of new, unconstrained ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesplug.backend import Term
from bayesplug.graph.node import Node, apply, substitute
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Parameter
from bayesplug.tuning.spike import find_spike


@dataclass(frozen=True)
class Change:
    """`old` has each old leaf in terms of the new, and `new` each new leaf in terms of the old. `terms` is what
    the change adds to the log density; it may still use the old leaves. `names` are for generated code."""

    old: Mapping[Node, Node]
    new: Mapping[Node, Node]
    terms: tuple[Term, ...] = ()
    names: Mapping[Node, str] = field(default_factory=dict)


def rewrite(nodes: Iterable[Node], changes: Sequence[Change]) -> list[Node]:
    nodes = list(nodes)
    for change in changes:
        found = substitute(nodes, change.old)
        nodes = [found[node] for node in nodes]
    return nodes


def rewrite_terms(terms: Iterable[Term], changes: Sequence[Change]) -> list[Term]:
    """The terms, and those that the changes add, in the new leaves."""
    terms = list(terms)
    for change in changes:
        terms = substitute_terms([*terms, *change.terms], change)
    return terms


def substitute_terms(terms: Sequence[Term], change: Change) -> list[Term]:
    """`terms` in the new leaves of `change`, without the terms that it adds."""
    new = substitute((node for term in terms for node in term.nodes), change.old)
    return [term.replacing(new) for term in terms]


def within(terms: Iterable[Term], level: str, space: Workspace) -> list[Term]:
    """The terms whose entries each belong to one member of a level."""
    return [term for term in terms if term.value.level and space.refines(term.value.level, level)]


def by_group(terms: Iterable[Term], level: str, space: Workspace) -> Node:
    """The sum of those terms for each member."""
    return space.sum(space.sum_to(term.value, level) for term in within(terms, level, space))


def unconstrain(parameters: Sequence[Parameter]) -> Change:
    """A bounded parameter becomes the log of its distance from the bound, or the logit of its place between two.
    One whose prior has a spike at 0 gets a SpikeTransform."""
    old: dict[Node, Node] = {}
    new, terms = {}, []
    for parameter in parameters:
        leaf, lower, upper = parameter.node, parameter.prior.lower, parameter.prior.upper
        if lower and upper:
            x = Node("parameter", (), leaf.level, f"logit {leaf.value}")
            value = lower + (upper - lower) * apply("logistic", x)
            new[x] = apply("log", leaf - lower) - apply("log", upper - leaf)
            jacobian = apply("log", upper - lower) - apply("log1p_exp", x) - apply("log1p_exp", -x)
        elif spike := find_spike(parameter.prior):
            x = Node("parameter", (), leaf.level, f"asinh log {leaf.value}")
            value, jacobian = spike.constrain(x)
            new[x] = spike.unconstrain(leaf)
        elif bound := lower or upper:
            x = jacobian = Node("parameter", (), leaf.level, f"log {leaf.value}")
            value = bound + apply("exp", x) if lower else bound - apply("exp", x)
            new[x] = apply("log", leaf - bound if lower else bound - leaf)
        else:
            new[leaf] = leaf
            continue
        old[leaf] = substitute([value], old)[value]
        terms.append(Term(f"Jacobian of {leaf.value}", jacobian))
    return Change(old, new, tuple(terms))


def whiten(leaves: Sequence[Node], centre: np.ndarray, root: np.ndarray, space: Workspace) -> Change:
    """The leaves, end to end, as `centre + root @ z`, where z is about standard normal."""
    level = "population"
    while level in space.sizes:
        level += " "
    space.sizes[level] = len(centre)
    z = Node("parameter", (), level, "z population")
    centre_leaf, root_leaf = (
        space.add("population centre", centre, level),
        space.add("population scale", root, level, "matrix"),
    )
    space.notes |= dict.fromkeys(
        [centre_leaf.value, root_leaf.value], "tuning: about the posterior's mean and Cholesky factor"
    )
    whole = centre_leaf + Node("dot", (root_leaf, z), level)
    starts = np.cumsum([0, *(space.sizes.get(leaf.level or "", 1) for leaf in leaves)]).tolist()
    inverse = space.add("inverse population scale", np.linalg.inv(root), level, "matrix")
    return Change(
        {leaf: Node("slice", (whole,), leaf.level, start) for leaf, start in zip(leaves, starts, strict=False)},
        {z: Node("dot", (inverse, Node("concat", tuple(leaves), level) - centre_leaf), level)},
        (Term("Jacobian of the scaling", space.add("log determinant", np.linalg.slogdet(root)[1])),),
        {whole: "population"},
    )
