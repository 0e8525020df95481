"""A line `link(name) ~ formula` as nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.errors import DataError, SpecError, listing, suggest
from bayesplug.graph.node import ZERO, Node, total
from bayesplug.language.syntax import GroupTerm, Name, Operation, Tree, spelling, unparse
from bayesplug.model.aliasing import check_rank, group_regression
from bayesplug.model.design import INTERCEPT, Column, split_formula
from bayesplug.model.groups import Grouping, groupings
from bayesplug.model.links import LINKS, SQUARE_ROOT
from bayesplug.model.model import Effect
from bayesplug.model.parameters import default_prior
from bayesplug.model.predictor_priors import PredictorPriors
from bayesplug.model.prior_keys import list_spellings
from bayesplug.spec.family import SUPPORTS
from bayesplug.spec.resolve import Entry

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope

type _Part = tuple[Node, list[Column]]
"""A coefficient, or a vector of them, and the columns that it multiplies."""


@dataclass(frozen=True)
class _GroupDesign:
    """The `columns` of a group `term` for one of its groupings, and any orthonormal `basis` for its effects."""

    term: GroupTerm
    grouping: Grouping
    columns: list[Column]
    basis: np.ndarray | None

    @property
    def sampled_columns(self) -> list[Column]:
        """The columns that the sampled effects multiply."""
        if self.basis is None:
            return self.columns
        matrix = np.column_stack([column.values for column in self.columns]) @ self.basis
        return [replace(column, values=values) for column, values in zip(self.columns, matrix.T, strict=True)]


class Predictor:
    def __init__(self, scope: Scope, line: Entry) -> None:
        self._scope, self._name, self._space, self._sheet = scope, line.name, scope.space, scope.sheet
        self._parameters = scope.structure.parameters
        if line.link not in LINKS:
            raise SpecError(f"{line.link} is not a link.{suggest(str(line.link), LINKS)}")
        self.link = LINKS[line.link]
        self._support = scope.structure.support(line.name)
        if self._support is not SUPPORTS["real"] and self.link.name == "identity":
            link = "logit" if self._support.upper == 1 else "log"
            raise SpecError(f"{line.name} must be {self._support.words}, so it needs a link: {link}({line.name}) ~ ...")
        fixed, self._group_terms, offsets = split_formula(line.tree)
        self._offsets = [scope.compile(offset) for offset in offsets]
        for offset, node in zip(offsets, self._offsets, strict=True):
            if not node.varies:
                scope.designer.finite(unparse(offset), node)
        self._refuse_scalars(fixed)
        self._columns = scope.designer.columns(fixed)
        self._defaults = PredictorPriors(scope, line.name, self.link, self._columns, self._offsets)

    def build(self) -> Node:
        """The predictor, on the link scale."""
        parts = self._coefficients()
        plain = [part for part in parts if not part[1][0].multipliers]
        addends = [*self._offsets, *self._linear(plain), *self._group_effects(plain)]
        for part in parts:
            if part[1][0].multipliers:
                product = self._space.sum(self._linear([part]))
                for multiplier in part[1][0].multipliers:
                    product = self._space.apply("multiply", product, multiplier)
                addends.append(product)
        return self._space.sum(addends)

    def _refuse_scalars(self, fixed: list[tuple[str, Tree]]) -> None:
        """Otherwise a prior that was meant for a column's coefficient would silently take the column's place."""
        trees = [tree for _, tree in fixed]
        while trees:
            match trees.pop():
                case Operation(_, operands):
                    trees += operands
                case Name(name) if name in self._scope.structure.known.scalars:
                    raise SpecError(
                        f"{name} is a parameter here, and a formula gives each term a coefficient of its own. If "
                        f"{name} is meant as a column, its prior goes under {self._name}.{name}, or data.columns can "
                        f"rename it. To add the parameter itself, write offset({name})."
                    )

    def _coefficients(self) -> list[_Part]:
        by_name = {f"{self._name}.{column.name}": column for column in self._columns}
        if len(by_name) < len(self._columns):
            raise SpecError(f"two coefficients of {self._name} would have one name. Rename a column, or a level.")
        is_new = not any(spelling(name) in self._parameters.elements for name in by_name)
        entries = self._choose_priors(by_name) if is_new else {}
        parts = []
        for term, names in groupby(by_name, lambda name: by_name[name].term):
            made = self._parameters.term(
                f"{self._name}.{term}", list(names), "coefficient", entries.__getitem__, self._scope, link=self.link
            )
            parts += [(parameter.node, [by_name[name] for name in parameter.names]) for parameter in made]
        return parts

    def _choose_priors(self, by_name: dict[str, Column]) -> dict[str, Entry]:
        keys = self._parameters.keys
        anchored = self._anchored()
        given = {}
        deliberate = set()
        for name, column in by_name.items():
            if column is anchored:
                # A wildcard is meant for the slopes, and would leave the level unidentified.
                given[name] = keys.find([name]) or default_prior("0", name)
                continue
            spellings = [[key, f"{self.link.inverse_name}({key})"] for key in (name, f"{self._name}.{column.term}")]
            if entry := keys.find(*spellings, [f"{self._name}.*"]):
                given[name] = entry
                if entry.origin == "spec" and not entry.name.endswith("*"):
                    deliberate.add(name)
        check_rank({name: column for name, column in by_name.items() if name not in deliberate})
        defaults, joint = self._defaults.choose_for_coefficients({k: x for k, x in by_name.items() if k not in given})
        if joint:
            self._parameters.add_joint_prior(joint)
        return given | defaults

    def _anchored(self) -> Column | None:
        """Where the family's cuts set the predictor's level, the column that would set it too."""
        structure = self._scope.structure
        if self._name not in structure.anchors:
            return None
        structure.reach[self._name] = self._defaults.compute_reach()
        for _, group in groupby(self._columns, lambda column: column.term):
            columns = list(group)
            if not columns[0].multipliers and np.allclose(sum(column.values for column in columns), 1):
                return columns[0]
        return None

    def _linear(self, parts: Sequence[_Part]) -> list[Node]:
        """Columns times coefficients, as one matrix product for each level."""
        addends, by_level = [], dict[str, list[_Part]]()
        for node, columns in parts:
            if len(columns) == 1 and self._sheet.is_constant(columns[0].values, columns[0].sources):
                addends.append(node if columns[0].values[0] == 1 else node * self._leaf(columns[0].name, columns))
            else:
                level, _ = self._sheet.coarsest(np.column_stack([column.values for column in columns]))
                by_level.setdefault(level, []).append((node, columns))
        for level, bundle in by_level.items():
            columns = [column for _, own in bundle for column in own]
            if len(columns) == 1:
                addends.append(bundle[0][0] * self._leaf(columns[0].name, columns))
                continue
            coefficients = bundle[0][0]
            if len(bundle) > 1:
                self._space.sizes[size := f"{len(columns)} coefficients"] = len(columns)
                coefficients = Node("concat", tuple(node for node, _ in bundle), size)
            matrix = self._leaf(f"X {self._name}", columns)
            addends.append(Node("dot", (matrix, coefficients), level))
        return addends

    def _leaf(self, name: str, columns: Sequence[Column]) -> Node:
        values = np.column_stack([column.values for column in columns]) if len(columns) > 1 else columns[0].values
        leaf = self._sheet.leaf(name, values, frozenset().union(*(column.sources for column in columns)))
        self._sheet.shelf.designs.setdefault(leaf, columns)
        if len(columns) > 1:
            self._space.notes[leaf.value] = listing((column.name for column in columns), 8)
        return leaf

    def _group_effects(self, parts: Sequence[_Part]) -> list[Node]:
        by_level: dict[str, list[_GroupDesign]] = {}
        for term in self._group_terms:
            fixed, nested, offsets = split_formula(term.effects)
            columns = self._scope.designer.columns(fixed)
            if nested or offsets or not columns or any(column.multipliers for column in columns):
                raise SpecError("before the bar of a group term there must be 1 or columns, as in (1 + time | id).")
            for grouping in groupings(term.group):
                by_level.setdefault(grouping.name, []).append(self._design_group_term(term, grouping, columns))
        addends = []
        coarser: list[tuple[str, Node]] = []
        for level in sorted(by_level, key=lambda level: (self._space.sizes[level], level)):
            columns = [column for design in by_level[level] for column in design.sampled_columns]
            if len({column.name for column in columns}) < len(columns):
                raise SpecError(
                    f"{self._name} has the same effect for {level} twice. Use 0 + to leave out a second intercept."
                )
            centres = {}
            for column, centre in zip(columns, self._centres(parts, columns, level), strict=True):
                # A nested group also can't tell its effect from its parent's, nor a crossed one from the others' mean.
                above = [self._seen_from(level, node) for name, node in coarser if name == column.name]
                centres[column.name] = self._space.sum([centre, *above])
            for design in by_level[level]:
                for column, effect in zip(design.columns, self._add_effects(design, centres), strict=True):
                    coarser.append((column.name, effect.node))
                    values = 1 if column.name == INTERCEPT else self._leaf(column.name, [column])
                    reported = self._scope.structure.groups.reported_effects[effect.name]
                    addends.append(self._space.apply("multiply", reported, values))
        return addends

    def _design_group_term(self, term: GroupTerm, grouping: Grouping, columns: list[Column]) -> _GroupDesign:
        basis = None
        # Without correlations, or with one shared by several sds, the model itself depends on where 0 is.
        if term.correlated and not grouping.by and len(columns) > 1 and columns[0].name == INTERCEPT:
            sd_names = [f"sd({self._name_effect(column)} | {grouping.name})" for column in columns]
            pairs = zip(sd_names, columns, strict=True)
            if not any(self._find_sd_prior([name], column, grouping.name) for name, column in pairs):
                basis = self._defaults.choose_basis(sd_names, columns, grouping.name)
        return _GroupDesign(term, grouping, columns, basis)

    def _add_effects(self, design: _GroupDesign, centres: dict[str, Node]) -> list[Effect]:
        groups = self._scope.structure.groups
        term = design.term
        effects = []
        for column in design.columns:
            block = term.tag or (self._name, term, None if term.correlated else column.name)
            sd = self._sd(design, column)
            effects.append(groups.add(self._name_effect(column), design.grouping.name, block, sd, centres[column.name]))
        if design.basis is not None:
            groups.set_basis(effects, design.basis, self._space)
        return effects

    def _name_effect(self, column: Column) -> str:
        return self._name if column.name == INTERCEPT else f"{self._name}.{column.name}"

    def _seen_from(self, level: str, effect: Node) -> Node:
        assert effect.level is not None
        return effect if self._space.refines(level, effect.level) else total(effect) / self._space.sizes[effect.level]

    def _centres(self, parts: Sequence[_Part], effects: Sequence[Column], level: str) -> list[Node]:
        """For each effect, the population coefficients that move a group's rows in the way that it does."""
        index, size = self._space.index(self._sheet.level, level), self._space.sizes[level]
        regress = group_regression(np.stack([column.values for column in effects]), index, size)
        shares = [[regress(column.values) for column in columns] for _, columns in parts]
        centres = []
        for j in range(len(effects)):
            aliased = [
                (node, [replace(column, values=share[j][index]) for column, share in zip(columns, own, strict=True)])
                for (node, columns), own in zip(parts, shares, strict=True)
                if any(share[j].any() for share in own)
            ]
            addends = [node for node in self._linear(aliased) if self._space.refines(level, node.level)]
            centres.append(self._space.sum(addends) if addends else ZERO)
        return centres

    def _find_sd_prior(self, sd_names: Sequence[str], column: Column, level: str) -> Entry | None:
        wider = [f"sd({what} | {level})" for what in (f"{self._name}.{column.term}", f"{self._name}.*", "*")]
        return self._parameters.keys.find(*map(list_spellings, [*sd_names, *wider, "sd(*)"]))

    def _sd(self, design: _GroupDesign, column: Column) -> Node:
        grouping = design.grouping
        level = grouping.name
        name = f"sd({self._name_effect(column)} | {level})"

        def choose(element: str) -> Entry:
            given = self._find_sd_prior([element, name], column, level)
            return given or self._defaults.choose_for_sd(element, column, design.columns)

        elements, labels = [name], [""]
        if grouping.by:
            labels = self._scope.designer.levels(grouping.by)
            elements = [f"{name}[{label}]" for label in labels]
        made = self._parameters.term(name, elements, "sd", choose, self._scope, SUPPORTS["positive"], SQUARE_ROOT)
        if len(elements) == 1:
            return made[0].node
        assert grouping.by is not None
        self._scope.designer.codes(grouping.by)
        if (codes := self._sheet.member_codes(grouping.by, level, labels)) is None:
            raise DataError(f"{grouping.by} changes within a {level}, so the sd can't be by {grouping.by}.")
        self._space.sizes[f"{name} levels"] = len(labels)
        vector = made[0].node if len(made) == 1 else Node("concat", tuple(p.node for p in made), f"{name} levels")
        return Node("take", (vector, self._sheet.index_leaf(grouping.by, level, codes)), level)
