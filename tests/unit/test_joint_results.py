"""After a joint fit, against a model small enough to integrate on a grid.

A marker is u + g t, with u normal for each patient and g higher in arm B. The hazard is r exp(marker), and only r is
unknown. With six patients each has a large say in r, so a leak through it would show.
"""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from typer.testing import CliRunner

import bayesplug as bp
from bayesplug.cli.app import app
from bayesplug.conformance.calibration import simulate
from bayesplug.errors import BayesplugError
from bayesplug.model.simulation import responses

DEATHS = pd.DataFrame(
    {"id": list("abcdef"), "arm": list("ABABAB"), "end": [4, 0.9, 1.3, 0.6, 2, 1.5], "died": [0, 1, 1, 1, 1, 0]}
)
MARKS = pd.DataFrame(
    {
        "id": list("aaaabbccdeeff"),
        "time": [0, 0.4, 1, 2, 0, 0.5, 0, 1, 0, 0, 1.5, 0, 1],
        "y": [0.9, 1.2, -1, -1.5, 0.5, 1.4, 0, 0.2, 1.1, -0.7, 0.1, -0.4, 0.3],
    }
)
GROWTH, NOISE = {"A": 0.3, "B": 0.8}, 0.6
SPEC = {
    "responses": {
        "marker": {"response": "y", "family": "normal"},
        "death": {"response": {"value": "end", "event": "died", "clock": "time"}, "family": "exponential"},
    },
    "structure": [
        'marker.mu = u + ifelse(arm == "B", 0.8, 0.3) * time',
        "u ~ 1 + (1 | id)",
        "death.rate = r * exp(marker.mu)",
    ],
    "priors": {"u.Intercept": 0, "sd(u | id)": 1, "marker.sigma": NOISE, "r": "lognormal(-1, 1.5)"},
}
R, U = np.exp(np.linspace(-8, 5, 261))[:, None], np.linspace(-6, 6, 241)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit = bp.fit(SPEC, {"marker": MARKS, "death": DEATHS}, progress=False)
    return fit.save(tmp_path_factory.mktemp("joint") / "fit.nc")


@pytest.fixture(scope="module")
def fit(saved):
    return bp.load(saved)


def cumulative(t, arm, r=R, u=U):
    return r * np.exp(u) * np.expm1(GROWTH[arm] * t) / GROWTH[arm]


def joint_density(marks, arm, end, died):
    """On the grid of r by u."""
    seen = np.prod([stats.norm(U + GROWTH[arm] * t, NOISE).pdf(y) for t, y in zip(marks.time, marks.y, strict=True)], 0)
    hazard = R * np.exp(U + GROWTH[arm] * end)
    return stats.norm.pdf(U) * (U[1] - U[0]) * seen * hazard**died * np.exp(-cumulative(end, arm))


def of_patient(label):
    row = DEATHS.set_index("id").loc[label]
    return joint_density(MARKS[MARKS.id == label], row.arm, row.end, row.died)


def rate_given(labels):
    weights = stats.norm(-1, 1.5).pdf(np.log(R[:, 0])) * np.prod([of_patient(x).sum(axis=1) for x in labels], axis=0)
    return weights / weights.sum()


def outlook(others, marks, arm, landmark, time):
    weights = rate_given(others)[:, None] * joint_density(marks, arm, landmark, 0)
    return np.average(np.exp(cumulative(landmark, arm) - cumulative(time, arm)), weights=weights)


def test_the_posterior_is_the_exact_one(fit):
    assert fit.converged, fit.problems
    assert np.log(fit["r"]).mean() == pytest.approx(rate_given("abcdef") @ np.log(R[:, 0]), abs=0.06)


def test_a_fitted_patients_later_sizes_and_outcome_reach_neither_their_effects_nor_the_population(fit):
    table = fit.dynamic(ids="a", landmark=0.5, times=[0.2, 1, 2], draws=4000)
    exact = [1, *(outlook("bcdef", MARKS[:2], "A", 0.5, time) for time in (1, 2))]
    assert table["mean"].tolist() == pytest.approx(exact, abs=0.02)
    assert table["measurements"].tolist() == [2, 2, 2]
    assert abs(outlook("abcdef", MARKS[:2], "A", 0.5, 2) - exact[2]) > 0.04


@pytest.mark.parametrize(("landmark", "used"), [(None, 3), (0.6, 2), (0, 0)])
def test_a_new_patient_is_predicted_from_the_sizes_up_to_the_landmark(fit, landmark, used):
    new = pd.DataFrame({"id": "new", "arm": "B", "time": [0.1, 0.5, 1.0], "y": [-1.5, -1.0, 1.0]})
    table = fit.dynamic(new, landmark=landmark, times=1.8, draws=4000)
    exact = outlook("abcdef", new[:used], "B", 1 if landmark is None else landmark, 1.8)
    assert table["mean"].item() == pytest.approx(exact, abs=0.02)


def test_the_marker_is_predicted_given_survival_too(fit):
    table = fit.dynamic(
        {"marker": MARKS[:1].assign(id="z"), "death": DEATHS[:1].assign(id="z")},
        landmark=3,
        times=4,
        what="marker",
        draws=4000,
    )
    weights = (rate_given("abcdef")[:, None] * joint_density(MARKS[:1], "A", 3, 0)).sum(axis=0)
    assert table["mean"].item() == pytest.approx(np.average(U, weights=weights) + 0.3 * 4, abs=0.05)


def test_a_marker_is_not_predicted_with_a_column_of_its_time_standing_still():
    marker = SPEC["responses"]["marker"] | {"data": {"derive": {"time": "sqrt(squared)"}}}
    lines = ["marker.mu = u + 0.3 * time + 0.1 * squared", "u ~ 1 + (1 | id)", "death.rate = r * exp(u)"]
    spec = SPEC | {"responses": SPEC["responses"] | {"marker": marker}, "structure": lines}
    marks = MARKS.assign(squared=MARKS.time**2).drop(columns="time")
    quick = bp.fit(spec, {"marker": marks, "death": DEATHS}, method="approximate", progress=False)
    assert 0 < quick.dynamic(ids="a", times=3, draws=100)["mean"].item() < 1
    with pytest.raises(BayesplugError, match="also uses squared"):
        quick.dynamic(ids="a", times=3, what="marker")


def test_a_patient_has_the_same_prediction_alone_as_among_those_followed_to_the_landmark(fit):
    everyone = fit.dynamic(landmark=1, times=2, draws=200)
    assert everyone["id"].tolist() == list("acef")
    assert fit.dynamic(ids=["e"], landmark=1, times=2, draws=200)["mean"].item() == everyone["mean"][2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": "b", "landmark": 1}, "id b had the event by 1"),
        ({"ids": "q"}, "there is no id q"),
        ({"landmark": -1}, "the landmark is -1"),
        ({"landmark": 9}, "no id was followed past 9"),
        ({"what": "markr"}, "Did you mean marker"),
        ({"rows": MARKS[:1].assign(id="z")}, "needs arm, and the new rows have none for id z"),
        ({"rows": MARKS[:1].assign(id="z", arm="C")}, "arm is C, which the fit has not seen"),
    ],
)
def test_a_prediction_that_cannot_be_made_is_refused(fit, options, message):
    with pytest.raises(BayesplugError, match=message):
        fit.dynamic(**options)


def some_draws(fit, count):
    kept = np.arange(count) * 4000 // count
    return fit["r"].reshape(-1, 1)[kept], fit["u"].reshape(4000, -1)[kept]


def test_curves_medians_and_hazard_ratios_by_arm_are_those_of_the_whole_trial_under_each(fit):
    r, u = some_draws(fit, 5)

    def alive(t, arm):
        return np.exp(-cumulative(t, arm, r, u))

    def hazard(t, arm):
        return (r * np.exp(u + GROWTH[arm] * t) * alive(t, arm)).sum(axis=1) / alive(t, arm).sum(axis=1)

    def found(what, **options):
        return fit.survival(what=what, by="arm", standardise="all", draws=5, summary=False, **options)[
            "value"
        ].to_numpy()

    assert found("curve", times=1.7) == pytest.approx(np.ravel([alive(1.7, arm).mean(axis=1) for arm in "AB"]))
    assert found("hazard_ratio", times=1.7) == pytest.approx(hazard(1.7, "B") / hazard(1.7, "A"))
    medians = [optimize.brentq(lambda t, i=i: alive(t, "A")[i].mean() - 0.5, 0, 50) for i in range(5)]
    assert found("median")[:5] == pytest.approx(medians, rel=1e-3)
    grid = np.linspace(0, 2, 2001)
    assert found("rmst", times=2)[:5] == pytest.approx(
        np.trapezoid([alive(t, "A").mean(axis=1) for t in grid], grid, axis=0)
    )


def test_drawn_event_times_follow_the_running_hazard(fit):
    r, u = some_draws(fit, 2000)
    table = fit.predict(what="observation", response="death", draws=2000, summary=False)
    times = table[table["id"] == "b"]["value"].to_numpy()
    assert stats.kstest(cumulative(times, "B", r[:, 0], u[:, 1]), "expon").pvalue > 0.001


def test_a_simulated_trial_has_exact_times_and_is_censored_at_the_longest_follow_up(fit):
    model, truth, _ = simulate(fit.model, np.random.default_rng(1))
    assert model.blocks[1].outcome.lower.max() <= 4
    r, u = (truth[leaf][0] for leaf in fit.model.leaves)
    times = responses(fit.model, fit.model.blocks[1], truth, np.random.default_rng(2))[0]
    shares = np.random.default_rng(2).uniform(np.finfo(float).epsneg, 1, 6)
    reached = [cumulative(t, arm, r[0], own) for t, arm, own in zip(times, DEATHS.arm, u, strict=True)]
    assert reached == pytest.approx(-np.log1p(-shares), rel=1e-6)


def test_leaving_out_a_patient_leaves_out_both_of_their_parts(fit):
    exact = [np.log(rate_given(set("abcdef") - {x}) @ of_patient(x).sum(axis=1)) for x in "abcdef"]
    assert fit.loo("id", draws=2000).pointwise["elpd"].tolist() == pytest.approx(exact, abs=0.1)


def test_the_command_predicts_new_patients_from_a_file(saved, fit, tmp_path):
    MARKS[:2].assign(id="z", arm="A").to_csv(rows := tmp_path / "new.csv", index=False)
    result = CliRunner().invoke(app, ["dynamic", str(saved), "--rows", str(rows), "--times", "2", "--json"])
    assert json.loads(result.stdout)["table"][0]["mean"] == fit.dynamic(rows, times=2)["mean"].item()


def test_the_report_has_the_joint_sections_and_none_is_missing(fit, tmp_path):
    page = fit.report(output=tmp_path / "report.html", loo=True).read_text()
    assert "is missing" not in page
    for words in ("hazard ratio against A", "predicted at a landmark", "ratio of the hazards"):
        assert words in page
