"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018; Modrák and others, 2023).

Parameters drawn from the prior are one draw from the posterior given data simulated from them. So their rank among
the draws of a correct fit is uniform. That stays true if simulations are chosen by their data, never if by their
parameters.
"""

from dataclasses import replace
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from bayesplug import api
from bayesplug.conformance.calibration_ranks import DRAWS, rank
from bayesplug.conformance.calibration_report import Calibration, Simulation
from bayesplug.errors import DataError, SpecError, listing
from bayesplug.execution import Scheduler, Task, Workers
from bayesplug.graph.evaluator import Values
from bayesplug.model.model import Block, Model, Outcome, Prior
from bayesplug.model.prior_draws import population_at
from bayesplug.model.priors import within
from bayesplug.model.readout import evaluate, leaves_from
from bayesplug.model.refinement import sampled_accurately
from bayesplug.model.selection import draw_selected_effects
from bayesplug.model.simulation import as_observed, censored_by_order, responses, with_outcomes
from bayesplug.registry.registry import default_registry
from bayesplug.results.assembly import fingerprint_of
from bayesplug.results.document import PageSource
from bayesplug.sampling.progress import Progress
from bayesplug.sampling.session import Session, require_support
from bayesplug.spec.schema import Sampler
from bayesplug.spec.source import located
from bayesplug.tuning.coordinates import Coordinates

MOST_SIMULATIONS = 10_000
LOG_LIKELIHOOD = "log likelihood"
_ATTEMPTS = 100


def calibrate(
    spec: api.SpecSource,
    data: Any = None,
    backend: str = "numpyro",
    simulations: int = 200,
    seed: int | None = None,
    scheduler: Scheduler = None,
    progress: bool | Progress = True,
) -> Calibration:
    """Fit tables simulated from the spec's own priors, and test that the posteriors cover the truth as they claim.

    `scheduler` is a Dask scheduler's address or a concurrent.futures.Executor. By default local processes are used.
    """
    if not isinstance(simulations, Integral) or not 1 <= simulations <= MOST_SIMULATIONS:
        raise SpecError(f"simulations is {simulations!r}. Give a whole number from 1 to {MOST_SIMULATIONS:,}.")
    engine = default_registry().backend(backend).load()
    model = api.model_of(api.spec_of(spec, seed), data)
    settings = model.resolved.spec.sampler
    with located(model.resolved.spec):
        if improper := [name for p in model.sampled if not _is_proper(p.prior) for name in p.names]:
            raise SpecError(
                f"calibration draws parameters from their priors, and the prior of {listing(improper, 20)} is flat. "
                "Give each a distribution, such as normal(0, 10).",
                ("priors",),
            )
        require_support(backend, engine, Coordinates(model).target)
    seeds = np.random.default_rng([settings.seed, 3]).integers(2**63, size=simulations).tolist()
    tasks = [Task.of(model, backend, _ranks, settings.model_copy(update={"seed": own})) for own in seeds]
    with Workers(scheduler, progress=progress) as workers:
        results = workers.run(tasks)
    return Calibration(
        backend=backend,
        seed=settings.seed,
        fingerprint=fingerprint_of(model, backend),
        versions={name: version(name) for name in ("bayesplug", "numpy", "scipy")} | engine.versions(),
        priors={name: p.prior.text for p in model.sampled for name in p.names},
        remarks=_remarks(model),
        source=PageSource.from_model(model),
        simulations=tuple(Simulation(**(result.value or {}), failure=result.failure) for result in results),
    )


def _is_proper(prior: Prior) -> bool:
    """A flat prior is proper between two numbers. Between limits that vary it lacks its normalising factor."""
    ends = {"lower": prior.lower, "upper": prior.upper}
    return prior.density is not None or all(
        not node.varies if node else prior.link and np.isfinite(getattr(prior.link, end)) for end, node in ends.items()
    )


def _remarks(model: Model) -> tuple[str, ...]:
    if model.resolved.prior_only:
        return ("The spec leaves out the likelihood, so this checks the sampling of the prior alone.",)
    remarks = []
    for block in model.blocks:
        censored, weights = int((~block.outcome.exact).sum()), block.outcome.weights
        if censored_by_order(block):
            remarks.append(f"In each simulation the {censored:,} most extreme responses are censored.")
        elif block.hazard:
            remarks.append("Censored rows keep their limits, and the others are censored at the longest follow-up.")
        elif censored:
            remarks.append(f"The {censored:,} censored rows keep their limits, and the other rows are never censored.")
        if weights is not None and (weighted := int(((weights != 0) & (weights != 1)).sum())):
            remarks.append(f"The {weighted:,} weighted rows count once each, since each response is drawn once.")
    if model.selection:
        remarks.append(f"The effects of each {model.selection.unit} are drawn given that its subjects entered.")
    return tuple(remarks)


def _ranks(real: Model, backend: str, settings: Sampler) -> dict[str, Any]:
    """One simulation, in a worker: the fields of a Simulation."""
    rng = np.random.default_rng([settings.seed, 3])
    model, truth, redrawn = simulate(real, rng)
    model, posterior = sampled_accurately(model, lambda each: Session(each, backend, settings).sample())
    values, problems = leaves_from(model, posterior.draws), list(posterior.soundness.problems)
    if (count := max(map(len, values.values()))) < DRAWS:
        return {"redrawn": redrawn, "problems": [*problems, f"There are {count} draws, and ranks need {DRAWS}."]}
    kept = np.arange(DRAWS) * count // DRAWS
    points = {leaf: np.vstack([truth[leaf], draws[kept]]) for leaf, draws in values.items()}
    quantities = [quantity for quantity in model.quantities if quantity.kind in ("parameter", "effect")]
    arrays = evaluate(model, [quantity.node for quantity in quantities], points, rng)
    # The groups of one simulation are not independent, so an effect is ranked in just one of them.
    columns = {q.name: array[:, rng.integers(array.shape[1])] for q, array in zip(quantities, arrays, strict=True)}
    if not model.resolved.prior_only:
        columns[LOG_LIKELIHOOD] = _log_likelihood(model, points)
    ranks = {name: rank(column[0], column[1:], rng) for name, column in columns.items()}
    return {"ranks": ranks, "redrawn": redrawn, "problems": problems}


def simulate(real: Model, rng: np.random.Generator) -> tuple[Model, Values, int]:
    """The model given simulated responses, the values that made them, and how many attempts were set aside."""
    # Starting values suit the real table, and no other.
    parts = {part: getattr(real.resolved, part).model_copy(update={"inits": {}}) for part in ("spec", "base")}
    real = replace(real, resolved=real.resolved.model_copy(update=parts))
    for attempt in range(_ATTEMPTS):
        with np.errstate(all="ignore"):
            truth = population_at(real, lambda p: rng.uniform(np.finfo(float).epsneg, 1, (1, len(p.names))))
            truth |= draw_selected_effects(real, truth, rng)
            if real.resolved.prior_only:
                return real, truth, attempt
            drawn = [responses(real, block, truth, rng)[0] for block in real.blocks]
        if any(np.isnan(y).any() for y in drawn):
            continue
        outcomes = list(map(as_observed, real.blocks, drawn))
        if all(map(_can_be_held, real.blocks, outcomes)):
            model = with_outcomes(real, outcomes)
            # Where the family is undefined, as at a negative sd, the model itself has cut the prior off.
            if np.isfinite(_log_likelihood(model, truth)[0]):
                return model, truth, attempt
    raise DataError(
        f"{_ATTEMPTS} draws from the priors all gave responses that overflow or are undefined. Narrow the priors."
    )


def _can_be_held(block: Block, outcome: Outcome) -> bool:
    """Whether responses are clear of where floats, or a backend's integers, round them."""
    support = block.density.family.values
    y = outcome.lower[outcome.exact & (outcome.counts > 0)]
    if support.discrete:
        return bool((y < 1e9).all())
    clear = (np.abs(y) < 1e100) & (y - support.lower > 1e-100) & (support.upper - y > 1e-12)
    return bool((within(support, y) & clear).all())


def _log_likelihood(model: Model, values: Values) -> np.ndarray:
    pointwise = model.space.evaluator([block.pointwise for block in model.blocks], list(values))(values)
    return np.hstack(pointwise).sum(axis=1)
