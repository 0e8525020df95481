"""A sum of terms as a function of flat vectors, with its gradient, on the evaluator."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from bayesplug.backend import Target, Term
from bayesplug.graph.evaluator import Evaluator, Values
from bayesplug.graph.gradient import gradient
from bayesplug.graph.node import ZERO, Node, total
from bayesplug.tuning.coordinates import split


class Objective:
    """A function of `leaves`, laid end to end. Values for the nodes in `given` come with each call."""

    def __init__(
        self,
        terms: Sequence[Term],
        leaves: Sequence[Node],
        data: Mapping[str, np.ndarray],
        sizes: Mapping[str, int],
        given: Sequence[Node] = (),
    ) -> None:
        self._nodes, self._leaves, self._data, self._sizes = [term.value for term in terms], leaves, data, sizes
        self._inputs, self._total = [*leaves, *given], sum(map(total, self._nodes), ZERO)

    @classmethod
    def of(cls, target: Target) -> "Objective":
        """The reference for every backend: a target's log density, from core's own expressions."""
        return cls(target.terms, target.parameters, target.data, target.sizes)

    def value(self, points: np.ndarray, given: Values | None = None) -> np.ndarray:
        return self._value(self._values(points, given))[0][:, 0]

    def value_and_gradient(self, points: np.ndarray, given: Values | None = None) -> tuple[np.ndarray, np.ndarray]:
        value, *parts = self._gradient(self._values(points, given))
        return value[:, 0], np.hstack([value[:, :0], *parts])

    def _values(self, points: np.ndarray, given: Values | None) -> Values:
        return {**(given or {}), **split(points, self._leaves, self._sizes)}

    @cached_property
    def _value(self) -> Evaluator:
        return Evaluator([self._total], self._inputs, self._data, self._sizes)

    @cached_property
    def _gradient(self) -> Evaluator:
        outputs = [self._total, *gradient(self._nodes, self._leaves, self._sizes)]
        return Evaluator(outputs, self._inputs, self._data, self._sizes)
