"""Isolated modes and mass near a zero sd are sampled in proportion, or the fit is not converged."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance.density import check_density
from bayesplug.errors import ApproximationError
from bayesplug.tuning.rivals import ModePartition

pytestmark = pytest.mark.filterwarnings("ignore::bayesplug.api.ConvergenceWarning")

GROUP_SD = "sd(mu | g)"
SQUARE = {
    "data": {"values": {"y": [9.0] * 30}},
    "response": "y",
    "family": "normal",
    "structure": ["mu = ifelse(a < 0, 4 * a^2, a^2)"],
    "priors": {"a": "normal(1, 3)", "sigma": 1},
    "inits": {"a": 3},
}


def make_group_spec(prior, spread, key=GROUP_SD, scale=1):
    """200 pairs of rows with known `sigma`, whose means have exactly the sd `spread`."""
    means = stats.norm.ppf((np.arange(200) + 0.5) / 200) * spread * scale
    values = {"g": np.repeat(np.arange(200), 2).tolist(), "y": np.repeat(means, 2).tolist()}
    priors = {"sigma": scale, "mu.Intercept": "flat()", key: prior}
    spec = {"data": {"values": values}, "response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | g)"]}
    return spec | {"priors": priors}


def integrate_mass_below(spec, prior_cdf, threshold):
    """P(group sd < threshold), from the marginal likelihood of the group means."""
    means = np.array(spec["data"]["values"]["y"][::2])
    sds = np.exp(np.linspace(-15, 8, 5000))
    variances = sds**2 + spec["priors"]["sigma"] ** 2 / 2
    log_likelihood = -(len(means) - 1) / 2 * np.log(variances) - len(means) * means.var() / 2 / variances
    mass = np.diff(prior_cdf(sds), prepend=0) * np.exp(log_likelihood - log_likelihood.max())
    return mass[sds < threshold].sum() / mass.sum()


@pytest.mark.parametrize("backend", ["numpyro", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pymc", "stan"))])
def test_modes_of_different_widths_are_sampled_in_proportion_despite_inits(backend):
    fit = bp.fit(SQUARE, backend=backend, progress=False)
    grid = np.linspace(-4, 4, 8001)
    density = stats.norm(1, 3).pdf(grid) * stats.norm(np.where(grid < 0, 4, 1) * grid**2, 30**-0.5).pdf(9)
    draws = np.ravel(fit["a"])
    assert fit.converged
    # There are 1,000 jumps, so the standard error is 0.015.
    assert (draws < 0).mean() == pytest.approx(density[grid < 0].sum() / density.sum(), abs=0.05)
    assert [draws[draws < 0].std(), draws[draws > 0].std()] == pytest.approx(30**-0.5 / np.array([12, 6]), rel=0.12)
    assert "rival mode" in fit.remarks[0]


@pytest.mark.slow
def test_jumps_are_exact_when_trajectories_cross_between_cells(monkeypatch):
    monkeypatch.setattr(ModePartition, "has_isolated_mode", True)
    spec = SQUARE | {"data": {"values": {"y": [3.0]}}, "sampler": {"draws": 4000}}
    fit = bp.fit(spec, progress=False)
    draws = np.ravel(fit["a"])
    grid = np.linspace(-4, 4, 8001)
    density = stats.norm(1, 3).pdf(grid) * stats.norm(np.where(grid < 0, 4, 1) * grid**2, 1).pdf(3)
    cuts = [-0.85, -0.5, 0.5, 1.2, 1.7]
    expected = np.interp(cuts, grid, np.cumsum(density) / density.sum())
    assert fit.runs["jumps"].all()
    assert [(draws < cut).mean() for cut in cuts] == pytest.approx(expected, abs=0.025)


def test_mode_hidden_by_inits_fails_convergence_without_tuning():
    fit = bp.fit(SQUARE | {"sampler": {"tune_geometry": False}}, progress=False)
    assert not fit.converged
    assert "a is -1.5 (not 3)" in fit.problems[0]


def test_modes_with_group_effects_are_sampled_in_proportion():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(10), 8)
    dose = rng.uniform(1, 3, 80)
    table = pd.DataFrame({"g": group, "x": dose, "y": rng.normal(rng.normal(size=10)[group] + 4 * dose, 0.3)})
    spec = {"response": "y", "family": "normal", "structure": ["mu = m + b^2 * x", "m ~ 1 + (1 | g)"]}
    fit = bp.fit(spec | {"priors": {"b": "normal(1, 2)"}}, table, progress=False)
    negative, positive = stats.norm(1, 2).pdf([-2, 2])
    assert fit.converged
    assert (fit["b"] < 0).mean() == pytest.approx(negative / (negative + positive), abs=0.06)


@pytest.mark.parametrize(
    ("spec", "prior_cdf", "threshold"),
    [
        (make_group_spec("gamma(0.01, 0.01)", 0.85), stats.gamma(0.01, scale=100).cdf, 0.05),
        (make_group_spec("gamma(0.01, 0.01)", 0.85, scale=100), stats.gamma(0.01, scale=100).cdf, 5),
        (make_group_spec("gamma(0.01, 0.01)", 0.7), stats.gamma(0.01, scale=100).cdf, 1e-20),
        (make_group_spec("lognormal(-8, 3)", 0.85), stats.lognorm(3, scale=np.exp(-8)).cdf, 0.05),
        (make_group_spec("lognormal(-8, 1.5)", 0.925), stats.lognorm(1.5, scale=np.exp(-8)).cdf, 0.05),
        (
            make_group_spec("gamma(0.001, 0.001)", 0.86, f"{GROUP_SD}^2"),
            lambda sd: stats.gamma(0.001, scale=1000).cdf(sd**2),
            0.05,
        ),
    ],
)
def test_mass_near_zero_sd_matches_quadrature(spec, prior_cdf, threshold):
    # Below the grid of the quadrature the likelihood is flat, so the posterior follows the prior.
    grid_threshold = max(threshold, 1e-4)
    expected = integrate_mass_below(spec, prior_cdf, grid_threshold) * prior_cdf(threshold) / prior_cdf(grid_threshold)
    fit = bp.fit(spec, progress=False)
    assert 0.05 < expected < 0.95
    assert fit.converged
    assert (fit[GROUP_SD] < threshold).mean() == pytest.approx(expected, abs=0.05)


def test_missed_mass_near_zero_sd_rejects_approximation():
    with pytest.raises(ApproximationError, match=r"of the posterior of sd\(mu \| g\) lies outside"):
        bp.fit(make_group_spec("gamma(0.01, 0.01)", 0.85), method="approximate")


def test_density_check_passes_under_a_prior_with_a_spike():
    assert check_density(model_of(make_group_spec("gamma(0.001, 0.001)", 0.7)), ["numpyro"], seed=1).passed


@pytest.mark.parametrize("scale", [1, 1e4])
def test_flat_prior_on_group_sd_matches_quadrature(scale):
    estimates = scale * np.array([28, 8, -3, 7, -1, 1, 18, 12])
    errors = scale * np.array([15, 10, 16, 11, 9, 11, 10, 18])
    sds = scale * np.linspace(0, 500, 50_001)
    precisions = 1 / (errors**2 + sds[:, None] ** 2)
    means = (precisions @ estimates / precisions.sum(axis=1))[:, None]
    density = stats.norm(means, precisions**-0.5).pdf(estimates).prod(axis=1) / np.sqrt(precisions.sum(axis=1))
    expected = sds[np.searchsorted(np.cumsum(density), density.sum() / 2)]
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | g)", "sigma = se"]}
    table = pd.DataFrame({"g": range(8), "y": estimates, "se": errors})
    fit = bp.fit(spec | {"priors": {"mu.Intercept": "flat()", GROUP_SD: "flat()"}}, table, progress=False)
    assert np.median(fit[GROUP_SD]) == pytest.approx(expected, rel=0.1)


@pytest.mark.slow
def test_improper_posterior_is_not_converged():
    spec = {"data": {"values": {"y": [1.0, 4.0]}}, "response": "y", "family": "normal"}
    assert not bp.fit(spec | {"priors": {"mu": "flat()", "sigma": "flat()"}}, progress=False).converged
