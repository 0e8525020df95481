"""A run in stretches, so that core can move the chains between them, and need keep no more than it must."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from bayesplug.backend import STATISTICS, Chains, Run, Target

_AT_ONCE = 10_000_000
"""Numbers that a backend may return from one stretch."""
_FEW_ENOUGH = 30_000
"""Beyond this many numbers in one draw of all chains they are kept to 7 digits, plenty for standardised ones."""


type SampleFunction = Callable[[Mapping[str, np.ndarray], Run], Chains]


class Move(Protocol):
    """A Markov transition made in core, which leaves the posterior invariant and is due after `every` draws."""

    every: int

    def hop(self, points: np.ndarray, rng: np.random.Generator, cores: int = 1) -> np.ndarray:
        """The next state for `points`, of shape (chains, dimension), using up to `cores` threads."""


def in_stretches(
    sample: SampleFunction, target: Target, run: Run, thin: int, moves: Sequence[Move], rng: np.random.Generator
) -> Chains:
    """As a program's `sample`, keeping one draw in `thin`, with each of `moves` after every few."""
    if run.adapt_metric:
        # A backend keeps no state between runs, so the metric would be lost.
        return sample(target.data, run).thinned(thin)
    size = min([_AT_ONCE / run.starts.size, *(move.every for move in moves)])
    parts, stretch, size = [], run, math.ceil(size / thin) * thin
    kind = np.float32 if run.starts.size > _FEW_ENOUGH else float
    points = np.empty((len(run.starts), run.draws // thin, run.starts.shape[1]), kind)
    for done in range(0, run.draws, size):
        before = run.warmup + done if done else 0
        stretch = replace(
            stretch,
            draws=min(size, run.draws - done),
            progress=lambda chain, count, before=before: run.progress(chain, before + count),  # type: ignore[misc]
        )
        last = sample(target.data, stretch).thinned(thin)
        points[:, done // thin : (done + size) // thin] = last.points
        parts.append(last.statistics)
        seeds = tuple(rng.integers(1, 2**31 - 1, len(run.seeds)).tolist())
        starts = last.points[:, -1]
        for move in moves:
            starts = move.hop(starts, rng, run.cores)
        stretch = replace(stretch, starts=starts, seeds=seeds, warmup=0, step_size=last.step_size)
    return Chains(points, {name: np.hstack([part[name] for part in parts]) for name in STATISTICS}, last.algorithm)
