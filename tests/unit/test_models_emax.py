"""The sigmoid and binary forms of emax."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from unit.test_models import assert_recovered, pointwise

import bayesplug as bp
from bayesplug.errors import DataError
from bayesplug_models import trials


@pytest.mark.slow
@pytest.mark.parametrize(("hill", "binary", "unit"), [(2, False, 1), (2, False, 1e-6), (1, True, 1), (2, True, 1)])
def test_each_form_recovers_the_truth_in_any_unit_of_exposure(hill, binary, unit):
    trial = trials.dose_ranging(900 if binary else 200, hill, binary)
    frame = pd.DataFrame(trial.columns)
    spec = {"model": "emax", "options": {"sigmoid": hill != 1, "binary": binary}, "structure": ["log(ec50) ~ 1 + sex"]}
    fit = bp.fit(spec, frame.assign(exposure=frame.exposure * unit), progress=False)
    assert_recovered(fit, trial.truth | {"ec50.Intercept": trial.truth["ec50.Intercept"] + np.log(unit)})


ROWS = pd.DataFrame({"exposure": [0, 0, 1, 5, 40, 900], "response": [0, 1, 0, 1, 0, 1], "x": [1, 0, 0, 1, 2, -1]})


@pytest.mark.parametrize("hill", [0.5, 1, 2])
@pytest.mark.parametrize("binary", [False, True])
def test_the_sigmoid_curve_holds_with_placebo_rows_and_a_covariate_on_every_parameter(binary, hill):
    lines = ["e0 ~ x", "emax ~ x", "log(ec50) ~ x", "log(hill) ~ x"]
    spec = {"model": "emax", "options": {"sigmoid": True, "binary": binary}, "structure": lines}
    lines_at = {"e0": (-1, 0.2), "emax": (3, -0.4), "ec50": (2, 0.5), "hill": (np.log(hill), 0.1)}
    at = {f"{x}.{term}": v for x, pair in lines_at.items() for term, v in zip(("Intercept", "x"), pair, strict=True)}
    found, ec90 = pointwise(spec, ROWS, at | {"sigma": 0.7}, "ec90")
    e0, emax, log_ec50, log_hill = (a + b * ROWS.x.to_numpy() for a, b in lines_at.values())

    def share(exposure):
        return exposure ** np.exp(log_hill) / (np.exp(log_ec50) ** np.exp(log_hill) + exposure ** np.exp(log_hill))

    curve = e0 + emax * share(ROWS.exposure.to_numpy())
    density = stats.bernoulli(special.expit(curve)).logpmf if binary else stats.norm(curve, 0.7).logpdf
    assert found == pytest.approx(density(ROWS.response))
    assert share(ec90) == pytest.approx(0.9)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_a_negative_exposure_is_refused(sigmoid):
    with pytest.raises(DataError, match="exposure is negative in rows"):
        bp.check({"model": "emax", "options": {"sigmoid": sigmoid}}, ROWS.assign(exposure=ROWS.exposure - 1))
