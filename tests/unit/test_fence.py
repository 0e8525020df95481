from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.density_of_core import check_coordinates
from bayesplug.sampling.hopping import Hopper
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.fence import Fence
from bayesplug.tuning.objective import Objective
from bayesplug.tuning.search import tune

PRIORS = {"x.Intercept": 0, "sd(*)": 2, "a": "normal(0, 0.5)"}


def trial(patients):
    """Survival has nothing to do with x, so the coefficient's posterior straddles the wall at 0."""
    times = np.random.default_rng(0).exponential(size=patients)
    return pd.DataFrame({"id": range(patients), "time": times.clip(max=1.5), "event": (times < 1.5).astype(int)})


def spec(exponent="a * x", **priors):
    return {
        "response": {"value": "time", "event": "event"},
        "family": "exponential",
        "structure": [f"rate = exp({exponent})", "log(x) ~ 1 + (1 | id)"],
        "priors": PRIORS | priors,
    }


def fence_of(*args, **priors):
    return tune(model_of(spec(*args, **priors), trial(40)), 1, seed=1).coordinates.fence


def exact_distribution(data):
    """A grid of the coefficient, fine near 0, and its distribution function, with each patient's x integrated out."""
    grid, z = 1e-7 * np.sinh(np.linspace(-17, 17, 1500)), np.linspace(-7, 7, 1401)
    exponent = np.minimum(grid[:, None] * np.exp(2 * z), 50)
    log_density = stats.norm(0, 0.5).logpdf(grid) + sum(
        special.logsumexp(event * exponent - time * np.exp(exponent) - z**2 / 2, axis=1)
        for time, event in zip(data.time, data.event, strict=True)
    )
    return grid, np.cumsum(special.softmax(log_density + np.log(np.gradient(grid))))


@pytest.mark.parametrize(("exponent", "sign"), [("a * x", 1), ("0.3 - x * a / 2", -1)])
def test_the_fence_faces_the_wall(exponent, sign):
    fence = fence_of(exponent)
    assert (fence.coefficient.value, np.sign(fence.unit)) == ("a", sign)


@pytest.mark.parametrize(
    ("exponent", "priors"),
    [
        ("a * log(x)", {}),
        ("a * x", {"sd(*)": 0.3}),
        ("a^2 * x", {}),
        ("a * x", {"a": "half_normal(0.5)"}),
        ("a * x + b", {"b": "normal(0, 1, lower=a)"}),
    ],
    ids=["logarithm", "narrow", "not linear", "bounded", "in another's bound"],
)
def test_there_is_no_fence_without_a_free_coefficient_of_a_heavy_tail(exponent, priors):
    assert fence_of(exponent, **priors) is None


def test_there_is_no_fence_in_a_curve_that_levels_off():
    levelling = spec() | {"structure": ["rate = 0.5 + 1 / (1 + exp(a * x))", "log(x) ~ 1 + (1 | id)"]}
    assert tune(model_of(levelling, trial(40)), 1, seed=1).coordinates.fence is None


@pytest.fixture(scope="module", params=["a * x + b", "a * x + b * x * time"])
def fenced(request):
    """Coordinates, and points of them that lie short of the wall, at it, and beyond it."""
    model = model_of(spec(request.param, b="normal(0, 0.001)", **{"sd(*)": "lognormal(1.1, 0.05)"}), trial(30))
    tuning = tune(model, 1, seed=1)
    coordinates = tuning.coordinates
    leaf, start = coordinates.fence.coefficient, coordinates.unfenced.values(tuning.starts)
    huge = start | {(effect := model.effects[0].node): np.where(np.arange(30) == 0, 9.0, start[effect].clip(max=3))}
    huge |= {p.node: np.array([[1e-4]]) for p in model.sampled if p.names in (("a",), ("b",))}
    moved = [huge | {leaf: np.array([[units * coordinates.fence.unit]])} for units in (-1, 0.2, 2, 5)]
    return coordinates, np.vstack([coordinates.unfenced.points(values) for values in moved])


def test_the_fenced_density_is_the_plain_one_times_the_jacobian_between_them(fenced):
    coordinates, points = fenced
    plain = Coordinates(coordinates.model)
    for point in points:
        steps = 1e-5 * np.eye(len(point))
        up, down = (plain.taken_from(coordinates, point + sign * steps) for sign in (1, -1))
        log_jacobian = np.linalg.slogdet((up - down) / 2e-5)[1]
        expected = Objective.of(plain.target).value(plain.taken_from(coordinates, point[None])) + log_jacobian
        assert Objective.of(coordinates.target).value(point[None]) == pytest.approx(expected, rel=1e-9, abs=1e-4)
    np.testing.assert_allclose(coordinates.points(coordinates.values(points)), points, atol=1e-7)


def test_the_wall_is_gentle_where_without_the_fence_it_is_sheer(fenced):
    coordinates, points = fenced
    assert np.ptp(Objective.of(coordinates.target).value(points[1:])) < 1e5
    assert not Objective.of(coordinates.unfenced.target).value(points[-1:]) > -1e10


def test_conformance_passes_the_fence_and_names_its_jacobian_if_that_is_left_out(fenced, monkeypatch):
    coordinates, points = fenced
    assert check_coordinates("tuned", coordinates, points[:3]).passed
    changes = Fence.changes
    monkeypatch.setattr(Fence, "changes", lambda *args: [replace(change, terms=()) for change in changes(*args)])
    check = check_coordinates("tuned", Coordinates(coordinates.model, coordinates.geometry), points[:3])
    assert not check.passed
    assert "the log Jacobian of the fence of" in check.detail


@pytest.mark.parametrize("tuned", [True, False])
def test_no_chain_starts_beyond_the_wall(tuned):
    model = model_of(spec(**{"sd(*)": 3}), trial(40))
    for seed in range(4):
        tuning = tune(model, 4, seed, tuned)
        assert Objective.of(tuning.coordinates.target).value(tuning.starts).min() > -1000


@pytest.mark.parametrize("value", [-0.5, 0, 0.5])
def test_chains_start_at_their_inits_on_either_side_of_a_fence(value):
    tuning = tune(model_of(spec() | {"inits": {"a": value}}, trial(40)), 4, seed=1)
    starts = tuning.coordinates.values(tuning.starts)[tuning.coordinates.fence.coefficient]
    np.testing.assert_allclose(starts, value, atol=1e-12)


def test_hops_behind_a_fence_leave_the_coefficient_where_it_is():
    model = model_of(spec(), trial(40))
    tuning = tune(model, 4, seed=1)
    coordinates, effect = tuning.coordinates, model.effects[0].node
    moved = Hopper(coordinates, tuning.regions, 10).hop(tuning.starts, np.random.default_rng(0))
    before, after, leaf = coordinates.values(tuning.starts), coordinates.values(moved), coordinates.fence.coefficient
    np.testing.assert_allclose(after[leaf], before[leaf], rtol=1e-9)
    assert (np.abs(after[effect] - before[effect]) > 1e-3).mean() > 0.5


def test_a_fit_behind_a_fence_is_sound_and_has_the_exact_posterior():
    fit = bp.fit(spec() | {"sampler": {"draws": 5000}}, data := trial(40), progress=False)
    assert fit.converged, fit.problems
    grid, shares = exact_distribution(data)
    levels = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    below = np.reshape(fit["a"], (-1, 1)) < np.interp(levels, shares, grid)
    assert below.mean(axis=0) == pytest.approx(levels, abs=3.5 * 0.5 / np.sqrt(fit.summary().ess_bulk["a"]))
