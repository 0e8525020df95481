"""Between values of a model's leaves and values of its named quantities."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node, leaves
from bayesplug.model.correlations import compute_partial_correlations
from bayesplug.model.distribution import Distribution
from bayesplug.model.effect_basis import change_basis
from bayesplug.model.model import Model, Quantity
from bayesplug.spec.family import SUPPORTS


def evaluate(model: Model, nodes: Sequence[Node], values: Values, rng: np.random.Generator) -> list[np.ndarray]:
    """Nodes at each point of the model's leaves, with random values for any `draw(...)` in them."""
    values, points = dict(values), max(map(len, values.values()))
    needed = set(leaves(nodes, "parameter"))
    for random in reversed(model.scope.random):
        if random.node in needed:
            needed |= set(leaves([*random.density.args.values(), *random.bounds.values()], "parameter"))
    for random in model.scope.random:
        if random.node in needed:
            given = {**random.density.args, **{f"{end} bound": node for end, node in random.bounds.items()}}
            args = dict(zip(given, model.space.evaluator(list(given.values()), list(values))(values), strict=True))
            bounds = {end: args.pop(f"{end} bound") for end in random.bounds}
            if "lower" in bounds and random.density.family.values.discrete:
                bounds["lower"] = np.ceil(bounds["lower"]) - 1
            shape = points, model.space.sizes[random.node.level] if random.node.level else 1
            drawn = Distribution(random.density.family, args).draw(rng, shape, **bounds)
            # As log(-1) has no value, nor has a draw with a negative scale.
            for name, support in random.density.family.parameters.items():
                if name in args:
                    inside = (args[name] >= SUPPORTS[support].lower) & (args[name] <= SUPPORTS[support].upper)
                    drawn = np.where(inside, drawn, np.nan)
            values[random.node] = drawn
    computed = [node for node in nodes if node not in values]
    found = values | dict(zip(computed, model.space.evaluator(computed, list(values))(values), strict=True))
    return [found[node] for node in nodes]


def read_out(
    model: Model, quantities: Sequence[Quantity], values: Values, chains: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """By name, arrays of shape (chains, draws) or, for a vector, (chains, draws, labels)."""
    arrays = evaluate(model, [quantity.node for quantity in quantities], values, rng)
    return {
        quantity.name: array.reshape(chains, -1, *([array.shape[1]] if quantity.node.level else []))
        for quantity, array in zip(quantities, arrays, strict=True)
    }


def leaves_from(model: Model, draws: Mapping[str, np.ndarray]) -> dict[Node, np.ndarray]:
    """The inverse of `read_out`, with the chains end to end. It needs the parameters and the effects."""
    values = {e.node: draws[e.name].reshape(-1, draws[e.name].shape[-1]) for e in model.effects}
    for parameter in model.sampled:
        if parameter.role != "correlation":
            values[parameter.node] = np.column_stack([draws[name].ravel() for name in parameter.names])
    for block in (block for factor in model.factors for block in factor.correlations):
        if all(node.varies for node in block.partials.values()):
            matrices = np.tile(np.eye(block.size), (draws[block.names[1, 0]].size, 1, 1))
            for (i, j), name in block.names.items():
                matrices[:, i, j] = matrices[:, j, i] = draws[name].ravel()
            partials = compute_partial_correlations(np.linalg.cholesky(matrices))
            values |= {node: partials[:, i, j, None] for (i, j), node in block.partials.items()}
    return change_basis(model, values, to_reported=False)
