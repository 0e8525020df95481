"""Chains of one model on one backend."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesplug.backend import Chains, Engine, Program, Run, Target
from bayesplug.errors import BackendError, listing
from bayesplug.graph.evaluator import Values
from bayesplug.graph.node import LEAVES, STRUCTURAL, ordered
from bayesplug.model.model import Model
from bayesplug.registry.registry import default_registry
from bayesplug.sampling.coverage import Coverage, JumpSampler
from bayesplug.sampling.hopping import Hopper
from bayesplug.sampling.naming import all_draws, sampled_draws
from bayesplug.sampling.plan import (
    MOST_PROBES,
    PROBE_DRAWS,
    TARGET_ACCEPT,
    Plan,
    add_jumps,
    after_probe,
    first_plan,
    looks_well,
    next_plan,
    probe_of,
    rest_of,
)
from bayesplug.sampling.progress import Progress
from bayesplug.sampling.size import check_size
from bayesplug.sampling.soundness import Soundness, judge
from bayesplug.sampling.stretches import Move, in_stretches
from bayesplug.spec.schema import Sampler
from bayesplug.tuning.retune import retune
from bayesplug.tuning.search import tune

_SELDOM, _OFTEN = 25, 10
"""Draws between hops: at first, and once the groups have given trouble."""


@dataclass(frozen=True)
class Posterior:
    """`draws` has each of the model's quantities, as (chains, draws) or (chains, draws, labels). `starts` has each
    population parameter's starting value in each chain. `plans` lists every run; the draws come from the last that
    started afresh, and any that continued it. `method` is the algorithm of those draws: nuts, hmc or approximate."""

    draws: Mapping[str, np.ndarray]
    statistics: Mapping[str, np.ndarray]
    soundness: Soundness
    starts: Mapping[str, np.ndarray]
    plans: tuple[Plan, ...]
    remarks: tuple[str, ...]
    method: str = "nuts"


def gaps(engine: Engine, target: Target) -> list[str]:
    """What an engine lacks for a target."""
    roots = [n for t in target.terms for n in (t.call.nodes if t.call and engine.is_native(t.call) else [t.value])]
    functions = [node for node in ordered(roots) if node.op not in LEAVES | STRUCTURAL]
    return list(dict.fromkeys(filter(None, map(engine.lacks, functions))))


def require_support(backend: str, engine: Engine, target: Target) -> None:
    """Refuse before compiling, and name a backend that can."""
    if lacking := gaps(engine, target):
        able = [offer.name for offer in default_registry().offers("backends") if not gaps(offer.item.load(), target)]
        advice = (
            f"Use the backend {' or '.join(able)}." if able else "No backend can: fix that parameter with a number."
        )
        raise BackendError(f"the {backend} backend can't run this model: {listing(lacking)}. {advice}")


class Session:
    """Tunes and compiles once. `sample`, called once, then runs until the fit is sound."""

    _chains: Chains
    _sampled: dict[str, np.ndarray]

    def __init__(self, model: Model, backend: str, settings: Sampler, progress: Progress | None = None) -> None:
        self.model, self.settings, self._progress = model, settings, progress or Progress()
        self.engine = default_registry().backend(backend).load()
        check_size(model, settings)
        self._tuning = tune(model, settings.chains, settings.seed, settings.tune_geometry)
        self._coordinates, self._starts = self._tuning.coordinates, self._tuning.starts
        require_support(backend, self.engine, self._coordinates.target)
        self._programs: dict[str, Program] = {}
        self._program = self._compile(self._coordinates.target)
        self._coverage = Coverage(model, self._tuning, settings.tune_geometry)
        self._jump_sampler: JumpSampler | None = None
        self._needs_jumps = False
        self._has_inits = bool(model.resolved.spec.inits or model.resolved.base.inits)
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._cores = min(settings.cores or available, settings.chains)
        self._runs, self._plans = itertools.count(), list[Plan]()
        self._hopper: Hopper | None = None
        self._regions = self._tuning.regions
        self._costs: list[float] = []

    def sample(self, target_accept: float = TARGET_ACCEPT) -> Posterior:
        """`target_accept` is for the first run, unless the settings give one."""
        first = first_plan(self.model, self._starts, self.settings, self._has_inits, target_accept)
        self._needs_jumps = self._coverage.needs_jumps_at_once
        soundness = self._run(*self._probe(add_jumps(first) if self._needs_jumps else first))
        remarks: list[str] = []
        while (self._needs_jumps or not soundness.sound) and not remarks:
            if self._needs_jumps:
                plan: Plan | None = add_jumps(first)
            else:
                plan = next_plan(self._plans, self._costs, self._chains, soundness, self.settings)
            if plan is None or self._coverage.is_unattainable:
                break
            self._progress.announce(" ".join([*soundness.problems[:1], plan.describe()]))
            del self._sampled
            finished = self._coordinates, self._starts, self._chains, list(self._plans)
            try:
                soundness = self._run(plan)
            except Exception as error:
                # Whatever went wrong, the draws that are finished are kept, and are marked as unsound.
                self._coordinates, self._starts, self._chains, self._plans = finished
                soundness, remarks = self._judge(), [f"A further run failed: {str(error) or type(error).__name__}"]
            del finished
        return self._posterior(soundness, remarks)

    def _compile(self, target: Target) -> Program:
        digest = target.digest()
        if digest not in self._programs:
            self._programs[digest] = self.engine.compile(target, self._progress.announce)
        return self._programs[digest]

    def _start_jumps(self) -> None:
        """Switch to the coordinates and the sampler of the jumps, which don't depend on any retuning."""
        self._jump_sampler = self._coverage.build_jump_sampler(self._compile)
        self._starts = self._jump_sampler.coordinates.taken_from(self._tuning.coordinates, self._tuning.starts)
        self._coordinates = self._jump_sampler.coordinates
        self._hopper = None

    def _probe(self, plan: Plan) -> tuple[Plan, Chains | None]:
        """Tuning is done without a sampler, and can miss what one finds. So a run that relies on it begins with a
        few draws. If they look well the run goes on from them, and otherwise they serve to tune again."""
        geometry = self._coordinates.geometry
        if geometry is None or plan.adapt_metric or self._tuning.rivals or plan.draws < 2 * PROBE_DRAWS:
            return plan, None
        for _ in range(MOST_PROBES):
            self._chains = self._draw(probe_of(plan))
            if looks_well(self._chains, len(geometry.centre), probe_of(plan)):
                if self._regions:
                    self._aim_hops(self._hopper.every if self._hopper else _SELDOM)
                return plan, self._chains
            self._progress.announce("The first draws show that tuning missed something. Tuning again from them")
            plan = after_probe(plan, self._chains, self.settings)
            # The search placed the starts by the tuning that has just proved wrong.
            if not self._has_inits:
                self._starts = self._chains.points[:, -1]
        return plan, None

    def _run(self, plan: Plan, begun: Chains | None = None) -> Soundness:
        if self._needs_jumps:
            self._start_jumps()
        if plan.continues and self._hopper:
            self._aim_hops(_OFTEN)
        chains = Chains.joined([begun, self._draw(rest_of(plan, begun))]) if begun else self._draw(plan)
        steps = chains.statistics["n_steps"]
        self._costs.append(steps.mean() / plan.thin * len(steps) * plan.iterations * (self.model.cost + 200))
        if plan.continues:
            chains = Chains.joined([self._chains.thinned(plan.thin // self._plans[-1].thin), chains])
        plan = replace(plan, algorithm=chains.algorithm)
        self._plans.append(replace(plan, hops=True, adapt_metric=False) if self._hopper else plan)
        self._chains = chains
        return self._judge()

    def _draw(self, plan: Plan) -> Chains:
        rng = np.random.default_rng([self.settings.seed, 1, next(self._runs)])
        if plan.retuned:
            self._retune(rng)
        with self._progress.chains(self.settings.chains, plan.iterations) as report:
            run = Run(
                starts=(self._chains.points[:, -1] if plan.continues else self._starts).astype(float),
                seeds=tuple(rng.integers(1, 2**31 - 1, self.settings.chains).tolist()),
                warmup=plan.warmup,
                draws=plan.draws * plan.thin,
                target_accept=plan.target_accept,
                max_tree_depth=plan.max_tree_depth,
                step_size=plan.step_size,
                adapt_metric=plan.adapt_metric and not self._hopper,
                length=plan.length,
                cores=self._cores,
                progress=report,
            )
            sample = self._jump_sampler.sample if self._jump_sampler else self._program.sample
            moves: list[Move] = [self._hopper] if self._hopper else []
            moves += self._jump_sampler.moves if self._jump_sampler else ()
            return in_stretches(sample, self._coordinates.target, run, plan.thin, moves, rng)

    def _retune(self, rng: np.random.Generator) -> None:
        before, visited = self._coordinates, self._visited()
        self._coordinates, regions = retune(before, self._chains.points, rng)
        self._starts, self._regions = self._coordinates.taken_from(before, self._starts), regions or self._regions
        if self._regions:
            self._hopper = Hopper(self._coordinates, [*self._regions, *visited], _OFTEN)
            # A group that starts in a mode of no mass would spoil the warm-up.
            for _ in range(0 if self._has_inits else 4):
                self._starts = self._hopper.hop(self._starts, rng, self._cores)

    def _aim_hops(self, every: int) -> None:
        self._hopper = Hopper(self._coordinates, [*self._regions, *self._visited()], every)

    def _visited(self) -> list[Values]:
        """A few hundred draws of the model's leaves from each chain."""
        return [self._coordinates.values(chain[:: max(1, len(chain) // 150)]) for chain in self._chains.points]

    def _judge(self) -> Soundness:
        self._sampled = sampled_draws(self._coordinates, self._chains.points, np.random.default_rng(0))
        soundness = judge(self.model, self._sampled, self._chains.statistics["diverging"], self._cores)
        coverage = self._coverage.check_draws(self._coordinates, self._chains.points, soundness)
        self._needs_jumps = coverage.needs_jumps
        return replace(soundness, problems=(*coverage.problems, *soundness.problems))

    def _posterior(self, soundness: Soundness, remarks: list[str]) -> Posterior:
        rng, statistics = np.random.default_rng([self.settings.seed, 2]), self._chains.statistics
        del self._chains
        draws, starts = all_draws(self.model, self._sampled, rng), self._starts[:, None]
        return Posterior(
            draws=draws,
            statistics=statistics,
            soundness=soundness,
            starts={name: x[:, 0] for name, x in sampled_draws(self._coordinates, starts, rng).items() if x.ndim == 2},
            plans=tuple(self._plans),
            remarks=(*self._coverage.describe_sampled_modes(), *remarks),
            method=self._plans[-1].algorithm,
        )
