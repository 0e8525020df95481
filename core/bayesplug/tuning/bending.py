"""Fitting each group's bends, where its posterior is far from Gaussian.

Stochastic gradient descent makes the group's z standard normal, at many values of the population parameters. It
follows the path derivative of the Kullback-Leibler divergence (Roeder, Wu and Duvenaud, 2017), which has no noise
once the fit is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesplug.backend import Term
from bayesplug.graph.evaluator import Values
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import ZERO, Node, apply
from bayesplug.graph.workspace import Workspace
from bayesplug.tuning.algebra import dot, power, times
from bayesplug.tuning.rewrite import by_group, rewrite_terms, within
from bayesplug.tuning.standardise import Standardised, Summary
from bayesplug.tuning.summaries import Shape

_RATE = 0.06
_WIDTH = 1.35
"""z is drawn wider than standard normal, since it is the tails that hold a sampler up."""
_STEEPEST = 10.0
_PROBES = 96
_STIFFEST = 8.0
_TOLERATED = 0.9
_MOST_SLOWED = 1.8
_MOST_SQUEEZE = 2.5
"""A bend stretches or squeezes by at most the exponential of this."""


class Bender:
    """`surroundings(n)` gives n plausible points of everything in `terms` but the factor's own effects, and
    `surroundings(0)` their centre."""

    def __init__(
        self,
        form: Standardised,
        terms: Sequence[Term],
        shape: Shape,
        space: Workspace,
        surroundings: Callable[[int], Values],
        rng: np.random.Generator,
    ) -> None:
        self._shape, self._surroundings, self._rng, level = shape, surroundings, rng, form.factor.level
        self._standard, self._effects = standard, effects = list(form.change.new), list(form.change.old)
        self._knobs, self._fixed = _Knobs(form, shape, space), form.values(shape.summary, ("tilt", "origin"))
        self._errors = [Node("parameter", (), level, f"error {i}") for i in range(len(standard))]
        entries, inverse = list(self._knobs.places), list(form.change.new.values())
        given = [*entries, *self._fixed, *(x for x in surroundings(0) if x not in {*standard, *effects})]
        own = within(rewrite_terms(terms, [form.change]), level, space)
        outputs = [*gradient([term.value for term in own], standard, space.sizes), *form.change.old.values()]
        self._outwards = space.evaluator(outputs, [*standard, *given])
        self._heights = space.evaluator([by_group(own, level, space)], [*standard, *given])
        self._inverse = space.evaluator(inverse, [*effects, *given])
        pull = gradient([-dot(self._errors, inverse)], entries, space.sizes)
        self._inwards = space.evaluator(pull, [*self._errors, *effects, *given])

    def fit(self, draws: int, steps: int, visited: Values | None = None) -> Summary:
        """`visited` has a sampler's draws of the model's leaves."""
        with np.errstate(all="ignore"):
            settings = self._descend(draws, steps, visited)
            around, z = self._surroundings(4 * draws), self._noise(4 * draws, _WIDTH)
            before, after = (
                np.fmin((self._probe(self._given(x, around), z)[0] ** 2).sum(axis=0), 1e3).mean(axis=0)
                for x in (self._knobs.start, settings)
            )
            settings = np.where(after < 2 * before + 1, settings, self._knobs.start)
            misfit = self._misfit(self._given(settings, self._surroundings(0)))
            # Where the fit is still poor there are usually stiff corners, too rare to be seen here but not by NUTS.
            stiffness = power(misfit / _TOLERATED, 1, least=1, most=_MOST_SLOWED**2)
            if visited is not None:
                stiffness = power(stiffness + self._excess(self._given(settings, {**around, **visited})), 1, 1, 1e4)
        summary = replace(self._shape.summary, **self._knobs.arrays(settings))
        assert summary.scale is not None
        scale = np.linalg.cholesky(summary.scale @ np.linalg.inv(stiffness) @ summary.scale.mT)
        return replace(summary, scale=scale)

    def _descend(self, draws: int, steps: int, visited: Values | None) -> np.ndarray:
        """Adam, with a floor that lets the steps die down as the noise does."""
        settings, (mean, square) = self._knobs.start, np.zeros((2, *self._knobs.start.shape))
        for step in range(1, steps + 1):
            z = self._noise(draws, _WIDTH)
            given = self._given(settings, self._surroundings(z.shape[1]))
            # The same gradient at a sampler's draws descends the divergence the other way round, which covers them.
            if visited is not None and step % 3 == 0:
                chosen = self._rng.integers(len(visited[self._effects[0]]), size=z.shape[1])
                given |= {leaf: values[chosen] for leaf, values in visited.items()}
                z = np.stack(self._inverse(given))
            error, effects = self._probe(given, z)
            error = _finite(error * np.minimum(1, _STEEPEST / np.sqrt((error**2).sum(axis=0))))
            slopes = self._inwards(given | effects | dict(zip(self._errors, error, strict=True)))
            slope = self._knobs.pull_back(settings, [_finite(x).mean(axis=0, keepdims=True) for x in slopes])
            mean, square = 0.8 * mean + 0.2 * slope, 0.97 * square + 0.03 * slope**2
            rate = _RATE * min(1, 2 * (1 - step / steps) + 0.05)
            settings = settings + rate * mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.97**step)) + 0.2)
        return settings

    def _given(self, settings: np.ndarray, around: Values) -> dict[Node, np.ndarray]:
        return {**around, **self._fixed, **self._knobs.entries(settings)}

    def _noise(self, count: int, width: float) -> np.ndarray:
        half = width * self._rng.standard_normal((len(self._standard), count // 2, len(self._shape.mean)))
        return np.concatenate([half, -half], axis=1)

    def _probe(self, given: dict[Node, np.ndarray], z: np.ndarray) -> tuple[np.ndarray, dict[Node, np.ndarray]]:
        """How far the slope of the log density is from a standard normal's, and the effects there."""
        found = self._outwards(given | dict(zip(self._standard, z, strict=True)))
        return np.stack(found[: len(z)]) + z, dict(zip(self._effects, found[len(z) :], strict=True))

    def _misfit(self, given: dict[Node, np.ndarray]) -> np.ndarray:
        """Each group's mean outer product of the errors, over points that are high enough to be visited."""
        z = self._noise(_PROBES, 1.8)
        errors, heights = self._probe(given, z)[0], self._heights(given | dict(zip(self._standard, z, strict=True)))[0]
        return _outer(errors, heights > np.nanmax(heights, axis=0) - 6)

    def _excess(self, given: dict[Node, np.ndarray]) -> np.ndarray:
        """By how much each group is too stiff at a sampler's draws, the steepest of which count the most."""
        z = np.stack(self._inverse(given))
        slopes = self._probe(given, z)[0] - z
        return power(_outer(slopes, (slopes**2).sum(axis=0)) / _STIFFEST, 1, least=1) - np.eye(len(z))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _outer(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each group's weighted mean outer product of vectors of shape (size, draws, groups)."""
    weights = np.where(np.isfinite(vectors).all(axis=0), weights, 0).T
    vectors = _finite(vectors).transpose(2, 0, 1)
    return (vectors * weights[:, None]) @ vectors.mT / (weights.sum(axis=1) + 1e-300)[:, None, None]


class _Knobs:
    """A Summary in terms of free numbers that are all of order 1, in the frame of each group's Gaussian fit."""

    def __init__(self, form: Standardised, shape: Shape, space: Workspace) -> None:
        self._form, self._space, self._starts = form, space, dict[Node, np.ndarray]()
        size, inverse = shape.mean.shape[1], np.linalg.inv(shape.root)
        # u = mean + backward @ x, where x is standard normal under the Gaussian fit.
        forward = [[self._fixed(shape.root[:, i, j]) for j in range(i + 1)] for i in range(size)]
        backward = [[self._fixed(inverse[:, j, i]) if j >= i else ZERO for j in range(size)] for i in range(size)]
        mean, gaussian = [self._fixed(x) for x in shape.mean.T], shape.summary
        start = np.linalg.cholesky(inverse @ gaussian.precision @ inverse.mT + 0.02 * np.eye(size))
        factor = [[self._knob(start[:, i, j]) if j <= i else ZERO for i in range(size)] for j in range(size)]
        rows = [[dot(row, column) for column in factor] for row in forward]
        precision = [[dot(rows[min(i, j)], rows[max(i, j)]) for j in range(size)] for i in range(size)]
        pull = [self._knob(x) for x in times(inverse, gaussian.linear - times(gaussian.precision, shape.mean)).T]
        parts: dict[tuple[str, tuple[int, ...]], Node] = {}
        for i in range(size):
            parts["linear", (i,)] = dot(precision[i], mean) + dot(forward[i], pull)
            for j in range(i + 1):
                parts["precision", (i, j)] = precision[i][j]
                parts["scale", (i, j)] = apply("exp", self._knob(0)) if i == j else self._knob(0)
        for n in range(bends := sum(part == "offset" for part, _ in form.entries.values())):
            across, free = (
                [self._knob(2 * x) for x in shape.walls[:, bends - 1 - n].T],
                [self._knob(0) for _ in range(size)],
            )
            along = apply("expm1", _MOST_SQUEEZE * apply("tanh", self._knob(0))) / 2
            push = [
                x + a * ((along - dot(across, free)) / dot(across, across)) for x, a in zip(free, across, strict=True)
            ]
            for i in range(size):
                parts["across", (n, i)], parts["push", (n, i)] = dot(forward[i], across), dot(backward[i], push)
            parts["offset", (n,)] = self._knob(0) - dot([parts["across", (n, i)] for i in range(size)], mean)
        self.places = {leaf: place for leaf, place in form.entries.items() if place in parts}
        outputs, knobs = [parts[place] for place in self.places.values()], list(self._starts)
        self._slopes = [Node("parameter", (), form.factor.level, f"slope {i}") for i in range(len(outputs))]
        self._forward = space.evaluator(outputs, knobs)
        self._back = space.evaluator(
            gradient([dot(self._slopes, outputs)], knobs, space.sizes), [*knobs, *self._slopes]
        )
        self.start = np.stack(list(self._starts.values()))

    def entries(self, settings: np.ndarray) -> dict[Node, np.ndarray]:
        return dict(zip(self.places, self._forward(self._values(settings)), strict=True))

    def pull_back(self, settings: np.ndarray, slopes: list[np.ndarray]) -> np.ndarray:
        """From derivatives in the Summary's entries to derivatives in the knobs."""
        return np.concatenate(self._back(self._values(settings) | dict(zip(self._slopes, slopes, strict=True))))

    def arrays(self, settings: np.ndarray) -> dict[str, np.ndarray]:
        places, values, arrays = self.places, self.entries(settings), {}
        for part in dict.fromkeys(part for part, _ in places.values()):
            own = {index: values[leaf][0] for leaf, (name, index) in places.items() if name == part}
            arrays[part] = np.zeros((settings.shape[1], *(np.max(list(own), axis=0) + 1)))
            for index, value in own.items():
                np.moveaxis(arrays[part], 0, -1)[index] = value
        return arrays

    def _values(self, settings: np.ndarray) -> dict[Node, np.ndarray]:
        return dict(zip(self._starts, settings[:, None], strict=True))

    def _fixed(self, values: np.ndarray) -> Node:
        return self._space.add("frame", values, self._form.factor.level)

    def _knob(self, start: np.ndarray | float) -> Node:
        level = self._form.factor.level
        knob = Node("parameter", (), level, f"knob {len(self._starts)}")
        self._starts[knob] = np.broadcast_to(start, self._space.sizes[level]).astype(float)
        return knob
