"""Sampling several isolated modes in proportion to their mass.

Each mode has its own tuned coordinates, in which the backend runs short segments of the chains that are in that mode.
Between segments a chain may jump to the point with the same standardised coordinates in another mode. This is the
deterministic jump of Pompe, Holmes and Łatuszyński (2020), with a fixed partition in place of their soft labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesplug.backend import STATISTICS, Chains, Program, Run
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.rivals import ModePartition

SEGMENT_LENGTH = 4
"""Draws between jumps. With 4,000 draws, the mode that a draw lies in can then have an ESS of up to 1,000."""
MAX_MODES = 24
"""Each mode needs its own warm-up, and each jump evaluates the density in all of them."""
MIN_EXIT_PROBABILITY = 0.1
"""If a jump leaves a mode at least this often, the draws show its mass even when some chain has none there."""
_PILOT_DRAWS = 20


@dataclass(frozen=True)
class LocalSampler:
    """The `coordinates` tuned to one mode, their compiled `program`, and a start in the mode for each chain."""

    coordinates: Coordinates
    program: Program
    starts: np.ndarray


class ModeSampler:
    """A Program over the coordinates of the first of `modes`, and the jump between the cells of `partition`."""

    every = SEGMENT_LENGTH

    def __init__(self, modes: Sequence[LocalSampler], partition: ModePartition) -> None:
        self._modes = modes
        self._partition = partition
        self._main = modes[0].coordinates
        self._objectives = [Objective.of(mode.coordinates.target) for mode in modes]
        self._step_sizes = np.full(len(modes), np.nan)
        self._exit_probabilities = np.zeros(len(modes))

    def is_connected(self, mode: int) -> bool:
        """Whether, in the last warm-up, jumps or trajectories readily left the mode with this index."""
        return bool(self._exit_probabilities[mode] >= MIN_EXIT_PROBABILITY)

    def sample(self, data: Mapping[str, np.ndarray], run: Run) -> Chains:
        """One segment of `run`, after any warm-up. Each mode has its own data and step size, so `data` is unused."""
        starts = self._warm_up(run) if run.warmup or np.isnan(self._step_sizes).any() else run.starts
        cells = self._assign_cells(self._main, starts)
        points = np.empty((len(starts), run.draws, starts.shape[1]))
        statistics = {name: np.empty(points.shape[:2], kind) for name, kind in STATISTICS.items()}
        for cell in np.unique(cells):
            mode = self._modes[cell]
            members = np.flatnonzero(cells == cell)
            segment = replace(
                run,
                starts=mode.coordinates.taken_from(self._main, starts[members]),
                seeds=tuple(run.seeds[chain] for chain in members),
                warmup=0,
                step_size=float(self._step_sizes[cell]),
                progress=lambda chain, done: None,
            )
            chains = mode.program.sample(mode.coordinates.target.data, segment)
            local = chains.points.reshape(-1, starts.shape[1])
            # Any number of reversible transitions is a Metropolis proposal, which is rejected outside the cell.
            # Otherwise the choice of coordinates by position would bias the chain.
            is_inside = (self._assign_cells(mode.coordinates, local) == cell).reshape(len(members), -1, 1)
            proposed = self._main.taken_from(mode.coordinates, local).reshape(chains.points.shape)
            points[members] = np.where(is_inside, proposed, starts[members, None])
            for name, values in statistics.items():
                values[members] = chains.statistics[name]
        for chain in range(len(starts)):
            run.progress(chain, run.warmup + run.draws)
        return Chains(points, statistics, chains.algorithm)

    def hop(self, points: np.ndarray, rng: np.random.Generator, cores: int = 1) -> np.ndarray:
        """Draw a mode for each of `points`, of shape (chains, dimension), given its standardised coordinates."""
        cells = self._assign_cells(self._main, points)
        local = np.empty_like(points)
        for cell in np.unique(cells):
            local[cells == cell] = self._modes[cell].coordinates.taken_from(self._main, points[cells == cell])
        log_weights = self._compute_log_weights(local)
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
        has_jumped = (chosen != cells) & np.isfinite(log_weights.max(axis=0))
        moved = points.copy()
        for cell in np.unique(chosen[has_jumped]):
            members = has_jumped & (chosen == cell)
            moved[members] = self._main.taken_from(self._modes[cell].coordinates, local[members])
        return moved

    def _warm_up(self, run: Run) -> np.ndarray:
        """Adapt a step size in every mode, and return each chain's position after the warm-up in its own."""
        cells = self._assign_cells(self._main, run.starts)
        positions = np.empty_like(run.starts)
        for cell, mode in enumerate(self._modes):
            is_member = cells == cell
            starts = np.where(is_member[:, None], mode.coordinates.taken_from(self._main, run.starts), mode.starts)
            seeds = np.random.default_rng([cell, *run.seeds]).integers(1, 2**31 - 1, len(starts))
            pilot = replace(
                run, starts=starts, seeds=tuple(seeds.tolist()), draws=_PILOT_DRAWS, progress=lambda chain, done: None
            )
            chains = mode.program.sample(mode.coordinates.target.data, pilot)
            self._step_sizes[cell] = chains.step_size
            positions[is_member] = self._main.taken_from(mode.coordinates, chains.points[:, -1])[is_member]
            log_weights = self._compute_log_weights(chains.points.reshape(-1, starts.shape[1]))
            self._exit_probabilities[cell] = 1 - special.softmax(log_weights.clip(-1e300), axis=0)[cell].mean()
        return positions

    def _compute_log_weights(self, local: np.ndarray) -> np.ndarray:
        """The log density of `local` in each mode's coordinates, or -inf outside its cell: (modes, points)."""
        log_weights = np.stack([objective.value(local) for objective in self._objectives])
        is_inside = np.stack([self._assign_cells(mode.coordinates, local) == i for i, mode in enumerate(self._modes)])
        return np.where(is_inside & np.isfinite(log_weights), log_weights, -np.inf)

    def _assign_cells(self, coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
        return self._partition.assign_cells(coordinates.values(points))
