"""What a family's default priors may know of its response and of the family's other parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesplug.errors import BayesplugError
from bayesplug.graph.node import ZERO, Node, constant
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import CONSTANTS, Compiler, Guard
from bayesplug.language.summaries import SUMMARIES
from bayesplug.language.syntax import Application
from bayesplug.model.design import split_formula
from bayesplug.model.links import LINKS
from bayesplug.model.model import Outcome
from bayesplug.model.priors import compute_central_quantiles
from bayesplug.spec.resolve import Entry, Observed

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope

_PSEUDO_COUNT = 0.5
"""Added to a count of events, so that its logarithm is finite (Haldane's correction)."""


def summarise_response(
    observed: Observed, outcome: Outcome, trials: np.ndarray | None, space: Workspace
) -> dict[str, Node]:
    """The nodes `y`, `event_share` and `event_rate` in `space`, for the `outcome` and `trials` of `observed`."""
    level = f"{observed.prefix}response values"
    space.sizes[level] = len(outcome.values)
    support = observed.family.values
    weights = outcome.counts
    right_censored = ~outcome.exact & (outcome.upper >= outcome.ceiling)
    left_censored = ~outcome.exact & (outcome.lower <= np.maximum(outcome.floor, support.lower))
    censored_count = max(weights @ right_censored, weights @ left_censored)
    event_share = (weights.sum() - censored_count + _PSEUDO_COUNT) / (weights.sum() + _PSEUDO_COUNT)
    if support.discrete:
        event_count = weights @ outcome.values
        exposure = weights.sum() if trials is None else weights @ trials
        exposure += 2 * _PSEUDO_COUNT * (trials is not None or support.upper == 1)
    else:
        event_count = weights @ ~right_censored
        exposure = weights @ (outcome.values - np.maximum(outcome.floor, 0))
    event_rate = (event_count + _PSEUDO_COUNT) / (abs(exposure) or 1)
    return {
        "y": space.add(level, outcome.values, level),
        "event_share": space.add(f"{observed.prefix}event share", event_share),
        "event_rate": space.add(f"{observed.prefix}event rate", event_rate),
    }


def measure_known_part(scope: Scope, name: str) -> float:
    """The root mean square, over the rows of `scope`, of what is known of the quantity `name` before the fit.

    For `sigma = sqrt(se^2 + tau^2)` it is about that of `se`. No parameter is made.
    """
    try:
        node = _KnownPart(scope).name(name, None)
    except BayesplugError:
        # The statement raises the error again, with its location, when it is compiled for the likelihood.
        return 0.0
    values = scope.space.value(node)
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(finite**2))) if len(finite) else 0.0


class _KnownPart(Compiler):
    """Compiles a statement with each parameter at a low quantile of the prior given for it, or else at 0."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope.space)
        self._scope = scope
        self._nodes: dict[str, Node] = {}

    def name(self, text: str, guard: Guard) -> Node:
        if text not in self._nodes:
            # This ends a cycle, which is an error elsewhere.
            self._nodes[text] = ZERO
            self._nodes[text] = self._compile_name(text)
        return self._nodes[text]

    def has_label(self, column: str, label: str) -> Node:
        return self._scope.has_label(column, label) if column in self._scope.sheet else ZERO

    def special(self, tree: Application, guard: Guard) -> Node | None:
        if tree.function not in SUMMARIES or len(tree.args) != 1:
            return None
        with np.errstate(all="ignore"):
            values = self.space.value(self.compile(tree.args[0]))
        return self.space.add("summary", SUMMARIES[tree.function](values) if len(values) > 1 else values[0])

    def _compile_name(self, text: str) -> Node:
        structure = self._scope.structure
        if line := structure.known.lines.get(text):
            return self._compile_statement(line)
        if text in structure.known.scalars:
            entry = structure.parameters.keys.find([text], layers=("spec", "model"))
            return self._compile_prior(entry) if entry else ZERO
        if text in self._scope.sheet:
            return self._scope.sheet.column(text)
        return constant(CONSTANTS.get(text, 0))

    def _compile_statement(self, line: Entry) -> Node:
        if line.link is None:
            return self.compile(line.tree)
        offsets = split_formula(line.tree)[2]
        if not offsets or line.link not in LINKS:
            return ZERO
        return LINKS[line.link].inverse(self.space, self.space.sum(map(self.compile, offsets)))

    def _compile_prior(self, entry: Entry) -> Node:
        structure = self._scope.structure
        if not isinstance(entry.tree, Application) or entry.tree.function not in structure.resolved.distributions:
            return self.compile(entry.tree)
        quantiles = compute_central_quantiles(entry, structure.support(entry.name), structure.resolved, self)
        return ZERO if quantiles is None else self.space.add("low quantile", quantiles[0])
