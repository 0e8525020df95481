"""Reverse-mode differentiation, from nodes to nodes. Only the evaluator runs the result."""

from collections.abc import Iterator, Mapping, Sequence

from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.node import ONE, ZERO, Node, apply, constant, ordered, total


def gradient(terms: Sequence[Node], inputs: Sequence[Node], sizes: Mapping[str, int]) -> list[Node]:
    """The derivative of the sum of all entries of all terms, for each input."""
    active = set(inputs)
    nodes = ordered(terms, set(inputs).__contains__)
    for node in nodes:
        if any(arg in active for arg in node.args):
            active.add(node)
    # A scalar adjoint of a vector stands for the same value in every entry.
    adjoints: dict[Node, Node] = {}
    for term in terms:
        adjoints[term] = adjoints.get(term, ZERO) + ONE
    for node in reversed(nodes):
        if node in active and node not in inputs and adjoints.get(node, ZERO) is not ZERO:
            for arg, part in _pull_back(node, adjoints[node], sizes):
                if arg in active:
                    adjoints[arg] = adjoints.get(arg, ZERO) + part
    return [_filled(adjoints.get(node, ZERO), node.level) for node in inputs]


def _filled(x: Node, level: str | None) -> Node:
    return x if x.level == level else Node("fill", (x,), level)


def _pull_back(node: Node, adjoint: Node, sizes: Mapping[str, int]) -> Iterator[tuple[Node, Node]]:
    first, whole = node.args[0], _filled(adjoint, node.level)
    match node.op:
        case "take":
            yield first, Node("scatter", (whole, node.args[1]), first.level)
        case "scatter":
            yield first, Node("take", (whole, node.args[1]), first.level)
        case "dot":
            yield node.args[1], Node("dot_transposed", (first, whole), node.args[1].level)
        case "sum":
            yield first, adjoint
        case "largest":
            chosen = apply("equal", first, node)
            yield first, chosen * (adjoint / total(chosen))
        case "slice":
            yield first, Node("pad", (whole,), first.level, node.value)
        case "concat":
            start = 0
            for arg in node.args:
                yield arg, Node("slice", (whole,), arg.level, start)
                start += 1 if arg.level is None else sizes[arg.level]
        case _ if partials := FUNCTIONS[node.op].partials:
            for arg, partial in zip(node.args, partials(node, *node.args), strict=True):
                part = apply("multiply", adjoint, partial)
                if arg.level is None and node.level is not None:
                    part = total(part) if part.level else part * constant(sizes[node.level])
                yield arg, part
