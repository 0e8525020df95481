"""The unconstraining transform for a positive parameter whose prior has a spike at 0, such as gamma(0.01, 0.01).

The logarithm of such a parameter has a plateau that is hundreds of units wide and extends beyond the range of a float.
With log(value) = sinh(w), the plateau is a bump of unit width in w.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesplug.graph.node import Node, apply, constant
from bayesplug.model.model import Prior

SPIKE_WIDTH = 1e-10
MIN_SPIKE_MASS = 1e-3
"""A prior has a spike if at least this probability lies below SPIKE_WIDTH."""
LOG_FLOOR = math.log(1e-30)
"""Values below exp(LOG_FLOOR) are compressed, so that their reciprocal squares and derivatives stay finite."""


@dataclass(frozen=True)
class SpikeTransform:
    """`tail_slope` is the derivative of the prior's log CDF with respect to log(value), at LOG_FLOOR.

    Above the floor the transform is an exact change of variables. Below it, where a likelihood can't tell a value from
    0, a distance d on the log scale is represented as log1p(d), and the prior's probability is preserved.
    """

    tail_slope: float

    def constrain(self, free: Node) -> tuple[Node, Node]:
        """The parameter as a function of the unconstrained `free`, and the term to add to the log density."""
        exact = (apply("exp", free) - apply("exp", -free)) / 2
        compressed = apply("max", exact, LOG_FLOOR) - apply("log1p", apply("max", LOG_FLOOR - exact, 0))
        log_cosh = free + apply("log1p_exp", -2 * free) - math.log(2)
        return apply("exp", compressed), compressed + self.tail_slope * (exact - compressed) + log_cosh

    def unconstrain(self, value: Node) -> Node:
        """The inverse of `constrain`, at the parameter's `value`."""
        compressed = apply("log", value)
        exact = apply("max", compressed, LOG_FLOOR) - apply("expm1", apply("max", LOG_FLOOR - compressed, 0))
        return -apply("log", apply("sqrt", apply("square", exact) + 1) - exact)

    def compute_log_weight(self, values: np.ndarray) -> np.ndarray:
        """The log of the sampled density over the stated one at the parameter's `values`: 0 above the floor."""
        depth = np.maximum(LOG_FLOOR - np.log(values), 0)
        return depth + self.tail_slope * (depth - np.expm1(depth))


def find_spike(prior: Prior) -> SpikeTransform | None:
    """The transform for `prior`, if its support is all positive numbers, its arguments are fixed and it has a spike."""
    density = prior.density
    if density is None or prior.lower is None or prior.upper is not None or not density.family.has_tails:
        return None
    space = density.space
    if any(node.varies for node in [prior.lower, *density.args.values()]) or space.value(prior.lower)[0] != 0:
        return None

    def compute_log_cdf(log_value: float) -> float:
        value = constant(math.exp(log_value))
        return float(space.value(density.log_cdf(prior.link.inverse(space, value) if prior.link else value))[0])

    log_mass = compute_log_cdf(math.log(SPIKE_WIDTH))
    # A distribution that is truncated at 0, such as a half-normal, has the same CDF at every tiny value.
    truncated_mass = math.exp(compute_log_cdf(-math.inf))
    if not math.exp(log_mass) - (0 if math.isnan(truncated_mass) else truncated_mass) >= MIN_SPIKE_MASS:
        return None
    tail_slope = compute_log_cdf(LOG_FLOOR + 0.5) - compute_log_cdf(LOG_FLOOR - 0.5)
    return SpikeTransform(tail_slope) if tail_slope > 0 else None
