"""Ranking fits, and refusing those that predict different things."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import bayesplug as bp
from bayesplug.analysis.comparison import compare
from bayesplug.cli.comparing import commands
from bayesplug.errors import DataError, SpecError

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.standard_normal(40), "z": RNG.standard_normal(40), "id": list("abcdefgh") * 5})
DATA["y"] = 6 + DATA["x"] + RNG.standard_normal(40)
DATA["event"] = (DATA["y"] > 6).astype(int)


def fitted(formula="1 + x", data=DATA, response="y", family="normal"):
    priors = {"mu.*": "normal(0, 10)", "mu.Intercept": "normal(0, 10)", "sigma": 1} if family == "normal" else {}
    if formula == "1":
        del priors["mu.*"]
    line = f"mu ~ {formula}" if family == "normal" else f"logit(p) ~ {formula}"
    spec = {"response": response, "family": family, "structure": [line], "priors": priors}
    return bp.fit(spec, data, method="approximate")


def exact(*columns):
    design, y = np.column_stack([np.ones(40), *(DATA[name] for name in columns)]), DATA["y"].to_numpy()
    precision = np.linalg.inv(100 * design @ design.T + np.eye(40))
    return stats.norm(0, precision.diagonal() ** -0.5).logpdf(precision @ y / precision.diagonal())


@pytest.fixture(scope="module")
def slope():
    return fitted()


@pytest.mark.parametrize("shuffle", [False, True])
def test_differences_and_their_errors_are_the_closed_forms_in_any_order_of_rows(slope, shuffle):
    data = DATA.sample(frac=1, random_state=0).reset_index(drop=True) if shuffle else DATA
    table, differences = compare({"flat": fitted("1", data), "slope": slope}), exact() - exact("x")
    assert list(table.index) == ["slope", "flat"]
    assert list(table["difference"]) == pytest.approx([0, differences.sum()], abs=0.3)
    assert list(table["se_difference"]) == pytest.approx([0, np.sqrt(40) * differences.std(ddof=1)], abs=0.1)
    assert list(table["unit"]) == ["row", "row"]
    assert "APPROXIMATE" in table.attrs["warnings"][0]


@pytest.mark.parametrize(
    "other",
    [
        {"data": DATA[:29]},
        {"data": DATA[10:]},
        {"data": DATA[:30], "response": "log(y)"},
        {"data": DATA[:30].assign(y=DATA["y"] / 10)},
        {"data": DATA[:30], "response": "z"},
        {"data": DATA[:30], "response": {"value": "y", "event": "z > 0"}},
    ],
)
def test_fits_of_different_rows_or_responses_are_refused_even_if_equally_many(other):
    with pytest.raises(DataError, match="can't be compared"):
        compare(fitted(data=DATA[:30]), fitted(**other))


def test_different_rows_with_the_same_binary_responses_are_refused():
    first = fitted(response="event", family="bernoulli")
    with pytest.raises(DataError, match="rows differ"):
        compare(first, fitted(data=DATA.assign(x=DATA["z"]), response="event", family="bernoulli"))
    shuffled = DATA[::-1].reset_index(drop=True)
    with pytest.raises(DataError, match="look alike"):
        compare(first, fitted("1 + z", shuffled, "event", "bernoulli"))
    assert len(compare(first, fitted("1 + x + z", shuffled, "event", "bernoulli"))) == 2


def test_a_fit_without_the_group_borrows_it_and_shares_the_folds(slope):
    twin = fitted(data=DATA[::-1].reset_index(drop=True))
    with ThreadPoolExecutor(1) as here:
        fits = {"slope": slope, "twin": twin, "by id": fitted("1 + x + id")}
        table = compare(fits, unit="id", method="kfold", k=2, scheduler=here, progress=False)
    assert table.loc["twin", "elpd"] == pytest.approx(table.loc["slope", "elpd"], abs=0.2)
    assert table.index[-1] == "by id"


def test_one_fit_is_no_comparison(slope):
    with pytest.raises(SpecError, match="two or more"):
        compare(slope)


def test_the_commands_work_from_saved_fits_and_mark_a_quick_look(slope, tmp_path):
    paths = [str(fitted("1").save(tmp_path / "flat.nc")), str(slope.save(tmp_path / "slope.nc"))]
    ranked = CliRunner().invoke(commands, ["compare", *paths, "--json"])
    assert [row["fit"] for row in json.loads(ranked.stdout)["fits"]] == paths[::-1]
    assert "by row" in CliRunner().invoke(commands, ["compare", *paths]).stdout
    single = CliRunner().invoke(commands, ["loo", paths[1], "--json", "--output", str(tmp_path / "rows.csv")])
    assert json.loads(single.stdout)["elpd"] == pytest.approx(exact("x").sum(), abs=0.3)
    assert pd.read_csv(tmp_path / "rows.csv")["elpd"].to_numpy() == pytest.approx(exact("x"), abs=0.1)
    assert ranked.exit_code == single.exit_code == 3


@pytest.mark.parametrize("command", ["loo", "compare"])
def test_the_commands_do_not_write_over_the_fitted_table(slope, tmp_path, command):
    DATA.to_csv(table := tmp_path / "trial.csv", index=False)
    before, spec = table.read_bytes(), {"data": {"path": str(table)}, "response": "y", "family": "normal"}
    fits = [slope, bp.fit(spec, method="approximate")][command == "loo" :]
    paths = [str(fit.save(tmp_path / f"{i}.nc")) for i, fit in enumerate(fits)]
    result = CliRunner().invoke(commands, [command, *paths, "--output", str(table)])
    assert "is an input" in str(result.exception)
    assert table.read_bytes() == before
