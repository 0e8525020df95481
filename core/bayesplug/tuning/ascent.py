"""Steps for the population parameters, up their marginal posterior, from draws of the standardised effects.

The effects are nearly independent of the population parameters, so holding them fixed costs little, and a few
rounds do what takes ordinary EM hundreds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesplug.backend import Term
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.tuning.coordinates import split
from bayesplug.tuning.newton import Peaks, Problems, maximise
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rewrite import by_group, within

_MOST_MISSING = 0.85
_LENGTHS = (1, 2, 4, 0.4, 0.1)


@dataclass(frozen=True)
class Step:
    """Where a step ends, a square root of the covariance there, and the squared distance, in sds, that it aimed for.
    That is infinite for a Newton step that had to be held back, since its length then says little."""

    point: np.ndarray
    root: np.ndarray
    distance: float


class Ascent:
    """`terms` are functions of the unconstrained population `leaves` and of what is `given`. `level` is the finest
    factor's. In each method `values` has one point of what is given, and `standard` several copies of the effects."""

    def __init__(
        self,
        terms: Sequence[Term],
        leaves: list[Node],
        given: list[Node],
        level: str,
        roles: np.ndarray,
        space: Workspace,
    ) -> None:
        self._leaves, self._sizes, self._roles = leaves, space.sizes, roles
        own = within(terms, level, space)
        self._by_group = space.evaluator([by_group(own, level, space)], [*leaves, *given])
        self._whole = Objective(terms, leaves, space.data, space.sizes, given)
        self._rest = Objective([term for term in terms if term not in own], leaves, space.data, space.sizes, given)

    def heights(self, point: np.ndarray, values: Values) -> np.ndarray:
        """Each group's share of the log density: (copies, groups)."""
        return self._by_group({**values, **split(point[None], self._leaves, self._sizes)})[0]

    def by_newton(self, point: np.ndarray, root: np.ndarray, values: Values, standard: Values, fall: float) -> Step:
        """A Newton step on the density averaged over the copies, lengthened for the information that they hide.

        By Louis's identity the marginal precision lacks the variance of the score, which is a sum over groups.
        """
        peak = averaged_step(self._whole, values, standard, point, root)
        root, given = peak.roots[0], {**values, **standard}
        step, scores = np.linalg.solve(root, peak.points[0] - point), self._scores(point, root, given)
        copies, offsets = scores.shape[1], (scores - scores.mean(axis=1, keepdims=True)).reshape(len(root), -1)
        missing, axes = np.linalg.eigh(offsets @ offsets.T / (copies - 1))
        widening = axes / np.sqrt(1 - np.clip(missing, 0, _MOST_MISSING)) @ axes.T
        # Far from the mode the quadratic picture is poor, so the step is lengthened only so much.
        extra = widening @ widening @ step - step
        step = step + extra / max(1, np.linalg.norm(extra) / (3 + np.linalg.norm(step)))
        move = self._restrained(root @ step, root @ widening, fall)
        share = next(
            (x for x in (1, 0.5, 0.1) if np.isfinite(self._whole.value((point + x * move)[None], given)).all()), 0
        )
        distance = (np.linalg.solve(widening, step) ** 2).sum() if np.array_equal(move, root @ step) else np.inf
        # A step that the line search cut short says nothing of how far there is to go.
        pull = self._whole.value_and_gradient(point[None], given)[1].mean(axis=0) @ root
        return Step(point + share * move, root @ widening, float(np.fmax(distance, pull @ pull)))

    def by_scores(self, point: np.ndarray, root: np.ndarray, values: Values, standard: Values, fall: float) -> Step:
        """With one factor of many groups, the spread of their scores is the curvature (Berndt, Hall, Hall and
        Hausman, 1974), and reweighting the copies gives the marginal density. Neither minds a stiff group.

        If all the groups pull alike, that curvature is far too small. Then no step gains, and the distance is 0.
        """
        given = {**values, **standard}
        scores = self._scores(point, root, given).mean(axis=1)
        slopes = self._rest.value_and_gradient(point + 1e-3 * np.vstack([0 * point, root.T]), values)[1] @ root
        bends, axes = np.linalg.eigh((slopes[0] - slopes[1:] + (slopes[0] - slopes[1:]).T) / 2e-3)
        offsets = scores - scores.mean(axis=1, keepdims=True)
        sizes, axes = np.linalg.eigh(offsets @ offsets.T + (axes * np.abs(bends)) @ axes.T)
        change = axes / np.sqrt(np.maximum(sizes, 0.01))
        step, root = change.T @ (scores.sum(axis=1) + slopes[0]), root @ change
        moves = [0 * point, *(self._restrained(length * root @ step, root, fall) for length in _LENGTHS)]
        with np.errstate(all="ignore"):
            here, *trials = (self.heights(point + move, given) for move in moves)
            gains = [special.logsumexp(np.nan_to_num(x - here, nan=-np.inf), axis=0).sum() for x in (here, *trials)]
            totals = np.nan_to_num(gains + self._rest.value(point + np.array(moves), values), nan=-np.inf)
        return Step(point + moves[totals.argmax()], root, float(step @ step) if totals.argmax() else 0.0)

    def _scores(self, point: np.ndarray, root: np.ndarray, given: Values) -> np.ndarray:
        """The slope of each group's height along each axis of `root`: (axes, copies, groups)."""
        with np.errstate(all="ignore"):
            heights = np.stack([self.heights(x, given) for x in point + 1e-3 * np.vstack([0 * point, root.T])])
            return np.nan_to_num((heights[1:] - heights[0]) / 1e-3, posinf=0, neginf=0).clip(-1e3, 1e3)

    def _restrained(self, move: np.ndarray, root: np.ndarray, fall: float) -> np.ndarray:
        """The best step in which no log sd falls by more than `fall`, or rises by much, and no correlation leaps."""

        def limited(x: np.ndarray) -> np.ndarray:
            return np.select(
                [self._roles == "sd", self._roles == "correlation"], [x.clip(-fall, 0.5), x.clip(-1, 1)], x
            )

        held, covariance = limited(move) != move, root @ root.T
        excess = np.linalg.lstsq(covariance[np.ix_(held, held)], (limited(move) - move)[held])[0]
        return limited(move + covariance[:, held] @ excess)


def averaged_step(objective: Objective, values: Values, standard: Values, point: np.ndarray, root: np.ndarray) -> Peaks:
    """A Newton step on the log density averaged over copies of the standardised effects."""
    copies = max(map(len, standard.values()))

    def repeated(points: np.ndarray) -> tuple[np.ndarray, Values]:
        tiled = {leaf: np.tile(x, (len(points), 1)) for leaf, x in standard.items()}
        return np.repeat(points[:, 0], copies, axis=0), {**values, **tiled}

    def value(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        return objective.value(*repeated(points)).reshape(-1, 1, copies).mean(axis=2)

    def value_and_gradient(points: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heights, slopes = objective.value_and_gradient(*repeated(points))
        return heights.reshape(-1, 1, copies).mean(axis=2), slopes.reshape(len(points), 1, copies, -1).mean(axis=2)

    return maximise(Problems(value, value_and_gradient), point[None], root[None], 1, 0.02)
