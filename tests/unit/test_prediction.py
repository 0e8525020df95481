"""Predictions against arithmetic on the draws. Draws of the prior stand in for a posterior, so nothing is sampled."""

import io
import json
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest
import typer
from scipy import special, stats

import bayesplug as bp
from bayesplug import api
from bayesplug.analysis import prediction_draws
from bayesplug.cli import predicting
from bayesplug.errors import DataError, SpecError, StorageError
from bayesplug.model.prior_draws import effects_given, population_at
from bayesplug.model.readout import read_out
from bayesplug.results.assembly import assemble
from bayesplug.sampling.session import Posterior
from bayesplug.sampling.soundness import Soundness

RNG = np.random.default_rng(1)
VISITS = pd.DataFrame(
    {
        "ID": np.repeat([f"p{i}" for i in range(12)], 4),
        "arm": np.repeat(["A", "10 mg/kg", "B"] * 4, 4),
        "site": np.repeat(["north", "south"], 24),
        "day": np.tile([0.0, 7, 14, 28], 12),
        "x": RNG.normal(50, 10, 48),
        "y": RNG.normal(size=48),
    }
)
DATA = {"columns": {"id": "ID"}, "derive": {"week": "day / 7"}, "levels": {"arm": ["A", "B", "10 mg/kg"]}}
MIXED = "mu ~ arm + scale(x) + week + (1 + week | id)"


def fit_of(table, draws=400, problems=(), **spec):
    model, rng = api.model_of(spec, table), np.random.default_rng(2)
    values = population_at(model, lambda parameter: rng.uniform(0.05, 0.95, (draws, len(parameter.names))))
    found = read_out(model, model.quantities, values | effects_given(model, values, rng), 2, rng)
    return assemble(model, Posterior(found, {}, Soundness(0, 1.0, 1e3, 1e3, problems), {}, (), ()), "numpyro", {})


def normal(*structure, table=VISITS, **spec):
    return fit_of(table, data=DATA, response="y", family="normal", structure=list(structure), **spec)


def drawn(fit, *args, **options):
    """An array of (lines, draws)."""
    table = fit.predict(*args, summary=False, **options)
    return table["value"].to_numpy().reshape(-1, table["draw"].max() + 1)


def by_hand(fit, row, with_effects=True):
    def value(name):
        return fit[name].ravel() if name in fit else 0

    scaled, week = (row.x - VISITS.x.mean()) / VISITS.x.std(), row.day / 7
    typical = value("mu.Intercept") + value(f"mu.arm[{row.arm}]") + value("mu.scale(x)") * scaled
    own = value(f"effect(mu | id)[{row.ID}]") + value(f"effect(mu.week | id)[{row.ID}]") * week
    return typical + value("mu.week") * week + with_effects * own


@pytest.fixture(scope="module")
def mixed():
    return normal(MIXED)


def test_the_summary_is_that_of_the_predictor_worked_by_hand(mixed):
    expected = np.array([by_hand(mixed, row) for row in VISITS.itertuples()])
    found = mixed.predict(prob=0.8)
    assert found["id"].tolist() == VISITS.ID.tolist()
    np.testing.assert_allclose(found["mean"], expected.mean(axis=1))
    np.testing.assert_allclose(found["sd"], expected.std(axis=1, ddof=1))
    np.testing.assert_allclose(found[["lower", "median", "upper"]], np.quantile(expected, [0.1, 0.5, 0.9], axis=1).T)


def test_rows_may_be_shuffled_renamed_or_lack_the_response(mixed):
    rows = VISITS.sample(9, random_state=3)
    expected = [by_hand(mixed, row) for row in rows.itertuples()]
    final = rows.assign(id=rows.ID, week=rows.day / 7).drop(columns=["ID", "day", "y"])
    for table in (rows.assign(y=np.nan), final):
        np.testing.assert_allclose(drawn(mixed, table), expected)


def test_the_typical_patient_has_no_effects_and_needs_no_id(mixed):
    expected = [by_hand(mixed, row, False) for row in VISITS.head(5).itertuples()]
    np.testing.assert_allclose(drawn(mixed, VISITS.head(5).drop(columns="ID"), groups="typical"), expected)
    with pytest.raises(DataError, match="typical or new"):
        mixed.predict(VISITS.drop(columns="ID"))


@pytest.mark.parametrize("groups", ["known", "new", "typical"])
def test_one_row_alone_has_its_value_in_the_batch_even_after_saving(groups, tmp_path, monkeypatch):
    line = "a ~ arm * scale(x) + bs(x^2, df=4) + ns(week, df=2) + poly(day, 2):x + (1 | site) + (1 | gr(id, by=arm))"
    fit = normal(line, "mu = a + b * (x - mean(x))", priors={"b": "normal(0, 1)"}, draws=20)
    what = ["mean", "mu / sd(week) + max(x) + effect(a | id)[p3]"]
    batch = drawn(fit, what=what, groups=groups).reshape(48, 2, -1)
    loaded = bp.load(fit.save(tmp_path / "fit.nc"))
    for row in (0, 7, 46):
        np.testing.assert_allclose(drawn(loaded, VISITS.iloc[[row]], what=what, groups=groups), batch[row])
    monkeypatch.setattr(prediction_draws, "_CELLS_AT_ONCE", 100)
    np.testing.assert_allclose(drawn(loaded, what=what, groups=groups).reshape(48, 2, -1), batch)


@pytest.mark.parametrize("line", ["mu ~ site", 'mu = b * (site == "south")'])
def test_an_unseen_level_is_an_error(line):
    fit = normal(line, priors={"b": "normal(0, 1)"} if "b" in line else {})
    with pytest.raises(DataError, match=r"east in row 2 .* not seen"):
        fit.predict(pd.DataFrame({"site": ["north", "east"]}))


def test_an_unseen_patient_is_an_error_that_names_the_option(mixed):
    with pytest.raises(DataError, match=r'p99 .* groups="new"'):
        mixed.predict(VISITS.head(2).assign(ID=["p1", "p99"]))


def test_new_patients_differ_and_keep_their_effects_correlations_and_seed():
    priors = {"sd(mu | id)": "2", "sd(mu.week | id)": "0.5", "cor(*)": "0.7"}
    fit = normal(MIXED, priors=priors, draws=4000)
    rows = VISITS.head(3).assign(ID=["new", "new", "other"])
    options = {"what": ["effect(mu | id)", "effect(mu.week | id)"], "groups": "new"}
    effects = drawn(fit, rows, **options).reshape(3, 2, -1)
    np.testing.assert_array_equal(effects[0], effects[1])
    assert abs(np.corrcoef(effects[0, 0], effects[2, 0])[0, 1]) < 4 / np.sqrt(4000)
    np.testing.assert_allclose(np.cov(effects[0]), [[4, 0.7], [0.7, 0.25]], rtol=0.11)  # 4 standard errors
    np.testing.assert_array_equal(drawn(fit, rows, **options), effects.reshape(6, -1))
    assert not np.allclose(drawn(fit, rows, seed=9, **options), effects.reshape(6, -1))


def test_a_new_patient_has_the_sd_of_their_arm():
    sds = {"A": 1, "B": 3, "10 mg/kg": 9}
    priors = {f"sd(mu | id)[{arm}]": str(sd) for arm, sd in sds.items()}
    fit = normal("mu ~ 1 + (1 | gr(id, by=arm))", priors=priors, draws=4000)
    found = fit.predict(grid={"arm": ["10 mg/kg", "B"]}, what="effect(mu | id)", groups="new")
    np.testing.assert_allclose(found["sd"], [9, 3], rtol=0.045)


def test_a_new_patient_can_be_at_a_known_site():
    fit = normal("mu ~ 1 + (1 | site) + (1 | id)")
    found = drawn(fit, grid={"site": "south"}, what="mu - effect(mu | id)", groups={"id": "new"})
    np.testing.assert_allclose(found[0], (fit["mu.Intercept"] + fit["effect(mu | site)[south]"]).ravel())


def test_a_grid_crosses_values_and_states_what_it_holds(mixed):
    found = mixed.predict(grid={"day": [0, 21], "arm": ["B", "A"]}, groups="typical")
    x = np.sort(VISITS.x)[23]
    rows = pd.DataFrame({"day": [0, 0, 21, 21], "arm": ["B", "A"] * 2, "x": x, "ID": ""})
    np.testing.assert_allclose(found["mean"], [by_hand(mixed, row).mean() for row in rows.itertuples()])
    assert found["week"].tolist() == [0, 0, 3, 3]
    assert found.attrs["held"] == {"x": x}


def test_a_known_patient_on_a_grid_keeps_their_own_arm(mixed):
    found = drawn(mixed, grid={"id": ["p2", "p1"], "week": 2, "x": 40})
    rows = VISITS.iloc[[8, 4]].assign(day=14, x=40)
    np.testing.assert_allclose(found, [by_hand(mixed, row) for row in rows.itertuples()])


def test_a_grid_crosses_with_rows(mixed):
    found = drawn(mixed, VISITS.iloc[[0, 9]], grid={"week": [1, 5]})
    rows = VISITS.iloc[[0, 0, 9, 9]].assign(day=[7, 35] * 2)
    np.testing.assert_allclose(found, [by_hand(mixed, row) for row in rows.itertuples()])


@pytest.mark.parametrize(
    ("family", "priors", "truth"),
    [
        ("normal", {"mu": "normal(0, 1)", "sigma": "2"}, lambda mu: stats.norm(mu, 2)),
        ("gamma", {"rate": "gamma(5, 5)", "shape": "3"}, lambda rate: stats.gamma(3, scale=1 / rate)),
        ("student_t", {"mu": "normal(0, 1)", "sigma": "2", "nu": "3"}, lambda mu: stats.t(3, mu, 2)),
        ("skew_normal", {"mu": "normal(0, 1)", "sigma": "2", "alpha": "4"}, lambda mu: stats.skewnorm(4, mu, 2)),
    ],
)
def test_observations_follow_the_family_and_differ_between_rows(family, priors, truth):
    fit = fit_of(pd.DataFrame({"y": [1.0, 2.0]}), response="y", family=family, priors=priors)
    shares = truth(fit[next(iter(priors))].ravel()).cdf(drawn(fit, what="observation"))
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(shares)[0, 1]) < 0.2


def test_observations_respect_each_rows_trials_and_truncation():
    table = pd.DataFrame({"y": [1, 4], "n": [5, 9], "least": [1, 2]})
    response = {"value": "y", "trials": "n", "truncate": {"lower": "least"}}
    fit = fit_of(table, response=response, family="binomial", priors={"p": "beta(4, 4)"}, draws=2000)
    rows = pd.DataFrame({"n": [3, 40], "least": [2, np.nan]})
    few, many = drawn(fit, rows, what="observation")
    p = fit["p"].ravel()
    assert set(few) == {2, 3}
    assert (few == 3).mean() == pytest.approx((p**3 / stats.binom.sf(1, 3, p)).mean(), abs=0.04)
    assert (many - 40 * p).mean() == pytest.approx(0, abs=0.3)


def test_an_ordered_family_gives_each_categorys_probability():
    table = pd.DataFrame({"y": ["mild", "none", "severe", "mild"], "x": [0, 1, 2, 4]})
    levels = {"levels": {"y": ["none", "mild", "severe"]}}
    fit = fit_of(table, data=levels, response="y", family="ordered_logistic", structure=["mu ~ x"])
    cuts = np.array([fit[f"cutpoint[{cut}]"].ravel() for cut in ("none|mild", "mild|severe")])
    expected = np.diff(special.expit(cuts - 3 * fit["mu.x"].ravel()), axis=0, prepend=0, append=1)
    np.testing.assert_allclose(drawn(fit, grid={"x": 3}, what="categories"), expected, atol=1e-12)
    np.testing.assert_allclose(drawn(fit, grid={"x": 3})[0], [1, 2, 3] @ expected)
    assert set(drawn(fit, what="observation").ravel()) == {1, 2, 3}


def test_the_prior_predictive_has_the_priors_variance():
    priors = {"mu.Intercept": "normal(5, 3)", "sd(mu | id)": "4", "sigma": "12"}
    fit = normal("mu ~ 1 + (1 | id)", priors=priors, problems=("It is unsound.",))
    found = fit.predict(VISITS.head(1), what="observation", prior=True).iloc[0]
    assert found["mean"] == pytest.approx(5, abs=4 * 13 / np.sqrt(4000))
    assert found["sd"] == pytest.approx(13, rel=0.045)
    assert "converged" not in found
    assert not fit.predict()["converged"].any()


def test_a_column_named_like_a_summary_is_kept():
    table = pd.DataFrame({"y": [1.0, 2.0], "sd": [3.0, 4.0], "row": [7.0, 9.0]})
    found = fit_of(table, response="y", family="normal", structure=["mu ~ row", "sigma = sd"]).predict(what="sigma")
    assert found[["data.sd", "data.row", "mean", "sd"]].to_numpy().tolist() == [[3, 7, 3, 0], [4, 9, 4, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"weak": [1]}}, "Did you mean week"),
        ({"grid": {"week": []}}, "one value or more"),
        ({"grid": {"week": ["soon"]}}, "soon"),
        ({"grid": {"week": range(2000), "x": range(2000)}}, "limit"),
        ({"rows": VISITS.drop(columns="x")}, "no column x"),
        ({"rows": VISITS.assign(x=np.nan)}, "x is missing"),
        ({"what": "mew"}, "mew"),
        ({"groups": "old"}, "known, new or typical"),
        ({"draws": 0}, "1 or more"),
        ({"prob": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(mixed, options, message):
    with pytest.raises((DataError, SpecError), match=message):
        mixed.predict(**options)


def test_the_command_prints_exports_and_spares_its_inputs(mixed, tmp_path):
    def run(*arguments):
        with redirect_stdout(io.StringIO()) as printed:
            typer.main.get_command(predicting.commands)(list(map(str, arguments)), standalone_mode=False)
        return printed.getvalue()

    saved, rows, output = mixed.save(tmp_path / "fit.nc"), tmp_path / "rows.csv", tmp_path / "out.csv"
    VISITS.head(1).to_csv(rows, index=False)
    printed = run("predict", saved, "--rows", rows, "--grid", "day=0:14:7", "--json", "--output", output)
    expected = [by_hand(mixed, row).mean() for row in VISITS.iloc[[0, 0, 0]].assign(day=[0, 7, 14]).itertuples()]
    np.testing.assert_allclose([line["mean"] for line in json.loads(printed)["table"]], expected)
    np.testing.assert_allclose(pd.read_csv(output)["mean"], expected)
    assert "week = 1" in run("predict", saved, "--grid", "arm=A,10 mg/kg", "--groups", "typical")
    with pytest.raises(StorageError, match="is an input"):
        run("predict", saved, "--rows", rows, "--output", rows)
