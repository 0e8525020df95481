"""The population parameters, each made with its prior when something first needs it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from bayesplug.errors import SpecError, at_key
from bayesplug.graph.node import Node
from bayesplug.language.compiler import Compiler
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Application, Name, spelling, unparse
from bayesplug.model.joint_prior import make_member
from bayesplug.model.links import SQUARE_ROOT, Link
from bayesplug.model.model import JointNormal, Parameter, Prior, Role
from bayesplug.model.ordering import Rank
from bayesplug.model.prior_keys import PriorKeys, key_spelling
from bayesplug.model.priors import attach, truncate, within
from bayesplug.spec.family import SUPPORTS, Support
from bayesplug.spec.resolve import Entry, Resolved

_ANY_VALUE = SUPPORTS["real"]


def default_prior(text: str, name: str = "") -> Entry:
    """Defaults with different names are never joined in a vector, even if their numbers happen to agree."""
    return Entry(name, parse_expression(text), "default", ())


class Parameters:
    """`made` lists each parameter after those that its prior uses. `elements` has a scalar node for each name."""

    def __init__(self, resolved: Resolved) -> None:
        self.resolved = resolved
        self.keys = PriorKeys(resolved.priors)
        self.made: list[Parameter] = []
        self.elements: dict[str, Node] = {}
        self._terms: dict[str, list[Parameter]] = {}
        self._underway: list[str] = []
        self._joint_priors: dict[str, JointNormal] = {}

    def term(
        self,
        name: str,
        elements: Sequence[str],
        role: Role,
        choose: Callable[[str], Entry],
        compiler: Compiler,
        support: Support = _ANY_VALUE,
        link: Link | None = None,
        rank: Rank | None = None,
    ) -> list[Parameter]:
        """The parameters for a term's `elements`, whose priors `choose` gives. Neighbours with one prior form a
        vector. A key that names the inverse of `link` puts its prior on that scale."""
        if name in self._underway:
            raise SpecError(f"priors depend on each other in a circle: {' -> '.join([*self._underway, name])}.")
        if name not in self._terms:
            self._underway.append(name)
            try:
                runs = [(entry, tuple(names)) for entry, names in groupby(elements, choose)]
                self._terms[name] = [
                    self._make(
                        name if len(runs) == 1 < len(names) else names[0],
                        names,
                        role,
                        entry,
                        compiler,
                        support,
                        link,
                        rank,
                    )
                    for entry, names in runs
                ]
            finally:
                self._underway.pop()
        return self._terms[name]

    def add_joint_prior(self, joint: JointNormal) -> None:
        """Give the coefficients of `joint` that prior when they are made, whatever entry is chosen for them."""
        self._joint_priors |= dict.fromkeys(joint.names, joint)

    def qualify_priors(self, leaves: Container[Node], qualifier: str) -> None:
        """Append `qualifier` to the text that shows the prior of each of `leaves`."""
        for index, parameter in enumerate(self.made):
            if parameter.node in leaves:
                prior = replace(parameter.prior, text=f"{parameter.prior.text}, {qualifier}")
                self.made[index] = replace(parameter, prior=prior)

    def add(self, parameter: Parameter) -> Parameter:
        self.made.append(parameter)
        for i, name in enumerate(parameter.names):
            element = parameter.node if parameter.node.level is None else Node("slice", (parameter.node,), None, i)
            if self.elements.setdefault(spelling(name), element) is not element:
                raise SpecError(f"two parameters would be called {name}. Rename a column or a level.")
        return parameter

    def _make(
        self,
        name: str,
        names: tuple[str, ...],
        role: Role,
        entry: Entry,
        compiler: Compiler,
        support: Support,
        link: Link | None,
        rank: Rank | None,
    ) -> Parameter:
        space = compiler.space
        level = f"{name} levels" if len(names) > 1 else None
        if level:
            space.sizes[level] = len(names)
        leaf = Node("parameter", (), level, name)
        if joint := self._joint_priors.get(names[0]):
            earlier = [parameter.node for parameter in self.made if parameter.prior.joint is joint]
            return self.add(make_member(joint, leaf, names, earlier, self.resolved.families["normal"], space))
        if link and not key_spelling(entry.name).startswith(f"{link.inverse_name}("):
            link = None
        if link:
            support = Support(link.lower, link.upper, f"between {link.lower:g} and {link.upper:g}")
        with at_key(*entry.key):
            if (value := self._fixed(entry, compiler)) is not None:
                if not within(support, value).all():
                    raise SpecError(f"{name} can't be fixed at {value[0]:g}, since it must be {support.words}.")
                if rank and rank.previous and (rank.previous.varies or space.value(rank.previous)[0] >= value[0]):
                    raise SpecError(f"{name} can be fixed only if those before it are, at lower values.")
                prior = Prior(f"{value[0]:.6g}", f"{value[0]:.17g}", entry.origin)
                value = link.of_numbers(value) if link else value
                node = space.add(name, np.repeat(value, len(names)) if level else value[0], level)
                return self.add(Parameter(node, names, role, prior))
            stated = truncate(entry.tree, support, self.resolved, compiler, name)
            prior = attach(rank.applied(stated, space) if rank else stated, leaf, link, entry.origin, compiler)
            if rank:
                prior = replace(prior, text=f"{stated.text(compiler, 4)}, ordered")
            if link is SQUARE_ROOT:
                prior = replace(prior, text=f"{prior.text}, on its square")
        if prior.lower is not None and space.sign(prior.lower):
            space.declare_positive(leaf)
        if support.upper <= 1 and link is None:
            space.declare_at_most_one(leaf)
        return self.add(Parameter(leaf, names, role, prior))

    def _fixed(self, entry: Entry, compiler: Compiler) -> np.ndarray | None:
        if isinstance(entry.tree, Application):
            if entry.tree.function == "lkj":
                raise SpecError("lkj is a prior for correlations, such as cor(*). Choose another here.")
            if entry.tree.function in self.resolved.distributions:
                return None
        if isinstance(entry.tree, Name) and entry.tree.text in self.resolved.distributions:
            raise SpecError(f"a distribution needs brackets and its arguments: {entry.tree.text}(...).")
        node = compiler.compile(entry.tree)
        if node.varies or node.level:
            raise SpecError(
                f"{unparse(entry.tree)} is neither a distribution nor a number. To make one parameter a function "
                "of others, define it under structure."
            )
        return compiler.space.value(node)
