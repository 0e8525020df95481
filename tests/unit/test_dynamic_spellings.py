"""Dynamic prediction is the same under two spellings of a joint model, given the same draws and seed."""

import numpy as np
import pandas as pd
import pytest
from unit.constructed_draws import SHAPE, assert_same_estimates, construct_fit
from unit.test_equivalent_spellings import PATIENTS, RESPONSE, SPLIT_RESPONSE, split_follow_up
from unit.test_estimand_values import SWITCHING, split_at_switch

VISITS = PATIENTS.merge(pd.DataFrame({"day": [0.0, 2, 4]}), how="cross").query("day / 7 < time")
VISITS = VISITS[["id", "site", "number", "arm", "size", "day"]].assign(y=np.sin(np.arange(len(VISITS))))
DEATHS = PATIENTS.drop(columns="size").rename(columns={"time": "end"})
WHOLE = RESPONSE | {"value": "end", "clock": "time"}
SPLIT = SPLIT_RESPONSE | {"clock": "time"}
OPTIONS = {"landmark": 0.55, "times": [0.7, 1.6], "ids": list(PATIENTS.id[PATIENTS.time > 0.55][:3])}


def construct_joint_fit(deaths=DEATHS, response=WHOLE, hazard="arm", curve="time", group="id", renames=(), **derive):
    marker = {"data": {"derive": {"time": "day / 7", **derive}}, "response": "y", "family": "normal"}
    spec = {"responses": {"marker": marker, "death": {"response": response, "family": "exponential"}}}
    spec["structure"] = [
        f"marker.mu ~ 0 + offset(level) + {curve}",
        f"level ~ 1 + (1 | {group})",
        f"log(death.rate) ~ offset(level) + {hazard}",
    ]
    return construct_fit(spec, {"marker": VISITS, "death": deaths}, renames)


def assert_same_predictions(fit, reference, rtol=1e-6):
    options = OPTIONS | {"what": ["survival", "marker"]}
    assert_same_estimates(fit.dynamic(**options), reference.dynamic(**options), rtol)
    options = {"by": "arm", "what": "hazard_ratio", "times": 1}
    assert_same_estimates(fit.survival(**options), reference.survival(**options), rtol)


def test_start_stop_rows_agree_with_one_row():
    rows = split_follow_up(PATIENTS).drop(columns=["time", "size"]).sample(frac=1, random_state=0)
    fit, reference = construct_joint_fit(rows, SPLIT), construct_joint_fit()
    assert_same_predictions(fit, reference)
    assert sorted(fit.dynamic(landmark=1.2, times=2)["id"]) == sorted(PATIENTS.id[PATIENTS.time > 1.2])


def test_time_varying_covariate_is_used_only_up_to_the_landmark():
    rows = split_at_switch(SWITCHING).drop(columns="size")
    fit = construct_joint_fit(rows, SPLIT, "arm + treated")
    deaths = DEATHS.assign(switch=SWITCHING.switch)
    reference = construct_joint_fit(deaths, hazard="arm + I(time > switch)", renames={"I(time > switch)": "treated"})
    followed = SWITCHING[SWITCHING.time > 0.55]
    options = OPTIONS | {"ids": list(followed.id[followed.switch < 0.55][:2])}
    assert_same_estimates(fit.dynamic(**options), reference.dynamic(**options), 1e-6)
    assert_same_estimates(fit.dynamic({"marker": VISITS, "death": rows}, **options), fit.dynamic(**options))
    later = followed.id[followed.switch.between(0.6, 1.6)].iloc[0]
    survival = fit.dynamic(ids=later, landmark=0.55, times=[0.56, 1.55], summary=False).groupby("time")["value"]
    np.testing.assert_allclose(survival.get_group(0.56) ** 100, survival.get_group(1.55))


def test_period_goes_on_changing_after_the_landmark():
    rows = split_follow_up(PATIENTS, [1]).drop(columns=["time", "size"]).assign(late=lambda rows: rows.start)
    reference = construct_joint_fit(hazard="arm + I(time > 1)", renames={"I(time > 1)": "late"})
    assert_same_predictions(construct_joint_fit(rows, SPLIT, "arm + late"), reference)


@pytest.mark.parametrize("expression", ["time^2", "(day / 7)^2"])
def test_derived_column_of_time_agrees_with_a_formula(expression):
    fit = construct_joint_fit(curve="time + squared", renames={"squared": "I(time^2)"}, squared=expression)
    assert_same_predictions(fit, construct_joint_fit(curve="time + I(time^2)"))


def test_column_derived_in_the_other_table_follows_the_arm():
    formula = 'I((arm != "A") * size)'
    fit = construct_joint_fit(hazard="arm + load", renames={"load": formula}, load='(arm != "A") * size')
    reference = construct_joint_fit(hazard=f"arm + {formula}")
    assert_same_predictions(fit, reference)
    assert_same_estimates(fit.contrast("arm"), reference.contrast("arm"))
    options = {"by": "arm", "what": "hazard_ratio", "times": 1}
    assert_same_estimates(fit.survival(DEATHS, **options), reference.survival(**options))


def test_nested_ids_agree_with_unique_ones():
    fit = construct_joint_fit(group="site/number", renames={"site:number": "id", ":p": "p"})
    reference = construct_joint_fit(group="site) + (1 | id")
    options = {"by": "arm", "times": 1}
    assert_same_estimates(fit.survival(**options), reference.survival(**options))
    # Each label has a random stream of its own, so the two agree only within Monte Carlo error.
    options = {"landmark": 0.55, "times": 0.7}
    nested, unique = fit.dynamic(**options), reference.dynamic(**options)
    assert nested["site:number"].str.replace(":", "").tolist() == unique["id"].tolist()
    standard_error = np.hypot(nested["sd"], unique["sd"]) / np.sqrt(np.prod(SHAPE))
    assert (np.abs(nested["mean"] - unique["mean"]) < 4 * standard_error).all()


def test_delayed_entry_agrees_between_one_row_and_start_stop_rows():
    patients = PATIENTS.assign(entry=0.2 * PATIENTS.time)
    rows = split_follow_up(patients).assign(start=lambda rows: np.maximum(rows.start, rows.entry))
    fit = construct_joint_fit(rows.drop(columns=["time", "size"]), SPLIT)
    reference = construct_joint_fit(DEATHS.assign(entry=patients.entry), WHOLE | {"entry": "entry"})
    assert_same_predictions(fit, reference)
    assert_same_estimates(reference.survival(times=1), reference.survival(times=1, groups="new"))


def test_fitted_tables_passed_again_agree_with_none():
    fit = construct_joint_fit()
    expected = fit.dynamic(**OPTIONS)
    for rows in (VISITS, fit.tables["marker"].frame, {name: rows.frame for name, rows in fit.tables.items()}):
        assert_same_estimates(fit.dynamic(rows, **OPTIONS), expected)
