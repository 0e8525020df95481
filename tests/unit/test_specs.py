"""The specs in specs/ and on the models' pages, and the simulated trials that they run on."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import ConvergenceWarning, spec_of

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "data" / "simulate.py"))
TRIALS = SCRIPT["TRIALS"]
SLOW = [
    "meta_analysis",
    "exposure_safety",
    "pharmacokinetics",
    "generalised_stein_fojo",
    "claret_bruno",
    "tumour_growth",
]


@cache
def fitted(name):
    return bp.fit(ROOT / "specs" / f"{name}.yaml", progress=False)


@pytest.fixture(scope="module")
def short_tumour_fit():
    """Too short to converge, which identities that hold in every draw don't need."""
    spec = spec_of(ROOT / "specs" / "tumour_growth.yaml")
    sampler = spec.sampler.model_copy(update={"chains": 1, "draws": 20, "target_accept": 0.8})
    with pytest.warns(ConvergenceWarning):
        return bp.fit(spec.model_copy(update={"sampler": sampler}), progress=False)


def some_draws(fit, *names):
    return [fit[name][0, :20] for name in names]


def test_the_committed_trials_are_what_the_script_writes(tmp_path):
    SCRIPT["write"](tmp_path)
    written, committed = ({f.name: f.read_text() for f in folder.glob("*.csv")} for folder in (tmp_path, ROOT / "data"))
    assert len(written) == len(TRIALS) + 2
    assert written.items() <= committed.items()


@pytest.mark.parametrize(
    "name", ["survival", "emax", "segmented", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_a_spec_converges_with_no_inits_and_recovers_the_truth(name):
    fit = fitted(name)
    assert not fit.resolved.spec.inits
    assert fit.converged, fit.problems
    for parameter, truth in TRIALS[name].truth.items():
        assert fit[parameter].mean() == pytest.approx(truth, abs=3.5 * fit[parameter].std()), parameter


def test_the_accrual_spec_gives_the_exact_forecast_from_its_simulated_log():
    fit, enrolled = fitted("accrual"), len(TRIALS["accrual"].columns["day"])
    assert fit.resolved.spec.options["enrolled"] == enrolled
    exact = stats.betaprime(350 - enrolled, 175 + enrolled, scale=547.5 + 239)
    levels = [0.025, 0.5, 0.975]
    assert np.quantile(fit["remaining_time"], levels) == pytest.approx(exact.ppf(levels), abs=0.25 * exact.std())
    assert fit["total_duration"] == pytest.approx(239 + fit["remaining_time"])


def test_population_means_and_variation_are_those_of_each_arms_lognormal(short_tumour_fit):
    fit = short_tumour_fit
    level, change, sd = some_draws(fit, "ks.Intercept", "ks.arm[B]", "sd(ks | id)")
    in_a, in_b, cv = some_draws(fit, "theta_ks[A]", "theta_ks[B]", "cv_ks")
    arm_a, arm_b = stats.lognorm(sd, scale=np.exp(level)), stats.lognorm(sd, scale=np.exp(level + change))
    assert in_a == pytest.approx(arm_a.mean())
    assert in_b == pytest.approx(arm_b.mean())
    assert cv == pytest.approx(arm_a.std() / arm_a.mean())


def test_time_to_growth_is_when_each_patients_curve_is_lowest(short_tumour_fit):
    fit = short_tumour_fit
    ks, kg, lowest, ratio = some_draws(fit, "ks", "kg", "time_to_growth", "size_ratio_12_weeks")

    def curve(t):
        return np.exp(-ks * t) + np.exp(kg * t) - 1

    assert lowest.min() == 0 < lowest.max()
    for step in (-1e-4, 1e-4):
        assert (curve(lowest) <= curve(np.maximum(lowest + step, 0))).all()
    assert ratio == pytest.approx(curve(12 * 7 / 365.25))


def test_both_slopes_are_reported_and_the_knot_stays_within_the_data():
    fit, truth = fitted("segmented"), TRIALS["segmented"].truth
    for name, slope in (("slope_below", truth["b1"]), ("slope_above", truth["b1"] + truth["b2"])):
        assert fit[name].mean() == pytest.approx(slope, abs=3.5 * fit[name].std())
    assert fit.priors.prior["k"] == "uniform(16, 80)"
