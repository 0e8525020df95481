"""Fitting again with some units held out, and scoring those units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesplug.analysis.loo_factors import Moments, moments_of
from bayesplug.analysis.loo_integration import Integration, thinned
from bayesplug.analysis.loo_result import LEAST_ESS
from bayesplug.analysis.loo_smoothing import Ratios
from bayesplug.analysis.loo_units import Units, counted
from bayesplug.errors import BackendError
from bayesplug.execution import Scheduler, Task, Workers
from bayesplug.graph.evaluator import Values
from bayesplug.model.model import Model
from bayesplug.model.readout import leaves_from
from bayesplug.model.simulation import with_outcomes
from bayesplug.results.fit import Fit
from bayesplug.sampling.approximation import approximate
from bayesplug.sampling.session import Session
from bayesplug.spec.schema import Sampler

_DRAWS = 1000


def refit_without(
    fit: Fit, units: Units, folds: dict[str, np.ndarray], scheduler: Scheduler, progress: bool
) -> tuple[pd.DataFrame, list[str]]:
    """`folds` has the units to hold out, under a label. Gives elpd, mcse, ess and reliable for each unit of the folds
    that ran, and why each of the others failed. A fold that doesn't converge has failed, but keeps its numbers."""
    model, tasks = fit.model, []
    values = thinned(leaves_of(fit), _DRAWS)
    whole = [moments_of(model, factor, values) for factor in model.factors]
    for number, (label, chosen) in enumerate(folds.items(), 1):
        settings = model.resolved.spec.sampler.model_copy(update={"seed": (fit.seed + number) % 2**63})
        work = partial(_score, units=units.only(chosen), whole=whole, quick=fit.approximate)
        tasks.append(Task.of(model, fit.backend, work, settings, label))
    with Workers(scheduler, progress=progress) as workers:
        results = workers.run(tasks)
    scores = pd.DataFrame({"elpd": np.nan, "mcse": np.nan, "ess": np.nan, "reliable": False}, range(len(units)))
    failures = []
    for result, chosen in zip(results, folds.values(), strict=True):
        if result.failure is None:
            elpd, ess, draws, problems = result.value
            scores.loc[chosen, ["elpd", "mcse", "ess"]] = np.column_stack([elpd, error_of(ess, draws), ess])
            scores.loc[chosen, "reliable"] = (ess >= LEAST_ESS) & (not problems)
            failures += [f"{result.label}: it has not converged. {problems[0]}"] if problems else []
        else:
            failures.append(f"{result.label}: {result.failure}")
    return scores, failures


def error_of(ess: np.ndarray, draws: int) -> np.ndarray:
    """The standard error of the log of a mean of independent ratios."""
    return np.sqrt(np.maximum(1 / ess - 1 / draws, 0))


def leaves_of(fit: Fit) -> Values:
    return leaves_from(fit.model, fit.groups["posterior"].values)


def holding_out(model: Model, held: np.ndarray) -> Model:
    """The model with weight 0 for some rows. Its priors, scaling, knots and groups stay those of all the rows."""
    parts = np.split(held, np.cumsum([len(block.rows) for block in model.blocks]))
    outcomes = [
        replace(b.outcome, weights=b.outcome.counts * ~out) for b, out in zip(model.blocks, parts, strict=False)
    ]
    sampled = tuple(quantity for quantity in model.quantities if quantity.kind in ("parameter", "effect"))
    return replace(with_outcomes(model, outcomes), quantities=sampled)


def _score(
    model: Model, backend: str, settings: Sampler, units: Units, whole: Sequence[Moments], quick: bool
) -> tuple[np.ndarray, np.ndarray, int, Sequence[str]]:
    """In a worker: each held-out unit's log density given the fitted rows, and the effective draws behind it."""
    rest = holding_out(model, held := units.index >= 0)
    posterior = approximate(rest, settings) if quick else Session(rest, backend, settings).sample()
    values: Values = leaves_from(model, posterior.draws)
    if not model.factors:
        draws, chunks = max(map(len, values.values())), units.log_likelihoods(model, values)
    else:
        # A held-out group's sampled effects are draws from their prior, and too few would land where its rows are.
        values, fitted = thinned(values, _DRAWS), counted(model) & ~held
        integration = Integration(model, values, units, fitted, whole, settings.seed, settings.cores or 1)
        draws, chunks = integration.draws, integration.log_ratios()
    elpd, ess = Ratios(chunks, draws).log_mean()
    if np.isnan(elpd).any():
        raise BackendError("the held-out rows have no density under some of its draws.")
    return elpd, ess, draws, list(posterior.soundness.problems)
