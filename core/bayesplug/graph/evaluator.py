"""The NumPy evaluator: the values of nodes, at many points at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayesplug.graph.functions import DERIVATIVES_ONLY, FUNCTIONS
from bayesplug.graph.node import Node, ordered

_COMPUTE = {name: function.compute for name, function in (FUNCTIONS | DERIVATIVES_ONLY).items()}
# Entries of an intermediate array. Small enough to stay in the processor's cache, large enough to amortise Python.
_CHUNK = 32_000

type Values = Mapping[Node, np.ndarray]
"""For each node an array of shape (points, size), where a scalar has size 1. One point stands for all."""


class Evaluator:
    """Computes `outputs` from values for `inputs`, which may be any nodes that cut the outputs off from the
    parameters. What depends on the data alone is computed once, here."""

    def __init__(
        self, outputs: Sequence[Node], inputs: Sequence[Node], data: Mapping[str, np.ndarray], sizes: Mapping[str, int]
    ) -> None:
        self.outputs, self._data, self._sizes = list(outputs), data, sizes
        given = set(inputs)
        nodes = ordered(outputs, given.__contains__)
        self.inputs = [node for node in nodes if node in given]
        self._known: dict[Node, Any] = {}
        self._steps = self._settle([node for node in nodes if node not in given], self._known)
        last_use = {arg: node for node in self._steps for arg in node.args}
        self._spent: dict[Node, list[Node]] = {node: [] for node in self._steps}
        for arg in last_use.keys() - set(outputs):
            self._spent[last_use[arg]].append(arg)
        self._points_at_once = max(1, _CHUNK // max(map(self._size, [*self._steps, *outputs]), default=1))

    def __call__(self, values: Values) -> list[np.ndarray]:
        """An array of shape (points, size) for each output."""
        points = self._count(values)
        results = [np.empty((points, self._size(node))) for node in self.outputs]
        for where, chunk in self.chunks(values):
            for result, part in zip(results, chunk, strict=True):
                result[where] = part
        return results

    def chunks(self, values: Values) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """The outputs for a few points at a time, so that nothing of size points x rows need be held."""
        points, steps = self._count(values), self._steps
        shared = self._known | {node: values[node] for node in self.inputs if len(values[node]) == 1}
        if points > self._points_at_once:
            steps = self._settle(steps, shared)
        for start in range(0, points, self._points_at_once):
            where = slice(start, min(start + self._points_at_once, points))
            found = shared | {
                node: np.asarray(values[node][where], float) for node in self.inputs if node not in shared
            }
            with np.errstate(all="ignore"):
                for node in steps:
                    found[node] = self._compute(node, [found[arg] for arg in node.args])
                    for arg in self._spent[node]:
                        del found[arg]
            yield where, [np.broadcast_to(found[n], (where.stop - start, self._size(n))) for n in self.outputs]

    def _settle(self, nodes: Sequence[Node], known: dict[Node, Any]) -> list[Node]:
        """Add to what is known whatever follows from it, and give the other nodes."""
        rest = []
        with np.errstate(all="ignore"):
            for node in nodes:
                if all(arg in known for arg in node.args):
                    known[node] = self._compute(node, [known[arg] for arg in node.args])
                else:
                    rest.append(node)
        return rest

    def _count(self, values: Values) -> int:
        return max((len(value) for value in values.values()), default=1)

    def _size(self, node: Node) -> int:
        return 1 if node.level is None else self._sizes[node.level]

    def _compute(self, node: Node, args: list[Any]) -> Any:
        if node.op in _COMPUTE:
            return _COMPUTE[node.op](*args)
        match node.op:
            case "constant":
                return np.full((1, 1), node.value)
            case "data":
                return np.reshape(self._data[node.value], (1, -1))
            case "index" | "matrix":
                return self._data[node.value]
            case "take":
                return np.take(args[0], args[1], axis=1, mode="clip")
            case "scatter":
                return sum_by(args[0], args[1], self._size(node))
            case "dot":
                return args[1] @ args[0].T
            case "dot_transposed":
                return args[1] @ args[0]
            case "sum":
                return args[0].sum(axis=1, keepdims=True)
            case "largest":
                return args[0].max(axis=1, keepdims=True)
            case "fill":
                return np.broadcast_to(args[0], (len(args[0]), self._size(node)))
            case "slice":
                return args[0][:, node.value : node.value + self._size(node)]
            case "pad":
                padded = np.zeros((len(args[0]), self._size(node)))
                padded[:, node.value : node.value + args[0].shape[1]] = args[0]
                return padded
            case "concat":
                points = max(map(len, args))
                return np.concatenate([np.broadcast_to(arg, (points, arg.shape[1])) for arg in args], axis=1)
        raise KeyError(f"the evaluator was given no value for {node!r}")


def sum_by(x: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    """For each point, the sum of the entries that have each index."""
    flat = (index + size * np.arange(len(x))[:, None]).ravel()
    return np.bincount(flat, x.ravel(), len(x) * size).reshape(len(x), size)
