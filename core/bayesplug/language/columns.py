"""Expressions of a table's columns, for derived columns and row filters."""

from collections.abc import Callable

import numpy as np

from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Compiler, Guard
from bayesplug.language.syntax import Tree

type ColumnSource = Callable[[str, bool], np.ndarray]
"""Gives a column by name: as numbers, or as text if its second argument is true."""


class _Columns(Compiler):
    def __init__(self, column: ColumnSource) -> None:
        super().__init__(Workspace())
        self._column = column

    def name(self, text: str, guard: Guard) -> Node:
        return self._leaf(text, self._column(text, False))

    def has_label(self, column: str, label: str) -> Node:
        return self._leaf(column, self._column(column, True) == label)

    def _leaf(self, name: str, values: np.ndarray) -> Node:
        self.space.sizes["rows"] = len(values)
        return self.space.add(name, values, "rows")


def evaluate_columns(tree: Tree, column: ColumnSource) -> np.ndarray:
    """The expression's value in each row, or a single value if it uses no column."""
    compiler = _Columns(column)
    return compiler.space.value(compiler.compile(tree))
