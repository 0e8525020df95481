"""Posterior probabilities of conditions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.analysis.expressions import Draws, Expressions, listed, marked
from bayesplug.errors import SpecError
from bayesplug.graph.node import Node, apply, ordered, total
from bayesplug.sampling.diagnostics import mcse_mean

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

_COMPARISONS = ("less", "less_equal", "equal", "not_equal")


def probability(fit: Fit, expressions: Expressions) -> pd.DataFrame:
    """The share of draws in which each condition, such as `ks.arm[B] < 0`, holds, and its Monte Carlo error.

    A condition that differs between groups or arms has a row for each, named in the column `label`.
    """
    draws, tables = Draws(fit), []
    for text in listed(expressions):
        node = draws.node(text)
        members = draws.members(text, node)
        # A comparison with NaN is false, which would pass for an answer.
        *found, undefined = draws.of([*members.values(), draws.model.space.sum(_undefined(node))])
        holds = np.stack(found)[..., 0]
        if undefined.any():
            raise SpecError(f"{text} has no value in {(undefined > 0).sum():,} draws, as with log(-1). Rewrite it.")
        if not np.isin(holds, (0, 1)).all():
            raise SpecError(f"{text} is a number, not a condition. Compare it with something, as in {text} > 0.")
        found_for = {"expression": text, "label": list(members), "probability": holds.mean(axis=(1, 2))}
        tables.append(pd.DataFrame(found_for | {"mcse": share_error(holds)}))
    table = pd.concat(tables, ignore_index=True)
    return marked(fit, table if (table["label"] != "").any() else table.drop(columns="label"))


def _undefined(node: Node) -> Iterator[Node]:
    """For each side of each comparison that the condition is made of, how many of its entries are NaN."""
    for part in ordered([node], lambda part: part.op == "ifelse"):
        for side in part.args if part.op in _COMPARISONS else ():
            yield total(apply("not_equal", side, side))


def share_error(holds: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the shares of (conditions, chains, draws). Where all draws agree, it is the share of
    one draw, since the probability is not known to be exactly 0 or 1."""
    return np.maximum(mcse_mean(holds.astype(float)), 1 / holds[0].size)
