"""Leave-one-out cross-validation from a single fit."""

from numbers import Integral

import numpy as np
import pandas as pd

from bayesplug.analysis.kfold_refits import error_of, leaves_of, refit_without
from bayesplug.analysis.loo_factors import moments_of
from bayesplug.analysis.loo_integration import Integration, thinned
from bayesplug.analysis.loo_result import LEAST_ESS, MOST_K, CrossValidation
from bayesplug.analysis.loo_smoothing import Ratios
from bayesplug.analysis.loo_units import ROW, Units, counted, units_of
from bayesplug.errors import SpecError
from bayesplug.execution import Scheduler
from bayesplug.execution.processes import available_cores
from bayesplug.results.fit import APPROXIMATE, NOT_CONVERGED, Fit

_LEAST_DRAWS = 100


def loo(
    fit: Fit,
    unit: str = ROW,
    method: str = "integrated",
    refit: bool = False,
    draws: int | None = None,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> CrossValidation:
    """Each unit's log density given all the others. `unit` is "row", or the name of a group or a column.

    The method "integrated" integrates out the effects of the finest factor and of any other group that lies within a
    unit, for 500 to 1,000 of the posterior's draws or as many as `draws` says. "psis" conditions on them, and is all
    there is to do without groups. `refit` fits again without each unit whose estimate is unreliable, on `scheduler`.
    """
    return leave_out(fit, units_of(fit.model, unit), method, refit, draws, scheduler, progress)


def leave_out(
    fit: Fit, units: Units, method: str, refit: bool, draws: int | None, scheduler: Scheduler, progress: bool
) -> CrossValidation:
    if method not in ("integrated", "psis"):
        raise SpecError(f"there is no method {method}. Choose integrated or psis.")
    if draws is not None and not (isinstance(draws, Integral) and draws >= _LEAST_DRAWS):
        raise SpecError(f"draws is {draws}. Give a whole number, {_LEAST_DRAWS} or more.")
    model, warnings, inner = fit.model, doubts(fit), {}
    values, in_sample = leaves_of(fit), fitted_density(fit, units)
    if method == "integrated" and model.factors:
        values = thinned(values, draws or int(np.clip(2_000_000 / model.cost, 500, 1000)))
        whole = [moments_of(model, factor, values) for factor in model.factors]
        integration = Integration(model, values, units, counted(model), whole, fit.seed, available_cores())
        ratios = Ratios(integration.log_ratios(), draws := integration.draws)
        inner = {"inner_ess": integration.ess}
    else:
        method, values = "psis", thinned(values, draws) if draws else values
        draws = max(map(len, values.values()))
        ratios = Ratios((-chunk for chunk in units.log_likelihoods(model, values)), draws)
    elpd, k, ess = ratios.leave_out()
    scores = pd.DataFrame({"elpd": elpd, "mcse": error_of(ess, draws), "pareto_k": k, "ess": ess, **inner})
    scores = scores.assign(refitted=False, reliable=(k <= MOST_K) & (ess >= LEAST_ESS))
    doubtful, failures = np.flatnonzero(~scores["reliable"]), list[str]()
    if refit and len(doubtful):
        names = units.labels.astype(str).apply(lambda column: f"{column.name} " + column).agg(", ".join, axis=1)
        exact, failures = refit_without(fit, units, {names[i]: np.array([i]) for i in doubtful}, scheduler, progress)
        scores.update(exact[exact["elpd"].notna()].assign(refitted=True))
    scores.insert(1, "p", in_sample - scores["elpd"])
    refits = len(doubtful) if refit else 0
    return CrossValidation(
        units.name,
        method,
        units.labels,
        scores,
        fit.converged,
        refits,
        tuple(failures),
        tuple(warnings),
        units.has_start_stop_rows,
    )


def doubts(fit: Fit) -> list[str]:
    """What must be said of any result from this fit. One that can't be cross-validated at all is refused."""
    if fit.description.prior_only:
        raise SpecError("these are draws from the prior alone, so there is nothing to leave out. Fit the data first.")
    if (draws := fit.shape[0] * fit.shape[1]) < _LEAST_DRAWS:
        raise SpecError(f"the fit has {draws} draws, and cross-validation needs {_LEAST_DRAWS}. Raise sampler.draws.")
    if fit.approximate:
        return [f"{APPROXIMATE}. This is from a quick look. Run the full fit before relying on it."]
    return [] if fit.converged else [f"{NOT_CONVERGED}. Don't rely on this. {fit.problems[0]}"]


def fitted_density(fit: Fit, units: Units) -> np.ndarray:
    """Each unit's log density under the posterior that has seen it."""
    values = thinned(leaves_of(fit), 1000)
    return Ratios(units.log_likelihoods(fit.model, values), max(map(len, values.values()))).log_mean()[0]
