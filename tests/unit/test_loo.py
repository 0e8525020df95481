"""Cross-validation of a normal hierarchy, whose exact answer is one integral over the groups' sd."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesplug as bp
from bayesplug.analysis import kfold_refits
from bayesplug.analysis.loo_smoothing import Ratios
from bayesplug.errors import SpecError

SIGMA = 0.3
SPEC = {
    "response": "y",
    "family": "normal",
    "structure": ["mu ~ 1 + (1 | id)"],
    "priors": {"mu.Intercept": "normal(0, 3)", "sd(*)": "half_normal(2)", "sigma": SIGMA},
}


def table():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(12), [1, 2, 3, 6] * 3)
    y = 1 + 1.5 * rng.standard_normal(12)[ids] + SIGMA * rng.standard_normal(len(ids))
    y[1] += 2.5
    return pd.DataFrame({"y": y, "id": [f"p{i:02}" for i in ids], "ward": [f"w{i % 5}" for i in range(len(ids))]})


DATA = table()


def evidence(rows):
    y, ids, sds = rows["y"].to_numpy(), rows["id"].to_numpy(), np.linspace(0.02, 8, 200)
    covariances = 9 + sds[:, None, None] ** 2 * (ids[:, None] == ids) + SIGMA**2 * np.eye(len(y))
    distances = np.linalg.solve(covariances, y) @ y
    heights = -(distances + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
    return special.logsumexp(heights + stats.halfnorm(scale=2).logpdf(sds))


def exact(labels, folds=None):
    """Each unit's log density given the rows of other folds. By default each unit is a fold."""
    labels = np.asarray(labels)
    codes = np.unique(labels, return_inverse=True)[1]
    fold = codes if folds is None else np.asarray(folds)[codes]
    rests = [(fold != fold[codes == unit][0], codes == unit) for unit in range(codes.max() + 1)]
    return np.array([evidence(DATA[rest | own]) - evidence(DATA[rest]) for rest, own in rests])


def assert_within_monte_carlo_error(scores, expected):
    # The errors take draws as independent, and a chain's are worth about half as much.
    assert (np.abs(scores["elpd"] - expected) < 4 * np.sqrt(2) * scores["mcse"]).all()
    assert scores["mcse"].max() < 0.2


@pytest.fixture(scope="module")
def fit():
    return bp.fit(SPEC, DATA, progress=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.mark.parametrize("unit", ["row", "id"])
def test_integrated_loo_is_exact_within_its_monte_carlo_error(fit, unit):
    result, expected = fit.loo(unit), exact(DATA.index if unit == "row" else DATA["id"])
    assert_within_monte_carlo_error(result.pointwise, expected)
    assert result.elpd == pytest.approx(expected.sum(), abs=0.5)
    assert result.se == pytest.approx(np.sqrt(len(expected)) * expected.std(ddof=1), rel=0.02)
    assert f"Leave-one-{unit}-out" in repr(result)


def test_plain_psis_flatters_the_outlier_and_says_so(fit):
    result = fit.loo(method="psis")
    assert result.pointwise["elpd"][1] > exact(DATA.index)[1] + 1
    assert not result.pointwise["reliable"][1]
    assert "Unreliable" in repr(result)


@pytest.mark.slow
def test_a_unit_may_cut_across_the_groups_and_a_crossed_factor_is_conditioned_on():
    spec = {**SPEC, "structure": ["mu ~ 1 + (1 | id) + (1 | ward)"]}
    spec["priors"] = {**SPEC["priors"], "sd(mu | ward)": 1e-4}
    scores = bp.fit(spec, DATA, progress=False).loo("ward", draws=4000).pointwise
    assert_within_monte_carlo_error(scores, exact(DATA["ward"]))


def test_without_groups_it_is_the_closed_form_and_rows_of_weight_0_are_no_units():
    data = DATA.assign(w=[0] + [1] * (len(DATA) - 1))
    spec = {**SPEC, "response": {"value": "y", "weights": "w"}, "structure": ["mu ~ 1"]}
    result = bp.fit(spec | {"priors": {"mu.Intercept": "normal(0, 3)", "sigma": 2}}, data, method="approximate").loo()
    y = DATA["y"].to_numpy()[1:]
    variance = 1 / (1 / 9 + (len(y) - 1) / 4)
    expected = stats.norm(variance * (y.sum() - y) / 4, np.sqrt(4 + variance)).logpdf(y)
    assert result.pointwise["elpd"].to_numpy() == pytest.approx(expected, abs=0.03)
    assert result.method == "psis"
    assert "APPROXIMATE" in repr(result)


def test_smoothing_a_few_draws_at_a_time_gives_arvizs_numbers():
    densities = -(np.random.default_rng(1).standard_normal((2000, 4)) ** 2) * [0.05, 0.2, 0.4, 1]
    elpd, k, ess = Ratios(np.array_split(-densities, 77), 2000).leave_out()
    weights, their_k = array_stats.psislw(densities.T)
    assert k == pytest.approx(their_k)
    assert elpd == pytest.approx(special.logsumexp(weights + densities.T, axis=1))
    assert ess == pytest.approx(1 / np.exp(2 * weights).sum(axis=1))


def test_a_density_that_never_varies_is_its_own_estimate():
    assert np.ravel(Ratios([np.full((400, 1), 2.0)], 400).leave_out()) == pytest.approx([-2, 0, 400])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.loo("idd"), "Did you mean id"),
        (lambda fit: fit.loo(method="waic"), "no method waic"),
        (lambda fit: fit.loo(draws=3), "100 or more"),
        (lambda fit: fit.kfold(13, "id"), "from 2 to 12"),
    ],
)
def test_bad_arguments_are_refused(fit, call, words):
    with pytest.raises(SpecError, match=words):
        call(fit)


@pytest.mark.parametrize("by", ["id", pytest.param("row", marks=pytest.mark.slow)])
def test_kfold_is_exact_within_its_monte_carlo_error(fit, here, by):
    result = fit.kfold(2, by, scheduler=here, progress=False)
    expected = exact(DATA.index if by == "row" else DATA["id"], result.pointwise["fold"])
    assert_within_monte_carlo_error(result.pointwise, expected)
    assert f"2-fold cross-validation by {by}" in repr(result)


def test_failed_folds_are_counted_and_leave_no_total(fit, here, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("out of luck")

    monkeypatch.setattr(kfold_refits, "Session", broken)
    result = fit.kfold(3, "id", scheduler=here, progress=False)
    assert np.isnan(result.elpd)
    assert "3 of 3 refits failed" in repr(result)
    assert "fold 2: RuntimeError: out of luck" in repr(result)


@pytest.mark.slow
def test_refits_in_local_processes_replace_what_is_unreliable(fit):
    before, after = fit.loo(method="psis").pointwise, fit.loo(method="psis", refit=True, progress=False).pointwise
    assert after["refitted"].equals(~before["reliable"])
    assert after["refitted"].any()
    assert_within_monte_carlo_error(after[after["refitted"]], exact(DATA.index)[after["refitted"]])


@pytest.mark.slow
def test_integrated_loo_of_a_nonlinear_hierarchy_matches_exact_refits(here):
    rng, time = np.random.default_rng(2), np.tile([0, 1, 3], 10)
    ids = np.repeat(np.arange(10), 3)
    mean = np.exp(2 + 0.5 * rng.standard_normal(10)[ids] - np.exp(-1 + 0.6 * rng.standard_normal(10)[ids]) * time)
    data = pd.DataFrame({"y": mean + 0.5 * rng.standard_normal(30), "time": time, "id": ids})
    spec = {
        **SPEC,
        "structure": ["mu = exp(a - exp(b) * time)", "a ~ 1 + (1 | id)", "b ~ 1 + (1 | id)"],
        "priors": {"a.Intercept": "normal(2, 1)", "b.Intercept": "normal(-1, 1)", "sd(*)": "gamma(4, 8)", "sigma": 0.5},
    }
    fit = bp.fit(spec, data, progress=False)
    scores = fit.loo().pointwise
    for row in scores["p"].nlargest(3).index:
        rest = bp.fit(spec | {"sampler": {"draws": 10_000}}, data.drop(row), progress=False)
        a, b = (rest[f"{name}[{ids[row]}]"] for name in "ab")
        densities = stats.norm(np.exp(a - np.exp(b) * time[row]), 0.5).pdf(data["y"][row])
        error = np.hypot(scores["mcse"][row], densities.std() / densities.mean() / np.sqrt(densities.size))
        assert scores["elpd"][row] == pytest.approx(np.log(densities.mean()), abs=4 * np.sqrt(2) * error)
