"""A fitted model's structure, compiled on other rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesplug.data.rows import Rows
from bayesplug.graph.node import Node, leaves, ordered
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Guard
from bayesplug.language.syntax import Application, Tree, spelling, unparse
from bayesplug.model.auxiliary import list_groupings
from bayesplug.model.density import Density
from bayesplug.model.derived import ROW_REDUCTIONS, DerivedScope
from bayesplug.model.groups import Grouping
from bayesplug.model.hazard import Hazard
from bayesplug.model.likelihood import family_at
from bayesplug.model.model import Block, Model
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.scope import Scope
from bayesplug.model.sheet import Sheet
from bayesplug.spec.resolve import Entry


def groupings_of(model: Model, block: Block) -> list[Grouping]:
    found = list_groupings(model.scope.structure.known)
    return [grouping for grouping in found if set(grouping.columns) <= set(block.rows.frame)]


class _Watched(Sheet):
    """Notes which columns are read."""

    def __init__(self, space: Workspace, level: str, rows: Rows, groups: list[Grouping]) -> None:
        super().__init__(space, level, rows)
        self.read: set[str] = set()
        for name, columns in {grouping.name: grouping.columns for grouping in groups}.items():
            self.add_group(name, columns)
        self.read.clear()

    def labels(self, name: str) -> pd.Categorical:
        self.read.add(name)
        return super().labels(name)

    def numbers(self, name: str) -> np.ndarray:
        self.read.add(name)
        return super().numbers(name)


class _Limits(ResponseReader):
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The truncation, with no response to check it against."""
        return self._truncation(np.full(self._size, -np.inf), np.full(self._size, np.finfo(float).max))


@dataclass(frozen=True)
class Reduction:
    """A `function` such as sum, of the `operand` over all the rows to predict. It can depend on only the first
    `random_count` of the scope's random draws."""

    function: str
    operand: Node
    random_count: int


class NewScope(DerivedScope):
    """The model's names on `rows`. One that names a fitted group, such as ks[588], keeps its meaning in the fit:
    `borrowed` has a leaf for each, and the fitted model's node. `reductions` has a leaf for each sum or extreme over
    the rows, in the order in which to compute them. Given those leaves, no row's value depends on another row."""

    sheet: _Watched

    def __init__(self, model: Model, block: Block, rows: Rows, learned: dict[str, object] | None = None) -> None:
        structure = model.scope.structure.afresh(model.space, learned or model.learned)
        self._base = Scope(structure, _Watched(structure.space, "rows to predict", rows, groupings_of(model, block)))
        self._base.sheet.clocks = model.resolved.clocks_of(block.observed)
        super().__init__(self._base)
        self._fitted, self._observed = model.scope, block.observed
        self._fitted_level = block.level
        self.borrowed: dict[Node, Node] = {}
        self.reductions: dict[Node, Reduction] = {}

    def density(self) -> Density:
        return family_at(self._observed, self._base, ResponseReader(self._observed, self.sheet).trials())

    def hazard(self) -> Hazard:
        """That of a response whose hazard changes with time."""
        hazard = Hazard.of(self._observed, self._base, self.density())
        assert hazard is not None
        return hazard

    def limits(self, with_entry: bool) -> list[Node]:
        """A new response lies above the first and at or below the second."""
        response = self._observed.response
        response = response if with_entry else response.model_copy(update={"entry": None})
        ends = _Limits(replace(self._observed, response=response), self.sheet).limits()
        return [self.sheet.leaf("limit", end, []) for end in ends]

    def find(self, text: str, guard: Guard = None) -> Node | None:
        known, parameters = self.structure.known, self.structure.parameters
        is_own = text in known or text in known.derived or text in self.sheet or spelling(text) in parameters.elements
        if text.endswith("]") and not is_own and (node := self._fitted.find(text)):
            return self._borrow(text, node)
        return super().find(text, guard)

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if tree.function in ROW_REDUCTIONS and len(tree.args) == 1 and self.structure.resolved.observed[0].name:
            operand = self._fitted.compile(tree.args[0])
            sheet = next(sheet for sheet in self._fitted.sheet.peers if sheet.level == self._fitted_level)
            has_columns = all(column in sheet for column in sheet.sources(operand))
            if not (has_columns and sheet.space.refines(sheet.level, operand.level)):
                # It runs over the rows of another response, and those are the fitted ones.
                return self._borrow(unparse(tree), self._fitted.compile(tree))
        if tree.function in ("min", "max") and len(tree.args) == 1 and not self._fitted.compile(tree.args[0]).varies:
            return self._borrow(unparse(tree), self._fitted.compile(tree))
        return super().special(tree, guard)

    def _over_rows(self, function: str, node: Node, tree: Tree) -> Node:
        if function == "cumsum":
            self._check_cumsum_size(self.sheet)
        leaf = Node(
            "parameter", (), self.sheet.level if function == "cumsum" else None, f"reduction {len(self.reductions)}"
        )
        counts = self.sheet.row_leaf("row counts", self._count_rows(self.sheet, self._observed, node, tree))
        self.reductions[leaf] = Reduction(function, self._weigh_rows(function, node, counts), len(self.random))
        return leaf

    def under(self, nodes: list[Node]) -> list[Node]:
        """The nodes, with the operands of any reductions and the arguments of whatever is drawn at random."""
        nodes = [*nodes, *(reduction.operand for reduction in self.reductions.values())]
        for random in reversed(self.random):
            if random.node in leaves(nodes, "parameter"):
                nodes += [*random.density.args.values(), *random.bounds.values()]
        return nodes

    def narrowed(self, nodes: list[Node], rows: np.ndarray) -> tuple[Workspace, dict[str, np.ndarray]]:
        """A workspace in which the nodes cover only these rows, and the members that remain of each level."""
        space, level = self.space.copy(), self.sheet.level
        members = {name: np.unique(space.index(level, name)[rows]) for name in self.sheet.groups} | {level: rows}
        targets = {link: coarse for (_, coarse), link in space.links.items()}
        for leaf in ordered(nodes):
            if leaf.op in ("data", "index", "matrix") and leaf.level in members:
                values = space.data[leaf.value][members[leaf.level]]
                space.data[leaf.value] = np.searchsorted(members[targets[leaf]], values) if leaf in targets else values
        space.sizes |= {name: len(kept) for name, kept in members.items()}
        return space, members

    def _borrow(self, text: str, node: Node) -> Node:
        self.borrowed[leaf := Node("parameter", value=f"fitted {text}")] = node
        return leaf

    def _line(self, line: Entry, guard: Guard) -> Node:
        # In a line of structure, no derived quantity hides a column.
        if self.structure.known.lines.get(line.name) is line:
            return self._base._line(line, guard)
        return super()._line(line, guard)
