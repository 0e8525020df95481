"""The data under a graph that is being built, and how its levels relate to each other."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from bayesplug.errors import SpecError
from bayesplug.graph.evaluator import Evaluator
from bayesplug.graph.node import Node, Operand, apply, constant


class Sign(IntEnum):
    UNKNOWN = 0
    NONNEGATIVE = 1
    POSITIVE = 2


class Workspace:
    """Holds data arrays and level sizes. A level is linked to a coarser one if each of its members lies in
    exactly one member of that level: rows to patients, patients to sites."""

    def __init__(self) -> None:
        self.data: dict[str, np.ndarray] = {}
        self.sizes: dict[str, int] = {}
        self.links: dict[tuple[str, str], Node] = {}
        self.notes: dict[str, str] = {}
        self._signs: dict[Node, Sign] = {}
        self._refinements: dict[str, str] = {}
        self._at_most_one: dict[Node, bool] = {}

    def copy(self) -> "Workspace":
        other = Workspace()
        vars(other).update({name: dict(table) for name, table in vars(self).items()})
        return other

    def add(self, name: str, values: np.ndarray | float, level: str | None = None, op: str = "data") -> Node:
        """A new data leaf, under `name` or a variation of it."""
        unique, count = name, 1
        while unique in self.data:
            count += 1
            unique = f"{name} {count}"
        self.data[unique] = np.array(values, dtype=np.int64 if op == "index" else float, order="C")
        return Node(op, (), level, unique)

    def link(self, fine: str, coarse: str, index: np.ndarray) -> None:
        self.links[fine, coarse] = self.add(f"{coarse} of {fine}", index, fine, "index")

    def index(self, fine: str, coarse: str) -> np.ndarray:
        return np.arange(self.sizes[fine]) if fine == coarse else self.data[self.links[fine, coarse].value]

    def refines(self, fine: str | None, coarse: str | None) -> bool:
        return coarse is None or fine == coarse or (fine, coarse) in self.links

    def refinement(self, name: str, parent: str, index: np.ndarray) -> str:
        """A new level whose members are those of `parent` at `index`, such as the censored rows."""
        self.sizes[name], self._refinements[name] = len(index), parent
        for fine, coarse in [pair for pair in self.links if pair[0] == parent]:
            self.link(name, coarse, self.index(fine, coarse)[index])
        self.link(name, parent, index)
        return name

    def lift(self, node: Node, level: str | None) -> Node:
        """The node with one entry for each member of a finer level. A scalar stays as it is."""
        if node.level is None or level is None or node.level == level:
            return node
        return Node("take", (node, self.links[level, node.level]), level)

    def sum_to(self, node: Node, level: str) -> Node:
        """The sum of a vector's entries within each member of a coarser level."""
        assert node.level is not None
        return node if node.level == level else Node("scatter", (node, self.links[node.level, level]), level)

    def common_level(self, nodes: Iterable[Node]) -> str | None:
        """The smallest level on which all of the nodes are defined."""
        levels = list(dict.fromkeys(node.level for node in nodes if node.level is not None))
        if not levels:
            return None
        whole = sorted(self.sizes.keys() - self._refinements.keys(), key=lambda level: (self.sizes[level], level))
        for fine in [*levels, *whole]:
            if all(self.refines(fine, coarse) for coarse in levels):
                return fine
        raise SpecError(f"this combines values for each of {' and '.join(levels)}, which have no rows in common.")

    def apply(self, function: str, *operands: Operand) -> Node:
        """A function of nodes of any levels, computed at their common level."""
        nodes = [x if isinstance(x, Node) else constant(x) for x in operands]
        level = self.common_level(nodes)
        return apply(function, *(self.lift(node, level) for node in nodes))

    def sum(self, nodes: Iterable[Node]) -> Node:
        """The nodes added up, coarsest first, so that few additions are made at the finest level."""
        result = constant(0)
        for node in sorted(nodes, key=lambda node: 0 if node.level is None else self.sizes[node.level]):
            result = self.apply("add", result, node)
        return result

    def evaluator(self, outputs: Sequence[Node], inputs: Sequence[Node]) -> Evaluator:
        return Evaluator(outputs, inputs, self.data, self.sizes)

    def value(self, node: Node, level: str | None = None) -> np.ndarray:
        """The entries of a node that depends on the data alone, for each member of `level` if that is given."""
        values = self.evaluator([self.lift(node, level)], [])({})[0][0]
        return values if level is None else np.broadcast_to(values, self.sizes[level])

    def declare_positive(self, leaf: Node) -> None:
        self._signs[leaf] = Sign.POSITIVE

    def declare_at_most_one(self, leaf: Node) -> None:
        self._at_most_one[leaf] = True

    def is_at_most_one(self, node: Node) -> bool:
        return node in self._at_most_one

    def sign(self, node: Node) -> Sign:
        """What is certain of the sign of every entry, wherever the parameters are."""
        if node not in self._signs:
            self._signs[node] = self._sign(node)
        return self._signs[node]

    def _sign(self, node: Node) -> Sign:
        if not node.varies:
            least = self.value(node).min(initial=np.inf)
            return Sign(int(least >= 0) + int(least > 0))
        match node.op:
            case "exp" | "logistic" | "Phi" | "inv_cloglog" | "log1p_exp":
                return Sign.POSITIVE
            case "square" | "abs" | "step" | "less" | "less_equal" | "equal" | "not_equal":
                return max(Sign.NONNEGATIVE, self.sign(node.args[0]) if node.op in ("square", "abs") else Sign.UNKNOWN)
            case "take" | "slice" | "sqrt" | "power":
                return self.sign(node.args[0])
            case "multiply" | "divide" | "min":
                return min(map(self.sign, node.args))
            case "ifelse":
                return min(map(self.sign, node.args[1:]))
            case "max":
                return max(map(self.sign, node.args))
            case "add" if min(map(self.sign, node.args)) > Sign.UNKNOWN:
                return max(map(self.sign, node.args))
        return Sign.UNKNOWN
