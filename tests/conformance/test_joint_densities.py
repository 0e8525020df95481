"""A running hazard has the same density and gradient on every backend, with every kind of row."""

import numpy as np
import pandas as pd
import pytest

from bayesplug.api import model_of
from bayesplug.conformance.density import check_density
from bayesplug_models.joint_trials import joint_trial


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpyro", "stan", "pymc"])
def test_size_and_slope_links_with_entry_and_interval_censoring(backend):
    trial = joint_trial(12, {"link_size": 0.02})
    tumour, survival = (pd.DataFrame(x).eval("time = day / 365.25") for x in (trial.tumour, trial.survival))
    ends = np.where(survival.event, survival.time + 0.1 * (survival.id % 2), np.nan)
    response = {"lower": "seen_alive", "upper": "seen_dead", "entry": "0.01 * ecog", "selection_unit": "row"}
    spec = {
        "model": "joint_tgi_os",
        "options": {"links": ["size", "slope"]},
        "responses": {"survival": {"response": response}},
        "structure": ["log(kg) ~ 1 + arm + (1 | id)", "log(rate) ~ 1 + ecog"],
    }
    model = model_of(spec, {"tumour": tumour, "survival": survival.assign(seen_alive=survival.time, seen_dead=ends)})
    assert [check for check in check_density(model, [backend], 1).checks if not check.passed] == []


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpyro", "stan", "pymc"])
def test_marginal_probability_of_entry_with_nested_effects_on_a_running_hazard(backend):
    rng = np.random.default_rng(1)
    entry = rng.uniform(0.2, 1, 4)
    table = pd.DataFrame(
        {"pair": [0, 0, 1, 1], "id": range(4), "entry": entry, "time": entry + rng.exponential(size=4)}
    )
    spec = {
        "response": {"value": "time", "entry": "entry", "selection_unit": "pair", "clock": "t"},
        "family": "exponential",
        "structure": ["log(rate) ~ 1 + (1 | pair) + (0 + t | id)"],
        "priors": {"rate.Intercept": "normal(0, 0.5)", "sd(*)": "lognormal(-1, 0.2)"},
    }
    report = check_density(model_of(spec, table), [backend], 1)
    assert "marginal probability of entry" in [check.subject for check in report.checks]
    assert report.passed, [check for check in report.checks if not check.passed]
