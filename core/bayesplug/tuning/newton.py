"""Newton's method for many independent problems at once: the starts of a search, or the groups of a factor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_DIFFERENCE = 1e-4
_STEPS = np.array([1, 4, 0.4, 0.1, 0.01])
_FLATTEST = 1e-3


@dataclass(frozen=True)
class Problems:
    """Both functions take points of shape (batch, problems, dimension), and the numbers of those problems."""

    value: Callable[[np.ndarray, np.ndarray], np.ndarray]
    value_and_gradient: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Peaks:
    """For each problem, the best point found, its value, and a square root of the inverse curvature there."""

    points: np.ndarray
    values: np.ndarray
    roots: np.ndarray


def maximise(problems: Problems, points: np.ndarray, roots: np.ndarray, iterations: int, tolerance: float) -> Peaks:
    """Climb until a step promises less than `tolerance`. `roots` is a first guess at the scales.

    The curvature is taken by differences along the axes of the last one. That corrects any scaling within a few
    steps, and lets a flat direction grow only so fast, like a trust region.
    """
    points, roots, active = points.copy(), roots.copy(), np.arange(len(points))
    values, reach = np.full(len(points), -np.inf), np.ones(len(points))
    with np.errstate(all="ignore"):
        for _ in range(iterations):
            here = points[active]
            values[active], slope, roots[active], settled = _measure(problems, here, roots[active], active)
            pull = np.einsum("pij,pi->pj", roots[active], slope)
            going = np.isfinite(values[active]) & ~(settled & ((pull**2).sum(axis=1) < 2 * tolerance))
            active, here, pull = active[going], here[going], pull[going]
            if not len(active):
                break
            step = np.einsum("pij,pj->pi", roots[active], pull) * reach[active, None]
            trials = here + _STEPS[:, None, None] * step
            heights = np.nan_to_num(problems.value(trials, active), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            best, each = heights.argmax(axis=0), np.arange(len(active))
            better = heights[best, each] > values[active]
            points[active[better]], values[active[better]] = trials[best, each][better], heights[best, each][better]
            reach[active] = np.where(better, np.minimum(1, reach[active] * 30), reach[active] * 1e-3)
            if not len(active := active[reach[active] > 1e-8]):
                break
    return Peaks(points, values, roots)


def _measure(problems: Problems, points: np.ndarray, roots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, the gradient, a new root, and whether the old root was near enough for the new to be trusted."""
    beside = points + _DIFFERENCE * roots.transpose(2, 0, 1)
    values, slopes = problems.value_and_gradient(np.concatenate([points[None], beside]), active)
    curvature = np.einsum("pik,jpi->pkj", roots, slopes[0] - slopes[1:]) / _DIFFERENCE
    usable = np.isfinite(curvature).all(axis=(1, 2))
    curvature[~usable] = 1e4 * np.eye(points.shape[1])
    sizes, axes = np.linalg.eigh((curvature + curvature.transpose(0, 2, 1)) / 2)
    sizes = np.abs(sizes)
    new = roots @ axes / np.sqrt(np.clip(sizes, _FLATTEST, 1e16))[:, None, :]
    settled = (sizes.min(axis=1) > _FLATTEST) & (sizes.max(axis=1) < 1e3)
    value = np.where(np.isfinite(values[0]) & np.isfinite(slopes[0]).all(axis=1), values[0], -np.inf)
    return value, slopes[0], new, settled
