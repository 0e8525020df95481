"""The draws that a prediction rests on, from the posterior or the prior, and its random streams."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.errors import SpecError, listing
from bayesplug.graph.node import Node
from bayesplug.model.prior_draws import effects_given, population_at
from bayesplug.model.readout import leaves_from

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

MAX_PRIOR_DRAWS = 100_000
_PRIOR_DRAWS = 4_000


@dataclass(frozen=True)
class Sample:
    """Values of the fitted model's leaves at `size` points."""

    values: Mapping[Node, np.ndarray]
    size: int
    seed: int

    @classmethod
    def of(cls, fit: Fit, prior: bool, draws: int | None, seed: int | None) -> Sample:
        """At most `draws` of the posterior, evenly spaced over the chains, or else fresh draws from the prior."""
        model, seed = fit.model, fit.seed if seed is None else seed
        for name, number, least in (("draws", 1 if draws is None else draws, 1), ("seed", seed, 0)):
            if not isinstance(number, Integral) or number < least:
                raise SpecError(f"{name} is {number}. Give a whole number, {least} or more.")
        if prior:
            if flat := [parameter.names[0] for parameter in model.sampled if parameter.prior.density is None]:
                raise SpecError(f"the prior of {listing(flat)} is flat, so nothing can be drawn from it.")
            if (size := draws or _PRIOR_DRAWS) > MAX_PRIOR_DRAWS:
                raise SpecError(f"draws is {size:,}, and the limit for the prior is {MAX_PRIOR_DRAWS:,}.")
            rng = _stream(seed, "prior")
            values = population_at(model, lambda p: rng.uniform(np.finfo(float).epsneg, 1, (size, len(p.names))))
            return cls(values | effects_given(model, values, rng), size, seed)
        values = leaves_from(model, fit.groups["posterior"].values)
        size = max(map(len, values.values()))
        if draws is None or draws >= size:
            return cls(values, size, seed)
        kept = np.arange(draws) * size // draws
        return cls({leaf: value[kept] for leaf, value in values.items()}, draws, seed)

    def stream(self, *purpose: object) -> np.random.Generator:
        return _stream(self.seed, *purpose)


def _stream(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(repr(tuple(map(str, parts))).encode()))
