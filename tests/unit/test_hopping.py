import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.backend import Run
from bayesplug.sampling.hopping import Hopper
from bayesplug.sampling.stretches import in_stretches
from bayesplug.tuning.retune import retune
from bayesplug.tuning.search import tune

# Each group's a is near -3 or 3, with a valley between that NUTS can't cross.
SPEC = {
    "response": "y",
    "family": "normal",
    "structure": ["mu = a^2", "a ~ 1 + (1 | id)"],
    "priors": {"a.Intercept": 1, "sd(*)": 3, "sigma": "lognormal(0, 0.01)"},
}


def test_groups_with_two_modes_spend_the_right_time_in_each():
    model, rng = model_of(SPEC, pd.DataFrame({"id": range(6), "y": 9.0})), np.random.default_rng(0)
    tuning = tune(model, 4, seed=1)
    program = bp.backends()["numpyro"].load().compile(tuning.coordinates.target)
    run = Run(tuning.starts, (1, 2, 3, 4), warmup=100, draws=150, adapt_metric=False)
    first = program.sample(tuning.coordinates.target.data, run)
    coordinates, regions = retune(tuning.coordinates, first.points, rng)
    starts = coordinates.points(tuning.coordinates.values(tuning.starts))
    run = Run(starts, (5, 6, 7, 8), warmup=100, draws=2000, adapt_metric=False)
    chains = in_stretches(program.sample, coordinates.target, run, 1, [Hopper(coordinates, regions, 25)], rng)
    a = 1 + coordinates.values(chains.points.reshape(8000, -1))[model.effects[0].node]

    grid = np.linspace(-6, 6, 4001)
    exact = stats.norm(1, 3).pdf(grid) * stats.norm(grid**2, 1).pdf(9)
    # There are 1,920 hops in all, so the standard error is about 0.012.
    assert (a < 0).mean() == pytest.approx(exact[grid < 0].sum() / exact.sum(), abs=0.045)
    assert np.abs(a).mean() == pytest.approx(np.average(np.abs(grid), weights=exact), abs=0.02)
