"""Values of the parameters at given quantiles of their priors."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.model.distribution import Distribution
from bayesplug.model.model import JointNormal, Model, Parameter


def population_at(model: Model, shares: Callable[[Parameter], np.ndarray]) -> dict[Node, np.ndarray]:
    """Each population parameter at `shares(parameter)`, of shape (points, size), of its prior given those before it.

    Uniform shares give draws from the prior. A flat prior has no quantiles: a few units beside its bound stand in.
    """
    return _compute_quantiles(model.sampled, model.space, shares)


def compute_prior_medians(parameters: Sequence[Parameter], space: Workspace) -> dict[Node, np.ndarray]:
    """One point, with each of `parameters` that is sampled at its prior's median given those before it."""
    sampled = [parameter for parameter in parameters if parameter.node.varies]
    return _compute_quantiles(sampled, space, lambda parameter: np.full((1, len(parameter.names)), 0.5))


def _compute_quantiles(
    parameters: Sequence[Parameter], space: Workspace, shares: Callable[[Parameter], np.ndarray]
) -> dict[Node, np.ndarray]:
    values: dict[Node, np.ndarray] = {}

    def at_values(node: Node) -> np.ndarray:
        return space.evaluator([node], list(values))(values)[0]

    for parameter in parameters:
        prior = parameter.prior
        if prior.joint:
            if parameter.node not in values:
                members = [member for member in parameters if member.prior.joint is prior.joint]
                values |= _transform_jointly(prior.joint, members, [shares(member) for member in members])
            continue
        share = shares(parameter)
        ends = {"lower": prior.lower, "upper": prior.upper}
        bounds = {
            end: at_values(prior.link.inverse(space, node) if prior.link else node)
            for end, node in ends.items()
            if node
        }
        if prior.link:
            link_ends = {"lower": prior.link.lower, "upper": prior.link.upper}
            bounds = {end: np.array(value) for end, value in link_ends.items() if np.isfinite(value)} | bounds
        if prior.density is None:
            drawn = _flat(share, **bounds)
        else:
            args = {name: at_values(node) for name, node in prior.density.args.items()}
            drawn = Distribution(prior.density.family, args).quantile(share, **bounds)
        values[parameter.node] = prior.link.of_numbers(drawn) if prior.link else drawn
    return values


def _transform_jointly(
    joint: JointNormal, members: Sequence[Parameter], shares: Sequence[np.ndarray]
) -> dict[Node, np.ndarray]:
    standard = special.ndtri(np.hstack(shares))
    points = joint.mean + standard @ joint.root[:, : standard.shape[1]].T
    ends = np.cumsum([len(member.names) for member in members])
    return {member.node: part for member, part in zip(members, np.split(points, ends, axis=1), strict=False)}


def _flat(share: np.ndarray, lower: np.ndarray | None = None, upper: np.ndarray | None = None) -> np.ndarray:
    odds = share / (1 - share)
    if lower is None:
        return np.log(odds) if upper is None else upper - 1 / odds
    return lower + (odds if upper is None else share * (upper - lower))


def effects_given(model: Model, population: dict[Node, np.ndarray], rng: np.random.Generator) -> dict[Node, np.ndarray]:
    """A draw of every group's effects for each point of the population parameters."""
    effects = {}
    for factor in model.factors:
        rows = [model.space.evaluator(row, list(population))(population) for row in factor.cholesky]
        points = max(map(len, population.values()), default=1)
        noise = rng.standard_normal((len(rows), points, model.space.sizes[factor.level]))
        for effect, row in zip(factor.effects, rows, strict=True):
            effects[effect.node] = np.sum([entry * z for entry, z in zip(row, noise, strict=False)], axis=0)
    return effects
