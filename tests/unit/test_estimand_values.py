"""Estimands under awkward spellings, against closed forms on constructed draws."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special
from unit.constructed_draws import assert_same_estimates, construct_fit, draw_parameter, get_draws
from unit.test_equivalent_spellings import PATIENTS, RESPONSE, SPLIT_RESPONSE, TIMES, split_follow_up

import bayesplug as bp
from bayesplug.analysis import prediction_draws
from bayesplug.cli.app import run
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError
from bayesplug.model.distribution import Distribution
from bayesplug.results.fit import Fit
from bayesplug.spec.family import Family

STRATA = pd.DataFrame(
    {"stratum": ["mild", "mild", "severe", "severe"], "arm": [*"ABAB"], "k": [3, 4, 1, 2], "n": [18, 12, 2, 3]}
)
VISITS = PATIENTS.merge(pd.DataFrame({"day": [0.0, 7, 14]}), how="cross").assign(y=lambda rows: rows.time + rows.day)


def get_values(table):
    """The draws of a result that has one line for each, as (draws, lines)."""
    return table["value"].to_numpy().reshape(-1, table["draw"].max() + 1).T


def construct_normal_fit(*structure, table=VISITS, renames=(), derived=(), **data):
    spec = {"data": data, "response": "y", "family": "normal", "structure": structure, "derived": dict(derived)}
    return construct_fit(spec, table, renames)


def construct_hazard_fit(formula, table, response, family="exponential", renames=(), **data):
    spec = {"data": data, "response": response, "family": family, "structure": [f"log(rate) ~ {formula}"]}
    return construct_fit(spec, table, renames)


@pytest.mark.parametrize("layout", ["binomial", "bernoulli", "weights"])
def test_contrast_and_held_values_count_each_trial(layout):
    cells = pd.concat([STRATA.assign(y=1, count=STRATA.k), STRATA.assign(y=0, count=STRATA.n - STRATA.k)])
    cells = cells.reset_index(drop=True)
    family, response, table = {
        "binomial": ("binomial", {"value": "k", "trials": "n"}, STRATA),
        "bernoulli": ("bernoulli", "y", cells.loc[cells.index.repeat(cells["count"])]),
        "weights": ("bernoulli", {"value": "y", "weights": "count"}, cells),
    }[layout]
    spec = {"data": {"levels": {"stratum": ["severe", "mild"]}}, "response": response, "family": family}
    fit = construct_fit(spec | {"structure": ["logit(p) ~ arm * stratum"]}, table)
    intercept, arm, mild, both = (
        get_draws(fit, f"p.{x}") for x in ("Intercept", "arm[B]", "stratum[mild]", "arm[B]:stratum[mild]")
    )
    in_mild = special.expit(intercept + arm + mild + both) - special.expit(intercept + mild)
    in_severe = special.expit(intercept + arm) - special.expit(intercept)
    assert fit.contrast("arm", scale="response")["mean"].item() == pytest.approx((6 * in_mild + in_severe).mean() / 7)
    assert fit.contrast("arm")["mean"].item() == pytest.approx((arm + 6 / 7 * both).mean())
    assert fit.predict(grid={"arm": "A"}, what="p").attrs["held"] == {"stratum": "mild"}


def test_dose_in_the_file_follows_the_arm_unless_the_rows_give_their_own():
    table = VISITS.assign(dose=VISITS.arm.map({"A": 0, "B": 10, "C": 40}))
    fit = construct_normal_fit("mu ~ arm + dose:day + day", table=table)
    slope = get_draws(fit, "mu.dose:day")
    expected = get_draws(fit, "mu.arm[C]") + 40 * 7 * slope
    assert fit.contrast("arm", reference="A")["mean"].iloc[-1] == pytest.approx(expected.mean())
    assert fit.predict(grid={"arm": ["A", "C"]})["dose"].tolist() == [0, 40]
    assert fit.predict(grid={"dose": [10, 0]})["arm"].tolist() == ["B", "A"]
    assert fit.predict(grid={"dose": [0, 25]})["arm"].tolist() == ["A", "B"]  # B is the commonest
    assert fit.predict(pd.DataFrame({"dose": [25], "day": 7}), grid={"arm": "C"})["dose"].tolist() == [25]


@pytest.mark.parametrize("repeats", [1, 3])
def test_exposure_does_not_follow_the_arm(repeats):
    table = pd.DataFrame({"arm": ["A", "B"] * repeats, "years": [100, 300] * repeats, "y": 5})
    spec = {"response": "y", "family": "poisson", "structure": ["log(mu) ~ arm + offset(log(years))"]}
    fit = construct_fit(spec, table)
    assert fit.contrast("arm")["mean"].item() == pytest.approx(fit["mu.arm[B]"].mean())


def test_baseline_covariate_on_a_grid_does_not_bring_its_patients_arm():
    fit = construct_normal_fit("mu ~ arm + age + (1 | id)", table=VISITS[VISITS.site == "s0"])
    assert fit.predict(grid={"age": PATIENTS.age[:3]}, groups="typical")["arm"].nunique() == 1


def test_covariate_of_each_cohort_is_held_on_a_grid_of_doses_or_trials():
    table = pd.DataFrame({"dose": [0, 1, 2, 4], "age": [5, 7, 4, 6], "k": [3, 5, 6, 9], "n": [20, 21, 22, 23]})
    spec = {"response": {"value": "k", "trials": "n"}, "family": "binomial", "structure": ["logit(p) ~ dose + age"]}
    fit = construct_fit(spec, table)
    assert fit.predict(grid={"dose": [0, 1, 4]}, what="p")["age"].tolist() == [6, 6, 6]
    assert fit.predict(table, grid={"n": 20})["dose"].tolist() == [0, 1, 2, 4]


def test_grid_in_a_derived_unit_moves_the_other_columns_of_that_time():
    fit = construct_normal_fit("mu ~ week + late", derive={"week": "day / 7", "late": "day > 10"})
    assert fit.predict(grid={"week": [1.2, 1.6]})["late"].tolist() == [0, 1]


def test_held_derived_column_agrees_with_its_held_input():
    fit = construct_normal_fit("mu ~ arm + age + squared", derive={"squared": "age^2"})
    held = fit.predict(grid={"arm": "A"}).attrs["held"]
    assert held["squared"] == pytest.approx(held["age"] ** 2)


@pytest.mark.parametrize(
    "data", [{"derive": {"active": 'arm != "A"'}}, {"table": VISITS.assign(active=VISITS.arm != "A")}]
)
def test_quantity_of_an_arms_indicator_has_a_value_for_each_arm(data):
    structure = ["mu = level + slope * day", "level ~ arm + (1 | id)", "slope ~ active"]
    fit = construct_normal_fit(*structure, derived={"final": "typical(level) + 14 * slope"}, **data)
    expected = fit["level.Intercept"] + fit["level.arm[B]"] + 14 * (fit["slope.Intercept"] + fit["slope.active"])
    np.testing.assert_allclose(fit["final[B]"], expected)
    assert fit.probability("final > 18")["label"].tolist() == ["A", "B", "C"]
    assert fit.contrast("arm")["quantity"].unique().tolist() == ["level", "slope"]


def test_fit_without_the_input_of_a_derived_column_names_it():
    derive = {"active": 'arm != "A"', "load": "active * size"}
    whole = construct_normal_fit("mu ~ arm + load + active:day", derive=derive)
    fit = Fit(whole.record, whole.groups, {"": Rows(whole.tables[""].frame)})
    with pytest.raises(DataError, match=r"load is derived as active \* size.*no values of size"):
        fit.contrast("arm")


def test_slices_of_the_fitted_frame_are_not_prepared_twice_and_raw_rows_are():
    fit = construct_normal_fit("mu ~ arm + day", derive={"day": "day / 7"}, recode={"arm": {"A": "B", "B": "A"}})
    frame, expected = fit.tables[""].frame, fit.predict()
    assert_same_estimates(fit.predict(frame.iloc[[5, 1]].drop(columns="y")), expected.iloc[[5, 1]])
    assert_same_estimates(fit.predict(pd.DataFrame(frame.iloc[[5, 1]].to_dict("list"))), expected.iloc[[5, 1]])
    assert_same_estimates(fit.predict(VISITS.iloc[[5, 1]]), expected.iloc[[5, 1]])
    assert fit.predict(pd.DataFrame({"arm": ["A"], "day": [2]}))[["arm", "day"]].values.tolist() == [["B", 2 / 7]]


def test_reductions_run_over_the_predicted_rows_in_any_batches(monkeypatch):
    fit = construct_normal_fit("mu ~ day + (1 + day | id)", derived={"peak": "max(mu)", "next": "draw(normal(mu, 1))"})
    options = {"grid": {"day": [3, 100, 50], "id": ["s0p1", "s2p0"]}, "summary": False}
    monkeypatch.setattr(prediction_draws, "_CELLS_AT_ONCE", 40)
    mu = get_values(fit.predict(what="mu", **options))
    total = mu.sum(axis=1, keepdims=True)
    expected = {
        "peak": mu.max(axis=1, keepdims=True),
        "min(mu) + max(day)": mu.min(axis=1, keepdims=True) + 14,
        "cumsum(mu / sum(mu))": mu.cumsum(axis=1) / total,
        "sum(next / sum(next))": 1,
    }
    for what, values in expected.items():
        np.testing.assert_allclose(get_values(fit.predict(what=what, **options)), np.broadcast_to(values, mu.shape))


def test_sum_that_applies_the_weights_itself_counts_them_once():
    spec = {"response": {"value": "time", "weights": "count"}, "family": "normal", "structure": ["mu ~ age"]}
    fit = construct_fit(spec | {"derived": {"a": "sum(count * mu) / sum(count)", "b": "sum(mu) / sum(1)"}}, PATIENTS)
    expected = fit["mu.Intercept"] + fit["mu.age"] * np.average(PATIENTS.age, weights=PATIENTS["count"])
    np.testing.assert_allclose([fit["a"], fit["b"]], [expected, expected])


def test_patient_in_another_arm_keeps_their_standardised_effect():
    fit = construct_hazard_fit("arm + (1 | gr(id, by=arm))", PATIENTS, RESPONSE)
    sds = {arm: get_draws(fit, f"sd(rate | id)[{arm}]") for arm in "ABC"}
    effects = np.hstack([get_draws(fit, f"effect(rate | id)[{x.id}]") / sds[x.arm] for x in PATIENTS.itertuples()])
    rates = np.exp(get_draws(fit, "rate.Intercept") + get_draws(fit, "rate.arm[C]") + sds["C"] * effects)
    table = fit.survival(by="arm", standardise="all", times=0.4, summary=False)
    np.testing.assert_allclose(get_values(table)[:, 2], np.exp(-0.4 * rates).mean(axis=1))
    both = get_values(fit.predict(PATIENTS[:2], grid={"arm": ["A", "C"]}, what="rate", summary=False))
    np.testing.assert_allclose(both[:, [1, 3]], rates[:, :2])
    new = get_values(
        fit.predict(PATIENTS[:1], grid={"arm": ["A", "C"]}, what="effect(rate | id)", groups="new", summary=False)
    )
    np.testing.assert_allclose(new[:, :1] / sds["A"], new[:, 1:] / sds["C"])
    assert fit.contrast("arm", "sd(rate | id)")["mean"][0] == pytest.approx((sds["B"] - sds["A"]).mean())


def test_sd_by_arm_agrees_with_a_term_for_each_arm():
    table = PATIENTS[PATIENTS.arm != "C"]
    by_arm = construct_hazard_fit("arm + (1 | gr(id, by=arm))", table, RESPONSE)
    own_arm = table.set_index("id").arm

    def draw_separately(name):
        for arm in "AB":
            if name == f"sd(rate.in_{arm} | id)":
                return by_arm[f"sd(rate | id)[{arm}]"]
            if name.startswith(f"effect(rate.in_{arm} | id)"):
                label = name.partition("[")[2][:-1]
                scale = by_arm[f"sd(rate | id)[{arm}]"] / by_arm[f"sd(rate | id)[{own_arm[label]}]"]
                return scale * by_arm[f"effect(rate | id)[{label}]"]
        return draw_parameter(name)

    spec = {
        "data": {"derive": {"in_A": 'arm == "A"', "in_B": "1 - in_A"}},
        "response": RESPONSE,
        "family": "exponential",
    }
    spec["structure"] = ["log(rate) ~ arm + (0 + in_A | id) + (0 + in_B | id)"]
    separate = construct_fit(spec, table, draw=draw_separately)
    for options in ({}, {"reference": "A"}, {"what": "hazard_ratio"}, {"what": "median", "reference": "B"}):
        assert_same_estimates(*(fit.survival(by="arm", times=TIMES, **options) for fit in (separate, by_arm)))
    assert_same_estimates(separate.contrast("arm", scale="response"), by_arm.contrast("arm", scale="response"))
    assert_same_estimates(separate.by_group("rate"), by_arm.by_group("rate"))


SWITCHING = PATIENTS.assign(switch=np.where(PATIENTS.index % 3, PATIENTS.time * PATIENTS["size"] / 2, 1e9).round(3))


def split_at_switch(patients):
    before = patients.assign(start=0.0, stop=np.minimum(patients.switch, patients.time), treated=0)
    after = patients.assign(start=patients.switch, stop=patients.time, treated=1)
    rows = pd.concat([before, after[after.start < after.stop]], ignore_index=True)
    return rows.assign(event=rows.event * (rows.stop == rows.time)).drop(columns=["time", "switch"])


@pytest.mark.parametrize("extra", ["", " + (1 | id)", " + log(time)"])
def test_time_varying_covariate_agrees_with_a_hazard_that_jumps(extra, monkeypatch):
    clock = {"clock": "time"} if "time" in extra else {}
    rows = split_at_switch(SWITCHING).sample(frac=1, random_state=0)
    split = construct_hazard_fit(f"arm * treated{extra}", rows, SPLIT_RESPONSE | clock, "weibull_ph")
    formula = f"arm * I(time > switch){extra}"
    whole = construct_hazard_fit(formula, SWITCHING, RESPONSE, "weibull_ph", {"I(time > switch)": "treated"})
    monkeypatch.setattr(prediction_draws, "_CELLS_AT_ONCE", 100)
    # A hazard that depends on the time is integrated numerically, to 0.1%.
    for options in ({}, {"by": "arm", "what": "hazard_ratio"}, {"by": "arm", "what": "rmst", "reference": "A"}):
        expected = whole.survival(times=TIMES[:2], **options)
        assert_same_estimates(split.survival(times=TIMES[:2], **options), expected, rtol=5e-3)
    assert_same_estimates(split.contrast("arm"), whole.contrast("arm"))
    assert_same_estimates(split.survival(rows, by="arm", times=1), split.survival(by="arm", times=1))


def test_survival_along_a_covariate_path_has_its_closed_form():
    fit = construct_hazard_fit("treated", split_at_switch(SWITCHING), SPLIT_RESPONSE)
    early = np.exp(fit["rate.Intercept"].flat[3])
    late = early * np.exp(fit["rate.treated"].flat[3])

    def compute_survival(time):
        return np.exp(
            -early * np.minimum(time, SWITCHING.switch) - late * np.maximum(time - SWITCHING.switch, 0)
        ).mean()

    def estimate(**options):
        return get_values(fit.survival(summary=False, **options))[3]

    assert estimate(times=TIMES) == pytest.approx([compute_survival(time) for time in TIMES])
    assert estimate(what="median") == pytest.approx(optimize.brentq(lambda t: compute_survival(t) - 0.5, 0, 9))
    area = integrate.quad(compute_survival, 0, 2, points=SWITCHING.switch[SWITCHING.switch < 2])[0]
    assert estimate(what="rmst", times=2) == pytest.approx(area)
    assert estimate(by="treated", times=1) == pytest.approx(np.exp([-early, -late]))


@pytest.mark.parametrize("entry", [0, 0.6])
@pytest.mark.parametrize("data", [{}, {"derive": {"late": "period > 0"}}])
def test_period_goes_on_changing_after_exit_as_in_a_piecewise_family(data, entry):
    patients = PATIENTS.assign(entry=np.where(PATIENTS.index % 2, entry * PATIENTS.time, 0))
    rows = split_follow_up(patients, [0.8]).assign(period=lambda rows: rows.start, late=lambda rows: rows.start > 0)
    rows = rows[rows.stop > rows.entry].assign(start=lambda rows: np.maximum(rows.start, rows.entry))
    split = construct_hazard_fit("arm + age + late", rows, SPLIT_RESPONSE, **data)
    spec = {"response": RESPONSE | {"entry": "entry"}, "family": "piecewise_exponential(0.8)"}
    spec["structure"] = ["log(rate) ~ arm + age"]
    whole = construct_fit(spec, patients, draw=lambda x: np.exp(split["rate.late"]) if x == "ratio[2]" else split[x])
    for what in ("curve", "hazard_ratio", "median", "rmst"):
        assert_same_estimates(*(fit.survival(by="arm", what=what, times=TIMES) for fit in (split, whole)), rtol=1e-6)
    for options in ({"grid": {"arm": ["C", "A"]}, "what": "median"}, {"grid": {"age": 0.5}, "by": "arm"}):
        assert_same_estimates(*(fit.survival(times=TIMES, **options) for fit in (split, whole)), rtol=1e-6)
    assert split.survival(grid={"age": 0.5}, by="arm", times=1)["arm"].tolist() == ["A", "B", "C"]


@pytest.mark.parametrize("columns", [["id"], []])
def test_delayed_entry_at_another_patients_exit_is_a_patient_of_its_own(columns):
    table = pd.DataFrame({"id": [*"abcde"], "x": [0, 1, 0, 2, 1], "start": [0, 0, 2, 1, 4], "stop": [2, 3, 5, 6, 7]})
    fit = construct_hazard_fit(
        "x", table[[*columns, "x", "start", "stop"]].assign(event=[0, 1, 1, 0, 1]), SPLIT_RESPONSE
    )
    rates = np.exp(get_draws(fit, "rate.Intercept") + get_draws(fit, "rate.x") * table.x.to_numpy())
    assert fit.survival(times=0.2)["mean"].item() == pytest.approx(np.exp(-0.2 * rates).mean())


@pytest.mark.parametrize("covariate", ["treated", "start > 0"])
def test_shuffled_rows_without_ids_are_chained_by_their_times(covariate):
    rows = split_at_switch(SWITCHING) if covariate == "treated" else split_follow_up(PATIENTS, [0.8])
    rows = rows.assign(changing=rows.eval(covariate))
    anonymous = rows[["arm", "changing", "start", "stop", "event"]].sample(frac=1, random_state=0)
    fits = [construct_hazard_fit("arm * changing", table, SPLIT_RESPONSE) for table in (anonymous, rows)]
    assert_same_estimates(*(fit.survival(by="arm", times=TIMES) for fit in fits))


def test_nested_id_is_known_by_its_own_name():
    fit = construct_normal_fit("mu ~ 1 + (1 | site/number)")
    assert len(fit.by_group(group="number")) == len(PATIENTS)
    at_site = fit.predict(grid={"site": "s1"}, what="mu - effect(mu | site:number)", groups={"number": "new"})
    assert at_site["mean"].item() == pytest.approx((fit["mu.Intercept"] + fit["effect(mu | site)[s1]"]).mean())
    first, same, other = fit.predict(pd.DataFrame({"number": ["a", "a", "b"]}), groups="new")["mean"]
    assert first == same != other


LOG_SURVIVAL = "log_sum_exp(log(cure), log1m(cure) - rate * y)"
CURE = {
    "name": "cure",
    "parameters": {"cure": "unit", "rate": "positive"},
    "cumulative_hazard": f"-{LOG_SURVIVAL}",
    "log_hazard": f"log1m(cure) + log(rate) - rate * y - {LOG_SURVIVAL}",
}


@pytest.mark.parametrize("keys", [{}, {"quantile": "-log1m(u / (1 - cure)) / rate"}])
@pytest.mark.parametrize("entry", [-np.inf, 0.7])
def test_cured_fraction_of_event_times_is_infinite(keys, entry):
    distribution = Distribution(Family(**CURE, **keys), {"cure": 0.4, "rate": 2.0})
    fractions = np.random.default_rng(1).uniform(np.finfo(float).epsneg, 1, 200)
    survival = (1 - fractions) * (0.4 + 0.6 * np.exp(-2 * max(entry, 0)))
    with np.errstate(divide="ignore"):
        expected = -np.log(np.maximum(survival - 0.4, 0) / 0.6) / 2
    np.testing.assert_allclose(distribution.draw(np.random.default_rng(1), (200,), entry), expected, rtol=1e-6)
    assert distribution.mean() == np.inf


def test_draw_just_beyond_the_uncured_fraction_is_infinite():
    fraction = np.random.default_rng(1).uniform(np.finfo(float).epsneg, 1)
    distribution = Distribution(Family(**CURE), {"cure": 1 - fraction + 1e-7, "rate": 2.0})
    assert distribution.draw(np.random.default_rng(1), (1,)) == np.inf


def test_cure_model_has_infinite_summaries_everywhere(tmp_path, capsys):
    spec = {"response": RESPONSE, "family": CURE, "derived": {"next": "draw(exponential(rate))"}}
    fit = construct_fit(spec, PATIENTS)
    cured = get_draws(fit, "cure") > 0.5
    for table in (fit.survival(what="median", summary=False), fit.survival(PATIENTS[:1], what="median", summary=False)):
        np.testing.assert_array_equal(np.isinf(get_values(table)), cured)
    for what in ("mean", "observation"):
        assert fit.predict(PATIENTS[:1], what=what)[["mean", "sd", "upper"]].values.tolist() == [[np.inf] * 3]
    assert np.isfinite(fit.survival(what="rmst")["mean"]).all()
    path = fit.save(tmp_path / "fit.nc")
    assert run(["predict", str(path), "--what", "observation", "--json", "--output", str(tmp_path / "times.xlsx")]) == 0
    assert json.loads(capsys.readouterr().out)["table"][0]["mean"] is None
    for kind in ("check", "survival"):
        assert np.isfinite(bp.load(path).plot(kind).axes[0].get_xlim()).all()
