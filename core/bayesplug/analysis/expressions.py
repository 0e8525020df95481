"""Draws of any expression of a fit's names, and the mark that a table from a doubtful fit carries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, leaves, substitute
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import spelling
from bayesplug.model.readout import evaluate, leaves_from

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

type Expressions = str | Iterable[str]
_CHAIN_CHECKS = ["mcse", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]


def listed(expressions: Expressions) -> list[str]:
    texts = list(dict.fromkeys([expressions] if isinstance(expressions, str) else expressions))
    if not texts or not all(isinstance(text, str) for text in texts):
        raise SpecError(f"give a name or an expression as text, or a list of them, not {texts!r:.60}.")
    return texts


class Draws:
    """Evaluates nodes at each of a fit's draws."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.model = fit, fit.model
        self.shape = fit.shape
        self._quantities = {spelling(quantity.name): quantity.node for quantity in self.model.quantities}
        # A quantity made by draw(...) keeps its saved draws, so that answers agree with the summary.
        random = {draw.node for draw in self.model.scope.random}
        drawn = [q for q in self.model.quantities if random.intersection(leaves([q.node], "parameter"))]
        drawn = [quantity for quantity in drawn if quantity.name in fit.names]
        self._saved = {q.name: Node("parameter", (), q.node.level, f"saved {q.name}") for q in drawn}
        self._stand_ins = {q.node: self._saved[q.name] for q in drawn}

    @cached_property
    def values(self) -> dict[Node, np.ndarray]:
        saved, points = self.fit.groups["posterior"].values, self.shape[0] * self.shape[1]
        drawn = {leaf: saved[name].reshape(points, -1) for name, leaf in self._saved.items()}
        return leaves_from(self.model, saved) | drawn

    def node(self, text: str) -> Node:
        return self._quantities.get(spelling(text)) or self.model.scope.compile(parse_expression(text))

    def of(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """For each node, an array of shape (chains, draws, size)."""
        cut, rng = substitute(nodes, self._stand_ins), np.random.default_rng(self.fit.seed).spawn(1)[0]
        arrays = evaluate(self.model, [cut[node] for node in nodes], self.values, rng)
        return [array.reshape(*self.shape, -1) for array in arrays]

    def members(self, text: str, node: Node) -> dict[str, Node]:
        """By label, the node's single value, or its value in each arm or the like, or in each group."""
        scope = self.model.scope
        if node.level is None:
            return {"": node}
        if cells := scope.cells(node):
            return {label: cell for label, cell in cells.items() if cell}
        if node.level not in scope.sheet_of(node).groups:
            raise SpecError(f"{text} has a value for each row. Ask for a single one, or use predict.")
        return {label: Node("slice", (node,), None, i) for i, label in enumerate(scope.labels(node))}


def marked(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """With a column, which survives export, for whatever keeps the fit from being a sound posterior."""
    if fit.approximate:
        # Its draws are independent by construction, so diagnostics of chains would only flatter it.
        table = table.assign(**{name: np.nan for name in _CHAIN_CHECKS if name in table}, approximate=True)
    elif not fit.converged:
        table = table.assign(converged=False)
    if fit.description.prior_only:
        table = table.assign(prior_only=True)
    table.attrs["converged"] = fit.converged
    return table
