"""K-fold cross-validation, by rows or by groups."""

from numbers import Integral

import numpy as np

from bayesplug.analysis.kfold_refits import refit_without
from bayesplug.analysis.loo import doubts, fitted_density
from bayesplug.analysis.loo_result import CrossValidation
from bayesplug.analysis.loo_units import ROW, Units, units_of
from bayesplug.errors import SpecError
from bayesplug.execution import Scheduler
from bayesplug.model.model import Model
from bayesplug.model.observation_index import find_first_rows, find_last_rows
from bayesplug.results.fit import Fit

FOLDS = 10


def kfold(
    fit: Fit, k: int | None = None, by: str = ROW, scheduler: Scheduler = None, progress: bool = True
) -> CrossValidation:
    """Each unit's log density given the other folds. `by` is "row", or the name of a group or a column.

    The fit's seed deals the units into `k` folds: by default 10, or one for each unit if they are fewer. Each refit
    has the fit's own priors, backend and settings.
    """
    units = units_of(fit.model, by)
    return in_folds(fit, units, deal(fit.model, units, k, fit.seed), scheduler, progress)


def deal(model: Model, units: Units, k: int | None, seed: int) -> np.ndarray:
    """Each unit's fold, from 1 to `k`. The assignment depends on `seed` and on the responses in `model`, and not on
    the units' labels or order, except between units with equal responses."""
    k = min(FOLDS, len(units)) if k is None else k
    if not (isinstance(k, Integral) and 2 <= k <= len(units)):
        raise SpecError(f"can't make {k} folds by {units.name}. Give a whole number from 2 to {len(units):,}.")
    folds = np.empty(len(units), int)
    folds[_sort_by_response(model, units)] = np.random.default_rng([seed, 5]).permutation(len(units)) % k + 1
    return folds


def _sort_by_response(model: Model, units: Units) -> np.ndarray:
    """Return the units in order of their weighted sum of responses, and then of their first row."""
    rows = find_last_rows(model)
    values = np.concatenate([block.outcome.values * block.outcome.counts for block in model.blocks])
    # Adding in sorted order makes the rounding independent of the order of rows.
    rows = rows[np.argsort(values[rows])]
    totals = np.bincount(units.index[rows], values[rows], len(units))
    return np.lexsort((find_first_rows(units.index), totals))


def in_folds(fit: Fit, units: Units, folds: np.ndarray, scheduler: Scheduler, progress: bool) -> CrossValidation:
    warnings = doubts(fit)
    held = {f"fold {fold}": np.flatnonzero(folds == fold) for fold in np.unique(folds)}
    scores, failures = refit_without(fit, units, held, scheduler, progress)
    scores.insert(0, "fold", folds)
    scores.insert(2, "p", fitted_density(fit, units) - scores["elpd"])
    return CrossValidation(
        units.name,
        "kfold",
        units.labels,
        scores,
        fit.converged,
        len(held),
        tuple(failures),
        tuple(warnings),
        units.has_start_stop_rows,
    )
