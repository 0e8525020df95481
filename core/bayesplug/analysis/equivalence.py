"""Regions of practical equivalence: +-0.1 sd(y) for a group contrast, and +-0.2 sd(y) / sd(x) for a slope."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesplug.analysis.decisions import share_error
from bayesplug.analysis.equivalence_terms import Convention, Conventions
from bayesplug.analysis.expressions import Draws, Expressions, listed, marked
from bayesplug.errors import SpecError
from bayesplug.results.summary import summarise

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

CONTRAST_WIDTH, SLOPE_WIDTH = 0.1, 0.2


def rope(
    fit: Fit,
    names: Expressions | None = None,
    kind: Literal["contrast", "slope"] | None = None,
    per: str | None = None,
    bounds: float | Sequence[float] | None = None,
    prob: float = 0.95,
    response: str | None = None,
) -> pd.DataFrame:
    """The shares of all draws below, inside and above each quantity's region, with the region and its rule.

    `names` are names, terms or expressions; by default, the contrasts and slopes that the model has. `kind` says
    what one is, and `per` names a slope's x. `bounds`, a pair or a half-width, replaces the conventions. `decision`
    is equivalent if the equal-tailed interval lies within the region, and different if it lies outside.
    """
    if kind not in (None, "contrast", "slope"):
        raise SpecError(f"there is no kind {kind}. Choose contrast or slope.")
    if (kind == "slope") != (per is not None):
        raise SpecError("the kind slope and `per`, the column that the slope is along, go together. Give both.")
    if kind and bounds is not None:
        raise SpecError("a kind only serves to choose the bounds. Give one of the two.")
    draws, given = Draws(fit), None if bounds is None else _checked(bounds)
    prefixes = {draws.model.resolved.prefix_of(text) for text in ([] if names is None else listed(names))} - {""}
    if len(prefixes | ({f"{response}."} if response and prefixes else set())) > 1:
        raise SpecError("these names belong to different responses, each with its own scale. Ask for one at a time.")
    conventions = Conventions(draws.model, draws.model.block(prefixes.pop()[:-1] if prefixes else response))
    rows = []
    for text in conventions.expand(None if names is None else listed(names), any_link=given is not None):
        region = given or _region(conventions, conventions.of(text, kind, per))
        members = draws.members(text, draws.node(text))
        for label, values in zip(members, draws.of(list(members.values())), strict=True):
            rows.append(_judged(f"{text}[{label}]" if label else text, values[..., 0], region, prob))
    return marked(fit, pd.DataFrame(rows))


def _checked(bounds: Any) -> dict[str, Any]:
    try:
        lower, upper = (-float(bounds), float(bounds)) if np.ndim(bounds) == 0 else map(float, bounds)
    except (TypeError, ValueError):
        lower = upper = math.nan
    if not lower < upper:
        raise SpecError(f"the bounds are {bounds!r:.60}. Give a lower and a higher number, or a half-width above 0.")
    return {"kind": "given", "rule": "given", "rope_lower": lower, "rope_upper": upper}


def _region(conventions: Conventions, convention: Convention) -> dict[str, Any]:
    response, spread = conventions.response()
    if convention.x is None:
        kind, rule, half = "contrast", f"±{CONTRAST_WIDTH} sd({response})", CONTRAST_WIDTH * spread
    else:
        kind, rule = "slope", f"±{SLOPE_WIDTH} sd({response}) / sd({convention.per})"
        half = SLOPE_WIDTH * spread / conventions.sd(convention.per, convention.x)
    return {"kind": kind, "rule": rule, "rope_lower": -half, "rope_upper": half}


def _judged(name: str, values: np.ndarray, region: dict[str, Any], prob: float) -> dict[str, Any]:
    if np.isnan(values).any():
        raise SpecError(f"{name} has no value in {np.isnan(values).sum():,} draws, as with log(-1). Rewrite it.")
    mean, lower, upper = summarise({name: values}, prob).loc[name, ["mean", "lower", "upper"]]
    low, high = region["rope_lower"], region["rope_upper"]
    inside = (low <= values) & (values <= high)
    apart = upper < low or lower > high
    return {
        "name": name,
        **region,
        "mean": mean,
        "lower": lower,
        "upper": upper,
        "below": (values < low).mean(),
        "inside": inside.mean(),
        "above": (values > high).mean(),
        "mcse": share_error(inside[None])[0],
        "decision": "equivalent" if low <= lower and upper <= high else "different" if apart else "undecided",
    }
