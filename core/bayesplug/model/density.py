"""A family with nodes for its parameters. Whatever the family leaves out is derived here, once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from bayesplug.backend import Call
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, constant, ordered
from bayesplug.graph.workspace import Sign, Workspace
from bayesplug.language.compiler import Bound, Guard
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Application
from bayesplug.spec.family import SUPPORTS, Family

type Kind = Literal["log_density", "log_survival", "log_cdf"]
_PROBABILITIES = ("logistic", "Phi", "inv_cloglog")


class _OverCuts(Bound):
    """`sum(x)` adds x up over the cuts, each with its own names. Within it, `before(x)` does so for earlier cuts."""

    def __init__(
        self, space: Workspace, bindings: dict[str, Node], cuts: list[dict[str, Node]], position: int = 0
    ) -> None:
        super().__init__(space, bindings)
        self._cuts, self._counts = cuts, {"sum": len(cuts), "before": position}

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if not self._cuts or tree.function not in self._counts or len(tree.args) != 1 or tree.keywords:
            return None
        return self.space.sum(
            _OverCuts(self.space, self.bindings | own, self._cuts, position).compile(tree.args[0], guard)
            for position, own in enumerate(self._cuts[: self._counts[tree.function]])
        )


@dataclass(frozen=True, eq=False)
class Density:
    """`args` has a node for each parameter, and for `trials` if the family uses it. They may be of any levels.
    Only a `registered` family's name means anything to a backend."""

    family: Family
    args: Mapping[str, Node]
    space: Workspace
    registered: bool = True

    def expression(self, field: str, **bindings: Node) -> Node:
        """One of the family's expressions, which it must have."""
        if cuts := self._cuts:
            bindings |= {"first_cut": cuts[0]["cut"], "last_cut": cuts[-1]["cut"]}
        try:
            tree = parse_expression(getattr(self.family, field))
            return _OverCuts(self.space, {**self.args, **bindings}, cuts).compile(tree)
        except SpecError as error:
            raise SpecError(f"in the {field} of {self.family.name}, {error.message}", ("family", field)) from None

    @cached_property
    def _cuts(self) -> list[dict[str, Node]]:
        """What the names within sum(...) mean at each cut. Places are data, so that a program serves for others."""
        if (cuts := self.family.cuts) is None:
            return []
        places = [*(self.space.add("cut", place) for place in cuts.places), constant(math.inf)]
        return [
            {"cut": places[i], "next_cut": places[i + 1]}
            | {name: self.args[cuts.elements(name)[i]] for name in cuts.parameters}
            for i in range(len(cuts.places))
        ]

    def log_density(self, y: Node) -> Node:
        if self.family.log_hazard:
            return self.space.apply("add", self.expression("log_hazard", y=y), self.log_survival(y))
        return self.expression("log_density", y=y)

    def log_survival(self, y: Node) -> Node:
        if self.family.lower and not self.family.values.discrete:
            y = self.space.apply("max", y, self.expression("lower"))
        if self.family.cumulative_hazard:
            return -self.expression("cumulative_hazard", y=y)
        if self.family.log_survival:
            return self.expression("log_survival", y=y)
        if not self.family.has_tails:
            raise SpecError(
                f"censoring and truncation need the tail probabilities of {self.family.name}, which gives only a "
                "density. Give it a log_survival or a log_cdf."
            )
        return self.space.apply("log1m_exp", self.log_cdf(y))

    def log_cdf(self, y: Node) -> Node:
        if self.family.upper and not self.family.values.discrete:
            y = self.space.apply("min", y, self.expression("upper"))
        if self.family.log_cdf:
            return self.expression("log_cdf", y=y)
        return self.space.apply("log1m_exp", self.log_survival(y))

    def log_between(self, lower: Node | None, upper: Node | None) -> Node:
        """log P(lower < Y <= upper), from whichever tail is nearer. None is an open end."""
        if lower is None or upper is None:
            return self.log_survival(lower) if lower else self.log_cdf(upper)  # type: ignore[arg-type]
        apply = self.space.apply
        from_above = self.log_survival(lower), self.log_survival(upper)
        from_below = self.log_cdf(upper), self.log_cdf(lower)
        if self.family.log_cdf and (self.family.log_survival or self.family.log_hazard):
            high = apply("less", from_above[0], math.log(0.5))
            wider, narrower = (apply("ifelse", high, a, b) for a, b in zip(from_above, from_below, strict=True))
        else:
            wider, narrower = from_below if self.family.log_cdf else from_above
        return apply("add", wider, apply("log1m_exp", apply("subtract", narrower, wider)))

    def call(self, kind: Kind, y: Node) -> Call | None:
        if not self.registered or not all(self.space.refines(y.level, arg.level) for arg in self.args.values()):
            return None
        return Call(self.family.name, kind, y, {name: self._lift(arg, y.level) for name, arg in self.args.items()})

    def _lift(self, arg: Node, level: str | None) -> Node:
        # A backend must see a probability's link, to use the form of its distribution that doesn't round it.
        if arg.op in _PROBABILITIES:
            return self.space.apply(arg.op, self.space.lift(arg.args[0], level))
        return self.space.lift(arg, level)

    def constraints(self, log_density: Node) -> dict[str, Node]:
        """For each parameter that could leave its support unnoticed, a node that is -inf where it does, else 0."""
        apply, inside, found = self.space.apply, set(ordered([log_density])), {}
        for name, support_name in self.family.parameters.items():
            arg, support = self.args[name], SUPPORTS[support_name]
            if not arg.varies or arg.op in _PROBABILITIES:
                continue
            tests = []
            if support.lower == 0 and self.space.sign(arg) is Sign.UNKNOWN and apply("log", arg) not in inside:
                tests.append(apply("less_equal", 0, arg))
            if support.upper == 1 and not self.space.is_at_most_one(arg) and apply("log1m", arg) not in inside:
                tests.append(apply("less_equal", arg, 1))
            if tests:
                found[name] = apply("ifelse", apply("min", tests[0], tests[-1]), 0, -math.inf)
        return found
