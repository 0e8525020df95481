"""Fits of the same rows, ranked by how well they predict what is left out."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesplug.analysis.comparison_rows import align_units
from bayesplug.analysis.kfold import deal, in_folds
from bayesplug.analysis.loo import doubts, leave_out
from bayesplug.analysis.loo_result import CrossValidation, standard_error
from bayesplug.analysis.loo_units import ROW, has_unit, units_of
from bayesplug.errors import SpecError
from bayesplug.execution import Scheduler
from bayesplug.results.fit import Fit
from bayesplug.results.storage import read

type Source = Fit | str | os.PathLike[str]


def compare(
    *fits: Source | Mapping[str, Source],
    unit: str = ROW,
    method: str = "integrated",
    k: int | None = None,
    refit: bool = False,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row for each fit, the best first. `difference` is its elpd less the best's, and `se_difference` comes from
    the differences unit by unit. `attrs["warnings"]` has whatever speaks against the ranking.

    Give fits, paths of saved fits, or a mapping from names to either. `method` is one of `loo`'s, or "kfold", with
    the same `k` folds for all. Only one of the fits need have the column that `unit` names.
    """
    if method not in ("integrated", "psis", "kfold"):
        raise SpecError(f"there is no method {method}. Choose integrated, psis or kfold.")
    if (k is not None and method != "kfold") or (refit and method == "kfold"):
        raise SpecError("k goes with the method kfold, and refit with the others. Leave one out.")
    named = _named(fits)
    lead = next((name for name, fit in named.items() if has_unit(fit.model, unit)), next(iter(named)))
    units = units_of(named[lead].model, unit)
    aligned = {
        name: units if name == lead else align_units(units, unit, named[lead].model, fit.model, (lead, name))
        for name, fit in named.items()
    }
    warnings = []
    for name, fit in named.items():
        warnings += [f"{name}: {doubt}" for doubt in doubts(fit)]
    results: dict[str, CrossValidation] = {}
    for name, fit in named.items():
        if method == "kfold":
            result = in_folds(
                fit, aligned[name], deal(named[lead].model, units, k, named[lead].seed), scheduler, progress
            )
        else:
            result = leave_out(fit, aligned[name], method, refit, None, scheduler, progress)
        warnings += [f"{name}: {failure}" for failure in result.failures]
        if result.unreliable:
            warnings.append(f"{name}: the estimate is unreliable for {result.unreliable:,} of {len(units):,} units.")
        results[name] = result
    table = _ranked(results)
    table.attrs["warnings"] = warnings
    return table


def _named(given: tuple[Source | Mapping[str, Source], ...]) -> dict[str, Fit]:
    pairs: list[tuple[str, object]] = []
    for item in given:
        if isinstance(item, Mapping):
            pairs += [(str(name), source) for name, source in item.items()]
        else:
            pairs.append((os.fspath(item) if isinstance(item, str | os.PathLike) else f"fit {len(pairs) + 1}", item))
    named = {}
    for name, source in pairs:
        if name in named:
            raise SpecError(f"{name} is given twice. Give each fit once, under a name of its own.")
        if not isinstance(source, Fit | str | os.PathLike):
            raise SpecError(f"{name} is a {type(source).__name__}. Give fits, their paths, or a mapping from names.")
        named[name] = source if isinstance(source, Fit) else Fit(*read(source))
    if len(named) < 2:
        raise SpecError("a comparison needs two or more fits. For a single one, use loo.")
    return named


def _ranked(results: dict[str, CrossValidation]) -> pd.DataFrame:
    order = sorted(results, key=lambda name: -np.nan_to_num(results[name].elpd, nan=-np.inf))
    rows = {}
    for name in order:
        result = results[name]
        differences = (result.scores["elpd"] - results[order[0]].scores["elpd"]).to_numpy()
        rows[name] = {
            "elpd": result.elpd,
            "se": result.se,
            "difference": differences.sum(),
            "se_difference": standard_error(differences),
            **{fact: getattr(result, fact) for fact in ("p", "mcse", "unit", "method", "unreliable", "converged")},
            "failed": len(result.failures),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("fit")
