"""Nodes of the expression graph.

A node is a scalar (`level` is None) or a vector with one entry for each member of a level: the rows of
a table, the patients, the coefficients of a term. Nodes are interned, so equal expressions are one
object, and are computed once. Compare them with `is`.

| `op` | `args` | `value` | Meaning |
|---|---|---|---|
| constant | | a float | A literal number |
| data | | a name | A float scalar or vector among the data |
| index | | a name | Zero-based integer positions among the data; only ever under take or scatter |
| matrix | | a name | A 2-D float array among the data, a row per member; only ever under dot |
| parameter | | a name | A scalar or vector that is sampled |
| take | x, index | | `x[index]` |
| scatter | x, index | | Entry j is the sum of `x` where `index` is j |
| dot | matrix, x | | `matrix @ x` |
| sum | x | | The sum of a vector |
| largest | x | | The greatest entry of a vector |
| slice | x | a start | `x[start]` if the node is a scalar, else `x[start : start + size]` |
| concat | scalars and vectors | | Laid end to end |
| any function's name | scalars, and vectors of one level | | Entry by entry; see `functions.FUNCTIONS` |
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

LEAVES = frozenset({"constant", "data", "index", "matrix", "parameter"})
STRUCTURAL = frozenset({"take", "scatter", "dot", "sum", "largest", "slice", "concat"})
_INTERNED: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


class Node:
    """One value in a model. `varies` says whether it depends on any parameter."""

    __slots__ = ("__weakref__", "args", "level", "op", "value", "varies")
    op: str
    args: tuple[Node, ...]
    level: str | None
    value: Any
    varies: bool

    def __new__(cls, op: str, args: tuple[Node, ...] = (), level: str | None = None, value: Any = None) -> Node:
        node = object.__new__(cls)
        node.op, node.args, node.level, node.value = op, args, level, value
        node.varies = op == "parameter" or any(arg.varies for arg in args)
        return _INTERNED.setdefault((op, args, level, value), node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.level, self.value)

    def __repr__(self) -> str:
        return describe(self)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negate", self)


type Operand = Node | float


def constant(value: float) -> Node:
    return Node("constant", value=float(value))


ZERO, ONE = constant(0), constant(1)
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
}


def apply(function: str, *operands: Operand) -> Node:
    """A function of scalars and vectors of one level, simplified where that is exact or more accurate."""
    args = tuple(x if isinstance(x, Node) else constant(x) for x in operands)
    levels = {arg.level for arg in args} - {None}
    if len(levels) > 1:
        raise ValueError(f"{function} was given vectors of different levels: {levels}")
    return _simplify(function, args) or Node(function, args, levels.pop() if levels else None)


def _simplify(function: str, args: tuple[Node, ...]) -> Node | None:
    first, last = args[0], args[-1]
    if function in _ARITHMETIC and all(arg.op == "constant" and math.isfinite(arg.value) for arg in args):
        return constant(_ARITHMETIC[function](*(arg.value for arg in args)))
    match function, first.op:
        case "add", _ if first is ZERO:
            return last
        case "add" | "subtract", _ if last is ZERO:
            return first
        case "add", _ if last.op == "negate":
            return first - last.args[0]
        case "subtract", _ if first is ZERO:
            return -last
        case "multiply", _ if first is ZERO or last is ZERO:
            return ZERO
        case "multiply", _ if first is ONE:
            return last
        case "multiply" | "divide" | "power", _ if last is ONE:
            return first
        case "power", _ if last.op == "constant" and last.value == 2:
            return apply("square", first)
        case ("negate", "negate") | ("log", "exp") | ("square", "sqrt"):
            return first.args[0]
        case "log", "constant" if first is ONE:
            return ZERO
        case "ifelse", "constant":
            return args[1] if first.value else last
        # A probability rounds to 0 or 1 long before its logarithm stops being finite.
        case "log", "logistic":
            return -apply("log1p_exp", -first.args[0])
        case "log", "Phi":
            return apply("log_Phi", first.args[0])
        case "log", "inv_cloglog":
            return apply("log1m_exp", -apply("exp", first.args[0]))
        case "log1m", "logistic":
            return -apply("log1p_exp", first.args[0])
        case "log1m", "Phi":
            return apply("log_Phi", -first.args[0])
        case "log1m", "inv_cloglog":
            return -apply("exp", first.args[0])
    return None


def total(x: Node) -> Node:
    """The sum of a vector's entries; a scalar is its own."""
    return x if x.level is None else Node("sum", (x,))


def largest(x: Node) -> Node:
    return x if x.level is None else Node("largest", (x,))


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Every node under the roots once, each after its arguments. Nothing is visited below a `stop` node."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if node in done:
            continue
        if expanded or stop(node):
            done[node] = None
        else:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(done)


def leaves(roots: Iterable[Node], op: str) -> list[Node]:
    return [node for node in ordered(roots) if node.op == op]


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> dict[Node, Node]:
    """Map each node under the roots to its counterpart once the replacements are made."""
    new: dict[Node, Node] = {}
    for node in ordered(roots, replacements.__contains__):
        if node in replacements:
            new[node] = replacements[node]
            continue
        args = tuple(new[arg] for arg in node.args)
        if args == node.args:
            new[node] = node
        elif node.op in ("take", "slice") and args[0].level is None:
            new[node] = args[0]
        elif node.op in STRUCTURAL:
            new[node] = Node(node.op, args, node.level, node.value)
        else:
            new[node] = apply(node.op, *args)
    return new


_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "^"}
_SYMBOLS |= {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}


def describe(node: Node, depth: int = 4) -> str:
    """A node as text for people, cut off below `depth`."""
    if node.op in LEAVES:
        return f"{node.value:g}" if node.op == "constant" else str(node.value)
    if depth == 0:
        return "..."
    parts = [describe(arg, depth - 1) for arg in node.args]
    if node.op in _SYMBOLS:
        wrapped = [f"({part})" if arg.op in _SYMBOLS else part for arg, part in zip(node.args, parts, strict=True)]
        return f" {_SYMBOLS[node.op]} ".join(wrapped)
    return f"{node.op}({', '.join(parts)})"
