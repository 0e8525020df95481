"""`validate`: one spec on several backends, and whether they agree."""

import math
import os
import platform
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from bayesplug import api
from bayesplug.conformance.density import check_density
from bayesplug.conformance.evidence import REFERENCE, Attempt, Validation
from bayesplug.conformance.posterior import Comparison, Source, Tolerance, compare_posteriors
from bayesplug.conformance.posterior_sources import Draws
from bayesplug.conformance.reference import File, Reference, read_reference
from bayesplug.errors import SpecError
from bayesplug.execution import Scheduler, Task, Workers, draws_of
from bayesplug.model.model import Model
from bayesplug.registry.registry import default_registry
from bayesplug.results.assembly import fingerprint_of
from bayesplug.results.description import Description
from bayesplug.results.display import progress_display
from bayesplug.results.document import PageSource
from bayesplug.sampling.naming import numbers_a_draw
from bayesplug.sampling.plan import TARGET_ACCEPT, WALL
from bayesplug.sampling.progress import Progress
from bayesplug.spec.schema import Sampler
from bayesplug.spec.source import located
from bayesplug.tuning.information import reject_uninformed_parameters
from bayesplug.tuning.inits import Inits

MOST_ROUNDS = 4
MOST_DRAWS = 32_000
MOST_VALUES = 100_000_000
"""The most numbers that a further fit may keep: 0.8 GB."""
_ERRORS_IN_TOLERANCE = 4.5
"""With the tolerance at this many errors, a correct comparison agrees 99.5% of the time."""


def validate(
    spec: api.SpecSource,
    data: Any = None,
    backends: str | Sequence[str] | None = None,
    seed: int | None = None,
    tolerance: Tolerance | Mapping[str, float] | float | None = None,
    density: bool = True,
    reference: File | Sequence[File] | None = None,
    rename: Mapping[str, str] | None = None,
    scheduler: Scheduler = None,
    progress: bool | Progress = True,
) -> Validation:
    """Check each backend's density, fit on each, and compare the posteriors with each other and with `reference`.

    `backends` are by default all that are registered. `tolerance` is for population means, in posterior sds, or is
    `{"mean": 0.25, "sd": 0.2}`. `rename` gives our name for any of the reference's.
    """
    limits, names = _tolerance(tolerance), _backends(backends, bool(reference))
    if rename and not reference:
        raise SpecError("there are names to rename, but no reference. Give the file that they are in.")
    model = api.model_of(api.spec_of(spec, seed), data)
    settings = model.resolved.spec.sampler
    other = read_reference(reference, model, rename) if reference else None
    progress = progress_display(progress)
    with Workers(scheduler, progress=progress) as workers, located(model.resolved.spec):
        Inits(model, settings.chains)
        reject_uninformed_parameters(model)
        report = None
        if density:
            progress.announce(f"Checking the density on {', '.join(names)}")
            report = check_density(model, names, settings.seed)
        fits = _Fits(model, other, workers)
        comparison = compare_posteriors({}, limits)
        wanted = dict.fromkeys(names, settings.draws)
        for round_ in range(1, MOST_ROUNDS + 1):
            fits.run(wanted, round_)
            comparison = compare_posteriors(fits.sources(), limits, REFERENCE)
            failed = any(attempt.failure for attempt in fits.attempts) or (report and not report.passed)
            if comparison.verdict != "inconclusive" or failed or settings.draws or round_ == MOST_ROUNDS:
                break
            if not (wanted := dict(_further_draws(comparison, fits.attempts, model))):
                break
            plan = ", ".join(f"{draws:,} draws a chain from {name}" for name, draws in wanted.items())
            progress.announce(f"{comparison.reasons[0]} Taking {plan}")
    ours = {name: version(name) for name in ("bayesplug", "numpy", "scipy")} | {"python": platform.python_version()}
    return Validation(
        name=os.path.basename(spec) if isinstance(spec, str | os.PathLike) else model.resolved.spec.model or "a spec",
        backends=tuple(names),
        density=report,
        comparison=comparison,
        posteriors=fits.sources(),
        reference=other,
        attempts=tuple(fits.attempts),
        fixed_draws=settings.draws is not None,
        description=Description.of(model),
        seed=settings.seed,
        fingerprint=fingerprint_of(model, ""),
        versions={"bayesplug": ours, **fits.versions},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        source=PageSource.from_model(model),
    )


class _Fits:
    """Every fit so far, and each backend's latest draws."""

    def __init__(self, model: Model, reference: Reference | None, workers: Workers) -> None:
        self._model, self._reference, self._workers = model, reference, workers
        self._derived = reference.derived if reference else ()
        self._latest: dict[str, Source] = {}
        self._accept: dict[str, float] = {}
        self.attempts: list[Attempt] = []
        self.versions: dict[str, dict[str, str]] = {}

    def sources(self) -> dict[str, Source]:
        return self._latest | ({REFERENCE: self._reference.posterior} if self._reference and self._latest else {})

    def run(self, draws: Mapping[str, int | None], round_: int) -> None:
        given, tasks = self._model.resolved.spec.sampler, []
        for name, count in draws.items():
            changes = {"draws": count, "seed": _seed(given.seed, name, round_)}
            work = partial(_compared_draws, derived=self._derived, accept=self._accept.get(name, TARGET_ACCEPT))
            tasks.append(Task.of(self._model, name, work, given.model_copy(update=changes), name))
        labels = {q.name: q.labels for q in self._model.quantities if q.kind == "effect"}
        for task, result in zip(tasks, self._workers.run(tasks), strict=True):
            attempt = Attempt(task.backend, round_, task.settings.seed, given.chains, failure=result.failure)
            if (found := result.value) is not None:
                self._latest[task.backend] = Draws.of_run(found["draws"], labels, found["problems"], self._derived)
                self._accept[task.backend] = found["target_accept"]
                self.versions[task.backend] = found["versions"]
                diverging = found["statistics"]["diverging"]
                attempt = replace(
                    attempt,
                    draws=diverging.shape[1],
                    divergences=int(diverging.sum()),
                    problems=tuple(found["problems"]),
                    remarks=tuple(found["remarks"]),
                    algorithm=found["algorithm"],
                )
            self.attempts.append(attempt)


def _compared_draws(
    model: Model, backend: str, settings: Sampler, derived: Collection[str], accept: float
) -> dict[str, Any]:
    found = draws_of(model, backend, settings, accept)
    names = [q.name for q in model.quantities if q.kind in ("parameter", "effect") or q.name in derived]
    return found | {"draws": {name: found["draws"][name] for name in names}}


def _seed(seed: int, backend: str, round_: int) -> int:
    """A stream for each backend and round, which doesn't depend on what other backends take part."""
    return int(np.random.SeedSequence([seed, zlib.crc32(backend.encode()), round_]).generate_state(1)[0])


def _further_draws(comparison: Comparison, attempts: Sequence[Attempt], model: Model) -> dict[str, int]:
    """Draws a chain for each backend whose own error holds up a verdict: from 2 to 8 times as many as it has."""
    latest = {attempt.backend: attempt for attempt in attempts}
    factors: dict[str, float] = {}
    for difference in comparison.with_verdict("inconclusive"):
        room = difference.tolerance - difference.rounding
        if room <= 0 or set(difference.pair) & set(comparison.problems):
            continue
        for name, error in zip(difference.pair, difference.errors, strict=True):
            # A run with a small share of the variance has little to gain.
            if name in latest and error**2 > difference.mcse**2 / 4:
                needed = 2 * (_ERRORS_IN_TOLERANCE * error / room) ** 2
                factors[name] = max(factors.get(name, 2), min(needed, 8))
    for name in filter(latest.__contains__, comparison.problems):
        # A fit has tried what it can already, so it gets one more chance. More draws don't cure divergences.
        if (
            sum(bool(attempt.problems) for attempt in attempts if attempt.backend == name) == 1
            and latest[name].divergences <= WALL
        ):
            factors[name] = 1 if latest[name].divergences else 2
    most = min(MOST_DRAWS, MOST_VALUES // (numbers_a_draw(model) * model.resolved.spec.sampler.chains))
    wanted = {name: min(math.ceil(factors[name] * latest[name].draws / 500) * 500, most) for name in sorted(factors)}
    return {name: count for name, count in wanted.items() if count >= min(factors[name], 1.25) * latest[name].draws}


def _tolerance(given: Tolerance | Mapping[str, float] | float | None) -> Tolerance:
    if given is None or isinstance(given, Tolerance):
        return given or Tolerance()
    try:
        return Tolerance(**given) if isinstance(given, Mapping) else Tolerance(given)
    except TypeError:
        raise SpecError(f'the tolerance is {given!r:.60}. Give a number, or {{"mean": 0.25, "sd": 0.2}}.') from None


def _backends(given: str | Sequence[str] | None, has_reference: bool) -> list[str]:
    listed = list(api.backends()) if given is None else given.split(",") if isinstance(given, str) else given
    names = [name.strip() for name in listed if name.strip()]
    for name in names:
        default_registry().backend(name)
        if names.count(name) > 1:
            raise SpecError(f"the backend {name} is listed twice. List each once.")
    if len(names) < 2 - has_reference:
        raise SpecError("there is nothing to compare. Give at least two backends, or one and a reference.")
    return names
