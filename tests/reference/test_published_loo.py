"""Cross-validation of the real tumour model. docs/reference-data.md says where the file comes from."""

import pytest
from reference.test_published_posteriors import HERE, data_file

import bayesplug as bp

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit():
    spec = HERE / "specs" / "tumour_growth.yaml"
    return bp.fit(spec, data=data_file(spec), progress=False)


def test_plain_psis_gives_the_published_elpd_and_fails_as_it_did(fit):
    result = fit.loo(method="psis")
    assert result.elpd == pytest.approx(-12_990, abs=60)
    assert (result.pointwise["pareto_k"] > 0.7).mean() > 0.05


def test_the_default_has_a_high_k_for_under_one_row_in_a_hundred(fit):
    assert (fit.loo().pointwise["pareto_k"] > 0.7).mean() < 0.01
