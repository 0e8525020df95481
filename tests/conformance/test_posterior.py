"""The comparison of posteriors, on simulated chains whose truth is known."""

from collections import Counter

import numpy as np
import pytest
from scipy import signal, stats

from bayesplug.conformance.posterior import Tolerance, compare_posteriors
from bayesplug.conformance.posterior_sources import Draws
from bayesplug.errors import DataError, SpecError

SHAPES = {
    "normal": lambda z: z,
    "piled_at_zero": stats.halfnorm.ppf,
    "skewed": lambda z: np.exp(0.4 * z),
    "no_variance": stats.cauchy.ppf,
}


def chains(rng, ess, draws=1000, size=()):
    """Four stationary AR(1) chains of standard normals, for which ESS = N (1 - r) / (1 + r)."""
    r = (4 * draws - ess) / (4 * draws + ess)
    noise = rng.standard_normal((4, draws, *size))
    noise[:, 1:] *= np.sqrt(1 - r * r)
    return signal.lfilter([1], [1, -r], noise, axis=1)


def posterior(rng, ess, draws=1000):
    z = {name: chains(rng, ess, draws) for name in SHAPES}
    return {name: f(z[name] if name in ("normal", "skewed") else stats.norm.cdf(z[name])) for name, f in SHAPES.items()}


def verdicts(ess, count, backends="ab", seed=0):
    rng = np.random.default_rng(seed)
    return Counter(compare_posteriors({b: posterior(rng, ess) for b in backends}).verdict for _ in range(count))


def test_of_500_comparisons_of_correct_draws_at_ess_2000_95_percent_agree_and_at_most_1_percent_disagree():
    found = verdicts(2000, 500)
    assert found["agree"] >= 475
    assert found["disagree"] <= 5


@pytest.mark.slow
@pytest.mark.parametrize("ess", [50, 150, 500, 2000])
def test_at_most_1_percent_of_correct_comparisons_of_three_backends_disagree(ess):
    assert verdicts(ess, 500, "abc")["disagree"] <= 5


def test_the_monte_carlo_errors_are_the_spread_of_the_differences():
    rng = np.random.default_rng(1)
    runs = [{b: {"x": np.exp(0.3 * chains(rng, 800))} for b in "ab"} for _ in range(200)]
    scores = np.array([[d.value / d.mcse for d in compare_posteriors(run).differences] for run in runs])
    assert scores.shape == (200, 4)
    assert scores.std(axis=0) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("fault", "statistic"), [(lambda z: z + 0.5, "mean"), (lambda z: 1.5 * z, "sd")], ids=["shifted", "too wide"]
)
def test_a_faulty_backend_is_named_as_the_odd_one_out(fault, statistic):
    rng = np.random.default_rng(2)
    for _ in range(20):
        runs = {b: {"x": chains(rng, 1000), "y": chains(rng, 1000)} for b in "abc"}
        runs["b"]["y"] = fault(runs["b"]["y"])
        found = compare_posteriors(runs)
        assert [(d.name, d.odd_one_out) for d in found.disagreements] == [("y", "b")]
        assert statistic in {d.statistic for d in found.with_verdict("disagree")}


def test_a_skew_that_leaves_the_mean_and_sd_alone_is_caught_in_the_tails():
    rng = np.random.default_rng(3)
    found = compare_posteriors({"a": {"x": chains(rng, 4000)}, "b": {"x": rng.exponential(size=(4, 1000)) - 1}})
    assert {d.statistic for d in found.with_verdict("disagree")} >= {"lower tail"}
    assert found.disagreements[0].odd_one_out is None


def test_far_outliers_in_one_backend_alone_are_not_clipped_away():
    rng = np.random.default_rng(4)
    stray = chains(rng, 4000) + 15 * (rng.random((4, 1000)) < 0.01)
    assert compare_posteriors({"a": {"x": chains(rng, 4000)}, "b": {"x": stray}}).verdict == "disagree"


def test_a_real_difference_agrees_or_not_according_to_the_tolerance():
    rng = np.random.default_rng(5)
    runs = {"a": {"x": chains(rng, 40_000, 10_000)}, "b": {"x": chains(rng, 40_000, 10_000) + 0.1}}
    assert compare_posteriors(runs).verdict == "agree"
    assert compare_posteriors(runs, Tolerance(mean=0.05)).verdict == "disagree"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda z: z[:, :30],
        lambda z: np.zeros_like(z),
        lambda z: z[:, :1] + 0 * z,
        lambda z: z + np.array([[-0.5], [0.5], [-0.5], [0.5]]),
        lambda z: np.where(z > 3, np.nan, z),
    ],
    ids=["short", "constant", "stuck", "unmixed", "not a number"],
)
def test_bad_chains_never_agree_even_with_their_own_copy_and_a_wide_tolerance(spoil):
    draws = {"x": spoil(chains(np.random.default_rng(6), 4000))}
    assert compare_posteriors({"a": draws, "b": draws}, Tolerance(5, 2)).verdict == "inconclusive"


def test_group_effects_are_compared_by_their_means_alone_and_permuted_labels_are_caught():
    rng = np.random.default_rng(7)
    means = rng.normal(0, 3, 40)
    runs = {b: {"u": means + width * chains(rng, 1000, size=(40,))} for b, width in (("a", 1), ("b", 1.5))}
    assert compare_posteriors(runs).verdict == "agree"
    runs["b"]["u"] = runs["b"]["u"][..., ::-1]
    assert compare_posteriors(runs).verdict == "disagree"


def test_nothing_compared_is_no_agreement_and_a_missing_parameter_is_refused():
    x = chains(np.random.default_rng(8), 4000)
    assert compare_posteriors({"a": {"x": x}}).verdict == "inconclusive"
    with pytest.raises(DataError, match="b has no draws of y"):
        compare_posteriors({"a": {"x": x, "y": x}, "b": {"x": x}})
    with pytest.raises(SpecError, match="positive"):
        Tolerance(mean=float("nan"))


@pytest.mark.parametrize(("shift", "told"), [(0, True), (0.5, False)])
def test_a_fit_that_diverged_never_agrees_but_is_told_if_it_matches(shift, told):
    sound, diverged = np.random.default_rng(0).standard_normal((2, 4, 1000))
    other = Draws.of_arrays({"a": diverged + shift}, divergences=3)
    comparison = compare_posteriors({"first": {"a": sound}, "second": other})
    assert comparison.verdict == ("inconclusive" if told else "disagree")
    assert ("within the tolerance of that from first" in comparison.reasons[0]) == told
