"""Whether a run has covered the posterior's modes and plateaus, and the jumps that make it do so."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesplug.backend import Program, Target
from bayesplug.model.model import Model
from bayesplug.sampling.mode_jumps import MAX_MODES, LocalSampler, ModeSampler
from bayesplug.sampling.scale_jumps import ScaleJumper, find_scales
from bayesplug.sampling.soundness import Soundness
from bayesplug.sampling.stretches import Move, SampleFunction
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.rivals import REAL_MASS, ModePartition
from bayesplug.tuning.search import Tuning

_SUSPECT_MASS = REAL_MASS / 2
"""The estimate of a missed plateau's mass tends to be too low, so jumps begin below the mass that fails a fit."""


@dataclass(frozen=True)
class JumpSampler:
    """A function that samples segments in `coordinates`, and the `moves` to make between them."""

    coordinates: Coordinates
    sample: SampleFunction
    moves: tuple[Move, ...]


@dataclass(frozen=True)
class CoverageReport:
    """`problems` has a sentence for each region with real mass that was missed. `needs_jumps` is set if a
    kind of jump that is not yet in use may help."""

    problems: tuple[str, ...]
    needs_jumps: bool


class Coverage:
    """The regions that `tuning` found for `model`. Jumps need tuned coordinates, and so `tune_geometry`."""

    def __init__(self, model: Model, tuning: Tuning, tune_geometry: bool) -> None:
        self._model = model
        self._tuning = tuning
        self._is_tuned = tune_geometry
        self._can_jump = tune_geometry and len(tuning.basins) <= MAX_MODES
        self._partition = ModePartition(model, tuning.basins) if tuning.rivals else None
        self._has_isolated_mode = self._partition is not None and self._partition.has_isolated_mode
        geometry = tuning.basins[0].unbent_geometry
        scales = find_scales(model, geometry)
        self._scale_jumper = ScaleJumper(model, geometry, scales) if scales else None
        self._needs_scale_jumps = False
        self._has_scale_jumps = False
        self._mode_sampler: ModeSampler | None = None

    @property
    def needs_jumps_at_once(self) -> bool:
        """Whether a run without jumps is sure to fail, and jumps are possible."""
        return self._has_isolated_mode and self._can_jump

    @property
    def is_unattainable(self) -> bool:
        """Whether a run without jumps is sure to fail, and jumps are impossible."""
        return self._has_isolated_mode and not self._can_jump

    def describe_sampled_modes(self) -> list[str]:
        """A remark for each rival mode that is sampled with jumps."""
        rivals = self._tuning.rivals if self._mode_sampler else ()
        return [f"{rival.describe()} The chains jump between the modes." for rival in rivals]

    def build_jump_sampler(self, compile_target: Callable[[Target], Program]) -> JumpSampler:
        """The sampler with the jumps that are needed. `compile_target` gives the backend's program for a target."""
        coordinates = self._tuning.coordinates
        moves: list[Move] = []
        if self._scale_jumper and self._needs_scale_jumps:
            coordinates = self._scale_jumper.coordinates
            moves.append(self._scale_jumper)
            self._has_scale_jumps = True
        if self._partition is None:
            return JumpSampler(coordinates, compile_target(coordinates.target).sample, tuple(moves))
        basins = self._tuning.basins
        local = [coordinates, *(Coordinates(self._model, basin.geometry) for basin in basins[1:])]
        modes = [
            LocalSampler(each, compile_target(each.target), each.points(basin.examples))
            for each, basin in zip(local, basins, strict=True)
        ]
        self._mode_sampler = ModeSampler(modes, self._partition)
        return JumpSampler(coordinates, self._mode_sampler.sample, (*moves, self._mode_sampler))

    def check_draws(self, coordinates: Coordinates, points: np.ndarray, soundness: Soundness) -> CoverageReport:
        """Check `points` in `coordinates`, of shape (chains, draws, dimension), whose diagnostics are `soundness`."""
        problems = self._describe_unvisited_modes(coordinates, points)
        # Divergences explain poor mixing by themselves, and a smaller step size is far cheaper than jumps.
        mixes_poorly = soundness.is_stuck and not soundness.divergences
        needs_jumps = self._partition is not None and not self._mode_sampler and (bool(problems) or mixes_poorly)
        # Once the jumps are in use they sample the lattice, so there is no missed mass to estimate.
        if self._scale_jumper and not self._has_scale_jumps:
            missed_mass = self._scale_jumper.estimate_missed_mass(coordinates, points)
            problems += [
                f"About {mass:.0%} of the posterior of {name} lies outside the range of its draws. If it isn't meant "
                f"to have mass near its lower bound, give it a prior such as half_normal.{self._advise_tuning()}"
                for name, mass in missed_mass.items()
                if mass >= REAL_MASS
            ]
            is_trapped = not soundness.sound and self._scale_jumper.has_excursion(coordinates, points)
            self._needs_scale_jumps = is_trapped or max(missed_mass.values()) >= _SUSPECT_MASS
            needs_jumps = needs_jumps or self._needs_scale_jumps
        return CoverageReport(tuple(problems), needs_jumps and self._can_jump)

    def _describe_unvisited_modes(self, coordinates: Coordinates, points: np.ndarray) -> list[str]:
        if self._partition is None:
            return []
        unvisited = self._partition.find_unvisited(coordinates, points)
        if self._mode_sampler:
            unvisited = [mode for mode in unvisited if not self._mode_sampler.is_connected(mode)]
        if not unvisited:
            return []
        rival = self._tuning.rivals[max(unvisited[0], 1) - 1]
        return [
            f"{rival.describe()} Not every chain moved between the two. If one of them makes no sense, rule it out "
            f"with a prior.{self._advise_tuning()}"
        ]

    def _advise_tuning(self) -> str:
        return "" if self._is_tuned else " To sample it, remove tune_geometry: false."
