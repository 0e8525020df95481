"""Formulas to design columns. formulaic does the term algebra, contrasts and splines; core computes the factors."""

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesplug.errors import DataError, SpecError, listing
from bayesplug.graph.node import Node
from bayesplug.language.syntax import Application, GroupTerm, Name, Number, Operation, Tree, unparse
from bayesplug.model.column_transforms import TRANSFORMS, apply_transform
from bayesplug.model.sheet import Sheet

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope

INTERCEPT = "Intercept"
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class Column:
    """One column of a design: `values` in each row, times any `multipliers`, which depend on parameters. `formula`
    and `prefix` are what it takes to make it again on other rows."""

    name: str
    term: str
    values: np.ndarray
    sources: frozenset[str] = frozenset()
    multipliers: tuple[Node, ...] = ()
    categorical: bool = False
    formula: tuple[tuple[str, Tree], ...] = ()
    prefix: str = ""


@dataclass(frozen=True)
class _Factor:
    """`values` is a Categorical, an array, or several arrays by label. `labels` names its levels or columns."""

    name: str
    values: Any
    sources: frozenset[str]
    labels: tuple[str, ...] = ()
    multiplier: Node | None = None


def split_formula(tree: Tree) -> tuple[list[tuple[str, Tree]], list[GroupTerm], list[Tree]]:
    """The signed parts of the population formula, the group terms and the offsets."""
    parts: list[tuple[str, Tree]] = []
    while isinstance(tree, Operation) and tree.symbol in "+-":
        parts.insert(0, (tree.symbol, tree.operands[-1]))
        if len(tree.operands) == 1:
            break
        tree = tree.operands[0]
    else:
        parts.insert(0, ("+", tree))
    fixed, groups, offsets = [], [], []
    for sign, part in parts:
        match sign, part:
            case "+", GroupTerm():
                groups.append(part)
            case "+", Application("offset", (offset,)):
                offsets.append(offset)
            case _:
                fixed.append((sign, part))
    return fixed, groups, offsets


class Designer:
    """Makes designs on one sheet. `learned` has the levels, scaling and knots: filled on first use, then obeyed.
    Those of a line such as tumour.mu are that response's own. `factors` has the node of each numeric factor."""

    def __init__(self, compiler: "Scope", sheet: Sheet, learned: dict[str, Any]) -> None:
        self._compiler, self._sheet, self._learned = compiler, sheet, learned
        self._size = len(sheet.rows.frame)
        self.factors: list[Node] = []

    def columns(self, parts: list[tuple[str, Tree]]) -> list[Column]:
        if all(part == ("+", Number(1)) for part in parts):
            return [Column(INTERCEPT, INTERCEPT, np.ones(self._size))]
        from formulaic import Formula
        from formulaic.errors import FormulaicError

        # formulaic runs any Python in a formula, so it gets placeholders and none of the user's text.
        factors: dict[Tree, _Factor] = {}
        text = " ".join(f"{sign} {self._spell(part, factors)}" for sign, part in parts).removeprefix("+ ")
        try:
            formula = Formula(text)
        except FormulaicError:
            raise SpecError(
                "can't expand this formula. Add 0 or 1 only as terms of their own, as in 0 + arm."
            ) from None
        listed = list(factors.values())
        self._check_size([[listed[int(i)] for i in re.findall(r"f(\d+)", str(term))] for term in formula])
        frame = {f"f{i}": factor.values for i, factor in enumerate(listed) if not isinstance(factor.values, dict)}
        bases = {f"f{i}": factor.values for i, factor in enumerate(listed) if isinstance(factor.values, dict)}
        table = pd.DataFrame(frame, index=range(self._size))
        matrix = formula.get_model_matrix(table, context=bases, output="numpy", na_action="ignore")
        values = np.asarray(matrix, dtype=float)
        made = [self._column(name, values[:, i], listed) for i, name in enumerate(matrix.model_spec.column_names)]
        return [replace(column, formula=tuple(parts), prefix=self._compiler.prefix) for column in made]

    def levels(self, column: str) -> list[str]:
        own = list(self._sheet.labels(column).categories)
        return self._learned.setdefault("levels", {}).setdefault(self._compiler.prefix + column, own)

    def _spell(self, tree: Tree, factors: dict[Tree, _Factor]) -> str:
        match tree:
            case Number(0 | 1):
                return str(int(tree.value))
            case Operation("^", (Operation() as base, Number(2 | 3 | 4 as order))):
                return f"({self._spell(base, factors)})^{int(order)}"
            case Operation("^") | Number():
                raise SpecError(
                    f"in a formula, {unparse(tree)} is not arithmetic. Write it within I(...), as in I(x^2)."
                )
            case Operation(symbol, operands):
                spelt = [self._spell(x, factors) for x in operands]
                return f"({f' {symbol} '.join(spelt) if len(spelt) > 1 else symbol + spelt[0]})"
            case GroupTerm() | Application("offset"):
                raise SpecError(f"{unparse(tree)} can only be added to a formula, as a term of its own.")
        if tree not in factors:
            factors[tree] = self._factor(tree)
        return f"f{list(factors).index(tree)}"

    def _factor(self, tree: Tree) -> _Factor:
        if (name := unparse(tree)) == INTERCEPT:
            raise SpecError(f"{INTERCEPT} is the name of a coefficient. In a formula, the intercept is written 1.")
        match tree:
            case Name(column) if column in self._sheet and self._sheet.is_categorical(column):
                return self._categorical(name, column)
            case Application("factor" | "C", (Name(column),)) if column in self._sheet:
                return self._categorical(name, column)
            case Application("factor" | "C"):
                raise SpecError(f"can't read {name}. It takes the name of one column; data.levels sets its levels.")
            case Application(function, (_, *_)) if function in TRANSFORMS:
                matrix, sources = self._apply_transform(tree)
                if matrix.ndim == 1:
                    return _Factor(name, matrix, sources)
                labels = tuple(str(index + 1) for index in range(matrix.shape[1]))
                return _Factor(name, dict(enumerate(matrix.T)), sources, labels)
        node = self._compiler.compile(tree)
        if node.varies:
            return _Factor(name, np.ones(self._size), frozenset(), multiplier=node)
        self.factors.append(node)
        return _Factor(name, self.finite(name, node), self._sheet.sources(node))

    def _apply_transform(self, tree: Application) -> tuple[np.ndarray, frozenset[str]]:
        """A column, or a matrix for a basis, and the table's columns that it comes from. Transforms may be nested."""
        name = unparse(tree)
        match argument := tree.args[0]:
            case Application(function, (_, *_)) if function in TRANSFORMS:
                values, sources = self._apply_transform(argument)
            case _:
                node = self._compiler.compile(argument)
                if node.varies:
                    raise SpecError(f"{name} transforms data, and {unparse(argument)} depends on parameters.")
                values = self.finite(unparse(argument), node)
                sources = self._sheet.sources(node)
        state = self._learned.setdefault("transforms", {}).setdefault(self._compiler.prefix + name, {})
        return apply_transform(tree, values, state), sources

    def finite(self, name: str, node: Node) -> np.ndarray:
        """Each row's value of a node that depends on the data alone."""
        values = self._sheet.space.value(node, self._sheet.level)
        if not (finite := np.isfinite(values)).all():
            raise DataError(
                f"{name} is {values[~finite][0]} in {self._sheet.rows.where(~finite)}. Recode or filter them."
            )
        return values

    def _categorical(self, name: str, column: str) -> _Factor:
        if len(levels := self.levels(column)) < 2:
            raise DataError(f"{column} is {levels[0]} in every row, so it has no effect to estimate. Leave it out.")
        values = pd.Categorical.from_codes(self.codes(column), range(len(levels)))
        return _Factor(name, values, frozenset([column]), tuple(levels))

    def codes(self, column: str) -> np.ndarray:
        """Each row's position among the column's levels."""
        levels, own = self.levels(column), self._sheet.labels(column)
        codes = pd.Index(levels).get_indexer(own.categories)[own.codes]
        if (unseen := codes < 0).any():
            raise DataError(
                f"{column} is {own[unseen][0]} in {self._sheet.rows.where(unseen)}, a level that the fit has not "
                f"seen. Its levels are {listing(levels, 12)}."
            )
        return codes

    def _check_size(self, terms: list[list[_Factor]]) -> None:
        count = sum(math.prod(max(len(factor.labels), 1) for factor in term) for term in terms)
        if count > MAX_COLUMNS or count * self._size > MAX_CELLS:
            widest = max((factor for term in terms for factor in term), key=lambda factor: len(factor.labels))
            raise SpecError(
                f"this design would have about {count:,} columns and {self._size:,} rows; the limits are "
                f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. {widest.name} has {len(widest.labels):,} levels: "
                f"a group term such as (1 | {widest.name}) needs no columns."
            )

    def _column(self, placeholder: str, values: np.ndarray, factors: list[_Factor]) -> Column:
        parts = [(factors[int(i)], code) for i, code in re.findall(r"f(\d+)(?:\[(?:T\.)?(\d+)\])?", placeholder)]
        if not parts:
            return Column(INTERCEPT, INTERCEPT, values)
        return Column(
            name=":".join(
                f"{factor.name}[{factor.labels[int(code)]}]" if code else factor.name for factor, code in parts
            ),
            term=":".join(factor.name for factor, _ in parts),
            values=values,
            sources=frozenset().union(*(factor.sources for factor, _ in parts)),
            multipliers=tuple(factor.multiplier for factor, _ in parts if factor.multiplier),
            categorical=all(isinstance(factor.values, pd.Categorical) for factor, _ in parts),
        )
