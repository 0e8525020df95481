"""A hazard that changes with the running time, and its likelihood by quadrature.

At time t the hazard is the family's own at t, with the values that its parameters have at t. Over a span (a, b] it is
integrated on Gauss-Legendre nodes u, with t = a + (b - a) u^3. The cube takes away the singularity that a Weibull
hazard with a small shape has at 0. A span is first split wherever the structure compares the time with data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, ordered, substitute
from bayesplug.graph.workspace import Workspace
from bayesplug.model.density import Density
from bayesplug.model.likelihood import Likelihood, family_at
from bayesplug.model.model import Block, Outcome
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.scope import Scope, Structure
from bayesplug.model.sheet import Sheet
from bayesplug.model.slope import derivative
from bayesplug.spec.resolve import Observed

FIRST_ORDER = 15
_CORNERS = ("less", "less_equal", "step", "abs", "min", "max")


def likelihood_of(observed: Observed, scope: Scope, outcome: Outcome) -> Block:
    """In closed form, unless a parameter of the family depends on the running time."""
    density = family_at(observed, scope, ResponseReader(observed, scope.sheet).trials())
    if hazard := Hazard.of(observed, scope, density):
        return hazard.block(outcome)
    return Likelihood(observed, scope.sheet, outcome, density).build()


@dataclass(frozen=True)
class Rule:
    """The integral over span i is the sum of `weights` times the hazard at `times`, where `spans` is i."""

    spans: np.ndarray
    times: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Hazard:
    """`density` has the family's parameters at each row's own time. `corners` has, for each row, the times at which
    the hazard may jump or bend. `order` is the number of nodes between two of them."""

    observed: Observed
    structure: Structure
    sheet: Sheet
    density: Density
    corners: np.ndarray
    order: int

    @classmethod
    def of(cls, observed: Observed, scope: Scope, density: Density) -> Hazard | None:
        """None if the family's parameters don't change with time."""
        sheet, family = scope.sheet, observed.family
        used = sheet.sources(*density.args.values())
        if not observed.is_timed or sheet.clocks.isdisjoint(used):
            return None
        if family.lower or family.upper or not family.has_tails:
            raise SpecError(
                f"the parameters of {family.name} change with {observed.clocks[0]}, which needs a family that has a "
                "hazard at every time above 0. Choose another, such as weibull_ph.",
                (*observed.key, "family"),
            )
        now = sheet.column(min(used & sheet.clocks))
        corners = _corners(scope, [_log_hazard(density, now), *scope.designer.factors], now)
        order = scope.structure.learned.setdefault("quadrature", {}).setdefault(observed.name, FIRST_ORDER)
        return cls(observed, scope.structure, sheet, density, corners, order)

    def on(self, space: Workspace) -> Hazard:
        """The same hazard in a copy of its workspace, to which it can add sheets of times."""
        sheet = self.sheet.on(space)
        density = replace(self.density, space=sheet.space)
        return replace(self, structure=self.structure.on(space), sheet=sheet, density=density)

    def rule(self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, short: int | None = None) -> Rule:
        """For spans of these rows. With `short`, a piece that starts far from 0 gets that many plain nodes."""
        edges = np.sort(np.column_stack([starts, np.clip(self.corners[rows], starts[:, None], ends[:, None]), ends]))
        spans, place = np.nonzero(np.diff(edges) > 0)
        left, right = edges[spans, place], edges[spans, place + 1]
        plain, parts = (left > right / 3) & (short is not None), []
        for which, (nodes, weights) in ((~plain, _nodes(self.order, 3)), (plain, _nodes(short or 1, 1))):
            start, width = left[which, None], (right - left)[which, None]
            parts.append(
                [np.repeat(spans[which], len(nodes)), (start + width * nodes).ravel(), (width * weights).ravel()]
            )
        return Rule(*(np.concatenate(pair) for pair in zip(*parts, strict=True)))

    def at(self, name: str, rows: np.ndarray, times: np.ndarray) -> tuple[Density, Node]:
        """The family and its log hazard on a new level, which has a member for each row and time."""
        sheet = self.sheet.at_times(self.observed.prefix + name, rows, times)
        density = family_at(self.observed, Scope(self.structure, sheet), None)
        now = sheet.column(next(clock for clock in self.observed.clocks if clock in sheet))
        log_hazard = sheet.space.lift(_log_hazard(density, now), sheet.level)
        if log_hazard.level is None:
            log_hazard = log_hazard + sheet.row_leaf("zeros", np.zeros(len(rows)))
        self.structure.names.setdefault(log_hazard, f"{self.observed.prefix}log hazard")
        return density, log_hazard

    def block(self, outcome: Outcome) -> Block:
        """With H(a, b) the integral from a to b, and e the entry, a row that lasts until t has -H(e, t). An event at t
        adds log h(t), and one in (t, u] adds log(1 - exp(-H(t, u))). Truncation at c takes away the same of (e, c]."""
        space, level = self.sheet.space, self.sheet.level
        weights = outcome.counts
        entry = np.maximum(outcome.floor, 0)
        last = np.maximum(outcome.lower, entry)
        within = ~outcome.exact & np.isfinite(outcome.upper)
        terms = [
            *self._at_risk(entry, last, outcome.exact, weights),
            *self._by_the_end("interval-censored", last, outcome.upper, weights * within),
            *self._by_the_end("truncated", entry, outcome.ceiling, -weights * np.isfinite(outcome.ceiling)),
        ]
        pointwise = space.sum(space.sum_to(term.value, level) for term in terms)
        if not terms:
            pointwise = self.sheet.row_leaf("zeros", np.zeros(len(weights)))
        rows = self.sheet.rows
        return Block(self.observed, level, rows, outcome, self.density, tuple(terms), tuple(terms), pointwise, self)

    def _at_risk(self, entry: np.ndarray, last: np.ndarray, exact: np.ndarray, weights: np.ndarray) -> list[Term]:
        """Nodes and events share one sheet, sorted by row, so that the hazard is written and computed once."""
        space, name = self.sheet.space, self.observed.label
        # A censored row has a place among the events too, so that one program serves for any number of deaths.
        used, events = np.flatnonzero(weights > 0), np.flatnonzero((exact | (last > 0)) & (weights > 0))
        rule = self.rule(used, entry[used], last[used])
        if not len(rows := np.r_[used[rule.spans], events]):
            return []
        order = np.argsort(rows, kind="stable")
        density, log_hazard = self.at("times at risk", rows[order], np.r_[rule.times, last[events]][order])
        level = str(log_hazard.level)
        exposure = np.r_[-rule.weights * weights[used[rule.spans]], np.zeros(len(events))][order]
        value = space.apply("exp", log_hazard) * space.add("minus quadrature weight", exposure, level)
        terms = [Term(f"{name}, cumulative hazard", value), *_limits(density, log_hazard)]
        if len(events):
            own = space.refinement(f"{self.observed.prefix}exits", level, np.flatnonzero(order >= len(rule.times)))
            counts = space.add("event", (weights * exact)[events], own)
            terms.append(Term(f"{name}, events", counts * space.lift(log_hazard, own)))
        return terms

    def _by_the_end(self, what: str, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray) -> list[Term]:
        """The weighted log probability of an event within a span, for one who is at risk at its start."""
        if not len(rows := np.flatnonzero(weights)):
            return []
        space = self.sheet.space
        log_survival, limits = self._integrate(what, rows, starts, ends)
        value = space.apply("log1m_exp", log_survival) * space.add(f"weight, {what}", weights[rows], log_survival.level)
        return [Term(f"{self.observed.label}, {what} rows", value), *limits]

    def build_selection_terms(self, entry: Outcome) -> list[Term]:
        """Return the weighted log probability, from time 0, that each row's event lies in its interval in `entry`."""
        starts = np.maximum(entry.lower, 0)
        terms = self._by_the_end("selected", starts, entry.upper, entry.counts * np.isfinite(entry.upper))
        rows = np.flatnonzero(entry.counts * starts)
        if len(rows):
            log_survival, limits = self._integrate("pre-entry", rows, np.zeros(len(starts)), starts)
            weights = self.sheet.space.add("weight, pre-entry", entry.counts[rows], log_survival.level)
            terms += [Term(f"{self.observed.label}, survival to entry", log_survival * weights), *limits]
        return terms

    def _integrate(self, what: str, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[Node, list[Term]]:
        """Minus the cumulative hazard over the spans of `rows`, on a new level, and the terms of the support."""
        space, rule = self.sheet.space, self.rule(rows, starts[rows], ends[rows])
        density, log_hazard = self.at(f"{what} times", rows[rule.spans], rule.times)
        level = str(log_hazard.level)
        own = space.refinement(f"rows of {level}", self.sheet.level, rows)
        space.link(level, own, rule.spans)
        parts = space.apply("exp", log_hazard) * space.add("minus quadrature weight", -rule.weights, level)
        return space.sum_to(parts, own), _limits(density, log_hazard)


@cache
def _nodes(order: int, power: int) -> tuple[np.ndarray, np.ndarray]:
    """Places in (0, 1) and their weights."""
    roots, weights = np.polynomial.legendre.leggauss(order)
    u = (roots + 1) / 2
    return u**power, weights / 2 * power * u ** (power - 1)


def _log_hazard(density: Density, time: Node) -> Node:
    space = density.space
    if not density.family.log_hazard:
        return space.apply("subtract", density.log_density(time), density.log_survival(time))
    node = density.expression("log_hazard", y=time)
    logs = {x: space.lift(_logarithm(space, x.args[0]), x.level) for x in ordered([node]) if x.op == "log"}
    return substitute([node], logs)[node]


def _logarithm(space: Workspace, x: Node) -> Node:
    """log(a * exp(b)) as log(a) + b, which is cheaper, and stays finite where exp(b) doesn't."""
    if x.op == "take" and x.args[1] in space.links.values():
        return _logarithm(space, x.args[0])
    if x.op == "multiply" and any(arg.op == "exp" for arg in x.args):
        return space.sum(_logarithm(space, arg) for arg in x.args)
    return space.apply("log", x)


def _limits(density: Density, log_hazard: Node) -> list[Term]:
    """Where a parameter could leave its support unnoticed. A single one counts once for each time, harmlessly."""
    space, level = density.space, str(log_hazard.level)
    inside = set(ordered([log_hazard]))
    kept = {name: arg for name, arg in density.args.items() if _logarithm(space, arg) not in inside}
    found = {name: node for name, node in density.constraints(log_hazard).items() if name in kept}
    ones = space.add("ones", np.ones(space.sizes[level]), level) if found else 1
    return [Term(f"support of {name}", space.apply("multiply", node, ones)) for name, node in found.items()]


def _corners(scope: Scope, roots: list[Node], now: Node) -> np.ndarray:
    """Where data that are linear in the time change sign under a comparison, as in `time > switch_time`."""
    space, sheet = scope.space, scope.sheet
    found = [np.empty((len(sheet.rows), 0))]
    for node in ordered(roots):
        if node.op in _CORNERS and not node.varies and sheet.is_running(node):
            gap = space.apply("subtract", node.args[0], node.args[1] if len(node.args) > 1 else 0)
            try:
                rate = derivative(scope, gap)
            except SpecError:
                continue
            if not sheet.is_running(rate):
                time, height, rise = (space.value(x, sheet.level) for x in (now, gap, rate))
                with np.errstate(all="ignore"):
                    place = time - height / rise
                # Rounding must not leave a sliver of a span next to 0.
                found.append(np.where(place > 1e-12 * np.abs(time), place, 0)[:, None])
    return np.unique(np.hstack(found), axis=1) if len(found) > 1 else found[0]
