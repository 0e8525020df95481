"""Functions and families on a backend, many to a target so that few are compiled.

A backend gives only a sum and its gradient. So each formula is multiplied by a vector of weights that are
parameters: the gradient in the weights is then the formula's value, entry by entry. Native distributions can't be
weighted. They are what is left when every weight is 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from scipy import special

from bayesplug.backend import Engine, Target, Term
from bayesplug.conformance.arguments import is_resolved, trial_distributions, trial_points
from bayesplug.conformance.check import Check
from bayesplug.conformance.functions import KNOWN, show
from bayesplug.graph.node import Node, apply, constant, largest, leaves, total
from bayesplug.graph.workspace import Workspace
from bayesplug.model.density import Density, Kind
from bayesplug.registry.registry import default_registry
from bayesplug.sampling.session import gaps
from bayesplug.spec.family import Family
from bayesplug.tuning.folding import fold
from bayesplug.tuning.objective import Objective

_TOLERANCE = 1e-8
_FAMILIES_AT_ONCE = 5
"""A compiler's time and memory grow faster than the program does."""
_KINDS: tuple[Kind, ...] = ("log_density", "log_survival", "log_cdf")
_LINKS = {"unit": ("logistic", special.logit), "positive": ("exp", np.log)}


@dataclass(frozen=True)
class _Formula:
    """`smooth` is 1 where the gradient is checked. Without `known` values, the evaluator's are expected."""

    subject: str
    node: Node
    smooth: np.ndarray | float = 1.0
    known: np.ndarray | None = None

    @property
    def weight(self) -> Node:
        return Node("parameter", (), self.node.level, f"weight of {self.subject}")


def check_formulas(backend: str, families: Sequence[Family], functions: bool = True) -> list[Check]:
    engine, benches = default_registry().backend(backend).load(), []
    if functions:
        benches.append(_Bench(engine))
        benches[-1].add_functions()
    for batch in batched(families, _FAMILIES_AT_ONCE):
        benches.append(_Bench(engine))
        for family in batch:
            benches[-1].add_family(family)
    with np.errstate(all="ignore"):
        results = [result for bench in benches for result in bench.run()]
    return [Check("density", subject, backend, passed, detail) for subject, passed, detail in results]


class _Bench:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._space = engine, Workspace()
        self._values: dict[Node, np.ndarray] = {}
        self._formulas: list[_Formula] = []
        self._natives: dict[str, list[Term]] = {}

    def add_functions(self) -> None:
        for name, known in KNOWN.items():
            args = tuple(self._vector(f"{name} {i}", row) for i, row in enumerate(known.arguments, 1))
            smooth = np.repeat([1.0, 0.0], [len(known.smooth), len(known.edges)])
            self._formulas.append(_Formula(f"function {name}", Node(name, args, args[0].level), smooth, known.values))
        u, w = np.array([0.3, -1.2, 2.0]), np.array([0.7, 0.1, -0.4, 1.6])
        index, matrix = np.array([2, 0, 2, 2]), np.sin(np.arange(12.0)).reshape(4, 3)
        groups, rows = self._vector("groups", u), self._vector("rows", w)
        positions = self._space.add("index", index, rows.level, "index")
        second = Node("slice", (groups,), None, 1)
        joined = Node("concat", (second, constant(3), rows, groups), self._level(9))
        design = self._space.add("matrix", matrix, rows.level, "matrix")
        self._formulas += [
            _Formula("operation take", Node("take", (groups, positions), rows.level), known=u[index]),
            _Formula(
                "operation scatter", Node("scatter", (rows, positions), groups.level), known=np.bincount(index, w)
            ),
            _Formula("operation dot", Node("dot", (design, groups), rows.level), known=matrix @ u),
            _Formula("operation sum", groups * total(rows), known=u * w.sum()),
            _Formula("operation largest", groups * largest(rows), known=u * w.max()),
            _Formula("operation concat", joined, known=np.r_[u[1], 3, w, u]),
            _Formula("operation slice", Node("slice", (rows,), groups.level, 1) * second, known=w[1:] * u[1]),
        ]

    def add_family(self, family: Family) -> None:
        if (trials := trial_distributions(family)) is None:
            return
        family, y = trials.family, trial_points(trials)
        level, name, discrete = self._level(y.size), family.name, family.values.discrete
        numbers = {key: np.broadcast_to(value, y.shape).ravel() for key, value in trials.args.items()}
        args = {
            key: self._space.add(f"{name} {key}", value, level)
            if family.parameters.get(key, "count") in ("count", "binary")
            else self._vector(f"{name} {key}", value)
            for key, value in numbers.items()
        }
        density = Density(family, args, self._space)
        for kind in _KINDS if family.has_tails else _KINDS[:1]:
            usable = is_resolved(family, kind, getattr(trials, kind)(y))
            if kind != "log_density" and not discrete:
                # A tail that has rounded to 1 has lost its gradient, along with the other tail.
                usable &= np.all([is_resolved(family, tail, getattr(trials, tail)(y)) for tail in _KINDS[1:]], axis=0)
            own = np.where(usable, y, np.take_along_axis(y, usable.argmax(axis=1)[:, None], axis=1))
            own = np.where(usable.any(axis=1, keepdims=True), own, 0).ravel()
            # A prior is differentiated in y. Counts and censoring times are data.
            is_data = discrete or kind != "log_density"
            at = self._space.add(f"{name} y", own, level) if is_data else self._vector(f"{name} y", own)
            node = getattr(density, kind)(at)
            if node.level:
                self._formulas.append(_Formula(f"family {name}: {kind} from its expression", node))
            self._add_native(density, kind, at)
            if discrete and kind == "log_density":
                self._add_native(Density(family, args | self._linked(family, numbers), self._space), kind, at)

    def run(self) -> Iterator[tuple[str, bool, str]]:
        formulas = []
        for formula in self._formulas:
            if lacking := gaps(self._engine, Target((), (Term("", formula.node),), {}, {})):
                yield formula.subject, True, f"not run, since the backend refuses it: {lacking[0]}"
            else:
                formulas.append(formula)
        values = self._values | {f.weight: np.zeros(self._space.sizes[f.node.level or ""]) for f in formulas}
        terms = [Term(formula.subject, formula.weight * formula.node) for formula in formulas]
        terms += [term for own in self._natives.values() for term in own]
        if not terms:
            return
        target = fold(list(values), terms, self._space, {})
        places, rest = target.slices, np.concatenate(list(values.values()))
        points = np.tile(rest, (len(formulas) + len(self._natives) + 1, 1))
        for point, formula in zip(points, formulas, strict=False):
            point[places[formula.weight]] = formula.smooth
        # Moving one family's parameters shows its own share of the natives' sum.
        for point, own in zip(points[len(formulas) :], self._natives.values(), strict=False):
            for leaf in leaves([term.value for term in own], "parameter"):
                point[places[leaf]] = values[leaf][0]
        found, slopes = self._engine.compile(target).log_density(target.data, points)
        expected, expected_slopes = Objective.of(target).value_and_gradient(points)
        # A family's formulas share parameters with its native distribution, and mustn't be blamed for its faults.
        of_natives = np.nan_to_num(slopes[-1] - expected_slopes[-1])
        for formula in formulas:
            of_natives[places[formula.weight]] = 0
        for formula, *rows in zip(formulas, slopes - of_natives, expected_slopes, strict=False):
            fault = self._fault(formula, places, *rows)
            yield formula.subject, not fault, fault or "its value and gradient are right"
        errors, allowed = found - expected, 1e-11 * (100 + abs(expected[-1]))
        for (name, own), error in zip(self._natives.items(), errors[len(formulas) :], strict=False):
            fault = self._wrong_slope([term.value for term in own], places, slopes[-1], expected_slopes[-1], 0)
            if not fault and abs(error - errors[-1]) > allowed:
                fault = f"its value differs from core's by {abs(error - errors[-1]):.3g}"
            yield f"family {name}: native distribution", not fault, fault or "its value and gradient are core's"
        if self._natives:
            detail = f"their sum differs from core's by {abs(errors[-1]):.2g}"
            yield "native distributions, constants included", bool(abs(errors[-1]) <= allowed), detail

    def _fault(self, formula: _Formula, places: Mapping[Node, slice], slopes: np.ndarray, cores: np.ndarray) -> str:
        found = slopes[places[formula.weight]]
        expected = cores[places[formula.weight]] if formula.known is None else formula.known
        floor = _TOLERANCE if formula.known is None else 1e-300
        for i in np.flatnonzero(~np.isclose(found, expected, rtol=_TOLERANCE, atol=floor)):
            return f"it gives {found[i]:.12g} in place of {expected[i]:.12g}{self._place([formula.node], i)}"
        # Core differentiates incomplete functions in their shapes by differences, which round as the value does.
        return self._wrong_slope([formula.node], places, slopes, cores, np.abs(expected) / 100)

    def _wrong_slope(
        self,
        nodes: list[Node],
        places: Mapping[Node, slice],
        slopes: np.ndarray,
        cores: np.ndarray,
        size: np.ndarray | int,
    ) -> str:
        for leaf in leaves(nodes, "parameter"):
            found, expected = slopes[places[leaf]], cores[places[leaf]]
            scale = 1 + np.abs(expected) + (size if np.shape(size) == expected.shape else 0)
            for i in np.flatnonzero(~(np.abs(found - expected) <= _TOLERANCE * scale)):
                return f"its gradient in {leaf.value} is {found[i]:.12g}, not {expected[i]:.12g}{self._place(nodes, i)}"
        return ""

    def _place(self, nodes: list[Node], entry: np.intp) -> str:
        given = {x.value: self._values[x] for x in leaves(nodes, "parameter") if x.level == nodes[0].level}
        given |= {x.value: self._space.data[x.value] for x in leaves(nodes, "data") if x.level == nodes[0].level}
        numbers = [values[entry] for values in given.values() if entry < len(values)]
        return f", at ({', '.join(given)}) = {show(numbers)}" if numbers else ""

    def _add_native(self, density: Density, kind: Kind, y: Node) -> None:
        if (call := density.call(kind, y)) and self._engine.is_native(call):
            term = Term(f"native {kind} of {call.family}", getattr(density, kind)(y), call)
            self._natives.setdefault(call.family, []).append(term)

    def _linked(self, family: Family, numbers: Mapping[str, np.ndarray]) -> dict[str, Node]:
        """Parameters through their usual links, for which engines have other forms of their distributions."""
        links = {name: _LINKS[support] for name, support in family.parameters.items() if support in _LINKS}
        return {
            name: apply(inverse, self._vector(f"{family.name} linked {name}", link(numbers[name])))
            for name, (inverse, link) in links.items()
        }

    def _level(self, size: int) -> str:
        self._space.sizes[level := f"points {size}"] = size
        return level

    def _vector(self, name: str, values: np.ndarray) -> Node:
        self._values[leaf := Node("parameter", (), self._level(len(values)), name)] = values
        return leaf
