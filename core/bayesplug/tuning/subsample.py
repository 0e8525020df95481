"""A likelihood on a random subset of its rows, so that many starts of a search are affordable on a large table."""

from collections.abc import Sequence

import numpy as np

from bayesplug.backend import Term
from bayesplug.graph.node import LEAVES, STRUCTURAL, Node, apply, ordered
from bayesplug.graph.workspace import Workspace


def subsample_terms(terms: Sequence[Term], fraction: float, space: Workspace, rng: np.random.Generator) -> list[Term]:
    """Unbiased estimates of `terms`, each from about `fraction` of its entries. New data are added to `space`."""
    indices: dict[str, np.ndarray] = {}
    subsampled = []
    for term in terms:
        level = term.value.level
        if level is None or not space.sizes[level]:
            subsampled.append(Term(term.label, term.value))
            continue
        size = space.sizes[level]
        if level not in indices:
            indices[level] = np.sort(rng.choice(size, int(np.ceil(fraction * size)), replace=False))
        subset = f"subsample of {level}"
        space.sizes[subset] = len(indices[level])
        value = _select_entries(term.value, indices[level], subset, space)
        subsampled.append(Term(term.label, value * (size / space.sizes[subset])))
    return subsampled


def _select_entries(output: Node, index: np.ndarray, subset: str, space: Workspace) -> Node:
    """`output[index]` at the level `subset`, with the selection applied before any elementwise function."""

    def is_elementwise(node: Node) -> bool:
        return node.level is not None and node.varies and node.op not in LEAVES | STRUCTURAL

    selected: dict[Node, Node] = {}
    for node in ordered([output], lambda node: not is_elementwise(node)):
        if node.level is None:
            selected[node] = node
        elif is_elementwise(node):
            selected[node] = apply(node.op, *(selected[arg] for arg in node.args))
        elif not node.varies:
            selected[node] = space.add("subsampled data", space.value(node)[index], subset)
        elif node.op == "dot":
            matrix = space.add("subsampled matrix", space.data[node.args[0].value][index], subset, "matrix")
            selected[node] = Node("dot", (matrix, node.args[1]), subset)
        elif node.op == "take":
            source_index = space.data[node.args[1].value][index]
            selected[node] = _select_entries(node.args[0], source_index, subset, space)
        else:
            selected[node] = Node("take", (node, space.add("subsampled index", index, subset, "index")), subset)
    return selected[output]
