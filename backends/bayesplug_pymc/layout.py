"""The data as one buffer, which is how nutpie hands them to the compiled function."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from bayesplug.backend import BackendError, Node


class Layout:
    """The shape of each data leaf, and where it starts in the buffer read as float64 or, for an index, as int32.

    The first float is left for the compiled function's own use.
    """

    def __init__(self, leaves: Iterable[Node], data: Mapping[str, np.ndarray]) -> None:
        self.shapes: dict[Node, tuple[int, ...]] = {}
        self.starts: dict[Node, int] = {}
        self.size = 1
        for node in leaves:
            per_float = 2 if node.op == "index" else 1
            self.shapes[node] = np.shape(data[node.value]) if node.level else ()
            self.starts[node] = self.size * per_float
            self.size += math.ceil(math.prod(self.shapes[node]) / per_float)

    def pack(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        buffer = np.zeros(self.size)
        for node, shape in self.shapes.items():
            values, start = np.ravel(data[node.value]), self.starts[node]
            if values.size != math.prod(shape):
                raise BackendError(
                    f"{node.value} has {values.size} entries, but was compiled with shape {shape}. Compile again."
                )
            (buffer.view(np.int32) if node.op == "index" else buffer)[start : start + values.size] = values
        return buffer
