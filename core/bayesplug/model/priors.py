"""A prior as it is written, turned into terms and bounds."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError, at_key
from bayesplug.graph.node import ZERO, Node, constant
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Compiler, Guard
from bayesplug.language.syntax import Application, Number, Operation, Tree, unparse
from bayesplug.model.density import Density
from bayesplug.model.distribution import Distribution
from bayesplug.model.links import Link
from bayesplug.model.model import Prior
from bayesplug.spec.family import SUPPORTS, Support
from bayesplug.spec.resolve import Entry, Origin, Resolved


def bind(tree: Application, resolved: Resolved, compiler: Compiler, label: str) -> tuple[Density, dict[str, Node]]:
    """The distribution that `normal(0, 3, lower=0)` names, and its bounds."""
    written_out = {block.family.name: block.family for block in resolved.observed if not block.registered}
    family = (resolved.families | written_out).get(tree.function)
    if family is None or family.cuts:
        raise SpecError(f"{tree.function} is not a distribution that can be used here.")
    expected, keywords = family.arguments, dict(tree.keywords)
    given = dict(zip(expected, tree.args, strict=False))
    given |= {name: keywords.pop(name) for name in expected if name in keywords and name not in given}
    if len(given) != len(expected) or len(tree.args) > len(expected) or keywords.keys() - {"lower", "upper"}:
        raise SpecError(
            f"can't read {unparse(tree)}. Write {family.name}({', '.join(expected)}), with lower= or upper= if needed."
        )
    args = {name: as_argument(value, compiler, f"{label} {name}") for name, value in given.items()}
    for name, support in family.parameters.items():
        if not args[name].varies and not within(SUPPORTS[support], values := compiler.space.value(args[name])).all():
            raise SpecError(f"the {name} of {unparse(tree)} is {values[0]:g}, and must be {SUPPORTS[support].words}.")
    bounds = {end: as_argument(value, compiler, f"{label} {end}") for end, value in keywords.items()}
    return Density(family, args, compiler.space, family.name not in written_out), bounds


class _NumbersAsData(Compiler):
    """Another scope's names, with each literal number but an exponent as a data leaf."""

    def __init__(self, scope: Compiler, label: str) -> None:
        super().__init__(scope.space)
        self._scope, self._label = scope, label

    def name(self, text: str, guard: Guard) -> Node:
        return self._scope.name(text, guard)

    def has_label(self, column: str, label: str) -> Node:
        return self._scope.has_label(column, label)

    def special(self, tree: Application, guard: Guard) -> Node | None:
        return self._scope.special(tree, guard)

    def compile(self, tree: Tree, guard: Guard = None) -> Node:
        match tree:
            case Number(value):
                return self.space.add(f"number in {self._label}", value)
            case Operation("^", (base, Number(exponent))):
                return self._power(self.compile(base, guard), constant(exponent), guard)
        return super().compile(tree, guard)


def as_argument(tree: Tree, compiler: Compiler, label: str) -> Node:
    """An argument of a distribution. Its numbers become data, so that a compiled program serves for other values."""
    node = _NumbersAsData(compiler, label).compile(tree)
    return node if node.varies or node.level else compiler.space.add(label, compiler.space.value(node)[0])


def within(support: Support, values: np.ndarray) -> np.ndarray:
    inside = (values > support.lower) & (values < support.upper)
    if support.closed:
        inside |= np.isfinite(values) & ((values == support.lower) | (values == support.upper))
    return inside & (values == np.floor(values)) if support.discrete else inside


def at_numbers(density: Density) -> Distribution:
    """A density whose arguments depend on the data alone."""
    return Distribution(density.family, {name: density.space.value(arg) for name, arg in density.args.items()})


@dataclass(frozen=True)
class Truncated:
    """A prior before it is attached to a parameter. `ends` has the bounds in force, and `cuts` those of them
    that cut off part of the distribution. `density` is None if it is flat."""

    tree: Application
    density: Density | None
    ends: dict[str, Node]
    cuts: dict[str, Node]

    def text(self, compiler: Compiler, digits: int) -> str:
        def show(node: Node, tree: Tree | None) -> str:
            return unparse(tree) if node.varies and tree else f"{compiler.space.value(node)[0]:.{digits}g}"

        args = self.density.args if self.density else {}
        trees = dict(self.tree.keywords) | dict(zip(args, self.tree.args, strict=False))
        parts = [show(node, trees.get(name)) for name, node in args.items()]
        for end, node in self.cuts.items():
            bound = dict(self.tree.keywords).get(end)
            parts += [f"{end}={show(node, bound)}"] if bound or not node.varies else []
        return f"{self.tree.function}({', '.join(parts)})"


def truncate(tree: Tree, role: Support, resolved: Resolved, compiler: Compiler, label: str) -> Truncated:
    """Intersect a prior's support with its own bounds and with what the parameter's role allows."""
    if not isinstance(tree, Application):
        raise SpecError(f"{unparse(tree)} is neither a distribution, such as normal(0, 1), nor a number.")
    space, density = compiler.space, None
    own = {"lower": constant(-math.inf), "upper": constant(math.inf)}
    if tree.function == "flat":
        if tree.args or dict(tree.keywords).keys() - own.keys():
            raise SpecError("flat() takes only lower= and upper=.")
        bounds = {end: as_argument(value, compiler, f"{label} {end}") for end, value in tree.keywords}
    else:
        density, bounds = bind(tree, resolved, compiler, f"{label} prior")
        family = density.family
        if family.values.discrete:
            raise SpecError(f"{family.name} is discrete, and a parameter is continuous. Choose another prior.")
        own = {
            end: density.expression(end) if getattr(family, end) else constant(getattr(family.values, end))
            for end in own
        }
    if any(node.level for node in [*bounds.values(), *(density.args.values() if density else ())]):
        raise SpecError(f"the arguments of {unparse(tree)} must be single numbers. Summarise a column, as in mean(x).")
    ends, cuts = {}, {}
    for end in own:
        if end in bounds and not bounds[end].varies and np.isnan(space.value(bounds[end])[0]):
            raise SpecError(f"the {end} bound of {unparse(tree)} is not a number.")
        if tightest := _tightest(end, [own[end], constant(getattr(role, end)), bounds.get(end, own[end])], space):
            ends[end] = tightest
            if tightest is not own[end]:
                cuts[end] = tightest
    fixed = {end: space.value(node)[0] for end, node in ends.items() if not node.varies}
    if (lower := fixed.get("lower", -math.inf)) >= (upper := fixed.get("upper", math.inf)):
        raise SpecError(
            f"{unparse(tree)} leaves {label} no values: it would have to be above {lower:g} and below {upper:g}. "
            "Change the prior."
        )
    return Truncated(tree, density, ends, cuts)


def compute_central_quantiles(entry: Entry, role: Support, resolved: Resolved, compiler: Compiler) -> np.ndarray | None:
    """The quantiles of the prior `entry`, within the support `role`, at a normal's -1, 0 and 1 sds.

    None if it is a number, is flat, or has arguments that depend on parameters in `compiler`.
    """
    if not isinstance(entry.tree, Application) or entry.tree.function not in resolved.families:
        return None
    with at_key(*entry.key):
        prior = truncate(entry.tree, role, resolved, compiler, entry.name)
    if prior.density is None or any(node.varies for node in [*prior.density.args.values(), *prior.cuts.values()]):
        return None
    ends = {end: compiler.space.value(node) for end, node in prior.cuts.items()}
    return at_numbers(prior.density).quantile([0.1587, 0.5, 0.8413], **ends)


def _tightest(end: str, candidates: list[Node], space: Workspace) -> Node | None:
    """The greatest of some lower bounds, or the least of some upper ones. None if they leave that end open."""
    tighter, sign = ("max", 1) if end == "lower" else ("min", -1)
    numbers = {node: sign * space.value(node)[0] for node in candidates if not node.varies}
    kept = list(dict.fromkeys(node for node in candidates if node.varies))
    if numbers[best := max(numbers, key=numbers.__getitem__)] > -math.inf:
        kept.append(best)
    return reduce(partial(space.apply, tighter), kept) if kept else None


def attach(prior: Truncated, leaf: Node, link: Link | None, origin: Origin, compiler: Compiler) -> Prior:
    """The prior of `leaf`, or of its inverse link, as terms."""
    space, density, label = compiler.space, prior.density, f"prior of {leaf.value}"
    ends, terms = dict(prior.ends), []
    if link is not None:
        terms.append(Term(f"Jacobian of {link.inverse_name}({leaf.value})", link.log_jacobian(space, leaf)))
        ends = {end: link.forward(space, node) for end, node in ends.items()}
        ends = {end: node for end, node in ends.items() if node.varies or np.isfinite(space.value(node)[0])}
    if density is not None:
        y = leaf if link is None else link.inverse(space, leaf)
        count = 1 if leaf.level is None else space.sizes[leaf.level]
        value = density.log_density(y)
        terms.append(
            Term(label, value, density.call("log_density", y)) if value.level == y.level else Term(label, count * value)
        )
        terms += [Term(f"support of {name} in the {label}", node) for name, node in density.constraints(value).items()]
        if prior.cuts:
            terms.append(Term(f"truncation of the {label}", -count * _log_mass(prior, density, label)))
    texts = prior.text(compiler, 4), prior.text(compiler, 17)
    kept = tuple(term for term in terms if term.value is not ZERO)
    return Prior(*texts, origin, kept, ends.get("lower"), ends.get("upper"), density, link)


def _log_mass(prior: Truncated, density: Density, label: str) -> Node:
    space = density.space
    if any(node.varies for node in [*density.args.values(), *prior.cuts.values()]):
        return density.log_between(prior.cuts.get("lower"), prior.cuts.get("upper"))
    cuts = {end: space.value(node) for end, node in prior.cuts.items()}
    mass = at_numbers(density).log_between(cuts.get("lower", -math.inf), cuts.get("upper", math.inf)).item()
    if not np.isfinite(mass):
        raise SpecError(f"{unparse(prior.tree)} has no mass within its bounds. Change the prior.")
    return space.add(f"log mass of the {label}", mass)
