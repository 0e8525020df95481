"""A table's likelihood. Censoring, truncation and weights are derived here, for every family."""

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import DataError, SpecError, at_key
from bayesplug.graph.node import Node, describe, ordered
from bayesplug.model.density import Density, Kind
from bayesplug.model.model import Block, Outcome
from bayesplug.model.outcome import refusal
from bayesplug.model.priors import within
from bayesplug.model.scope import Scope
from bayesplug.model.sheet import Sheet
from bayesplug.spec.family import SUPPORTS
from bayesplug.spec.resolve import Observed


def family_at(block: Observed, scope: Scope, trials: np.ndarray | None) -> Density:
    """The block's family, with the structure's nodes for its parameters."""
    sheet, args = scope.sheet, {}
    if trials is not None:
        args["trials"] = sheet.leaf("trials", trials, [])
    for name, support_name in block.family.parameters.items():
        args[name] = node = scope.name(block.prefix + name, None)
        if not sheet.space.refines(sheet.level, node.level):
            message = f"{block.prefix}{name} has a value for each {node.level}, which its rows don't have."
            raise SpecError(f"{message} Use a line that has the group term.", ("structure",))
        if not node.varies:
            values, support = sheet.space.value(node, sheet.level), SUPPORTS[support_name]
            if not (fine := within(support, values)).all():
                line = scope.structure.known.lines.get(block.prefix + name)
                raise refusal(sheet, name, ~fine, values, support.words, line.key if line else ())
    _check_finite(list(args.values()), scope)
    return Density(block.family, args, sheet.space, block.registered)


def _check_finite(args: list[Node], scope: Scope) -> None:
    """Refuse arithmetic of a parameter with a value such as log(0), or its division by 0: neither has a gradient."""
    space, sheet = scope.space, scope.sheet
    for node in ordered(args, lambda node: not node.varies):
        if not node.varies or node.op not in ("add", "subtract", "multiply", "divide", "power"):
            continue
        for position, arg in enumerate(node.args):
            if arg.varies or not space.refines(sheet.level, arg.level):
                continue
            values, divisor = space.value(arg, sheet.level), node.op == "divide" and position == 1
            if (wrong := ~np.isfinite(values) | (divisor & (values == 0))).any():
                lines = scope.structure.known.lines
                named = (name for x, name in scope.structure.names.items() if node in ordered([x]))
                keys = [lines[name].key for name in named if name in lines]
                raise DataError(
                    f"{'the divisor ' * divisor}{describe(arg.args[0] if arg.op == 'take' else arg)} is "
                    f"{values[wrong][0]:g} in {sheet.rows.where(wrong)}. Treat those rows apart with ifelse(...), or "
                    "use data.recode or data.where.",
                    keys[0] if keys else ("structure",),
                )


class Likelihood:
    def __init__(self, block: Observed, sheet: Sheet, outcome: Outcome, density: Density) -> None:
        self._block, self._sheet, self._outcome, self._density = block, sheet, outcome, density
        self._space, self._support = sheet.space, block.family.values
        self._name = block.label
        self._counted = outcome.counts > 0

    def build(self) -> Block:
        outcome, space, level = self._outcome, self._space, self._sheet.level
        with at_key(*self._block.key, "response"):
            terms = self._of_kind("observed", "log_density", outcome.exact, [outcome.lower], 1)
            terms += self._masses("censored", ~outcome.exact, outcome.lower, outcome.upper, 1)
            terms += self._masses("truncated", np.ones_like(outcome.exact), outcome.floor, outcome.ceiling, -1)
            quick = self._by_hazard() or terms
        everywhere = self._density.log_density(self._sheet.row_leaf(self._name, outcome.values))
        covered = outcome.exact.all() or quick is not terms
        limits = [
            Term(f"support of {name}", self._per_row(node, level))
            for name, node in self._density.constraints(everywhere if covered else terms[-1].value).items()
        ]
        limits += [term for end in ("lower", "upper") for term in self._within_limit(end)]
        pointwise = space.sum(space.sum_to(term.value, level) for term in [*quick, *limits])
        rows = self._sheet.rows
        return Block(self._block, level, rows, outcome, self._density, (*terms, *limits), (*quick, *limits), pointwise)

    def build_selection_terms(self) -> list[Term]:
        """Return the weighted log probability of each row's interval, on levels apart from those of `build`."""
        outcome = self._outcome
        with at_key(*self._block.key, "response"):
            return self._masses("selected", self._counted, outcome.lower, outcome.upper, 1)

    def _within_limit(self, end: str) -> list[Term]:
        """A family's own limit of y, which its density need not enforce."""
        if getattr(self._block.family, end) is None:
            return []
        sheet, limit = self._sheet, self._density.expression(end)
        nearest = np.clip(self._outcome.upper if end == "lower" else self._outcome.lower, -1e300, 1e300)
        y = sheet.row_leaf(f"{self._name} at its {end} limit", nearest)
        inside = self._space.apply("less_equal", *((limit, y) if end == "lower" else (y, limit)))
        if inside.varies:
            return [Term(f"{end} limit of {self._name}", self._space.apply("ifelse", inside, 0, -np.inf))]
        if (wrong := self._space.value(inside) == 0).any():
            words = f"within the {end} limit of {self._block.family.name}"
            raise refusal(sheet, self._name, wrong, nearest, words, (*self._block.key, "response"))
        return []

    def _is_bound(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which ends cut off part of the support."""
        below = lower >= self._support.lower if self._support.discrete else lower > self._support.lower
        return below & np.isfinite(lower), upper < self._support.upper

    def _masses(self, what: str, rows: np.ndarray, lower: np.ndarray, upper: np.ndarray, sign: int) -> list[Term]:
        below, above = self._is_bound(lower, upper)
        sides = ("right", "left") if sign > 0 else ("left", "right")
        return [
            *self._of_kind(f"{sides[0]}-{what}", "log_survival", rows & below & ~above, [lower], sign),
            *self._of_kind(f"{sides[1]}-{what}", "log_cdf", rows & ~below & above, [upper], sign),
            *self._of_kind(f"interval-{what}", None, rows & below & above, [lower, upper], sign),
        ]

    def _of_kind(self, what: str, kind: Kind | None, rows: np.ndarray, ends: list[np.ndarray], sign: int) -> list[Term]:
        """The term for some of the rows: `kind` at one end, or the mass between two."""
        rows, level, name = rows & self._counted, self._sheet.level, self._name
        if not rows.any():
            return []
        if not rows.all():
            level = self._space.refinement(f"{self._block.prefix}{what} rows", level, np.flatnonzero(rows))
        name = name if rows.all() and what == "observed" else f"{name} {what}"
        nodes = [self._space.add(name, end[rows], level) for end in ends]
        value = self._per_row(getattr(self._density, kind or "log_between")(*nodes), level)
        label = f"{self._name}, {what} rows" if not self._outcome.exact.all() or sign < 0 else self._name
        if self._outcome.weights is not None:
            return [
                Term(label, value * self._space.add(f"weights of {name}", sign * self._outcome.weights[rows], level))
            ]
        if sign < 0 or kind is None:
            return [Term(label, value if sign > 0 else -value)]
        return [Term(label, value, self._density.call(kind, nodes[0]))]

    def _by_hazard(self) -> list[Term]:
        """With a hazard and only right censoring, all rows share one formula: event * log h(t) - H(t) + H(entry)."""
        outcome, density, row_leaf = self._outcome, self._density, self._sheet.row_leaf
        simple = (outcome.exact | np.isinf(outcome.upper)).all() and np.isinf(outcome.ceiling).all()
        if not (density.family.log_hazard and simple):
            return []
        weights = outcome.counts
        # Rows that a part doesn't concern get a harmless time, and a weight of 0.
        harmless, parts = outcome.lower.max(), []
        for name, times, sign in ((self._name, outcome.lower, 1), ("entry", outcome.floor, -1)):
            if (used := self._is_bound(times, outcome.upper)[0] | (outcome.exact & (sign > 0))).any():
                y = row_leaf(name, np.where(used, times, harmless))
                part = self._per_row(density.log_survival(y), self._sheet.level)
                counts = sign * weights * used
                parts.append(part if np.all(counts == 1) else part * row_leaf(f"weight of {name}", counts))
                if sign > 0:
                    events = row_leaf("event", weights * outcome.exact)
                    parts.append(self._space.apply("multiply", events, density.expression("log_hazard", y=y)))
        return [Term(self._name, self._space.sum(parts))]

    def _per_row(self, node: Node, level: str) -> Node:
        """A node that counts once for each row, even if it is the same for all."""
        if node.level is None:
            return node * self._space.add("ones", np.ones(self._space.sizes[level]), level)
        return self._space.lift(node, level)
