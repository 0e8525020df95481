"""The three tumour models: their curves, their errors and their detection limit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from unit.test_models import assert_recovered, example, pointwise, prior_numbers

import bayesplug as bp
from bayesplug.errors import DataError, SpecError
from bayesplug_models import trials

SIMULATORS = {"generalised_stein_fojo": trials.resistant_tumours, "claret_bruno": trials.inhibited_tumours}
RATES = {"ks.Intercept", "kg.Intercept", "p.Intercept", "c.Intercept"}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIMULATORS)
def test_a_tumour_model_recovers_the_truth_in_days(name):
    """The specs in specs/ do so in years."""
    trial = SIMULATORS[name](100, seed=2)
    spec = example(name) | {"options": {}, "data": {"values": trial.columns, "columns": {"time": "day"}}}
    truth = {key: value - np.log(365.25) * (key in RATES) for key, value in trial.truth.items()}
    assert_recovered(bp.fit(spec, progress=False), truth)


TREATED = {
    "stein_fojo": lambda t, ks, kg: np.exp(-ks * t) + np.exp(kg * t) - 1,
    "generalised_stein_fojo": lambda t, ks, kg, phi: phi * np.exp(-ks * t) + (1 - phi) * np.exp(kg * t),
    "claret_bruno": lambda t, kg, p, c: np.exp(kg * t - p / c * (1 - np.exp(-c * t))),
}
AT = {
    "stein_fojo": {"ks": 2.0, "kg": 0.3},
    "generalised_stein_fojo": {"ks": 2.0, "kg": 0.3, "phi": 0.7},
    "claret_bruno": {"kg": 0.3, "p": 1.5, "c": 2.0},
}
SCANS = pd.DataFrame({"id": 1, "time": [-1, 0, 0.3, 0.6, 1, 2], "sld": [31, 42, 25, 24, 0, 50]})


def one_patient(name, options, *quantities):
    """The model with b0 at 40 and the rest at `AT`, for the patient in `SCANS`."""
    lines = [f"{x} = {value} * unit" for x, value in (AT[name] | {"b0": 40}).items()]
    derived = bp.models()[name].spec(bp.models()[name].options(**options))["derived"]
    spec = {"model": name, "options": options, "structure": lines, "priors": {"unit": "lognormal(0, 1)"}}
    spec["derived"] = {quantity: derived[quantity] for quantity in quantities}
    return pointwise(spec, SCANS, {"unit": 1, "tau": 0.2, "sigma": 4}, *quantities)


@pytest.mark.parametrize(("error", "limit"), [("proportional", 25), ("additive", 25), ("additive", None)])
@pytest.mark.parametrize("name", TREATED)
def test_the_likelihood_is_normal_about_the_curve_and_censored_under_the_limit(name, error, limit):
    t, sld = SCANS.time.to_numpy(), SCANS.sld.to_numpy()
    mu = 40 * np.where(t < 0, np.exp(0.3 * t), TREATED[name](t, **AT[name]))
    size = stats.norm(mu, 0.2 * mu if error == "proportional" else 4)
    expected = size.logpdf(sld) if limit is None else np.where(sld < limit, size.logcdf(limit), size.logpdf(sld))
    assert one_patient(name, {"error": error, "detection_limit": limit})[0] == pytest.approx(expected)


@pytest.mark.parametrize(("unit", "weeks_12"), [("days", 84), ("weeks", 12), ("months", 2.75975), ("years", 0.229979)])
@pytest.mark.parametrize("name", TREATED)
def test_time_to_growth_and_the_size_ratio_are_read_off_the_curve(name, unit, weeks_12):
    options = {"time_unit": unit, "error": "additive"}
    _, lowest, ratio = one_patient(name, options, "time_to_growth", "size_ratio_12_weeks")
    grid = np.linspace(0, 5, 50_001)
    assert lowest == pytest.approx(grid[TREATED[name](grid, **AT[name]).argmin()], abs=1e-4)
    assert ratio == pytest.approx(TREATED[name](weeks_12, **AT[name]), rel=1e-5)


@pytest.mark.parametrize("size", [0, -1])
@pytest.mark.parametrize("name", TREATED)
def test_a_size_that_is_not_positive_is_refused_under_proportional_error_with_no_limit(name, size):
    with pytest.raises(DataError, match=r"sld is 0 or less in row \d.*detection_limit"):
        bp.check({"model": name, "priors": {"b0.Intercept": "normal(4, 1)"}}, SCANS.replace({"sld": {0: size}}))


@pytest.mark.parametrize("own", [{"priors": {"sigma": "half_normal(10)"}}, {"structure": ["log(sigma) ~ 1"]}])
def test_a_size_of_0_is_taken_under_an_error_of_the_users_own(own):
    assert bp.check({"model": "stein_fojo", **own}, SCANS).rows == len(SCANS)


def test_a_detection_limit_above_every_size_is_refused():
    with pytest.raises(DataError, match="every size is under"):
        bp.check({"model": "stein_fojo", "options": {"detection_limit": 60}}, SCANS)


def test_a_missing_size_is_not_taken_for_one_under_the_limit():
    spec, scans = {"model": "stein_fojo", "options": {"detection_limit": 2}}, SCANS.replace({"sld": {24: np.nan}})
    with pytest.raises(DataError, match="sld"):
        bp.check(spec, scans)
    assert bp.check(spec | {"data": {"missing": "drop"}}, scans).rows == len(SCANS) - 1


@pytest.mark.parametrize("limit", [0, -2, np.inf, np.nan])
def test_a_detection_limit_is_a_positive_number(limit):
    with pytest.raises(SpecError, match="detection_limit"):
        bp.check({"model": "stein_fojo", "options": {"detection_limit": limit}}, SCANS)


@pytest.mark.parametrize("name", TREATED)
def test_the_default_priors_of_rates_follow_the_time_unit(name):
    frame = pd.DataFrame(trials.tumour_growth(20).columns)
    days, years = (prior_numbers({"model": name}, frame.assign(time=frame.day / n)) for n in (1, 365.25))
    for key in days:
        assert years[key] == pytest.approx(days[key] + ([np.log(365.25), 0] if key in RATES else 0), abs=0.01)
