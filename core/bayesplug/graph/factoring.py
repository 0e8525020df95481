"""Moving the part of a product that depends on some leaves out of a sum over rows, where that is exact."""

from collections.abc import Collection

from bayesplug.graph.node import ONE, ZERO, Node, apply, ordered
from bayesplug.graph.workspace import Workspace

type _Parts = tuple[Node, Node]
"""A part that is free of the leaves, on the node's level, and one that depends on them, on that level or a coarser."""


def factor_out(node: Node, leaves: Collection[Node], space: Workspace) -> Node:
    """Return a node equal to `node`, in which less of the work depends on `leaves`.

    A proportional hazard sum(exp(a + u) * t), with u constant in each group, becomes exp(u) * sum(exp(a) * t).
    """
    free, dependent = _Factoriser(node, leaves, space).split(node, "multiply")
    return apply("multiply", free, space.lift(dependent, node.level))


class _Factoriser:
    def __init__(self, root: Node, leaves: Collection[Node], space: Workspace) -> None:
        self._space = space
        self._links = set(space.links.values())
        self._dependent = set(leaves)
        for node in ordered([root]):
            if any(arg in self._dependent for arg in node.args):
                self._dependent.add(node)

    def split(self, node: Node, operation: str) -> _Parts:
        """Return the parts whose product or sum is `node`, for the `operation` "multiply" or "add"."""
        identity = ONE if operation == "multiply" else ZERO
        if node not in self._dependent:
            return node, identity
        return self._split_dependent(node, operation) or (identity, node)

    def _split_dependent(self, node: Node, operation: str) -> _Parts | None:
        match operation, node.op:
            case ("multiply", "multiply" | "divide") | ("add", "add" | "subtract"):
                (first_free, first), (second_free, second) = (self.split(arg, operation) for arg in node.args)
                if len({first.level, second.level} - {None}) == 1:
                    return apply(node.op, first_free, second_free), apply(node.op, first, second)
            case "multiply", "negate":
                free, dependent = self.split(node.args[0], operation)
                return -free, dependent
            case "multiply", "exp":
                free, dependent = self.split(node.args[0], "add")
                return apply("exp", free), apply("exp", dependent)
            case _, "take" if node.args[1] in self._links:
                free, dependent = self.split(node.args[0], operation)
                if self._space.refines(node.level, dependent.level):
                    return Node("take", (free, node.args[1]), node.level) if free.level else free, dependent
            case "multiply", "scatter" if node.args[1] in self._links:
                free, dependent = self.split(node.args[0], operation)
                if free.level and self._space.refines(node.level, dependent.level):
                    return Node("scatter", (free, node.args[1]), node.level), dependent
        return None
