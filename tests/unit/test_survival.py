"""Survival measures against SciPy and closed forms, draw by draw."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from unit.test_prediction import fit_of

import bayesplug as bp
from bayesplug.errors import SpecError

PATIENTS = pd.DataFrame(
    {
        "time": [0.4, 1.1, 2.0, 0.7, 3.0, 1.6],
        "event": [1, 1, 0, 1, 0, 1],
        "arm": list("AAABBB"),
        "risk": [0.0, 1, 1, 1, 2, 3],
        "count": [1, 2, 1, 3, 1, 1],
    }
)
RESPONSE = {"value": "time", "event": "event"}
FAMILIES = {
    "weibull_ph": ("log(rate)", "shape", lambda eta, shape: stats.weibull_min(shape, scale=np.exp(-eta / shape))),
    "lognormal": ("mu", "sigma", lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta))),
    "log_logistic": ("log(scale)", "shape", lambda eta, shape: stats.fisk(shape, scale=np.exp(eta))),
}


@pytest.fixture(scope="module", params=FAMILIES)
def case(request):
    """A fit, and the true distributions of some rows in one of its draws."""
    line, other, make = FAMILIES[request.param]
    name = line.removeprefix("log(").removesuffix(")")
    priors = {f"{name}.*": "normal(0, 0.5)", other: "lognormal(0, 0.4)"}
    spec = {"family": request.param, "structure": [f"{line} ~ arm + risk"], "priors": priors}
    fit = fit_of(PATIENTS, 8, response=RESPONSE | {"weights": "count"}, **spec)

    def truth(rows, draw):
        start, arm, risk = (fit[f"{name}.{term}"].flat[draw] for term in ("Intercept", "arm[B]", "risk"))
        return make((start + arm * (rows.arm == "B") + risk * rows.risk).to_numpy(), fit[other].flat[draw])

    return fit, truth


def in_draw(fit, *args, **options):
    return fit.survival(*args, summary=False, **options).query("draw == 5")["value"].to_numpy()


def averaged(function, rows):
    return lambda time: np.average(function(time), weights=rows["count"])


def test_each_rows_measures_are_its_distributions(case):
    (fit, truth), rows = case, PATIENTS[["arm", "risk"]]
    true = truth(rows, 5)
    np.testing.assert_allclose(in_draw(fit, rows, times=[0, 2]), true.sf([[0], [2]]).T.ravel())
    np.testing.assert_allclose(in_draw(fit, rows, what="median"), true.median())
    np.testing.assert_allclose(in_draw(fit, rows, what="hazard", times=2), true.pdf(2) / true.sf(2))
    areas = [np.zeros(6), *(integrate.quad_vec(true.sf, 0, end, epsrel=1e-7)[0] for end in (0.5, 40))]
    np.testing.assert_allclose(in_draw(fit, rows, what="rmst", times=[0, 0.5, 40]), np.ravel(areas, "F"), rtol=1e-5)


@pytest.mark.parametrize("standardise", ["own", "all"])
def test_an_arms_measures_are_those_of_its_average_curve(case, standardise):
    fit, truth = case
    arms = [PATIENTS[PATIENTS.arm == arm] if standardise == "own" else PATIENTS.assign(arm=arm) for arm in "AB"]
    curves = [averaged(truth(rows, 5).sf, rows) for rows in arms]
    hazards = [averaged(truth(rows, 5).pdf, rows)(2) / curve(2) for rows, curve in zip(arms, curves, strict=True)]
    medians = [optimize.brentq(lambda time, curve=curve: curve(time) - 0.5, 0, 1e3) for curve in curves]
    gain = integrate.quad(lambda time: curves[1](time) - curves[0](time), 0, 3)[0]
    options = {"by": "arm", "standardise": standardise}
    np.testing.assert_allclose(in_draw(fit, times=2, **options), [curve(2) for curve in curves])
    np.testing.assert_allclose(in_draw(fit, what="median", **options), medians, rtol=1e-6)
    np.testing.assert_allclose(in_draw(fit, what="rmst", reference="A", **options), gain, atol=1e-5)
    np.testing.assert_allclose(in_draw(fit, what="hazard_ratio", times=2, **options), hazards[1] / hazards[0])


def test_one_patients_hazard_ratio_and_median_are_the_registry_models(tmp_path):
    fit = fit_of(PATIENTS, 8, model="weibull_ph", structure=["log(rate) ~ arm + risk"])
    ratios = in_draw(fit, grid={"risk": 2}, what="hazard_ratio", by="arm", times=[0.1, 1])
    np.testing.assert_allclose(ratios, np.exp(fit["rate.arm[B]"].flat[5]))
    assert "median_survival" not in fit
    by_name = bp.load(fit.save(tmp_path / "fit.nc")).predict(PATIENTS, what="median_survival")
    np.testing.assert_allclose(by_name["median"], fit.survival(PATIENTS, what="median")["median"])


def test_a_piecewise_restricted_mean_has_its_closed_form():
    fit = fit_of(PATIENTS, 8, response=RESPONSE, family="piecewise_exponential(0.9)")
    early, late = fit["rate"].flat[5], fit["rate"].flat[5] * fit["ratio[2]"].flat[5]
    expected = -np.expm1(-0.9 * early) / early - np.exp(-0.9 * early) * np.expm1(-1.1 * late) / late
    np.testing.assert_allclose(in_draw(fit, what="rmst", times=2), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"what": "hazard_ratio"}, "name their column"),
        ({"by": "arms"}, "Did you mean arm"),
        ({"by": "arm", "reference": "C"}, "needs the level C"),
        ({"times": [-1]}, "0 or more"),
        ({"what": "hazard", "times": 0}, "above 0"),
        ({"what": "mode"}, "no measure mode"),
    ],
)
def test_bad_input_is_refused(case, options, message):
    with pytest.raises(SpecError, match=message):
        case[0].survival(**options)
