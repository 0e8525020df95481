"""Group effects: their sds, their correlations, and the factors that they form."""

import math
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesplug.backend import Term
from bayesplug.errors import SpecError, at_key
from bayesplug.graph.node import ONE, ZERO, Node, constant, substitute
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import Compiler
from bayesplug.language.syntax import Application, GroupTerm, Name, Operation, Tree, spelling, unparse, walk
from bayesplug.model.correlations import make_unit_cholesky
from bayesplug.model.density import Density
from bayesplug.model.effect_basis import combine_rows, compute_norm, make_reported_cholesky
from bayesplug.model.model import Correlation, Effect, Factor, Parameter, Prior
from bayesplug.model.parameters import Parameters, default_prior
from bayesplug.model.priors import as_argument
from bayesplug.spec.family import Family, Support
from bayesplug.spec.resolve import Entry, Origin

MAX_EFFECTS = 16
_CORRELATION = Support(-1, 1, "between -1 and 1")
_PARTIAL = Family(
    name="partial_correlation",
    parameters={"b": "positive"},
    lower="-1",
    upper="1",
    log_density="(b - 1) * (log1p(y) + log1m(y)) + (lgamma(2 * b) - 2 * lgamma(b) - (2 * b - 1) * log(2))",
    log_cdf="log_beta_inc(b, b, (y + 1) / 2)",
)


@dataclass(frozen=True)
class Grouping:
    """The combinations of `columns`. With `by`, each of that column's levels has an sd of its own."""

    columns: tuple[str, ...]
    by: str | None = None

    @classmethod
    def named(cls, name: str, columns: Container[str]) -> "Grouping":
        """The inverse of `name`, for a table with these columns, one of which may have a colon in its own."""
        return cls((name,) if name in columns else tuple(name.split(":")))

    @property
    def name(self) -> str:
        return ":".join(self.columns)


def groupings(tree: Tree) -> list[Grouping]:
    """What stands after the bar: `id`, `site:id`, `site/id` (both `site` and `site:id`) or `gr(id, by=arm)`."""
    match tree:
        case Name(column):
            return [Grouping((column,))]
        case Operation(":" | "/" as symbol, (left, right)):
            outer, inner = groupings(left), groupings(right)
            nested = [Grouping(outer[-1].columns + group.columns, group.by) for group in inner]
            return outer + nested if symbol == "/" else nested
        case Application("gr", (Name(columns),), (("by", Name(by)),)):
            return [Grouping(tuple(columns.split(":")), by)]
    raise SpecError(f"can't group by {unparse(tree)}. Write id, site:id, site/id or gr(id, by=arm).")


def groupings_in(formula: Tree) -> list[Grouping]:
    return [grouping for term in walk(formula) if isinstance(term, GroupTerm) for grouping in groupings(term.group)]


class Groups:
    """Collects effects as predictors are built. Those that share a `block` are correlated.

    `reported_effects` has each effect's node by name: its leaf or, under a basis, a combination of leaves.
    """

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self.effects: dict[str, Effect] = {}
        self.reported_effects: dict[str, Node] = {}
        self._bases: dict[tuple[str, ...], np.ndarray] = {}
        self.correlations: dict[str, Node] = {}
        self._members: dict[str, dict[Hashable, list[tuple[str, Effect]]]] = {}

    def add(self, short_name: str, level: str, block: Hashable, sd: Node, centre: Node) -> Effect:
        name = f"effect({short_name} | {level})"
        if name not in self.effects:
            self.effects[name] = Effect(name, Node("parameter", (), level, name), sd, centre)
            self._members.setdefault(level, {}).setdefault(block, []).append((short_name, self.effects[name]))
            self.reported_effects[name] = self.effects[name].node
        return self.effects[name]

    def set_basis(self, effects: Sequence[Effect], basis: np.ndarray, space: Workspace) -> None:
        """Report `basis @ leaves` in place of the leaves of `effects`, which are in one block."""
        effect_names = tuple(effect.name for effect in effects)
        if effect_names not in self._bases:
            self._bases[effect_names] = basis
            nodes = combine_rows(basis, [effect.node for effect in effects], effect_names[0], space)
            self.reported_effects |= zip(effect_names, nodes, strict=True)

    def restore_basis(self, sd_name: str, level: str, learned: Mapping[str, Any], space: Workspace) -> None:
        """If `sd_name` is under a basis in `learned`, add all of that basis's effects of `level`, with no formula."""
        sd_leaves = {parameter.names[0]: parameter.node for parameter in self._parameters.made}
        for saved in learned.get("effect_bases", {}).values():
            if sd_name in saved["sd_names"]:
                effects = []
                for name in saved["sd_names"]:
                    short_name = name.removeprefix("sd(").removesuffix(f" | {level})")
                    effects.append(self.add(short_name, level, sd_name, sd_leaves[name], ZERO))
                self.set_basis(effects, np.array(saved["matrix"]), space)

    def typical(self, node: Node) -> Node:
        """The node with every effect at 0."""
        return substitute([node], {effect.node: ZERO for effect in self.effects.values()})[node]

    def factors(self, labels: dict[str, tuple[str, ...]], compiler: Compiler) -> tuple[Factor, ...]:
        levels = sorted(self._members, key=lambda level: (len(labels[level]), level))
        return tuple(self._factor(level, labels[level], compiler) for level in levels)

    def _factor(self, level: str, labels: tuple[str, ...], compiler: Compiler) -> Factor:
        effects: list[Effect] = []
        cholesky: list[tuple[Node, ...]] = []
        correlations = []
        if (count := sum(map(len, self._members[level].values()))) > MAX_EFFECTS:
            raise SpecError(
                f"each {level} would have {count} effects, and the limit is {MAX_EFFECTS}. For a factor with many "
                f"levels, write (1 | {level}:factor).",
                ("structure",),
            )
        for members in self._members[level].values():
            correlation = self._correlation([name for name, _ in members], level, compiler)
            correlation = self._add_bases(correlation, [effect for _, effect in members])
            self._name_reported(correlation, [name for name, _ in members], level, compiler.space)
            rows = make_unit_cholesky(correlation.size, correlation.partials)
            before = (ZERO,) * len(effects)
            for (_, effect), row in zip(members, rows, strict=True):
                effects.append(effect)
                cholesky.append(before + tuple(effect.sd * entry for entry in row))
            correlations += [correlation] if correlation.size > 1 else []
        return Factor(level, labels, tuple(effects), tuple(cholesky), tuple(correlations))

    def _add_bases(self, block: Correlation, effects: list[Effect]) -> Correlation:
        index_of = {effect.name: index for index, effect in enumerate(effects)}
        bases = [([index_of[x] for x in names], basis) for names, basis in self._bases.items() if names[0] in index_of]
        if bases:
            sds = [effects[index].sd for indices, _ in bases for index in indices]
            self._parameters.qualify_priors({*sds, *block.partials.values()}, "for standardised covariates")
        return replace(block, effects=tuple(effects), bases=tuple(bases))

    def _name_reported(self, block: Correlation, members: list[str], level: str, space: Workspace) -> None:
        """Bind the names of a block's correlations, and of its sds under a basis, to the nodes that are reported."""
        rows = make_reported_cholesky(block, space)
        for index in (index for indices, _ in block.bases for index in indices):
            sd = compute_norm(rows[index])
            self._parameters.elements[spelling(f"sd({members[index]} | {level})")] = sd
            rows[index] = [entry if entry is ZERO else entry / sd for entry in rows[index]]
        for (i, j), name in block.names.items():
            node = sum((a * b for a, b in zip(rows[i], rows[j], strict=True)), ZERO)
            for either in (name, _name(members[i], members[j], level)):
                self.correlations[spelling(either)] = node

    def _correlation(self, members: list[str], level: str, compiler: Compiler) -> Correlation:
        pairs = [(i, j) for j in range(len(members)) for i in range(j + 1, len(members))]
        names = {(i, j): _name(members[j], members[i], level) for i, j in pairs}
        if not pairs:
            return Correlation(1, {}, {})
        whole = f"cor({', '.join(members)} | {level})"
        exact = [whole, _name(members[1], members[0], level)] if len(members) == 2 else [whole]
        entry = self._parameters.keys.find(exact, [f"cor(* | {level})"], ["cor(*)"]) or default_prior("lkj(2)")
        partials = {}
        with at_key(*entry.key):
            for (i, j), name in names.items():
                partials[i, j] = self._partial(f"partial {name}" if j else name, len(members) - 2 - j, entry, compiler)
            is_lkj = isinstance(entry.tree, Application) and entry.tree.function == "lkj"
            if len(members) > 2 and not is_lkj and (partials[1, 0].varies or compiler.space.value(partials[1, 0])[0]):
                raise SpecError(f"{whole} is a matrix. Its prior is lkj(eta), or 0 for no correlation.")
        return Correlation(len(members), names, partials)

    def _partial(self, name: str, later: int, entry: Entry, compiler: Compiler) -> Node:
        if known := self._parameters.elements.get(spelling(name)):
            return known
        if isinstance(entry.tree, Application) and entry.tree.function == "lkj":
            return self._parameters.add(_lkj(entry.tree, name, later, entry.origin, compiler)).node
        return self._parameters.term(name, [name], "correlation", lambda _: entry, compiler, _CORRELATION)[0].node


def _name(first: str, second: str, level: str) -> str:
    return f"cor({first}, {second} | {level})"


def _lkj(tree: Application, name: str, later: int, origin: Origin, compiler: Compiler) -> Parameter:
    """Under lkj(eta) the canonical partial correlations are independent, and (z + 1) / 2 is beta(b, b), where b is
    eta plus half the number of columns that come `later` (Lewandowski, Kurowicka and Joe, 2009)."""
    eta = as_argument(tree.args[0], compiler, "lkj eta") if len(tree.args) == 1 and not tree.keywords else None
    if eta is None or eta.varies or eta.level or not 0 < (value := compiler.space.value(eta)[0]) < math.inf:
        raise SpecError(f"can't read {unparse(tree)}. Write lkj(eta), with a number above 0.")
    z, density = Node("parameter", value=name), Density(_PARTIAL, {"b": eta + later / 2}, compiler.space, False)
    terms = (Term(f"prior of {name}", density.log_density(z)),)
    prior = Prior(f"lkj({value:.4g})", f"lkj({value:.17g})", origin, terms, constant(-1), ONE, density)
    return Parameter(z, (name,), "correlation", prior)
