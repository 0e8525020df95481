"""From a sampler's points to the draws of the model's named quantities, a few at a time.

It takes two steps, so that the points can be let go before most of the quantities are made.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.model.model import Model, Quantity
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.tuning.coordinates import Coordinates

_AT_ONCE = 1_000_000
_FEW_ENOUGH = 60_000_000
"""A fit of more numbers than this keeps its vectors in single precision, wherever that is as good."""

type Draws = dict[str, np.ndarray]


def sampled_draws(coordinates: Coordinates, points: np.ndarray, rng: np.random.Generator) -> Draws:
    """Of the parameters and the effects, from points of shape (chains, draws, dimension)."""
    model, (chains, count, size) = coordinates.model, points.shape
    sampled = [quantity for quantity in model.quantities if quantity.kind in ("parameter", "effect")]
    return _in_parts(model, sampled, lambda at: coordinates.values(points[:, at].reshape(-1, size)), chains, count, rng)


def all_draws(model: Model, sampled: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
    """Of every quantity, as `read_out` gives them."""

    def values(at: np.ndarray) -> Values:
        return leaves_from(model, {name: x[:, at].astype(float) for name, x in sampled.items()})

    chains, count = next(iter(sampled.values())).shape[:2]
    rest = _in_parts(model, [q for q in model.quantities if q.name not in sampled], values, chains, count, rng)
    return {q.name: sampled[q.name] if q.name in sampled else rest[q.name] for q in model.quantities}


def numbers_a_draw(model: Model) -> int:
    return sum(model.space.sizes[q.node.level] if q.node.level else 1 for q in model.quantities)


def _in_parts(
    model: Model,
    quantities: Sequence[Quantity],
    values: Callable[[np.ndarray], Values],
    chains: int,
    count: int,
    rng: np.random.Generator,
) -> Draws:
    each, draws = chains * numbers_a_draw(model), {}
    for quantity in quantities:
        shape = (model.space.sizes[quantity.node.level],) if quantity.node.level else ()
        draws[quantity.name] = np.empty((chains, count, *shape), "f4" if shape and each * count > _FEW_ENOUGH else "f8")
    for at in np.array_split(np.arange(count), max(1, count // max(8, _AT_ONCE // each))):
        for name, part in read_out(model, quantities, values(at), chains, rng).items():
            if draws[name].dtype == np.float32 and not _bears_rounding(part):
                draws[name] = draws[name].astype(float)
            draws[name][:, at] = part
    return draws


def _bears_rounding(draws: np.ndarray) -> bool:
    """Whether single precision moves no draw by a ten-thousandth of their range."""
    with np.errstate(all="ignore"):
        error = np.abs(draws.astype(np.float32) - draws).max(axis=(0, 1))
        return not (error > 1e-4 * np.ptp(draws, axis=(0, 1))).any()
