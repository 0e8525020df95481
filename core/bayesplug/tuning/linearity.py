"""Whether a model is a generalised linear one, whose posterior needs no extended search for modes."""

from bayesplug.graph.node import Node, ordered
from bayesplug.model.model import Model

_INVERSE_LINKS = ("exp", "logistic", "Phi", "inv_cloglog")
_LINEAR_OPS = ("parameter", "add", "subtract", "negate", "take", "scatter", "dot", "sum", "slice", "concat")


def is_generalised_linear(model: Model) -> bool:
    """Whether each family of `model` is registered, and each of its arguments is a link of an affine predictor."""
    return all(
        block.density.registered and all(_is_affine(_strip_link(arg)) for arg in block.density.args.values())
        for block in model.blocks
    )


def _strip_link(node: Node) -> Node:
    while node.op == "take":
        node = node.args[0]
    return node.args[0] if node.op in _INVERSE_LINKS else node


def _is_affine(predictor: Node) -> bool:
    for node in ordered([predictor], lambda node: not node.varies):
        if not node.varies or node.op in _LINEAR_OPS:
            continue
        is_scaled = node.op == "multiply" and not all(arg.varies for arg in node.args)
        is_divided = node.op == "divide" and not node.args[1].varies
        if not (is_scaled or is_divided):
            return False
    return True
