"""Grid scans along one coordinate at a time, for modes that few random starts reach, such as those of a period."""

from itertools import combinations

import numpy as np

from bayesplug.tuning.newton import Peaks
from bayesplug.tuning.population_density import PopulationDensity

MAX_LOG_DENSITY_GAP = 10.0
"""A mode that is further below the highest than this is taken to have no mass when deciding whether to search on."""
_COARSE_GRID_SIZE = 48
_GRID_SIZES = (128, 512, 2048, 8192)
_MIN_POINTS_PER_PEAK = 10
_MAX_GRID_COST = 60_000_000
"""Grid points times rows: a few seconds."""
_PEAK_BATCH_SIZE = 6
_MAX_PEAKS = 36
_MAX_ROUNDS = 4


def scan_for_modes(
    density: PopulationDensity, coarse_density: PopulationDensity, modes: Peaks, candidates: np.ndarray, cost: int
) -> Peaks:
    """`modes` of `density`, with those that scans through the highest of them lead to.

    Each coordinate is scanned over the range of `candidates` on `coarse_density`, a cheap estimate of `density`. Only
    one with a second local maximum there gets a fine grid. `cost` is the work in one evaluation of `density`.
    """
    for _ in range(_MAX_ROUNDS):
        best = modes.points[0]
        previous_value = modes.values[0]
        ranges = np.column_stack([candidates.min(axis=0), candidates.max(axis=0)])
        multimodal = [
            axis
            for axis in range(len(best))
            if len(_scan_axis(coarse_density, best, axis, ranges[axis], _COARSE_GRID_SIZE)) > 1
        ]
        for axis in multimodal:
            modes = _maximise_along(density, modes, axis, ranges[axis], cost)
        if len(multimodal) > 1:
            exchanged = density.maximise_from(_exchange_pairs(modes.points[0], multimodal), modes.roots[0])
            modes, _ = density.merge_peaks(modes, exchanged)
        if modes.values[0] < previous_value + 1:
            break
    return modes


def _maximise_along(density: PopulationDensity, modes: Peaks, axis: int, limits: np.ndarray, cost: int) -> Peaks:
    """Refine the grid until it resolves the peaks, then maximise from the highest for as long as they have mass."""
    for grid_size in _GRID_SIZES:
        starts = _scan_axis(density, modes.points[0], axis, limits, grid_size)
        if len(starts) * _MIN_POINTS_PER_PEAK <= grid_size or 4 * grid_size * cost > _MAX_GRID_COST:
            break
    root = modes.roots[0]
    for first in range(0, min(len(starts), _MAX_PEAKS), _PEAK_BATCH_SIZE):
        peaks = density.maximise_from(starts[first : first + _PEAK_BATCH_SIZE], root)
        modes, _ = density.merge_peaks(modes, peaks)
        if (peaks.values > modes.values[0] - MAX_LOG_DENSITY_GAP).sum() <= (first == 0):
            break
    return modes


def _scan_axis(density: PopulationDensity, point: np.ndarray, axis: int, limits: np.ndarray, size: int) -> np.ndarray:
    """The local maxima on a grid of `size` points between `limits` that also includes `point`, the highest first."""
    points = np.tile(point, (size + 1, 1))
    points[:, axis] = np.sort(np.append(np.linspace(limits[0], limits[1], size), point[axis]))
    values = density.evaluate(points)
    padded = np.pad(values, 1, constant_values=-np.inf)
    # Rounding errors on a plateau are not peaks.
    tolerance = 1e-9 * np.abs(np.nan_to_num(values))
    indices = np.flatnonzero((values > padded[:-2] + tolerance) & (values + tolerance >= padded[2:]))
    return points[indices[np.argsort(-values[indices])]]


def _exchange_pairs(point: np.ndarray, axes: list[int]) -> np.ndarray:
    """`point` with each pair of `axes` exchanged, which finds the relabellings of a sum of similar components."""
    points = []
    for first, second in list(combinations(axes, 2))[:_MAX_PEAKS]:
        exchanged = point.copy()
        exchanged[[first, second]] = point[[second, first]]
        points.append(exchanged)
    return np.array(points)
