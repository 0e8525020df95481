"""Better coordinates, from the draws of a run that wasn't good enough."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesplug.graph.evaluator import Values
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.hierarchy import Hierarchy
from bayesplug.tuning.rewrite import unconstrain


def retune(coordinates: Coordinates, points: np.ndarray, rng: np.random.Generator) -> tuple[Coordinates, list[Values]]:
    """Scale the population parameters by their covariance within the chains, and fit any fence and bends again,
    around where the draws lie. `points` is (chains, draws, dimension). The form of the target is unchanged.

    With bends it also gives regions where the groups' effects may lie, by a fresh search.
    """
    model, geometry = coordinates.model, coordinates.geometry
    if geometry is None or not (size := len(geometry.centre)):
        return coordinates, []
    thinned = points[:, :: max(1, points[..., 0].size // 600)]
    bends = geometry.summaries[-1].bends if geometry.summaries else 0
    visited = coordinates.values(thinned.reshape(-1, thinned.shape[2])) if bends or geometry.fence else {}
    if geometry.fence:
        geometry = replace(geometry, fence=geometry.fence.fitted_to(visited, model.space))
        points = Coordinates(model, geometry).points(visited).reshape(thinned.shape)
    points = points[..., :size]
    offsets = (points - points.mean(axis=1, keepdims=True)).reshape(-1, size)
    covariance = offsets.T @ offsets / len(offsets)
    # Shrunk towards its diagonal, the more so the fewer draws there are for its size.
    covariance += np.diag(np.diag(covariance) * size / len(offsets) + 1e-3)
    centre = geometry.centre + geometry.root @ points.mean(axis=(0, 1))
    geometry = replace(geometry, centre=centre, root=geometry.root @ np.linalg.cholesky(covariance))
    regions: list[Values] = []
    if bends:
        count = sum(len(parameter.names) for parameter in model.sampled)
        root = np.linalg.cholesky(geometry.root[:count] @ geometry.root[:count].T)
        hierarchy = Hierarchy(model, unconstrain(model.sampled), centre[:count], root, rng)
        # If the search breaks down, the bends that there are will do.
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            refitted, regions = hierarchy.bend_to(visited, bends)
            geometry = replace(geometry, summaries=(*geometry.summaries[:-1], refitted))
    return Coordinates(model, geometry), regions
