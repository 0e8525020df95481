"""Long sums and formulas, constants in `derive` and `where`, and suggestions for unknown functions."""

import numpy as np
import pandas as pd
import pytest

import bayesplug as bp
from bayesplug.data.table import load_table
from bayesplug.errors import DataError, SpecError
from bayesplug.spec.schema import Data

VALUES = {"y": [1.0, 2, 4, 3, 6, 5], "x": [1.0, 3, 2, 5, 4, 7], "arm": list("ABABAB")}


def make_regression(term_count, row_count):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(row_count, term_count))).add_prefix("x")
    return frame.assign(y=frame["x0"] + rng.normal(size=row_count), site=np.arange(row_count) % 5), list(frame)


def test_sum_of_2000_signed_terms_has_its_value():
    weights = np.random.default_rng(1).integers(-9, 10, 2_000)
    expression = " ".join(f"{weight:+d} * x" for weight in weights)
    rows = load_table(Data(values={"x": [1, 2]}, derive={"z": expression})).select({"z": "number"})
    assert rows.frame["z"].tolist() == [weights.sum(), 2 * weights.sum()]


def test_filter_may_exclude_many_ids():
    where = " and ".join(f"id != {index}" for index in range(298))
    rows = load_table(Data(values={"id": list(range(300))}, where=where)).select({"id": "number"})
    assert rows.frame["id"].tolist() == [298, 299]


def test_long_formula_keeps_removed_terms_offsets_and_group_terms():
    frame, names = make_regression(150, 200)
    formula = f"mu ~ 0 + {' + '.join(names[:70])} + (1 | site) + offset(x0) + {' + '.join(names[70:])} - x3 - x4 + x4"
    spec = {"response": "y", "family": "normal", "structure": [formula]}
    bracketed = f"mu ~ 0 + (1 | site) + offset(x0) + ({' + '.join(names[:3] + names[5:70])})"
    bracketed += f" + ({' + '.join(names[70:])}) + x4"
    priors = bp.check(spec, data=frame).priors
    assert priors == bp.check(spec | {"structure": [bracketed]}, data=frame).priors
    assert "'mu.x4'" in repr(priors)
    assert "'mu.x3'" not in repr(priors)


@pytest.mark.parametrize("spelling", ["formula", "expression"])
def test_fit_with_120_terms_matches_least_squares(spelling):
    frame, names = make_regression(120, 600)
    spec = {"response": "y", "family": "normal"}
    if spelling == "formula":
        coefficients = [f"mu.{name}" for name in names]
        spec |= {"structure": ["mu ~ 0 + " + " + ".join(names)], "priors": {"mu.*": "normal(0, 10)", "sigma": 1}}
    else:
        coefficients = [f"b_{name}" for name in names]
        spec["structure"] = ["mu = " + " + ".join(f"b_{name} * {name}" for name in names)]
        spec["priors"] = dict.fromkeys(coefficients, "normal(0, 10)") | {"sigma": 1}
    fit = bp.fit(spec, data=frame, method="approximate", progress=False)
    expected = np.linalg.lstsq(frame[names], frame["y"])[0]
    # Each standard error is 0.045, and the Monte Carlo error of each mean is 0.004.
    assert [float(fit[name].mean()) for name in coefficients] == pytest.approx(expected, abs=0.02)


def test_inf_and_pi_are_constants_in_derive_and_where():
    derive = {"upper": "ifelse(seen, t, inf)", "angle": "pi * seen"}
    table = load_table(Data(values={"t": [2, 3, "Inf"], "seen": [1, 0, 0]}, derive=derive, where="t < inf"))
    assert table.select({"upper": "open", "angle": "number"}).frame.to_dict("list") == {
        "upper": [2, np.inf],
        "angle": [np.pi, 0],
    }


def test_column_hides_a_constant_only_by_its_exact_name():
    rows = load_table(Data(values={"inf": [2]}, derive={"z": "inf + 1"})).select({"z": "number"})
    assert rows.frame["z"].tolist() == [3]
    with pytest.raises(DataError, match="constant or the column INF"):
        load_table(Data(values={"INF": [2]}, derive={"z": "inf + 1"}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"structure": ["mu ~ scael(x)"]}, r"Did you mean scale\?"),
        ({"structure": ["mu ~ factr(arm)"]}, r"Did you mean factor\?"),
        ({"structure": ["mu ~ as.factor(arm)"]}, r"Did you mean factor\(x\)"),
        ({"structure": ["mu ~ I(x - meen(x))"]}, r"Did you mean mean\?"),
        ({"structure": ["mu ~ log(factor(x))"]}, "only be used as a term of a formula"),
        ({"structure": ["mu ~ zzz(x)"]}, "Choose from: abs, .*typical"),
        ({"priors": {"mu": "normal(0, sdd(y))"}}, r"Did you mean sd\?"),
        ({"derived": {"odds": "expit(mu)"}}, r"Did you mean inv_logit\(x\)"),
        ({"response": "ln(y)"}, r"Did you mean log\(x\)"),
        ({"data": {"values": VALUES, "derive": {"z": "pow(x, 2)"}}}, r"Did you mean x\^y"),
        ({"data": {"values": VALUES, "where": "lgo(x) > 0"}}, r"Did you mean log\?"),
    ],
)
def test_unknown_function_gets_a_suggestion(keys, message):
    with pytest.raises(SpecError, match=message):
        bp.check({"data": {"values": VALUES}, "response": "y", "family": "normal"} | keys)
