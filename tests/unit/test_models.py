"""The built-in registry models: their options, their default priors and what they report."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.errors import SpecError
from bayesplug.model.readout import leaves_from
from bayesplug_models import joint_trials, trials

TRUTHS = {
    "stein_fojo": trials.tumour_growth(1).truth,
    "generalised_stein_fojo": trials.resistant_tumours(1).truth,
    "claret_bruno": trials.inhibited_tumours(1).truth,
    "weibull_ph": trials.survival(1).truth,
    "joint_tgi_os": joint_trials.joint_trial(1, {"link_log_kg": 0.8}).truth,
    "emax": trials.exposure_response(1).truth,
    "accrual": trials.enrolment(1).truth,
    "segmented": trials.questionnaires(1).truth,
}
PLAN = {"target": 350, "planned_duration": 1095, "confidence": 0.5}


def example(name):
    return dict(bp.models()[name].example())


def reported(spec, data=None):
    return {quantity.name for quantity in model_of(spec, data).quantities}


def prior_numbers(spec, data):
    priors = {name: prior.exact_text for prior in bp.check(spec, data).priors for name in prior.names}
    return {name: np.array(text.partition("(")[2][:-1].split(","), float) for name, text in priors.items()}


def pointwise(spec, data, at, *names):
    """Each row's log likelihood at the values `at`, then the named quantities there."""
    model = model_of(spec, data)
    values = leaves_from(model, {name: np.array([[x]], float) for name, x in at.items()})
    nodes = [model.blocks[0].pointwise, *(model.scope.name(name, None) for name in names)]
    return [np.squeeze(x) for x in model.space.evaluator(nodes, model.leaves)(values)]


def assert_recovered(fit, truth):
    assert fit.converged, fit.problems
    for name, value in truth.items():
        assert fit[name].mean() == pytest.approx(value, abs=3.5 * fit[name].std()), name


def test_offering_the_models_loads_no_numpy():
    program = "import sys, bayesplug_models as m; print(len(m.bayesplug_models()), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [str(len(TRUTHS)), "False"]


@pytest.mark.parametrize("name", TRUTHS)
def test_an_example_reports_its_truths_and_all_the_models_derived_quantities(name):
    spec, model = example(name), bp.models()[name]
    derived = model.spec(model.options(**spec.get("options", {})))["derived"]
    assert TRUTHS[name].keys() <= reported(spec)
    assert derived.keys() <= reported(spec | {"structure": []})


@pytest.mark.slow
@pytest.mark.parametrize("name", TRUTHS)
def test_an_example_recovers_its_truth(name):
    assert_recovered(bp.fit(example(name), progress=False), TRUTHS[name])


def test_the_size_ratio_is_left_out_when_the_time_unit_is_not_given():
    assert "size_ratio_12_weeks" not in reported(example("stein_fojo") | {"options": {}})


def test_the_default_priors_of_emax_follow_the_units_of_both_columns():
    frame, spec = pd.DataFrame(trials.exposure_response(20).columns), {"model": "emax"}
    before = prior_numbers(spec, frame)
    after = prior_numbers(spec, frame.assign(exposure=frame.exposure / 1e6, response=frame.response / 100))
    assert before["ec50"][0] == pytest.approx(np.log(stats.gmean(frame.exposure[frame.exposure > 0])))
    assert after["ec50"] == pytest.approx(before["ec50"] - [np.log(1e6), 0])
    for name in ("e0", "emax", "sigma"):
        assert after[name][-1] == pytest.approx(before[name][-1] / 100)


@pytest.mark.slow
@pytest.mark.parametrize("per_year", [1, 365.25])
def test_stein_fojo_recovers_the_truth_in_days_and_in_years(per_year):
    trial = trials.tumour_growth(200, seed=2)
    spec = example("stein_fojo") | {"options": {}}
    spec["data"] = {"values": trial.columns, "derive": {"time": f"day / 365.25 * {per_year}"}}
    rates = {name: trial.truth[name] - np.log(per_year) for name in ("ks.Intercept", "kg.Intercept")}
    assert_recovered(bp.fit(spec, progress=False), trial.truth | rates)


@pytest.mark.slow
@pytest.mark.parametrize("per_year", [1, 365.25])
def test_weibull_ph_recovers_the_truth_in_days_and_in_years(per_year):
    trial = trials.survival(400, seed=2)
    spec = example("weibull_ph") | {"data": {"values": trial.columns}}
    spec["response"] = {"value": f"time * {per_year}", "censored": "1 - event"}
    level = trial.truth["rate.Intercept"] - trial.truth["shape"] * np.log(per_year)
    assert_recovered(bp.fit(spec, progress=False), trial.truth | {"rate.Intercept": level})


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2000, 1), (0, 365.25)])
def test_segmented_finds_the_knot_wherever_x_lies(origin, unit):
    random = np.random.RandomState(1)
    x = random.uniform(0, 10, 150)
    y = random.normal(np.interp(x, [0, 7, 10], [5, 12, 6]), 1)
    fit = bp.fit({"model": "segmented"}, pd.DataFrame({"x": origin + unit * x, "y": y}), progress=False)
    assert_recovered(fit, {"k": origin + 7 * unit, "slope_below": 1 / unit, "slope_above": -2 / unit, "sigma": 1})


def test_survival_summaries_are_those_of_each_arms_weibull():
    spec = example("weibull_ph") | {"structure": ["log(rate) ~ 0 + arm"]}
    fit = bp.fit(spec, progress=False)
    shape, rate = fit["shape"][0], np.exp(fit["rate.arm[B]"][0])
    weibull = stats.weibull_min(shape, scale=rate ** (-1 / shape))
    assert fit["median_survival[B]"][0] == pytest.approx(weibull.median())
    assert fit["mean_survival[B]"][0] == pytest.approx(weibull.mean())


@pytest.mark.parametrize(
    ("progress", "waited"),
    [({}, 0), ({"enrolled": 0, "opened": "2026-01-01", "cutoff": "2026-07-19", "time_unit": "days"}, 200)],
)
def test_accrual_with_nobody_enrolled_has_its_closed_form(progress, waited):
    fit = bp.fit({"model": "accrual", "options": PLAN | progress}, progress=False)
    exposure = 547.5 + waited
    closed_forms = {
        "mean_wait": stats.invgamma(175, scale=exposure),
        "remaining_time": stats.betaprime(350, 175, scale=exposure),
    }
    for name, exact in closed_forms.items():
        assert fit[name].mean() == pytest.approx(exact.mean(), abs=0.15 * exact.std())
        assert fit[name].std() == pytest.approx(exact.std(), rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enrolled": 350, "elapsed": 900}, "has reached target"),
        ({"enrolled": 41}, "give elapsed"),
        ({"elapsed": 239}, "give enrolled"),
        ({"enrolled": 4.5, "elapsed": 9}, "enrolled"),
        ({"confidence": 0}, "confidence"),
        ({"confidence": 50}, "confidence"),
        ({"planned_duration": float("inf")}, "planned_duration"),
    ],
)
def test_impossible_accrual_options_are_refused(options, message):
    with pytest.raises(SpecError, match=message):
        bp.check({"model": "accrual", "options": PLAN | options})
