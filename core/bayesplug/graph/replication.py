"""Copies of a graph that are evaluated side by side, each with its own values of some leaves."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesplug.errors import SpecError
from bayesplug.graph.node import STRUCTURAL, Node, apply, ordered
from bayesplug.graph.workspace import Workspace

_MAX_EXPONENT = 100.0
_MIN_LOG_ARGUMENT = 1e-100


class Replication:
    """`copy_count` copies of each level of `space`. Member m of copy c is at index c * size + m of the new level.

    The new levels are linked to no other, so a node must be summed back to an original level before it is a term.
    """

    def __init__(self, space: Workspace, copy_count: int) -> None:
        self._space = space
        self._copy_count = copy_count
        self._indices: dict[Node | str, Node] = {}
        self.largest_size = 0

    def get_level(self, level: str) -> str:
        """Return the level that holds the copies of `level`."""
        name = f"{level} by {self._copy_count} nodes"
        self._space.sizes[name] = self._space.sizes[level] * self._copy_count
        self.largest_size = max(self.largest_size, self._space.sizes[name])
        return name

    def add_copy_values(self, name: str, values: np.ndarray, level: str) -> Node:
        """Return a data leaf on the copies of `level` in which every member of copy c has `values[c]`."""
        return self._space.add(name, np.repeat(values, self._space.sizes[level]), self.get_level(level))

    def tile(self, node: Node) -> Node:
        """Return `node` with the same entries in each copy. A scalar is returned as it is."""
        if node.level is None:
            return node
        level = self.get_level(node.level)
        if node.level not in self._indices:
            index = np.tile(np.arange(self._space.sizes[node.level]), self._copy_count)
            self._indices[node.level] = self._space.add(f"member of {level}", index, level, "index")
        return Node("take", (node, self._indices[node.level]), level)

    def replicate(self, roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
        """Return `roots` on the copies of their levels, with the vector leaves in `replacements` replaced.

        Quadrature nodes lie far in the tails, where an overflow would turn a negligible term's gradient into NaN. So
        the arguments of exp, log and sqrt are clipped far outside the range that carries any probability.
        """
        copies = dict(replacements)
        for node in ordered(roots):
            if any(arg in copies for arg in node.args):
                copies[node] = self._copy_node(node, copies)
        return [copies.get(root) or self.tile(root) for root in roots]

    def _copy_node(self, node: Node, copies: Mapping[Node, Node]) -> Node:
        if node.op in ("take", "scatter"):
            source, index = node.args
            target = source if node.op == "take" else node
            return Node(node.op, (copies[source], self._copy_index(index, target)), self.get_level(str(node.level)))
        if node.op in STRUCTURAL:
            raise SpecError(f"can't integrate over group effects that are combined across groups, by {node.op}.")
        args = [copies.get(arg) or self.tile(arg) for arg in node.args]
        if node.op == "exp":
            args = [apply("min", args[0], _MAX_EXPONENT)]
        elif node.op in ("log", "sqrt") and args[0].op != "exp":
            args = [apply("max", args[0], _MIN_LOG_ARGUMENT)]
        return apply(node.op, *args)

    def _copy_index(self, index: Node, target: Node) -> Node:
        """`index` holds positions among the entries of `target`."""
        if index not in self._indices:
            offsets = np.arange(self._copy_count)[:, None] * self._space.sizes[str(target.level)]
            values = (offsets + self._space.data[index.value]).ravel()
            self._indices[index] = self._space.add(index.value, values, self.get_level(str(index.level)), "index")
        return self._indices[index]
