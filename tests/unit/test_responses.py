"""Several responses in one spec: their density, how their tables are matched, and what is refused."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.cli.app import app
from bayesplug.conformance.density_of_core import check_table, check_terms
from bayesplug.errors import BayesplugError, DataError
from bayesplug.model.readout import leaves_from
from bayesplug.results.assembly import fingerprint_of
from bayesplug.results.record import fingerprint

SIZES = pd.DataFrame(
    {
        "id": list("ccaabbdd"),
        "arm": list("BBAABBAA"),
        "time": [0, 0.5, 0, 0.3, -0.1, 0.2, 0, 0.9],
        "sld": [30, 35, 50, 41, 20, 22, 60, 48],
    }
)
DEATHS = pd.DataFrame(
    {"id": list("abcd"), "years": [0.8, 1.5, 0.5, 2.0], "died": [1, 0, 1, 0], "age": [50, 60, 70, 65]}
)
JOINT = {
    "responses": {
        "tumour": {"response": "sld", "family": "normal"},
        "survival": {"response": {"value": "years", "event": "died"}, "family": "weibull_ph"},
    },
    "structure": [
        "tumour.mu = 40 * exp(kg * time)",
        "survival.rate = baseline * exp(link * log(kg))",
        "log(kg) ~ 1 + arm + age + (1 | id)",
    ],
    "priors": {"baseline": "lognormal(0, 2)", "link": "normal(0, 1)"},
}


def at(model, draws):
    values = leaves_from(model, {name: np.array([[x]], float) for name, x in draws.items()})
    assert all(check.passed for check in [*check_terms(model, values), *check_table(model)])
    return [x[0] for x in model.space.evaluator([block.pointwise for block in model.blocks], model.leaves)(values)]


def check(sizes=SIZES, deaths=DEATHS, **keys):
    return bp.check(JOINT | keys, {"tumour": sizes, "survival": deaths})


def test_effects_and_columns_are_shared_by_id_and_not_by_position():
    model = model_of(JOINT, {"tumour": SIZES, "survival": DEATHS})
    effects = pd.Series([0.1, -0.2, 0.3, 0.4], list("abcd"))
    draws = {"kg.Intercept": -1, "kg.arm[B]": 0.5, "kg.age": 0.01, "sd(kg | id)": 1, "effect(kg | id)": effects}
    tumour, survival = at(model, draws | {"tumour.sigma": 9, "survival.shape": 1.5, "baseline": 0.7, "link": 0.8})
    kg = np.exp(-1 + 0.5 * np.array([0, 1, 1, 0]) + 0.01 * DEATHS.age.to_numpy() + effects)
    assert tumour == pytest.approx(stats.norm(40 * np.exp(kg[SIZES.id].to_numpy() * SIZES.time), 9).logpdf(SIZES.sld))
    weibull = stats.weibull_min(1.5, scale=(0.7 * kg.to_numpy() ** 0.8) ** (-1 / 1.5))
    assert survival == pytest.approx(np.where(DEATHS.died, weibull.logpdf(DEATHS.years), weibull.logsf(DEATHS.years)))


EFFICACY = pd.DataFrame({"id": [1, 1, 2, 2, 10, 10], "visit": list("pqpqpq"), "rater": list("rssrrs"), "y": range(6)})
SAFETY = pd.DataFrame({"id": [2, 3, 3, 10], "visit": list("uvwu"), "rater": list("srst"), "events": [0, 2, 1, 4]})
TWO = {
    "responses": {"a": {"response": "y", "family": "normal"}, "b": {"response": "events", "family": "poisson"}},
    "structure": [
        "a.mu ~ visit + (1 |p| id) + offset(lenient)",
        "log(b.mu) ~ visit + (1 |p| id) + offset(lenient)",
        "lenient ~ 1 + (1 | rater)",
    ],
    "priors": {"lenient.Intercept": 0},
}


def test_efficacy_and_safety_keep_patients_of_one_table_and_their_own_levels_of_a_column():
    model = model_of(TWO, {"a": EFFICACY, "b": SAFETY})
    assert {factor.level: factor.labels for factor in model.factors} == {
        "rater": tuple("rst"),
        "id": ("1", "2", "3", "10"),
    }
    assert model.remarks == ("In a but not in b, and kept: id 1.", "In b but not in a, and kept: id 3.")
    draws = {name: 0.5 for quantity in model.quantities if (name := quantity.name).startswith(("sd(", "cor("))}
    draws |= {"a.mu.Intercept": 1, "a.mu.visit[q]": 2, "a.sigma": 3, "effect(lenient | rater)": [0.01, 0.02, 0.03]}
    draws |= {"b.mu.Intercept": 0, "b.mu.visit[v]": 1, "b.mu.visit[w]": -1}
    a, b = at(model, draws | {"effect(a.mu | id)": [1, 2, 3, 4], "effect(b.mu | id)": [0.1, 0.2, 0.3, 0.4]})
    assert "cor(a.mu, b.mu | id)" in draws
    assert a == pytest.approx(stats.norm([2.01, 4.02, 3.02, 5.01, 5.01, 7.02], 3).logpdf(EFFICACY.y))
    assert b == pytest.approx(stats.poisson(np.exp([0.22, 1.31, -0.68, 0.43])).logpmf(SAFETY.events))


def test_a_summary_is_of_the_table_that_its_name_or_its_prior_belongs_to():
    priors = {"a.sigma": "half_normal(max(z))", "b.mu.Intercept": "normal(max(z), max(a.z))"}
    described = bp.check(TWO | {"priors": priors}, {"a": EFFICACY.assign(z=7), "b": SAFETY.assign(z=3)})
    found = {prior.names[0]: prior.text for prior in described.priors}
    assert (found["a.sigma"], found["b.mu.Intercept"]) == ("half_normal(7)", "normal(3, 7)")


LATE = SIZES.assign(time=[0, 0.6, 0, 0.3, 0, 0.2, 0, 2.5])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"deaths": DEATHS[1:]}, "in tumour but not in survival: id a"),
        ({"sizes": SIZES[2:]}, "in survival but not in tumour: id c"),
        ({"sizes": LATE}, r"after the event or censoring in survival for id c, d \(rows 2 and 8"),
        ({"deaths": pd.concat([DEATHS, DEATHS[1:2]], ignore_index=True)}, "more than one row for id b"),
        ({"deaths": DEATHS.assign(arm=list("ABAA"))}, "arm differs between tumour and survival for id c"),
        ({"deaths": DEATHS.assign(id=list("Abcd"))}, "id 'a' where survival has 'A'"),
        ({"deaths": DEATHS.drop(columns="id")}, "survival.data: the table has no column id"),
        ({"sizes": SIZES.assign(arm=list("ABAABBAA"))}, "In tumour it changes within id c"),
    ],
)
def test_tables_that_disagree_are_refused_with_the_patients_named(tables, message):
    with pytest.raises(DataError, match=message):
        check(**tables)


def test_unmatched_patients_and_late_rows_can_be_dropped_and_are_counted():
    described = check(
        LATE,
        DEATHS[1:].assign(arm=list("BBA")),
        matching={"unmatched": "drop", "late": "drop"},
        structure=[*JOINT["structure"][:2], "log(kg) ~ arm + (1 | id)"],
    )
    assert described.responses[0].dropped == {"after the end of survival": 2, "not in survival": 2}
    assert described.groups[0].size == 3


def test_a_patient_with_no_measurement_can_be_kept_if_their_own_table_has_the_covariates():
    with pytest.raises(DataError, match=r"survival needs arm.*lacks id c"):
        check(SIZES[2:], matching={"unmatched": "keep"})
    described = check(SIZES[2:], DEATHS.assign(arm=list("ABBA")), matching={"unmatched": "keep"})
    assert (described.rows, described.groups[0].size) == (10, 4)


def test_rows_that_follow_on_from_each_other_are_one_time_to_an_event():
    deaths = pd.concat([DEATHS.assign(start=0.1), DEATHS.assign(start=0, years=0.1, died=0)], ignore_index=True)
    survival = {"response": {"value": "years", "event": "died", "entry": "start"}, "family": "weibull_ph"}
    assert check(deaths=deaths, responses=JOINT["responses"] | {"survival": survival}).rows == 16


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"structure": [*JOINT["structure"][::2], "survival.rate = baseline * exp(link * tumour.mu)"]},
            "add `clock: time`",
        ),
        ({"family": "normal"}, "has its own family"),
        ({"responses": {"tumour": {"response": "sld"}, "survival": {}}}, "tumour has no family"),
        ({"structure": [*JOINT["structure"], "sigma = 2"]}, "Did you mean tumour.sigma"),
        ({"model": "stein_fojo"}, "has one response"),
    ],
)
def test_a_spec_of_several_responses_says_what_is_wrong_with_it(keys, message):
    with pytest.raises(BayesplugError, match=message):
        check(**keys)


def test_a_hazard_can_share_one_effect_and_be_cut_into_pieces():
    structure = [*JOINT["structure"][::2], "survival.rate = baseline * exp(link * effect(kg | id))"]
    survival = JOINT["responses"]["survival"] | {"family": "piecewise_exponential(1)"}
    spec = JOINT | {"structure": structure, "responses": JOINT["responses"] | {"survival": survival}}
    model, effects = model_of(spec, {"tumour": SIZES, "survival": DEATHS}), np.array([0.1, -0.2, 0.3, 0.4])
    draws = {quantity.name: 0.01 for quantity in model.quantities} | {"effect(kg | id)": effects}
    found = at(model, draws | {"baseline": 0.5, "link": 2, "survival.ratio[2]": 3, "tumour.sigma": 9})[1]
    rate = 0.5 * np.exp(2 * effects)
    assert found == pytest.approx(DEATHS.died * np.log(rate) - rate * np.array([0.8, 2.5, 0.5, 4]))


def test_patients_are_checked_even_if_no_effect_reaches_the_hazard():
    with pytest.raises(DataError, match="after the event or censoring in survival for id c, d"):
        check(LATE, structure=[*JOINT["structure"][::2], "survival.rate = baseline * exp(link * age)"])


def test_tables_are_given_by_name():
    with pytest.raises(DataError, match="Say which this is"):
        bp.check(JOINT, SIZES)
    with pytest.raises(DataError, match="Did you mean tumour"):
        bp.check(JOINT, {"tumor": SIZES})


def test_paths_are_relative_to_the_spec_and_no_part_of_the_fingerprint(tmp_path):
    found = []
    for folder in (tmp_path / "one", tmp_path / "other"):
        folder.mkdir()
        for name, frame in (("tumour", SIZES), ("survival", DEATHS)):
            frame.to_csv(folder / f"{name}.csv", index=False)
        parts = {name: part | {"data": {"path": f"{name}.csv"}} for name, part in JOINT["responses"].items()}
        (spec := folder / "spec.json").write_text(
            bp.Spec(**JOINT | {"responses": parts}).model_dump_json(exclude_unset=True)
        )
        found.append(fingerprint_of(model_of(spec), "numpyro"))
    assert found[0] == found[1]
    SIZES[1:].to_csv(fewer := tmp_path / "fewer.csv", index=False)
    assert "7 used from fewer.csv" in CliRunner().invoke(app, ["check", str(spec), "--data", f"tumour={fewer}"]).output


@pytest.mark.parametrize(
    ("deaths", "survival", "message"),
    [
        (DEATHS.assign(time=DEATHS.years), {}, "would hold it at its one value.*clock: time"),
        (DEATHS.assign(time=DEATHS.years), {"data": {"derive": {"years": "2 * time"}}}, "clock: time"),
    ],
)
def test_a_curve_is_never_frozen_at_the_time_of_the_event(deaths, survival, message):
    structure = [*JOINT["structure"][::2], "survival.rate = baseline * exp(link * tumour.mu)"]
    responses = JOINT["responses"] | {"survival": JOINT["responses"]["survival"] | survival}
    with pytest.raises(DataError, match=message):
        check(deaths=deaths, structure=structure, responses=responses)


def test_the_spec_in_the_manual_builds(tmp_path):
    root = Path(__file__).parents[2]
    (text,) = re.findall(r"```yaml\n(.*?)```", (root / "docs" / "joint-models.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "data").symlink_to(root / "data")
    for link in ("log(kg)", "slope(tumour.mu)"):
        (tmp_path / "spec.yaml").write_text(text.replace("link * log(kg)", f"link * {link}"), "utf-8")
        assert bp.check(tmp_path / "spec.yaml").groups[0].size == 150


def test_where_a_joined_fit_lies_is_no_part_of_the_fingerprint_and_what_is_taken_from_it_is():
    def of(path, value):
        return fingerprint({"spec": {"data": {"from_fit": {"x": {"path": path, "value": value}}}}}, {}, "numpyro")

    assert of("here.nc", "kg") == of("there.nc", "kg") != of("here.nc", "ks")
