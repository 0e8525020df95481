"""Summaries for each patient, or other group, under the data's own ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.analysis.expressions import Draws, Expressions, listed, marked
from bayesplug.errors import SpecError, listing, suggest
from bayesplug.graph.node import Node
from bayesplug.model.model import Factor, Model
from bayesplug.results.summary import COLUMNS, summarise

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit


def by_group(fit: Fit, names: Expressions | None = None, group: str | None = None, prob: float = 0.95) -> pd.DataFrame:
    """A row for each group and quantity. The first column has the ids, as text, and is named after the grouping.

    `names` are names or expressions, such as `kg` or `log(kg)`; by default, all that the model reports for each
    group. `group` is by default the grouping that they vary by.
    """
    draws = Draws(fit)
    if names is None:
        factor = grouping(draws.model, {}, group)
        own = [quantity for quantity in draws.model.quantities if quantity.node.level == factor.level]
        nodes = {q.name: q.node for q in [q for q in own if q.kind != "effect"] or own}
    else:
        nodes = {text: draws.node(text) for text in listed(names)}
        factor = grouping(draws.model, nodes, group)
    taken = {"quantity", "approximate", "converged", "prior_only", *COLUMNS}
    key = f"{factor.level}_" if factor.level in taken else factor.level
    tables = []
    for text, node in nodes.items():
        each = dict(zip(factor.labels, np.moveaxis(group_draws(draws, node, factor), -1, 0), strict=True))
        tables.append(summarise(each, prob).rename_axis(key).reset_index())
        tables[-1].insert(1, "quantity", text)
    return marked(fit, pd.concat(tables).sort_index(kind="stable").reset_index(drop=True))


def grouping(model: Model, nodes: Mapping[str, Node], group: str | None) -> Factor:
    """The grouping called `group`, or else the coarsest within which every node is constant."""
    factors = {factor.level: factor for factor in model.factors}
    if not factors:
        raise SpecError("the fit has no groups. They come from a term such as (1 | id) in a formula.")
    group = None if group is None else find_level(group, model.factors)
    if group is not None and group not in factors:
        raise SpecError(f"the fit has no grouping called {group}.{suggest(group, factors)}")
    levels = [group] if group else list(factors)
    for text, node in nodes.items():
        if not (left := [level for level in levels if model.space.refines(level, node.level)]):
            raise SpecError(
                f"{text} has more than one value for each {listing(levels)}. Choose another group, ask for it "
                "alone, or use predict for a value in each row."
            )
        levels = left
    return factors[levels[0] if any(node.level for node in nodes.values()) else levels[-1]]


def find_level(name: str, factors: Sequence[Factor]) -> str:
    """Return the grouping of `factors` that `name` stands for, such as site:id for id under (1 | site/id), or else
    `name` itself."""
    levels = [factor.level for factor in factors]
    nested = [level for level in levels if level.endswith(f":{name}")]
    return nested[0] if len(nested) == 1 and name not in levels else name


def group_draws(draws: Draws, node: Node, factor: Factor) -> np.ndarray:
    """Of shape (chains, draws, groups)."""
    (values,) = draws.of([draws.model.space.lift(node, factor.level)])
    return np.broadcast_to(values, (*draws.shape, len(factor.labels)))
