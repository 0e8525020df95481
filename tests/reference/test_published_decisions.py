"""A published posterior probability. docs/reference-data.md says where the file comes from."""

import pytest
from reference.test_published_posteriors import HERE, data_file

import bayesplug as bp


@pytest.mark.slow
def test_the_first_arm_of_the_tumour_trial_shrinks_faster_with_the_published_probability():
    """Sabanés Bové and Mercier, TGI-OS training: 0.996."""
    spec = HERE / "specs" / "tumour_growth_by_arm.yaml"
    fit = bp.fit(spec, data=data_file(spec), progress=False)
    first, second = fit.tables[""].frame["arm"].cat.categories
    assert fit.converged, fit.problems
    assert fit.probability(f"theta_ks[{first}] > theta_ks[{second}]")["probability"][0] == pytest.approx(
        0.996, abs=0.01
    )
