"""A proposal for each group's effects: an equal mixture of Student t distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesplug.tuning.algebra import power, times

_TAIL = 5

type Component = tuple[np.ndarray, np.ndarray]
"""Each group's location and square root of its scale matrix."""


def component_of(points: np.ndarray) -> Component:
    """With the mean and covariance of (draws, groups, size)."""
    offsets = (points - points.mean(axis=0)).transpose(1, 2, 0)
    covariance = offsets @ offsets.mT / len(points)
    ridge = 1e-9 * covariance.trace(axis1=1, axis2=2) + 1e-30
    return points.mean(axis=0), power(covariance + ridge[:, None, None] * np.eye(points.shape[2]), 0.5)


@dataclass(frozen=True)
class Mixture:
    components: Sequence[Component]

    def balanced(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """About `count` draws, equally many from each component and in mirrored pairs, for estimates of low noise."""
        each = max(count // (2 * len(self.components)), 1)
        moves = [(mean, times(root, self._noise(each, rng))) for mean, root in self.components]
        return np.concatenate([mean + sign * move for mean, move in moves for sign in (1, -1)])

    def independent(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen, noise = rng.integers(len(self.components), size=count), self._noise(count, rng)
        for number, (mean, root) in enumerate(self.components):
            noise[chosen == number] = mean + times(root, noise[chosen == number])
        return noise

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, across = points.shape[2], points.transpose(1, 2, 0).copy()
        density = np.zeros(across.shape[::2])
        for mean, inverse, determinant in self._inverses:
            standard = inverse @ (across - mean[..., None])
            base = 1 / (1 + np.einsum("gik,gik->gk", standard, standard) / _TAIL)
            # Several times faster than a fractional power.
            density += math.prod([base] * ((_TAIL + size) // 2), start=determinant * base ** ((_TAIL + size) % 2 / 2))
        constant = special.gammaln((_TAIL + size) / 2) - special.gammaln(_TAIL / 2) - size / 2 * np.log(_TAIL * np.pi)
        return np.log(density.T / len(self.components)) + constant

    @cached_property
    def _inverses(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return [(mean, np.linalg.inv(root), 1 / np.abs(np.linalg.det(root))[:, None]) for mean, root in self.components]

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        groups, size = self.components[0][0].shape
        return rng.standard_normal((count, groups, size)) / np.sqrt(rng.chisquare(_TAIL, (count, groups, 1)) / _TAIL)
