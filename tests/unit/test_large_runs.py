"""What only large models go through, on targets that are small enough to be known exactly."""

import numpy as np
import pytest
from benchmarks import designs
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.backend import STATISTICS, Chains, Run
from bayesplug.sampling import diagnostics, naming, plan
from bayesplug.sampling.soundness import Soundness
from bayesplug.spec.schema import Sampler
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.search import tune


def test_trajectories_that_are_too_coarse_for_a_funnel_still_sample_it_exactly():
    priors = {"s": "lognormal(0, 1.2)", "mu": "normal(0, s)", "sigma": 1e6}
    model = model_of({"data": {"values": {"y": [0.0]}}, "response": "y", "family": "normal", "priors": priors})
    target = Coordinates(model).target
    run = Run(np.zeros((4, 2)), (1, 2, 3, 4), 0, 20_000, step_size=0.5, adapt_metric=False, length=2.8)
    chains = bp.backends()["numpyro"].load().compile(target).sample(target.data, run)
    log_s = chains.points[..., 0]

    # Steps of 0.5 are unstable wherever s is under 0.25, which is an eighth of the mass.
    assert (chains.statistics["n_steps"] > 9).mean() > 0.05
    assert chains.statistics["diverging"].mean() < 1e-3
    for share in (0.02, 0.1, 0.5, 0.9):
        below = (log_s < stats.norm(0, 1.2).ppf(share))[None] * 1.0
        assert below.mean() == pytest.approx(share, abs=4 * diagnostics.mcse_mean(below)[0])


def chains_of(draws, size):
    statistics = {name: np.zeros((4, draws), kind) for name, kind in STATISTICS.items()}
    statistics |= {"n_steps": np.ones((4, draws), int), "step_size": np.full((4, draws), 0.1)}
    return Chains(np.broadcast_to(np.arange(draws)[:, None], (4, draws, size)), statistics)


def test_thinning_hides_no_divergence():
    chains = chains_of(9, 1)
    chains.statistics["diverging"][2, 5] = True
    kept = chains.thinned(4)
    assert kept.points[0, :, 0].tolist() == [4, 8]
    assert np.argwhere(kept.statistics["diverging"]).tolist() == [[2, 1]]
    assert (kept.statistics["n_steps"] == 4).all()


@pytest.mark.parametrize(("size", "thin"), [(10, 1), (3000, 2)])
def test_chains_go_on_for_as_long_as_their_ess_asks_and_are_thinned_if_large(size, thin):
    first = plan.Plan(100, 1000, 0.9, 10, 0.1, adapt_metric=False, retuned=True, hops=True)
    verdict = Soundness(0, 1.005, 1.01, 160, ("too few",))
    following = plan.next_plan([first], [1.0], chains_of(1000, size), verdict, Sampler())
    assert (following.continues, following.warmup, following.thin) == (True, 0, thin)
    assert 400 / 160 < 1 + following.iterations / 1000 < 1.5 * 400 / 160


@pytest.mark.parametrize(("offset", "kind"), [(0, np.float32), (1e9, np.float64)])
def test_large_fits_keep_single_precision_only_where_it_is_enough(monkeypatch, offset, kind):
    spec, table = designs.no_spread(np.random.default_rng(0), groups=5)
    coordinates = Coordinates(model_of(spec | {"derived": {"shifted": f"mu + {offset}"}}, table))
    points = np.random.default_rng(1).standard_normal((2, 50, coordinates.target.dimension))

    def draws():
        return naming.all_draws(coordinates.model, naming.sampled_draws(coordinates, points, None), None)

    exact = draws()
    monkeypatch.setattr(naming, "_FEW_ENOUGH", 0)
    monkeypatch.setattr(naming, "_AT_ONCE", 0)
    short = draws()
    assert (short["shifted"].dtype, short["sigma"].dtype) == (kind, np.float64)
    np.testing.assert_allclose(short["shifted"] - offset, exact["mu"], atol=1e-5)


def test_tuning_finds_the_bulk_where_every_group_pulls_the_same_way():
    """With 30 rows a group, the residual sd starts seven times too large."""
    model = model_of(*designs.slopes(np.random.default_rng(20), groups=200, each=30))
    coordinates = tune(model, 1, seed=1).coordinates
    points = np.random.default_rng(0).standard_normal((40, coordinates.target.dimension))
    slopes = Objective.of(coordinates.target).value_and_gradient(points)[1]
    assert np.abs(np.median(slopes[:, : len(coordinates.geometry.centre)], axis=0)).max() < 2


@pytest.mark.parametrize(("intercept", "has_length"), [(-0.7, True), (20, False)])
def test_only_inits_that_are_far_off_keep_a_large_model_on_nuts(intercept, has_length):
    spec, table = designs.logistic(np.random.default_rng(0), groups=200)
    model = model_of(spec | {"inits": {"p.Intercept": intercept}}, table)
    first = plan.first_plan(model, tune(model, 4, seed=1).starts, Sampler(), True, 0.9)
    assert (first.length is not None, first.adapt_metric) == (has_length, not has_length)
