"""Probabilities, contrasts, regions of equivalence and sensitivity, on draws whose distribution is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.backend import STATISTICS
from bayesplug.cli.app import run
from bayesplug.errors import SpecError
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.results.assembly import assemble
from bayesplug.sampling.session import Posterior
from bayesplug.sampling.soundness import Soundness

DOSES = ["placebo", "10 mg/kg", "=high", "top"]
RNG = np.random.default_rng(0)
TRIAL = pd.DataFrame(
    {
        "dose": DOSES * 12,
        "visit": ["v1", "v2", "v3"] * 16,
        "id": [f"p{i % 8}" for i in range(48)],
        "x": RNG.uniform(1, 9, 48),
        "y": RNG.normal(5, 2, 48),
        "event": RNG.integers(0, 2, 48),
    }
)
Z = stats.norm.ppf(RNG.permutation(2000) / 2000 + 1 / 4000)


def with_draws(spec, given=(), problems=(), method="nuts", data=None):
    """A fit whose draws are `given` by name, and otherwise uniform."""
    model, rng = model_of(spec, data), np.random.default_rng(0)
    values = {leaf: rng.uniform(size=(2000, model.space.sizes.get(leaf.level, 1))) for leaf in model.leaves}
    draws = read_out(model, model.quantities, values, 4, rng)
    for name, value in dict(given).items():
        draws[name] = np.broadcast_to(value, (2000, *draws[name].shape[2:])).reshape(draws[name].shape) * 1.0
    draws = read_out(model, model.quantities, leaves_from(model, draws), 4, rng)
    statistics = {name: np.zeros((4, 500), kind) for name, kind in STATISTICS.items()}
    sound = Soundness(problems=tuple(problems), divergences=0, ess=2000, r_hat=1, group_r_hat=1)
    fit = assemble(model, Posterior(draws, statistics, sound, {}, (), ()), "numpyro", {})
    fit.record = replace(fit.record, method=method)
    return fit


def fitted(*lines, given=(), data=TRIAL, problems=(), **keys):
    spec = {"data": {"levels": {"dose": DOSES}}, "response": "y", "family": "normal", "structure": lines, **keys}
    return with_draws(spec, given, problems, data=data)


def test_a_probability_is_the_normal_tail_and_its_error_is_binomial_for_independent_draws():
    fit = fitted("mu ~ dose", given={"mu.dose[10 mg/kg]": 1 + Z})
    (row,) = fit.probability("mu.dose[10 mg/kg] < 0").itertuples()
    assert row.probability == pytest.approx(p := stats.norm.cdf(-1), abs=1e-3)
    assert row.mcse == pytest.approx(np.sqrt(p * (1 - p) / 2000), rel=0.15)


def test_the_error_of_a_probability_grows_when_draws_repeat():
    fit = fitted("mu ~ x", given={"mu.x": np.repeat(Z[:200], 10)})
    assert fit.probability("mu.x > 0")["mcse"][0] == pytest.approx(np.sqrt(0.25 / 200), rel=0.3)


def test_a_condition_has_a_row_for_each_group_and_uses_saved_random_draws():
    fit = fitted("mu = b * x", "b ~ 1 + (1 | id)", derived={"next": "draw(normal(0, 1))"})
    table = fit.probability(["b > 1", "next > 0"]).set_index("label")["probability"]
    assert table["p3"] == (fit["b[p3]"] > 1).mean() and table[""] == (fit["next"] > 0).mean() and len(table) == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [("mu.x", "not a condition"), ("log(mu.x) > 0", "no value in 1,000"), ("mu > 0", "each row"), ("mu.z > 0", "mu.z")],
)
def test_what_has_no_probability_is_refused(text, message):
    with pytest.raises(SpecError, match=message):
        fitted("mu ~ x", given={"mu.x": Z}).probability(text)


def test_contrasts_of_an_additive_model_are_differences_of_coefficients():
    fit = fitted("mu ~ dose + scale(x) + (1 | id)")
    table = fit.contrast("dose").set_index(["level", "reference"])
    assert len(table) == 6
    assert table.loc[("10 mg/kg", "placebo"), "mean"] == pytest.approx(fit["mu.dose[10 mg/kg]"].mean())
    gap = fit["mu.dose[top]"] - fit["mu.dose[=high]"]
    assert table.loc[("top", "=high"), ["sd", "above_zero"]].tolist() == pytest.approx(
        [gap.std(ddof=1), (gap > 0).mean()]
    )
    assert fit.contrast("dose", reference="top")["level"].tolist() == DOSES[:3]


def test_contrasts_with_an_interaction_are_averaged_over_the_covariates_on_either_scale():
    given = {"p.Intercept": -1, "p.dose[top]": 0.5, "p.x": 0.1, "p.dose[top]:x": 0.2}
    fit = fitted("logit(p) ~ dose * x + (1 | id)", given=given, response="event", family="bernoulli")
    link, own = (fit.contrast("dose", reference="placebo", scale=scale).iloc[-1] for scale in ("link", "response"))
    assert (link["scale"], link["mean"]) == ("logit", pytest.approx(0.5 + 0.2 * TRIAL.x.mean()))
    assert own["mean"] == pytest.approx(
        (special.expit(-0.5 + 0.3 * TRIAL.x) - special.expit(-1 + 0.1 * TRIAL.x)).mean()
    )


def test_a_patients_quantity_counts_each_patient_once_and_numbers_can_be_levels():
    data = pd.DataFrame({"id": [*"aaaaabcde"], "arm": [1] * 6 + [2] * 3, "age": [1] * 5 + [2, 3, 4, 10], "y": range(9)})
    spec = {"response": "y", "family": "normal", "structure": ["log(mu) ~ factor(arm) + age + (1 | id)"]}
    fit = with_draws(spec, {"mu.Intercept": 0, "mu.factor(arm)[2]": np.log(3), "mu.age": 0.1}, data=data)
    expected = 2 * np.exp(0.1 * np.array([1, 2, 3, 4, 10])).mean()
    assert fit.contrast("arm", reference=1, scale="response")["mean"].tolist() == pytest.approx([expected])


def test_each_cell_of_a_4_by_3_parameter_has_its_own_label_however_rows_and_levels_are_ordered(tmp_path):
    truth = {(dose, visit): 10.0 * i + j for i, dose in enumerate(DOSES) for j, visit in enumerate(["v1", "v2", "v3"])}
    data = TRIAL.assign(y=[truth[cell] for cell in zip(TRIAL.dose, TRIAL.visit, strict=True)])
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ 0 + dose:visit"], "derived": {"draw": "mu"}}
    spec["priors"] = {"sigma": 0.01, "mu.*": "normal(0, 100)"}
    orders = [{"dose": DOSES}, {"dose": DOSES[::-1], "visit": ["v2", "v3", "v1"]}]
    for seed, levels in enumerate(orders):
        rows = data.sample(frac=1, random_state=seed)
        fit = bp.fit(spec | {"data": {"levels": levels}}, rows, method="approximate", progress=False)
        fit = bp.load(fit.save(tmp_path / "cells.nc"))
        means = fit.summary()["mean"]
        for (dose, visit), value in truth.items():
            names = [f"mu.dose[{dose}]:visit[{visit}]", f"draw[{dose}:{visit}]"]
            assert means[names].tolist() == pytest.approx([value, value], abs=0.01)
        gaps = fit.contrast("dose", reference="placebo").set_index("level")
        assert gaps["mean"].to_dict() == pytest.approx({"10 mg/kg": 10, "=high": 20, "top": 30}, abs=0.01)
        assert gaps["approximate"].all()


def test_shuffled_rows_and_levels_give_each_patient_the_same_summary():
    data = TRIAL.assign(y=TRIAL.id.str[1].astype(float) + np.tile([-0.01, 0.01], 24).reshape(6, 8).T.ravel()[::-1])
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | id)"], "priors": {"sigma": 0.02}}
    shuffled = data.sample(frac=1, random_state=1).astype({"id": pd.CategoricalDtype([f"p{i}" for i in "52703164"])})
    for rows in (data, shuffled):
        means = bp.fit(spec, rows, method="approximate", progress=False).by_group().set_index("id")["mean"]
        assert means.to_dict() == pytest.approx(data.groupby("id").y.mean().to_dict(), abs=0.005)


@pytest.mark.parametrize("times", [1, 10])
def test_the_region_follows_the_kind_of_term_and_the_scale_of_the_response(times):
    sd = times * TRIAL.y.std()
    given = {"mu.dose[top]": 0.1 * sd * Z}
    table = (
        fitted("mu ~ dose * log(x) + event", given=given, data=TRIAL.assign(y=times * TRIAL.y)).rope().set_index("name")
    )
    assert len(table) == 8 and (table["rope_lower"] == -table["rope_upper"]).all()
    for name in ("mu.dose[top]", "mu.event"):
        assert table.loc[name, ["rule", "rope_upper"]].tolist() == ["±0.1 sd(y)", pytest.approx(0.1 * sd)]
    for name in ("mu.log(x)", "mu.dose[top]:log(x)"):
        assert table.loc[name, "rule"] == "±0.2 sd(y) / sd(log(x))"
        assert table.loc[name, "rope_upper"] == pytest.approx(0.2 * sd / np.log(TRIAL.x).std())
    shares = table.loc["mu.dose[top]", ["below", "inside", "above"]].tolist()
    assert shares == pytest.approx(np.diff(stats.norm.cdf([-np.inf, -1, 1, np.inf])), abs=1e-3)


def test_a_nonlinear_quantity_needs_its_kind_and_the_segmented_model_gives_that_of_its_slopes():
    slope = 0.2 * TRIAL.y.std() / TRIAL.x.std()
    fit = fitted("mu = b * x", "b ~ dose")
    with pytest.raises(SpecError, match="Give its kind"):
        fit.rope("b.dose[top]")
    assert fit.rope("b.dose", "slope", "x")["rope_upper"].tolist() == pytest.approx([slope] * 3)
    table = with_draws({"model": "segmented", "options": {"knot": 5}}, data=TRIAL).rope().set_index("name")
    assert table["rope_upper"].to_dict() == pytest.approx({"slope_below": slope, "slope_above": slope})


@pytest.mark.parametrize(("line", "family"), [("log(mu) ~ x", "normal"), ("mu ~ x", "lognormal")])
def test_off_the_scale_of_the_response_the_bounds_must_be_given(line, family):
    fit = fitted(line, family=family, given={"mu.x": Z / 100}, data=TRIAL.assign(y=TRIAL.y.abs()))
    for keys in ({}, {"names": "mu.x", "kind": "contrast"}):
        with pytest.raises(SpecError, match="Give the bounds"):
            fit.rope(**keys)
    decisions = [fit.rope(bounds=bounds)["decision"][0] for bounds in (0.1, (0, 1), (0.5, 1))]
    assert decisions == ["equivalent", "undecided", "different"]


@pytest.mark.parametrize(
    ("mean", "sd", "diagnosis"),
    [(0, 100, "insensitive to the priors"), (0, 0.3, "possible prior-data conflict"), (5, 0.01, "strong prior")],
)
def test_power_scaling_tells_the_priors_of_a_normal_mean_apart(mean, sd, diagnosis):
    y = TRIAL.y - TRIAL.y.mean() + 5
    precision = 1 / sd**2 + 48 / 4
    exact = (mean / sd**2 + y.sum() / 4) / precision + Z / np.sqrt(precision)
    spec = {"response": "y", "family": "normal", "priors": {"mu": f"normal({mean}, {sd})", "sigma": 2}}
    (row,) = with_draws(spec, {"mu": exact}, data=TRIAL.assign(y=y)).sensitivity().itertuples()
    assert row.diagnosis.startswith(diagnosis)


def test_the_distribution_of_the_group_effects_is_not_scaled_as_a_prior():
    priors = {"mu.Intercept": "uniform(-9, 9)", "sd(*)": "uniform(0, 9)", "sigma": 50}
    table = fitted("mu ~ 1 + (1 | id)", priors=priors).sensitivity()
    assert table["prior"].tolist() == [0, 0] and (table["likelihood"] > 0).all()


@pytest.mark.parametrize(
    "words", [["groups"], ["probability", "mu.x > 0"], ["contrast", "dose"], ["rope"], ["sensitivity"]]
)
def test_each_command_says_that_a_fit_is_unsound_in_text_json_and_table(words, tmp_path, capsys):
    path = fitted("mu ~ dose + x + (1 | id)", problems=["R-hat is 2."]).save(tmp_path / "fit.nc")
    arguments = [words[0], str(path), *words[1:]]
    assert run([*arguments, "--output", str(tmp_path / "out.csv")]) == 3
    assert capsys.readouterr().out.startswith("NOT CONVERGED")
    assert not pd.read_csv(tmp_path / "out.csv")["converged"].any()
    assert run([*arguments, "--json"]) == 3 and json.loads(capsys.readouterr().out)["converged"] is False
