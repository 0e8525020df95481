"""Published predictions of real analyses. docs/reference-data.md says where the files come from."""

import pytest
from reference.test_published_posteriors import HERE, data_file

import bayesplug as bp


def test_the_emax_curve_is_the_published_one():
    """Navarro, Bayesian Emax regression using brms (2025)."""
    spec = HERE / "specs" / "emax.yaml"
    fit = bp.fit(spec, data=data_file(spec), progress=False)
    curve = fit.predict(grid={"exposure": [1000, 5000, 9000]})
    assert curve["median"].tolist() == pytest.approx([8.62, 13.1, 14.5], abs=0.1)
