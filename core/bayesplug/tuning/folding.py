"""The last step to a Target: compute once whatever depends on the data alone."""

from collections.abc import Mapping, Sequence

from bayesplug.backend import Target, Term
from bayesplug.graph.node import LEAVES, Node, constant, describe, ordered, substitute, total
from bayesplug.graph.workspace import Workspace

_DATA = ("data", "index", "matrix")


def fold(parameters: Sequence[Node], terms: Sequence[Term], space: Workspace, names: Mapping[Node, str]) -> Target:
    space = space.copy()
    fixed = sum(space.value(total(term.value))[0] for term in terms if not term.value.varies)
    has_fixed = not all(term.value.varies for term in terms)
    terms = [term for term in terms if term.value.varies]
    if has_fixed:
        terms.append(Term("normalising constants", space.add("log constant", fixed)))
    roots = [node for term in terms for node in term.nodes]
    new = substitute(roots, _plainer_names(roots, space))
    terms, names = [term.replacing(new) for term in terms], {new.get(node, node): name for node, name in names.items()}
    roots, folded = [new[root] for root in roots], {}
    for node in ordered(roots, lambda node: not node.varies):
        if not node.varies and node.op not in LEAVES:
            values = space.value(node)
            if not any(part.op in _DATA for part in ordered([node])) and values[0] == values[0]:
                folded[node] = constant(values[0])
                continue
            folded[node] = leaf = space.add(
                names.get(node) or _name(node), values if node.level else values[0], node.level
            )
            space.notes[leaf.value] = describe(node)
    new = substitute(roots, folded)
    terms = [term.replacing(new) for term in terms]
    nodes = ordered([*parameters, *(node for term in terms for node in term.nodes)])
    data = {node.value: space.data[node.value] for node in nodes if node.op in _DATA}
    return Target(
        parameters=tuple(parameters),
        terms=tuple(terms),
        data=data,
        sizes={node.level: space.sizes[node.level] for node in nodes if node.level},
        names={new[node]: name for node, name in names.items() if node in new and new[node].op not in LEAVES},
        notes={name: note for name, note in space.notes.items() if name in data},
    )


def _plainer_names(roots: Sequence[Node], space: Workspace) -> dict[Node, Node]:
    """Data such as `time 2` take the name `time`, if the leaf that had it first is not in use."""
    used, renamed = {node.value: node for node in ordered(roots) if node.op in _DATA}, {}
    for name, node in list(used.items()):
        stem, _, number = name.rpartition(" ")
        if node.op == "data" and number.isdecimal() and stem in space.data and stem not in used:
            used[stem] = renamed[node] = Node("data", (), node.level, stem)
            space.data[stem] = space.data[name]
    return renamed


def _name(node: Node) -> str:
    source = next(part.value for part in [*ordered([node]), Node("data", value="number")] if part.op in _DATA)
    return f"{source} by {node.level}" if node.op == "take" else f"{node.op} {source}"
