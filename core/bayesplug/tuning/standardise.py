"""Group effects in coordinates that are standard normal: exactly so in the prior, or nearly so in the posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesplug.backend import Call, Term
from bayesplug.graph.node import ONE, ZERO, Node, apply, ordered
from bayesplug.graph.workspace import Workspace
from bayesplug.model.model import Factor, Parameter
from bayesplug.tuning.algebra import cholesky, dot, solve_lower
from bayesplug.tuning.rewrite import Change

_MOST_LEVERS = 8


def non_centred(factor: Factor) -> Change:
    """Effects as their Cholesky factor times standard normals."""
    leaves, effects = _standard_leaves(factor), [effect.node for effect in factor.effects]
    terms = [
        Term(f"prior of {z.value}", _log_normal([z]), Call("normal", "log_density", z, {"mu": ZERO, "sigma": ONE}))
        for z in leaves
    ]
    old = {effect: dot(row, leaves) for effect, row in zip(effects, factor.cholesky, strict=True)}
    return Change(old, dict(zip(leaves, solve_lower(factor.cholesky, effects), strict=True)), tuple(terms))


def find_levers(factor: Factor, parameters: Sequence[Parameter], population: Change) -> dict[int, Node]:
    """The unconstrained population parameters that can move a group's effects other than through their centres or
    their prior, as a Weibull's shape moves its log rate. Each is keyed by its position among all of them."""
    central, found, position = set(ordered(effect.centre for effect in factor.effects)), {}, 0
    for parameter, free in zip(parameters, population.new.values(), strict=True):
        if parameter.role in ("scalar", "coefficient") and parameter.node not in central:
            for i in range(len(parameter.names)):
                found[position + i] = Node("slice", (free,), None, i) if free.level else free
        position += len(parameter.names)
    return dict(list(found.items())[:_MOST_LEVERS])


def prior_precision(factor: Factor) -> list[list[Node]]:
    size = len(factor.effects)
    columns = [solve_lower(factor.cholesky, [ONE if i == j else ZERO for i in range(size)]) for j in range(size)]
    return [[dot(first, second) for second in columns] for first in columns]


@dataclass(frozen=True)
class Summary:
    """What each group's own rows say of u, its effects plus their centres. Groups come first in every array.

    The log likelihood is about `h @ u - u @ precision @ u / 2`, where `h = linear + tilt @ (levers - origin)`.
    Where that is too rough, there is also a lower triangular `scale`, and for each bend a vector `across`, a vector
    `push` and an `offset`; see Standardised. All groups share the one `origin`.
    Whatever the numbers, the posterior is the same.
    """

    precision: np.ndarray
    linear: np.ndarray
    tilt: np.ndarray
    origin: np.ndarray
    scale: np.ndarray | None = None
    across: np.ndarray | None = None
    push: np.ndarray | None = None
    offset: np.ndarray | None = None

    @property
    def bends(self) -> int:
        return 0 if self.offset is None else self.offset.shape[1]


class Standardised:
    """Effects r from z, which is about standard normal in the posterior whatever the population parameters are.

    With the Summary's precision L, linear term h and scale A, the prior precision Q, the centres m, and R R' = L + Q,

        R' r = R^-1 (h - L m) + A z.

    L = h = 0 is the non-centred form, and a large L the centred one. Each bend then moves r by
    push (t + sqrt(t^2 + 1)), where t = across . (r + m) + offset. That leaves one side of a plane alone and shears or
    squeezes the other, which straightens a curved ridge or softens a wall. It is one-to-one if across . push > -1/2.
    """

    def __init__(self, factor: Factor, space: Workspace, levers: Sequence[Node], bends: int = 0) -> None:
        self.factor, self._space, size = factor, space, len(factor.effects)
        self.entries: dict[Node, tuple[str, tuple[int, ...]]] = {}
        """The data leaves, and the place of each in a Summary."""
        leaves, effects = _standard_leaves(factor), [effect.node for effect in factor.effects]
        self._centres = [space.lift(effect.centre, factor.level) for effect in factor.effects]
        lower = [[self._leaf("precision", i, j) for j in range(i + 1)] for i in range(size)]
        precision = [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
        scale = [
            [self._leaf("scale", i, j) if bends else ONE if i == j else ZERO for j in range(i + 1)] for i in range(size)
        ]
        root, inverse = cholesky(
            [
                [a + b for a, b in zip(*rows, strict=True)]
                for rows in zip(precision, prior_precision(factor), strict=True)
            ]
        )
        above = [[root[k][i] for k in range(i + 1, size)] for i in range(size)]
        moves = [lever - self._leaf("origin", j) for j, lever in enumerate(levers)]
        linear = [
            self._leaf("linear", i) + dot([self._leaf("tilt", i, j) for j in range(len(moves))], moves)
            for i in range(size)
        ]
        shift: list[Node] = []
        for i in range(size):
            shift.append((linear[i] - dot(precision[i], self._centres) - dot(root[i], shift)) * inverse[i])

        forward: list[Node] = []
        for i in reversed(range(size)):
            forward.insert(0, (shift[i] + dot(scale[i], leaves) - dot(above[i], forward)) * inverse[i])
        stretch, back = math.prod(inverse, start=ONE), effects
        names = {x: f"{factor.level} root {i + 1} {j + 1}" for i, row in enumerate(root) for j, x in enumerate(row)}
        for part, nodes in (("inverse root", inverse), ("shift", shift)):
            names |= {x: f"{factor.level} {part} {i + 1}" for i, x in enumerate(nodes)}
        layers = [self._bend(n) for n in range(bends)]
        for n, bend in enumerate(layers, 1):
            names |= {x: f"{e.value} before bend {n}" for x, e in zip(forward, effects, strict=True)}
            names |= {x: f"{factor.level} bend {n} {part}" for part, x in bend.parts(forward).items()}
            forward, slope = bend.apply(forward)
            stretch *= slope
        for bend in reversed(layers):
            back = bend.undo(back)
        back = solve_lower(scale, [back[i] / inverse[i] + dot(above[i], back[i + 1 :]) - shift[i] for i in range(size)])

        log_prior = _log_normal(solve_lower(factor.cholesky, effects)) - _log_determinant(factor.cholesky)
        term = Term(
            f"prior of the effects of {factor.level}, with their Jacobian",
            log_prior + apply("log", stretch) + _log_determinant(scale),
        )
        self.change = Change(
            dict(zip(effects, forward, strict=True)), dict(zip(leaves, back, strict=True)), (term,), names
        )

    def values(self, summary: Summary, parts: Sequence[str] | None = None) -> dict[Node, np.ndarray]:
        """The data leaves that hold a summary, or some parts of it, as the evaluator takes them."""
        return {
            leaf: np.ascontiguousarray(getattr(summary, part)[None, :, *index])
            for leaf, (part, index) in self.entries.items()
            if parts is None or part in parts
        }

    def _bend(self, n: int) -> "_Bend":
        across, push = ([self._leaf(part, n, i) for i in range(len(self._centres))] for part in ("across", "push"))
        return _Bend(across, push, self._leaf("offset", n), self._centres)

    def _leaf(self, part: str, *index: int) -> Node:
        level = None if part == "origin" else self.factor.level
        name = f"{self.factor.level} {part} {' '.join(str(i + 1) for i in index)}"
        leaf = self._space.add(name, np.zeros(self._space.sizes[level] if level else ()), level)
        self._space.notes[leaf.value] = "tuning: changes the sampler's speed, and not the posterior"
        self.entries[leaf] = part, index
        return leaf


@dataclass(frozen=True)
class _Bend:
    across: list[Node]
    push: list[Node]
    offset: Node
    centres: list[Node]

    def apply(self, effects: list[Node]) -> tuple[list[Node], Node]:
        """The bent effects, and the determinant of the Jacobian."""
        _, root, hinge = self.parts(effects).values()
        moved = [r + push * hinge for r, push in zip(effects, self.push, strict=True)]
        return moved, 1 + dot(self.across, self.push) * (hinge / root)

    def parts(self, effects: list[Node]) -> dict[str, Node]:
        t = self._position(effects)
        root = apply("sqrt", apply("square", t) + 1)
        return {"position": t, "root": root, "hinge": t + root}

    def undo(self, effects: list[Node]) -> list[Node]:
        t, slope = self._position(effects), 1 + 2 * dot(self.across, self.push)
        hinge = (t + apply("sqrt", apply("square", t) + slope)) / slope
        return [r - push * hinge for r, push in zip(effects, self.push, strict=True)]

    def _position(self, effects: list[Node]) -> Node:
        return dot(self.across, [m + r for r, m in zip(effects, self.centres, strict=True)]) + self.offset


def _standard_leaves(factor: Factor) -> list[Node]:
    return [Node("parameter", (), factor.level, e.name.replace("effect", "z", 1)) for e in factor.effects]


def _log_normal(standard: Sequence[Node]) -> Node:
    return -0.5 * sum((apply("square", z) for z in standard), ZERO) - len(standard) * math.log(2 * math.pi) / 2


def _log_determinant(triangle: Sequence[Sequence[Node]]) -> Node:
    return sum((apply("log", row[-1]) for row in triangle), ZERO)
