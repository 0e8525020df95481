"""Which of a model's quantities are contrasts and which are slopes, and whether they are in the response's units."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from bayesplug.errors import SpecError
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Number, Operation, Tree, spelling, unparse
from bayesplug.model.design import Column, Designer, split_formula
from bayesplug.model.model import Block, Model
from bayesplug.model.scope import Scope
from bayesplug.spec.family import SUPPORTS
from bayesplug.spec.resolve import Entry

_GIVE_BOUNDS = "Give the bounds."


@dataclass(frozen=True)
class Convention:
    """A slope along `per`, whose value in each row is `x`; or, without those, a group contrast."""

    per: str = ""
    x: np.ndarray | None = None


@dataclass(frozen=True)
class _Coefficient:
    """`is_level` marks an intercept, or a cell's mean. `convention` is None where its column has neither kind."""

    name: str
    term: str
    line: Entry
    is_level: bool
    convention: Convention | None


class Conventions:
    """Those of one response."""

    def __init__(self, model: Model, block: Block) -> None:
        structure, self._model, self._block = model.scope.structure, model, block
        self._scope, self._lines = model.scope, structure.known.lines
        self._own = structure.scopes.get(block.observed.prefix, model.scope)
        if block.observed.name:
            self._lines = {name: self._lines[name] for name in model.learned["tables"][block.observed.name]["lines"]}
        family = self._block.observed.family
        own = family.mean if family.mean in family.parameters else next(iter(family.parameters))
        self._location = self._block.observed.prefix + own
        self._in_units = family.mean == own or family.values is SUPPORTS[family.parameters[own]] is SUPPORTS["real"]
        estimated = {quantity.name for quantity in model.quantities}
        found = [each for line in self._lines.values() if line.link for each in self._coefficients(line)]
        self._by_name = {spelling(each.name): each for each in found if each.name in estimated}
        reported = {name.partition("[")[0] for name in estimated} - model.resolved.spec.derived.keys()
        self._declared = {name: said for name, said in model.resolved.kinds.items() if name in reported}

    def expand(self, texts: list[str] | None, any_link: bool) -> list[str]:
        """A term stands for its coefficients. By default: all that have a convention, or with `any_link`, all."""
        known = self._by_name.values()
        if texts is not None:
            return [name for t in texts for name in [c.name for c in known if spelling(c.term) == spelling(t)] or [t]]
        effects = [each for each in known if not each.is_level]
        usual = [each.name for each in effects if any_link or (each.convention and each.line.name == self._location)]
        # Where none has a convention, asking for the first brings the reason why.
        if names := [*usual, *self._declared] or [each.name for each in effects[:1]]:
            return names
        raise SpecError("the model has no contrast or slope of its own. Name a quantity, with its kind or its bounds.")

    def of(self, text: str, kind: str | None, per: str | None) -> Convention:
        coefficient = self._by_name.get(spelling(text))
        for line in (coefficient and coefficient.line, self._lines.get(self._location)):
            if line and line.link not in (None, "identity"):
                raise SpecError(f"{line.name} has a {line.link} link, so {text} has no default region. {_GIVE_BOUNDS}")
        self.response()
        if kind is None and (said := self._declared.get(text.partition("[")[0].strip())):
            kind, per = said.kind, said.per
        if kind is not None:
            return Convention() if per is None else Convention(per, self._values(per))
        if coefficient and coefficient.convention and coefficient.line.name == self._location:
            return coefficient.convention
        self._scope.compile(parse_expression(text))
        raise SpecError(
            f"nothing says whether {text} is a contrast or a slope of the response. Give its kind, or the bounds."
        )

    def response(self) -> tuple[str, float]:
        """Its name and its sd."""
        observed, outcome = self._block.observed, self._block.outcome
        family, name = observed.family, observed.response.value or "y"
        if not self._in_units:
            raise SpecError(f"under {family.name}, {self._location} is not in the units of {name}. {_GIVE_BOUNDS}")
        if not outcome.exact.all():
            raise SpecError(f"some rows are censored, so the sd of {name} is not known. {_GIVE_BOUNDS}")
        return name, self.sd(name, outcome.values)

    def sd(self, name: str, values: np.ndarray) -> float:
        """Over the rows used, each counted by its weight."""
        weights = self._block.outcome.counts
        if not np.ptp(values[weights > 0]) or weights.sum() <= 1:
            raise SpecError(f"{name} has no spread over the rows to set a region by. {_GIVE_BOUNDS}")
        squares = weights @ (values - np.average(values, weights=weights)) ** 2
        return float(np.sqrt(squares / (weights.sum() - 1)))

    def _values(self, per: str) -> np.ndarray:
        node = self._own.compile(parse_expression(per))
        if node.varies:
            raise SpecError(f"a slope is along a column, and {per} depends on parameters. Name a column.")
        return self._own.designer.finite(per, node)

    def _coefficients(self, line: Entry) -> Iterator[_Coefficient]:
        parts = split_formula(line.tree)[0]
        atoms = {unparse(atom): atom for _, tree in parts for atom in _atoms(tree)}
        designer = Scope(
            self._own.structure, self._own.sheet, prefix=self._model.resolved.prefix_of(line.name)
        ).designer
        for term, group in groupby(designer.columns(parts), lambda column: column.term):
            columns = list(group)
            is_level = not columns[0].multipliers and np.allclose(sum(column.values for column in columns), 1)
            convention = None if is_level else self._convention(designer, [atoms.get(part) for part in term.split(":")])
            for column in columns:
                yield _Coefficient(f"{line.name}.{column.name}", f"{line.name}.{term}", line, is_level, convention)

    def _convention(self, designer: Designer, atoms: list[Tree | None]) -> Convention | None:
        """A term of categories and 0/1 indicators is a contrast. Any other is a slope along its numeric part."""
        numeric: list[Column] = []
        for atom in atoms:
            columns = designer.columns([("+", Number(0)), ("+", atom)]) if atom else []
            if columns and columns[0].categorical:
                continue
            if len(columns) != 1 or columns[0].multipliers:
                return None
            if not np.isin(columns[0].values, (0, 1)).all():
                numeric += columns
        if not numeric:
            return Convention()
        return Convention(" * ".join(c.name for c in numeric), np.prod([c.values for c in numeric], axis=0))


def _atoms(tree: Tree) -> Iterator[Tree]:
    if isinstance(tree, Operation):
        for operand in tree.operands:
            yield from _atoms(operand)
    else:
        yield tree
