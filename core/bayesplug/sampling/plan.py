"""The sampler's settings for a first run, and what to change after an unsound one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesplug.backend import Algorithm, Chains
from bayesplug.model.model import Model
from bayesplug.sampling.soundness import GROUP_R_HAT, LEAST_ESS, POPULATION_R_HAT, Soundness
from bayesplug.spec.schema import Sampler

DRAWS = 1000
TARGET_ACCEPT = 0.9
"""Above the usual 0.8, since one divergence costs a second run."""
MOST_ITERATIONS = 16_000
MOST_RUNS = 8
PROBE_DRAWS = 150
MOST_PROBES = 2
WALL = 8
"""More divergences than this, with short steps already, come from a wall that no step size gets past."""
_NEAR = 20
"""In posterior sds, how far off inits may be for a large model to be sampled as one."""
_LENGTH = 2.8
"""Of a trajectory. A standard normal is at its far side after pi."""
_THIN_BEYOND = 25_000_000
"""Chains that continue are thinned once they would hold this many numbers."""
_ACCEPTANCES = (0.95, 0.98, 0.995, 0.999)
_AFFORDABLE = 5e9
"""Leapfrog steps times rows that any fit may take, a few minutes' work. A larger one gets 10 times its first run."""


@dataclass(frozen=True)
class Plan:
    """One run. It either `continues` the chains of the last, or starts afresh, `retuned` from the last one's draws.

    It keeps one of every `thin` iterations, `draws` in all. With `hops`, core moves the groups between stretches,
    and with `jumps` it moves the population parameters between modes or onto a plateau.
    `algorithm` is what the backend reported once the run had finished. The rest is as in Run.
    """

    warmup: int
    draws: int
    target_accept: float
    max_tree_depth: int
    step_size: float
    adapt_metric: bool
    continues: bool = False
    retuned: bool = False
    length: float | None = None
    hops: bool = False
    thin: int = 1
    jumps: bool = False
    algorithm: Algorithm = "nuts"

    @property
    def iterations(self) -> int:
        return self.warmup + self.draws * self.thin

    def describe(self) -> str:
        if self.continues:
            return f"Taking {self.draws * self.thin:,} more draws a chain" + f", and keeping 1 in {self.thin}" * (
                self.thin > 1
            )
        jumps = "jumps, " * self.jumps
        return f"Running again with {jumps}target_accept {self.target_accept} and {self.warmup:,} warm-up iterations"


def first_plan(model: Model, starts: np.ndarray, settings: Sampler, has_inits: bool, target_accept: float) -> Plan:
    """Where iterations are cheap, caution costs nothing. Where they are not, the data are many, and tuning has
    already found the metric."""
    tuned, dimension = settings.tune_geometry, starts.shape[1]
    # A chain that falls from far off can overshoot onto a plateau, which only NUTS's long trajectories leave.
    is_near = not has_inits or np.abs(starts).max(initial=0) < _NEAR
    large = tuned and is_near and (dimension > 150 or model.rows > 5000)
    warmup = 1000 if not tuned else 100 if large and not has_inits else 400
    return Plan(
        warmup=warmup if settings.warmup is None else settings.warmup,
        draws=settings.draws or DRAWS,
        target_accept=settings.target_accept or target_accept,
        max_tree_depth=settings.max_tree_depth or 10,
        step_size=0.7 * dimension**-0.25 if tuned else 0.1,
        adapt_metric=not large,
        length=_LENGTH if large and settings.algorithm == "auto" else None,
    )


def add_jumps(plan: Plan) -> Plan:
    """`plan` as a new run with jumps. A backend keeps no metric between segments, so none is adapted."""
    return replace(plan, jumps=True, adapt_metric=False, retuned=False, continues=False, hops=False)


def probe_of(plan: Plan) -> Plan:
    return replace(plan, draws=PROBE_DRAWS, max_tree_depth=min(plan.max_tree_depth, 7))


def looks_well(chains: Chains, population: int, probe: Plan) -> bool:
    """No divergence, no trajectory cut short, no chain held up, and the first `population` coordinates about where
    tuning put them."""
    statistics, offset = chains.statistics, np.abs(chains.points[..., :population].mean(axis=(0, 1))).max(initial=0)
    cut_short = (statistics["n_steps"] >= 2**probe.max_tree_depth - 1).mean() > 0.1
    held_up = statistics["acceptance_rate"].mean(axis=1).min() < probe.target_accept - 0.12
    return not (statistics["diverging"].any() or cut_short or held_up or offset > 3)


def after_probe(plan: Plan, chains: Chains, settings: Sampler) -> Plan:
    """If a retuned probe still diverges, tuning alone won't do."""
    stricter = plan.retuned and settings.target_accept is None and chains.statistics["diverging"].any()
    accept = next((x for x in _ACCEPTANCES if stricter and x > plan.target_accept), plan.target_accept)
    return replace(plan, retuned=True, target_accept=accept)


def rest_of(plan: Plan, begun: Chains) -> Plan:
    """The draws that are left after a probe. The metric is the identity, so there is nothing to adapt again."""
    return replace(
        plan, warmup=0, draws=plan.draws - PROBE_DRAWS, step_size=begun.step_size, continues=True, retuned=False
    )


def next_plan(
    history: list[Plan], costs: list[float], chains: Chains, verdict: Soundness, settings: Sampler
) -> Plan | None:
    """None once the budget is spent, or nothing that could help is ours to change."""
    last = next(plan for plan in reversed(history) if not plan.continues)
    count, kept = chains.points.shape[:2]
    hopeless = settings.draws is not None and count * kept < LEAST_ESS / 2
    left = max(_AFFORDABLE, 10 * costs[0]) - sum(costs)
    if hopeless or len(history) >= MOST_RUNS or left < costs[0]:
        return None
    step_size = chains.step_size
    saturated = (chains.statistics["tree_depth"] >= last.max_tree_depth).mean() > 0.1
    stuck = verdict.is_stuck
    # Bends take long to fit, and once they have been fitted to draws, more draws add little.
    # One covariance, fitted to draws from several modes, would suit none of them.
    retuned = settings.tune_geometry and not last.jumps and not any(plan.retuned and plan.hops for plan in history)
    afresh = replace(last, retuned=retuned, step_size=step_size)
    if (stuck or saturated or not verdict.divergences) and not (last.hops or last.jumps):
        warmup = max(last.warmup, 500) if settings.warmup is None else last.warmup
        afresh = replace(afresh, adapt_metric=True, length=None, warmup=warmup)
    if saturated and settings.max_tree_depth is None:
        afresh = replace(afresh, max_tree_depth=min(last.max_tree_depth + 1, 12))
    is_exhausted = last.jumps or any(p.retuned and (p.adapt_metric or p.hops) for p in history)
    untried = not is_exhausted and (len(history) == 1 or stuck)
    if verdict.divergences:
        # A few divergences need a little more care, and many need a lot.
        stricter = [value for value in _ACCEPTANCES if value > last.target_accept + 1e-3]
        if last.target_accept > 0.99 and verdict.divergences > WALL:
            return None
        if stricter and settings.target_accept is None:
            many = verdict.divergences > 0.005 * count * kept
            return replace(afresh, target_accept=stricter[min(many, len(stricter) - 1)], step_size=step_size / 2)
        return afresh if untried else None
    if untried and (stuck or saturated or settings.draws is not None):
        return afresh
    if settings.draws is None and verdict.r_hat < 1.2:
        return _continuation(history[-1], chains, verdict, left / costs[-1] * history[-1].iterations)
    return None


def _continuation(last: Plan, chains: Chains, verdict: Soundness, affordable: float) -> Plan | None:
    """A fifth more iterations than seem to be needed, since R-hat less 1 and 1 over the ESS fall in proportion."""
    count, kept, size = chains.points.shape
    done, thin = kept * last.thin, last.thin
    excesses = (verdict.r_hat - 1) / (POPULATION_R_HAT - 1), (verdict.group_r_hat - 1) / (GROUP_R_HAT - 1)
    factor = np.clip(1.2 * max(LEAST_ESS / max(verdict.ess, 1), *excesses), 1.3, 4)
    more = min(done * (factor - 1), affordable, MOST_ITERATIONS - done)
    if more < done / 5:
        return None
    while (done + more) / thin >= 2 * DRAWS and (done + more) / thin * count * size > _THIN_BEYOND:
        thin *= 2
    # A backend keeps no state between runs, so chains whose metric was adapted adapt again first.
    warmup, draws = last.warmup * last.adapt_metric, 100 * math.ceil(more / thin / 100)
    return replace(
        last, warmup=warmup, draws=draws, thin=thin, step_size=chains.step_size, continues=True, retuned=False
    )
