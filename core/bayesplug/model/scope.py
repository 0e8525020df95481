"""What a name means in a spec: a line, a parameter, a column or a derived quantity."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesplug.errors import DataError, SpecError, at_key, listing, suggest
from bayesplug.graph.node import ZERO, Node, constant, total
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import CONSTANTS, Compiler, Guard
from bayesplug.language.parser import parse_expression
from bayesplug.language.summaries import SUMMARIES
from bayesplug.language.syntax import Application, Operation, names, spelling, unparse
from bayesplug.model.design import Designer
from bayesplug.model.groups import Groups
from bayesplug.model.links import SQUARE_ROOT
from bayesplug.model.ordering import Rank
from bayesplug.model.parameters import Parameters, default_prior
from bayesplug.model.predictor import Predictor
from bayesplug.model.prior_keys import list_spellings
from bayesplug.model.response_summaries import measure_known_part
from bayesplug.model.shared_effects import find_shared_effect
from bayesplug.model.sheet import Sheet
from bayesplug.model.slope import slope
from bayesplug.model.uses import Vocabulary
from bayesplug.spec.family import SUPPORTS, Support
from bayesplug.spec.resolve import Entry, Resolved

MAX_NESTING = 50


@dataclass(frozen=True)
class Vector:
    """A family's parameter that has a scalar for each cut."""

    elements: list[str]
    ordered: bool
    anchor: str


class Structure:
    """What the scopes of all tables share. For each family parameter, `responses` has the names that its default
    prior may use, and `centres` any centre that the family gives for its predictor. `reach` has, for each anchor with
    a predictor, how far from 0 its slopes could take it. `scopes` has each table's scope by its prefix, if there are
    several."""

    def __init__(
        self, resolved: Resolved, known: Vocabulary, space: Workspace, parameters: Parameters, learned: dict[str, Any]
    ) -> None:
        self.resolved, self.known, self.space = resolved, known, space
        self.parameters, self.learned = parameters, learned
        self.groups = Groups(parameters)
        self.names: dict[Node, str] = {}
        self.responses: dict[str, dict[str, Node]] = {}
        self.centres = {b.prefix + name: text for b in resolved.observed for name, text in b.family.centres.items()}
        self.reach: dict[str, float] = {}
        self.scopes: dict[str, Scope] = {}
        cut = [(block.prefix, block.family.cuts) for block in resolved.observed if block.family.cuts]
        self.anchors = {prefix + cuts.anchor for prefix, cuts in cut if cuts.anchor}
        self.vectors = {
            prefix + name: Vector([prefix + x for x in cuts.elements(name)], cuts.ordered, prefix + (cuts.anchor or ""))
            for prefix, cuts in cut
            for name in cuts.parameters
        }
        self.vector_of = {element: name for name, vector in self.vectors.items() for element in vector.elements}
        for name, line in known.lines.items():
            if name in self.vector_of and self.vectors[self.vector_of[name]].ordered:
                raise SpecError(f"{name} must stay in order, so it can't be defined. Give it a prior.", line.key)

    def on(self, space: Workspace) -> Structure:
        """The finished structure in a copy of its workspace, to be compiled on further sheets."""
        moved = copy.copy(self)
        moved.space, moved.scopes = space, {}
        return moved

    def afresh(self, space: Workspace, learned: Mapping[str, Any]) -> Structure:
        """For rows with groups of their own: the same parameters, but no effects yet, and a copy of a workspace in
        which no levels are linked."""
        space = space.copy()
        space.links = {}
        fresh = Structure(self.resolved, self.known, space, self.parameters, copy.deepcopy(dict(learned)))
        fresh.responses, fresh.reach = self.responses, dict(self.reach)
        fresh.groups.correlations = self.groups.correlations
        return fresh

    def homes(self, name: str, prefix: str = "") -> list[Scope]:
        """The scopes of the tables on which a line is compiled, or that have a column of their own. That of the
        name's own prefix, or else of `prefix`, comes first."""
        own, found = self.resolved.prefix_of(name), []
        for key in sorted(self.scopes, key=lambda key: key != (own or prefix)):
            table, column = self.learned["tables"][key[:-1]], name.removeprefix(own)
            has = column in self.scopes[key].sheet and (key == own if own else column not in table["borrowed"])
            if name in table["lines"] or (has and name not in self.known):
                found.append(self.scopes[key])
        return found

    def support(self, name: str) -> Support:
        for block in self.resolved.observed:
            if name in block.parameters:
                return SUPPORTS[block.family.parameters[name.removeprefix(block.prefix)]]
        return SUPPORTS["real"]


class Scope(Compiler):
    """Compiles expressions on the rows of one table. `bindings` take precedence over every other meaning."""

    def __init__(
        self, structure: Structure, sheet: Sheet, bindings: dict[str, Node] | None = None, prefix: str = ""
    ) -> None:
        super().__init__(sheet.space)
        self.structure, self.sheet, self.bindings, self._prefix = structure, sheet, bindings or {}, prefix
        self.designer = Designer(self, sheet, structure.learned)
        self._lines: dict[tuple[str, Guard], Node] = {}
        self._underway: list[str] = []

    @property
    def prefix(self) -> str:
        """That of the response whose line or prior is being compiled, if it belongs to one."""
        return self.structure.resolved.prefix_of(self._underway[-1]) if self._underway else self._prefix

    def for_prior(self, entry: Entry) -> Compiler:
        structure = self.structure
        if entry.origin != "family":
            prefix = structure.resolved.prefix_of(entry.name)
            return self if prefix == self.prefix else Scope(structure, self.sheet, prefix=prefix)
        prefix = structure.resolved.prefix_of(entry.name)
        bindings = dict(structure.responses[entry.name])
        if entry.name in structure.vector_of:
            anchor = structure.vectors[structure.vector_of[entry.name]].anchor
            node = self.find(anchor) or ZERO
            bindings["reach"] = self.space.add("reach", structure.reach.get(anchor, 0))
            bindings["anchor_mean"] = self._average(structure.groups.typical(node))
        return _FamilyScope(structure, self.sheet, bindings, prefix)

    def _average(self, node: Node) -> Node:
        return total(node) / self.space.sizes[node.level] if node.level else node

    def name(self, text: str, guard: Guard) -> Node:
        if node := self.find(text, guard):
            return node
        structure = self.structure
        known = [*structure.known.lines, *structure.known.scalars, *self.sheet.rows.frame.columns, *self.other_names()]
        known += [name for parameter in structure.parameters.made for name in parameter.names]
        raise SpecError(
            f"{text} is not a column, is not defined, and has no prior to make it a parameter."
            f"{suggest(text, [*known, *structure.known.columns])}"
        )

    def other_names(self) -> list[str]:
        return []

    def find(self, text: str, guard: Guard = None) -> Node | None:
        structure = self.structure
        if text in self.bindings:
            return self.bindings[text]
        if text in structure.known.lines:
            return self._line(structure.known.lines[text], guard)
        if text in structure.vectors and (text in structure.known.scalars or text not in self.sheet):
            raise SpecError(f"{text} has a value for each cut. Name one: {listing(structure.vectors[text].elements)}.")
        if text in structure.known.scalars:
            return self._scalar(text)
        if text in self.sheet:
            return self.sheet.column(text)
        if text in CONSTANTS:
            return constant(CONSTANTS[text])
        if shared := find_shared_effect(self, text):
            return shared
        key, owner = spelling(text), structure.known.owner(text)
        if key not in structure.parameters.elements and owner and structure.known.lines[owner].link:
            [*structure.homes(owner), self][0]._line(structure.known.lines[owner], None)
        for effect in structure.groups.effects.values():
            if key == spelling(effect.name):
                return structure.groups.reported_effects[effect.name]
            if key == spelling(effect.name.replace("effect", "sd", 1)):
                return structure.parameters.elements.get(key, effect.sd)
        return structure.groups.correlations.get(key) or structure.parameters.elements.get(key)

    def has_label(self, column: str, label: str) -> Node:
        if column not in self.sheet:
            self.name(column, None)
            return super().has_label(column, label)
        return self.sheet.indicator(column, label, self.designer.levels(column))

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if tree.function == "draw":
            raise SpecError("draw(...) can only stand in a derived quantity.")
        if len(tree.args) != 1 or tree.keywords:
            return None
        if tree.function == "typical":
            return self.structure.groups.typical(self.compile(tree.args[0], guard))
        if tree.function == "slope":
            return slope(self, self.compile(tree.args[0], guard))
        if tree.function in ("center", "scale"):
            centred = Operation("-", (tree.args[0], Application("mean", tree.args)))
            scaled = Operation("/", (centred, Application("sd", tree.args)))
            return self.compile(centred if tree.function == "center" else scaled, guard)
        if tree.function not in SUMMARIES:
            return None
        if self.bindings:
            return self.space.add(unparse(tree), self._summary(tree))
        # What a column's summary was in the fit, it stays on new rows.
        summaries, text = self.structure.learned.setdefault("summaries", {}), unparse(tree)
        if (key := self.prefix + text) not in summaries:
            summaries[key] = self._summarised(tree)._summary(tree)
        return self.sheet.leaf(text, np.full(1, summaries[key]), [])

    def _summarised(self, tree: Application) -> Scope:
        """Among several tables, a scope on the one that a summary is of. Within it, tumour.time is a column."""
        structure, used = self.structure, names(tree)
        homes = [home for name in used for home in structure.homes(name, self.prefix)]
        if not homes:
            return self
        sheet, columns = homes[0].sheet, {name: name.removeprefix(structure.resolved.prefix_of(name)) for name in used}
        own = {name: x for name, x in columns.items() if name != x and name not in structure.known and x in sheet}
        return Scope(structure, sheet, {name: sheet.column(column) for name, column in own.items()})

    def _summary(self, tree: Application) -> float:
        node = self.compile(tree.args[0])
        if node.varies:
            advice = " The sd of a group effect is written sd(name | group)." if tree.function == "sd" else ""
            raise SpecError(
                f"{unparse(tree)} summarises data, and {unparse(tree.args[0])} depends on parameters.{advice}"
            )
        values = self.space.value(node, self.sheet.level if self.space.refines(self.sheet.level, node.level) else None)
        if not np.isfinite(values).all() or (tree.function == "sd" and len(values) < 2):
            raise DataError(f"{unparse(tree)} has no finite value on these rows. Give a number in its place.")
        return float(SUMMARIES[tree.function](values))

    def _scalar(self, name: str) -> Node:
        structure, parameters = self.structure, self.structure.parameters
        if name in structure.vector_of and (made := parameters.elements.get(spelling(name))):
            return made
        whole = structure.vector_of.get(name, name)
        support = structure.support(name)
        # A prior on the square, as on a variance, makes a parameter positive.
        may_be_squared = whole == name and support.upper == math.inf
        entry = parameters.keys.find(list_spellings(name) if may_be_squared else [name], [whole])
        if name in structure.anchors and (entry is None or entry.origin == "family"):
            entry = default_prior("0")
        if entry is None:
            message = f"{name} needs a prior or a line of structure, since its family has no default."
            raise SpecError(message, ("priors",))
        if entry.origin == "family" and (saved := structure.learned.get("priors", {}).get(name)):
            entry = replace(entry, tree=parse_expression(saved))
        rank = None
        if whole != name and (vector := structure.vectors[whole]).ordered:
            position, is_own = vector.elements.index(name), entry.origin != "family" and entry.name != whole
            previous = self._scalar(vector.elements[position - 1]) if position else None
            rank = Rank(previous, 1 if is_own else len(vector.elements) - position)
        compiler = self.for_prior(entry)
        return parameters.term(name, [name], "scalar", lambda _: entry, compiler, support, SQUARE_ROOT, rank)[0].node

    def _line(self, line: Entry, guard: Guard) -> Node:
        key = line.name, None if line.link else guard
        if key not in self._lines:
            with at_key(*line.key):
                if line.name in self._underway:
                    circle = [*self._underway[self._underway.index(line.name) :], line.name]
                    raise SpecError(f"definitions go round in a circle: {' -> '.join(circle)}. Give one a new name.")
                if len(self._underway) >= MAX_NESTING or len(self._lines) > 100 * MAX_NESTING:
                    raise SpecError(f"definitions are nested too deeply; the limit is {MAX_NESTING}. Merge some.")
                self._underway.append(line.name)
                try:
                    self._lines[key] = self._define(line, guard)
                finally:
                    self._underway.pop()
        return self._lines[key]

    def _define(self, line: Entry, guard: Guard) -> Node:
        if line.link is None:
            node = self.compile(line.tree, guard)
        else:
            predictor = Predictor(self, line)
            node = predictor.link.inverse(self.space, predictor.build())
        self.structure.names.setdefault(node, line.name)
        return node


class _FamilyScope(Scope):
    """The scope of a family's default priors, in which `known(sigma)` is the part of sigma known before the fit."""

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if tree.function != "known" or len(tree.args) != 1:
            return super().special(tree, guard)
        own_table = self.structure.scopes.get(self.prefix, self)
        return self.space.add(unparse(tree), measure_known_part(own_table, self.prefix + unparse(tree.args[0])))
