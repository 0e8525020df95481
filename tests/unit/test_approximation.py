from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from benchmarks import designs
from scipy import stats

import bayesplug as bp
from bayesplug.cli.app import run
from bayesplug.errors import ApproximationError
from bayesplug.sampling import approximation
from bayesplug.tuning.coordinates import Coordinates

COUNTS = {"data": {"values": {"y": [0, 1, 0]}}, "response": "y", "family": "poisson", "priors": {"mu": "gamma(2, 1)"}}


def test_a_skewed_posterior_is_corrected_to_the_closed_form():
    draws, exact = bp.fit(COUNTS, method="approximate")["mu"], stats.gamma(3, scale=1 / 4)
    assert np.quantile(draws, [0.05, 0.5, 0.95]) == pytest.approx(exact.ppf([0.05, 0.5, 0.95]), rel=0.1)


def test_a_balanced_design_gives_the_analysis_of_variance_estimates():
    rng = np.random.default_rng(0)
    y = rng.normal(10, 3, (300, 1)) + rng.normal(0, 2, (300, 4))
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | id)"]}
    fit = bp.fit(spec, pd.DataFrame({"id": np.repeat(range(300), 4), "y": y.ravel()}), method="approximate")
    within = y.var(axis=1, ddof=1).mean()
    assert fit["sigma"].mean() == pytest.approx(within**0.5, rel=0.02)
    assert fit["sd(mu | id)"].mean() == pytest.approx((y.mean(axis=1).var(ddof=1) - within / 4) ** 0.5, rel=0.03)
    assert fit["mu.Intercept"].std() == pytest.approx(stats.sem(y.mean(axis=1)), rel=0.1)


def test_it_is_labelled_wherever_it_is_shown(tmp_path, capsys):
    path = bp.fit(COUNTS, backend="stan", method="approximate").save(tmp_path / "fit.nc")
    fit = bp.load(path)
    assert not fit.converged
    assert fit.as_dict()["method"] == "approximate"
    assert run(["summary", str(path)]) == 0
    shown = [str(fit), fit._repr_html_(), str(fit.summary()), fit.draws.attrs["verdict"], capsys.readouterr().out]
    assert all("APPROXIMATE" in text for text in shown)


@pytest.mark.parametrize(("factor", "shift", "cause"), [(0.01, 0, "collapsed"), (1, 1.8, "centre|collapsed|wider")])
def test_a_collapsed_or_displaced_result_is_refused(monkeypatch, factor, shift, cause):
    tune = approximation.tune

    def spoilt(model, *args):
        tuning = tune(model, *args)
        geometry = tuning.coordinates.geometry
        moved = replace(geometry, root=geometry.root * factor, centre=geometry.centre + shift * np.array([0, 0, 1]))
        return replace(tuning, coordinates=Coordinates(model, moved))

    monkeypatch.setattr(approximation, "tune", spoilt)
    with pytest.raises(ApproximationError, match=cause):
        bp.fit(*designs.logistic(np.random.default_rng(0)), method="approximate")


def test_two_modes_are_refused():
    spec = COUNTS | {"data": {"values": {"y": [90, 110]}}, "structure": ["mu = a^2"], "priors": {"a": "normal(0, 9)"}}
    with pytest.raises(ApproximationError, match="second mode"):
        bp.fit(spec, method="approximate")
