"""Derived quantities, and anything else that is asked of a fit by name."""

import re
from collections.abc import Mapping

import numpy as np

from bayesplug.data.rows import Rows
from bayesplug.errors import SpecError, at_key, suggest
from bayesplug.graph.node import Node, leaves
from bayesplug.language.compiler import Guard
from bayesplug.language.syntax import Application, Tree, names, spelling, unparse
from bayesplug.model.auxiliary import (
    MIN_UNITS_PER_LEVEL,
    join_auxiliary,
    list_groupings,
    list_inputs,
    parse_derivations,
)
from bayesplug.model.density import Density
from bayesplug.model.episodes import count_observations, find_episodes, list_response_columns
from bayesplug.model.model import Quantity, RandomDraw
from bayesplug.model.priors import bind
from bayesplug.model.scope import Scope
from bayesplug.model.sheet import Sheet
from bayesplug.spec.resolve import Entry, Observed

MAX_CUMSUM_ROWS = 2000
ROW_REDUCTIONS = ("sum", "cumsum", "min", "max")


class DerivedScope(Scope):
    """Adds derived names, `name[label]` for one group's value, `draw(...)`, and sums and extremes of estimates.
    Among several tables, a line or a column is that of the table which it belongs to."""

    def __init__(self, base: Scope) -> None:
        super().__init__(base.structure, base.sheet)
        self.space, self._lines = base.structure.space, base._lines
        self.random: list[RandomDraw] = []

    def other_names(self) -> list[str]:
        return list(self.structure.known.derived)

    def find(self, text: str, guard: Guard = None) -> Node | None:
        derived = self.structure.known.derived
        if text in derived and text not in self.structure.known and not (text in self.sheet and text in self._underway):
            return self._line(derived[text], None)
        if homes := self.structure.homes(text):
            if text not in self.structure.known:
                return homes[0].sheet.column(text.removeprefix(self.structure.resolved.prefix_of(text)))
            return self._of_tables(text, homes)
        if node := super().find(text, guard):
            return node
        if (labelled := re.fullmatch(r"(.+?)\[(.*)\]", text)) and (whole := self.find(labelled[1])):
            name, label = labelled[1], labelled[2].strip()
            cells = self.cells(whole) or dict.fromkeys(self.labels(whole))
            if label not in cells:
                raise SpecError(f"{name} has no value for {label}.{suggest(label, cells)}")
            return cells[label] or Node("slice", (whole,), None, list(cells).index(label))
        return None

    def _of_tables(self, line: str, homes: list[Scope]) -> Node:
        """A shared line has a value for each patient only on a table that has them all. One that changes with time
        is given where it was measured."""
        resolved = self.structure.resolved
        if resolved.prefix_of(line):
            return homes[0].name(line, None)
        timed = [self.structure.scopes[block.prefix] for block in resolved.observed if block.is_timed]
        nodes = {home: home.name(line, None) for home in sorted(homes, key=timed.__contains__)}
        whole = [x for home, x in nodes.items() if x.level in home.sheet.groups and not home.sheet.is_running(x)]
        return [*whole, *nodes.values()][0]

    def has_label(self, column: str, label: str) -> Node:
        if homes := self.structure.homes(column):
            return homes[0].has_label(column.removeprefix(self.structure.resolved.prefix_of(column)), label)
        return super().has_label(column, label)

    def sheet_of(self, node: Node) -> Sheet:
        """The table that has a value of the node in each row, and the columns that it comes from."""
        sheets = [sheet for sheet in self.sheet.peers if self.space.refines(sheet.level, node.level)]
        complete = [sheet for sheet in sheets if all(column in sheet for column in sheet.sources(node))]
        return [*complete, *sheets, self.sheet][0]

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if tree.function in ROW_REDUCTIONS and len(tree.args) == 1 and not tree.keywords:
            node = self.compile(tree.args[0], guard)
            if node.varies or tree.function in ("sum", "cumsum"):
                return self._over_rows(tree.function, node, tree.args[0])
        if tree.function != "draw":
            return super().special(tree, guard)
        if len(tree.args) != 1 or not isinstance(tree.args[0], Application):
            raise SpecError(f"can't read {unparse(tree)}. Write a distribution within it, as in draw(normal(mu, 1)).")
        density, bounds = bind(tree.args[0], self.structure.resolved, self, "draw")
        level = self.space.common_level([*density.args.values(), *bounds.values()])
        args, bounds = ({k: self.space.lift(v, level) for k, v in part.items()} for part in (density.args, bounds))
        leaf = Node("parameter", (), level, f"draw {len(self.random) + 1}")
        self.random.append(RandomDraw(leaf, Density(density.family, args, self.space), bounds))
        return leaf

    def _over_rows(self, function: str, node: Node, tree: Tree) -> Node:
        space, sheet = self.space, self.sheet_of(node)
        rows = space.sizes[level := sheet.level]
        observed = self._get_observed(sheet)
        counts = sheet.row_leaf("row counts", self._count_rows(sheet, observed, node, tree))
        node = self._weigh_rows(function, node, counts)
        if function == "sum":
            return Node("sum", (node,))
        if function == "cumsum":
            self._check_cumsum_size(sheet)
            return Node("dot", (space.add("rows so far", np.tri(rows), level, "matrix"), node), level)
        parts = [Node("slice", (node,), None, row) for row in range(rows)]
        # Pair by pair, so that the graph stays shallow.
        while len(parts) > 1:
            pairs = [space.apply(function, *pair) for pair in zip(parts[::2], parts[1::2], strict=False)]
            parts = pairs + parts[2 * len(pairs) :]
        return parts[0]

    def _get_observed(self, sheet: Sheet) -> Observed:
        """The response whose table `sheet` is. `make_sheets` names each level after it."""
        responses = self.structure.resolved.observed
        return next(
            (observed for observed in responses if sheet.level.endswith(f" {observed.prefix}rows")), responses[0]
        )

    def _count_rows(self, sheet: Sheet, observed: Observed, node: Node, tree: Tree) -> np.ndarray:
        """How many times each row of `sheet` counts in a sum of `node`, whose expression is `tree`.

        A row counts by its weight, unless the expression applies that itself. A patient's start-stop rows count as
        one, unless the node differs between them. In a fit of format 1, every row counts once.
        """
        if self.structure.learned.get("reductions") == "unweighted":
            return np.ones(len(sheet.rows))
        sources = sheet.sources(node)
        episodes = find_episodes(observed, sheet.rows, list_groupings(self.structure.known))
        if episodes is not None:
            within_patients = sheet.rows.frame[[name for name in sources if name in sheet]].groupby(episodes.patient)
            if sheet.is_running(node) or (within_patients.nunique().to_numpy() > 1).any():
                episodes = None
        weight_columns = list_response_columns(observed, sheet.rows.frame, ["weights"])
        if {*sources, *names(tree)}.isdisjoint(weight_columns):
            return count_observations(observed, sheet.rows, episodes, per_trial=False)
        return np.ones(len(sheet.rows)) if episodes is None else episodes.is_last.astype(float)

    def _weigh_rows(self, function: str, node: Node, counts: Node) -> Node:
        """The operand of a reduction in each row. Where `counts` is 0 it is the identity element of `function`."""
        identity = {"min": np.inf, "max": -np.inf}.get(function)
        if identity is None:
            return self.space.apply("ifelse", counts, self.space.apply("multiply", node, counts), 0)
        return self.space.apply("ifelse", counts, node, identity)

    def _check_cumsum_size(self, sheet: Sheet) -> None:
        if len(sheet.rows) > MAX_CUMSUM_ROWS:
            raise SpecError(f"cumsum takes at most {MAX_CUMSUM_ROWS:,} rows, and the table has {len(sheet.rows):,}.")

    def is_running(self, node: Node) -> bool:
        """Whether a node depends on the time of any response that is a time to an event."""
        pairs = zip(self.sheet.peers, self.structure.resolved.observed, strict=True)
        return any(sheet.is_running(node) for sheet, block in pairs if block.is_timed)

    def labels(self, node: Node) -> tuple[str, ...]:
        if node.level == (sheet := self.sheet_of(node)).level:
            return tuple(map(str, sheet.rows.frame.index))
        return sheet.groups.get(node.level or "", ())

    def cells(self, node: Node) -> dict[str, Node | None]:
        """If a vector differs only between the levels of categorical columns, such as arms, its value in each."""
        sheet = self.sheet_of(node)
        if node.level is None or any(x.level in (sheet.level, *sheet.groups) for x in leaves([node], "parameter")):
            return {}
        index = self.space.index(sheet.level, node.level)
        sources = sheet.sources(node)
        first_rows = sheet.cells(sources) or self._find_determining_cells(sheet, sources)
        return {label: Node("slice", (node,), None, int(index[row])) for label, row in first_rows.items()}

    def _find_determining_cells(self, sheet: Sheet, sources: frozenset[str]) -> Mapping[str, int]:
        """The label and first row of each cell of the categorical columns among `sources` and their inputs, if these
        determine the numeric ones, as `arm` does an indicator that is derived from it."""
        observed = self._get_observed(sheet)
        frame = join_auxiliary(sheet.rows)
        if not all(name in sheet for name in sources) or not sheet.clocks.isdisjoint(sources):
            return {}
        numeric = [name for name in sources if not sheet.is_categorical(name)]
        derivations = parse_derivations(observed.data.derive, frame)
        columns = {*sources, *list_inputs(derivations, numeric)}
        whole = Sheet.alone(Rows(frame))
        labels = [name for name in frame if name in columns and whole.is_categorical(name)]
        cells = whole.cells(frozenset(labels)) or {}
        is_derived = all(name in labels or (name in derivations and derivations[name].repeatable) for name in columns)
        # With a row or so in each cell, any column of the file is constant within them.
        is_replicated = len(frame) >= MIN_UNITS_PER_LEVEL * len(cells)
        if not cells or not (is_derived or is_replicated):
            return {}
        return cells if (frame.groupby(labels, observed=True)[numeric].nunique().to_numpy() == 1).all() else {}

    def quantities(self, entry: Entry) -> list[Quantity]:
        """A derived quantity at its own level. One of the registry model's that no longer applies is left out."""
        groups = self.structure.groups
        taken = {*self.structure.parameters.elements, *groups.correlations, *map(spelling, groups.effects)}
        if entry.name in self.structure.known or spelling(entry.name) in taken:
            if entry.origin == "spec":
                raise SpecError(f"{entry.name} is already a name in the model. Call this something else.", entry.key)
            return []
        try:
            with at_key(*entry.key):
                node = self._line(entry, None)
        except SpecError:
            if entry.origin == "spec":
                raise
            return []
        # A registry model's formula, such as that of a median, is for a hazard whose parameters stay as they are.
        if entry.origin != "spec" and self.is_running(node):
            return []
        if cells := self.cells(node):
            return [Quantity(f"{entry.name}[{label}]", cell, "derived") for label, cell in cells.items() if cell]
        # A value for each row is too much to keep unasked. `predict` gives it on demand.
        if entry.origin != "spec" and node.level == self.sheet_of(node).level:
            return []
        return [Quantity(entry.name, node, "derived", self.labels(node))]
