from pathlib import Path

import numpy as np
import pytest

import bayesplug as bp
from bayesplug.api import target_of
from bayesplug.tuning.objective import Objective

SPECS = sorted((Path(__file__).parents[2] / "specs").glob("*.yaml"))
# Each costs about a minute of compiling, so the rest are left to the slow tier.
QUICK = {"accrual", "emax", "segmented", "survival", "tumour_growth"}


@pytest.mark.parametrize("backend", ["numpyro", "pymc", "stan"])
@pytest.mark.parametrize(
    "spec", [pytest.param(path, id=path.stem, marks=() if path.stem in QUICK else pytest.mark.slow) for path in SPECS]
)
def test_density_and_gradient_are_the_evaluators(spec, backend):
    target = target_of(spec)
    points = np.random.default_rng(0).standard_normal((5, target.dimension))
    values, gradients = bp.backends()[backend].load().compile(target).log_density(target.data, points)
    expected_values, expected_gradients = Objective.of(target).value_and_gradient(points)
    np.testing.assert_allclose(values, expected_values, rtol=1e-8)
    np.testing.assert_allclose(gradients, expected_gradients, rtol=1e-8, atol=1e-8)
