"""`slope(x)`: the derivative of an expression with respect to the running time, by forward-mode differentiation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.errors import SpecError
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.node import LEAVES, ONE, STRUCTURAL, ZERO, Node, constant, ordered
from bayesplug.graph.workspace import Workspace

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope

_STEP = 1e-5


def slope(scope: Scope, node: Node) -> Node:
    if not scope.sheet.is_running(node):
        raise SpecError(
            "slope(...) is the rate of change over the running time, and its argument doesn't depend on that. Name "
            "the time with `clock` in the response, as in {value: os_time, event: died, clock: time}."
        )
    return derivative(scope, node)


def derivative(scope: Scope, root: Node) -> Node:
    return chain_rule(scope.space, root, lambda leaf: _of_leaf(scope, leaf) if scope.sheet.is_running(leaf) else ZERO)


def chain_rule(space: Workspace, root: Node, of_leaf: Callable[[Node], Node]) -> Node:
    """Each derivative stays at the coarsest level that it can, so a patient's rates are multiplied just once."""
    found: dict[Node, Node] = {}
    for node in ordered([root]):
        moves = [found[arg] for arg in node.args]
        if node.op in LEAVES:
            found[node] = of_leaf(node)
        elif all(move is ZERO for move in moves):
            found[node] = ZERO
        elif node.op == "take":
            found[node] = moves[0]
        elif node.op == "dot":
            found[node] = Node("dot", (moves[0], node.args[1]), moves[0].level)
        elif node.op == "ifelse":
            found[node] = space.apply("ifelse", node.args[0], *moves[1:]) if moves[1] is not moves[2] else moves[1]
        elif node.op in (*STRUCTURAL, "lgamma", "log_gamma_p", "log_gamma_q", "log_beta_inc"):
            raise SpecError(f"slope(...) can't differentiate {node.op} of the time. Write the derivative out.")
        elif partials := FUNCTIONS[node.op].partials:
            factors = (x if isinstance(x, Node) else constant(x) for x in partials(node, *node.args))
            plain = (x.args[0] if x.op == "take" and x.args[1] in space.links.values() else x for x in factors)
            found[node] = space.sum(space.apply("multiply", x, move) for x, move in zip(plain, moves, strict=True))
        else:
            found[node] = ZERO
    return found[root]


def _of_leaf(scope: Scope, leaf: Node) -> Node:
    """A formula's columns, such as a spline's, are numbers by now. They are differenced, which costs a fit nothing."""
    from bayesplug.model.scope import Scope

    sheet = next(sheet for sheet in [scope.sheet, *scope.sheet.peers] if sheet.space.refines(sheet.level, leaf.level))
    clocks = sorted(sheet.clocks & sheet.sources(leaf))
    if any(leaf is sheet.column(clock) for clock in clocks):
        return ONE
    if (columns := sheet.shelf.designs.get(leaf)) is None:
        raise SpecError("slope(...) can't differentiate a formula's terms twice. Write the curve as an equation.")
    times, sides = sheet.numbers(clocks[0]), []
    steps = _STEP * np.where(times == 0, np.abs(times).max() or 1, np.abs(times))
    for sign in (1, -1):
        shifted = sheet.at_times("shifted times", np.arange(len(times)), times + sign * steps)
        designer = Scope(scope.structure, shifted, prefix=columns[0].prefix).designer
        formulas = dict.fromkeys(column.formula for column in columns)
        values = {column.name: column.values for formula in formulas for column in designer.columns(list(formula))}
        sides.append(np.column_stack([values[column.name] for column in columns]))
    slopes = (sides[0] - sides[1]) / (2 * steps[:, None])
    return sheet.leaf(f"slope of {leaf.value}", slopes if leaf.op == "matrix" else slopes[:, 0], clocks)
