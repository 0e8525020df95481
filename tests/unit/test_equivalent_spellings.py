"""Every estimand is the same under two spellings of the same patients and model, given the same draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from unit.constructed_draws import assert_same_estimates, construct_fit, draw_parameter

import bayesplug as bp

RNG = np.random.default_rng(1)
PATIENTS = pd.DataFrame(
    {
        "id": [f"s{index // 6}p{index % 6}" for index in range(18)],
        "site": [f"s{index // 6}" for index in range(18)],
        "number": [f"p{index % 6}" for index in range(18)],
        "arm": ["A", "B", "C"] * 2 + ["C", "A", "B"] * 2 + ["B", "C", "A", "B", "C", "B"],
        "age": RNG.uniform(-1, 1, 18).round(2),
        "size": RNG.uniform(0.5, 1.5, 18).round(2),
        "time": RNG.uniform(0.1, 2, 18).round(3),
        "event": RNG.integers(0, 2, 18),
        "count": RNG.integers(1, 5, 18),
    }
)
RESPONSE = {"value": "time", "event": "event"}
SPLIT_RESPONSE = {"value": "stop", "event": "event", "entry": "start"}
DERIVED = {"total": "sum(rate)", "average": "sum(log(rate)) / sum(1)", "range": "max(rate) - min(rate)"}


def split_follow_up(patients, cuts=(0.5, 1, 1.5)):
    rows = patients.merge(pd.DataFrame({"start": [0, *cuts], "stop": [*cuts, np.inf]}), how="cross")
    rows = rows[rows.start < rows.time]
    return rows.assign(event=rows.event * (rows.stop >= rows.time), stop=np.minimum(rows.stop, rows.time))


def construct_survival_fit(formula, table=PATIENTS, response=RESPONSE, renames=(), draw=draw_parameter, **data):
    spec = {"data": data, "response": response, "family": "weibull_ph", "structure": [f"log(rate) ~ {formula}"]}
    spec |= {"derived": DERIVED, "priors": {"rate.*": "normal(0, 1)"}}
    return construct_fit(spec, table, renames, draw), table


def draw_cell_mean(name):
    if not name.startswith("rate.arm["):
        return draw_parameter(name)
    return draw_parameter("rate.Intercept") + (name != "rate.arm[A]") * draw_parameter(name)


GROUPED = "arm + arm:age + (1 | site) + (1 | id)"
UNGROUPED = "arm + arm:age"
SPLIT = split_follow_up(PATIENTS).drop(columns="time")
SHUFFLED_SPLIT = SPLIT.sample(frac=1, random_state=1)
ACTIVE = 'I(arm != "A")'
PRODUCT = 'I((arm != "A") * size)'
WITH_ACTIVE = f"arm + age + {ACTIVE}:age + (1 | id)"
WITH_PRODUCT = f"arm + {PRODUCT} + (1 | id)"
REPEATED = PATIENTS.loc[PATIENTS.index.repeat(PATIENTS["count"])]
SPELLINGS = {
    "derived": lambda: (
        construct_survival_fit(WITH_ACTIVE),
        construct_survival_fit(
            "arm + age + active:age + (1 | id)",
            renames={"age:active": f"age:{ACTIVE}", "active": ACTIVE},
            derive={"active": 'arm != "A"'},
        ),
    ),
    "chain of derived columns with an input that the model doesn't use": lambda: (
        construct_survival_fit(WITH_PRODUCT),
        construct_survival_fit(
            "arm + load + (1 | id)", renames={"load": PRODUCT}, derive={"on": 'ARM != "A"', "load": "on * size"}
        ),
    ),
    "factor that only a derived column uses": lambda: (
        construct_survival_fit(f"{PRODUCT} + (1 | id)"),
        construct_survival_fit("load + (1 | id)", renames={"load": PRODUCT}, derive={"load": '(arm != "A") * size'}),
    ),
    "file column that is a function of the factor": lambda: (
        construct_survival_fit(WITH_ACTIVE),
        construct_survival_fit(
            "arm + age + active:age + (1 | id)", PATIENTS.assign(active=PATIENTS.arm != "A"), renames={"active": ACTIVE}
        ),
    ),
    "renamed, recoded and replaced columns": lambda: (
        construct_survival_fit(GROUPED),
        construct_survival_fit(
            GROUPED,
            PATIENTS.assign(
                arm=PATIENTS.arm.replace({"A": "B", "B": "A"}), size=PATIENTS.age * 4, age=PATIENTS["size"]
            ),
            columns={"age": "size", "size": "age"},
            recode={"arm": {"A": "B", "B": "A"}},
            derive={"age": "age / 4"},
        ),
    ),
    "weights": lambda: (
        construct_survival_fit(UNGROUPED, REPEATED),
        construct_survival_fit(UNGROUPED, response=RESPONSE | {"weights": "count"}),
    ),
    "weights with groups": lambda: (
        construct_survival_fit(GROUPED, REPEATED),
        construct_survival_fit(GROUPED, response=RESPONSE | {"weights": "count"}),
    ),
    "weights of zero": lambda: (
        construct_survival_fit(UNGROUPED, PATIENTS[PATIENTS["count"] > 1]),
        construct_survival_fit(UNGROUPED, response=RESPONSE | {"weights": "count > 1"}),
    ),
    "start-stop rows with a group term": lambda: (
        construct_survival_fit(GROUPED),
        construct_survival_fit(GROUPED, SHUFFLED_SPLIT, SPLIT_RESPONSE),
    ),
    "start-stop rows with unused ids": lambda: (
        construct_survival_fit(f"{UNGROUPED} + (1 | site)"),
        construct_survival_fit(f"{UNGROUPED} + (1 | site)", SHUFFLED_SPLIT, SPLIT_RESPONSE),
    ),
    "start-stop rows with weights": lambda: (
        construct_survival_fit(UNGROUPED, REPEATED),
        construct_survival_fit(UNGROUPED, SPLIT, SPLIT_RESPONSE | {"weights": "count"}),
    ),
    "start-stop rows without ids": lambda: (
        construct_survival_fit("arm"),
        construct_survival_fit("arm", SHUFFLED_SPLIT[["arm", "start", "stop", "event"]], SPLIT_RESPONSE),
    ),
    "nested ids": lambda: (
        construct_survival_fit(GROUPED),
        construct_survival_fit(f"{UNGROUPED} + (1 | site/number)", renames={"site:number": "id", ":p": "p"}),
    ),
    "cell means": lambda: (
        construct_survival_fit("arm + age + (1 | id)"),
        construct_survival_fit("0 + arm + age + (1 | id)", draw=draw_cell_mean),
    ),
    "row order": lambda: (
        construct_survival_fit(GROUPED),
        construct_survival_fit(GROUPED, PATIENTS.sample(frac=1, random_state=2)),
    ),
}
WITHOUT_PATIENT_EFFECTS = {
    "weights",
    "weights of zero",
    "start-stop rows with unused ids",
    "start-stop rows with weights",
    "start-stop rows without ids",
}
ARMS = {"arm": ["A", "B", "C"]}
TIMES = [0.3, 1, 1.8]
ESTIMANDS = {
    "grid": lambda fit: fit.predict(grid=ARMS, groups="typical", what=["mean", "log(rate)", "max(rate)"]),
    "grid of observations": lambda fit: fit.predict(grid=ARMS, groups="typical", what="observation"),
    "held rows": lambda fit: fit.survival(grid={"arm": "B"}, groups="typical", what="median"),
    "curve": lambda fit: fit.survival(times=TIMES),
    "own curves": lambda fit: fit.survival(by="arm", times=TIMES),
    "typical curves": lambda fit: fit.survival(by="arm", standardise="all", groups="typical", times=TIMES),
    "median": lambda fit: fit.survival(by="arm", what="median"),
    "hazard": lambda fit: fit.survival(what="hazard", times=TIMES),
    "hazard ratio": lambda fit: fit.survival(by="arm", what="hazard_ratio", times=TIMES),
    "restricted mean difference": lambda fit: fit.survival(by="arm", what="rmst", times=1.5, reference="B"),
    "link contrast": lambda fit: fit.contrast("arm"),
    "response contrast": lambda fit: fit.contrast("arm", scale="response", reference="C"),
    "contrast of an expression": lambda fit: fit.contrast("arm", ["rate^(-1 / shape)", "sum(rate)"]),
    "derived": lambda fit: fit.summary(list(DERIVED)),
    "probability": lambda fit: fit.probability(["average > 1", "max(rate) > 9"]),
    "rope": lambda fit: fit.rope("average", bounds=(0.5, 1.2)),
}


@cache
def get_pair(spelling):
    return SPELLINGS[spelling]()


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_estimand_is_the_same_in_both_spellings(spelling, estimand):
    (reference, _), (fit, _) = get_pair(spelling)
    assert_same_estimates(ESTIMANDS[estimand](fit), ESTIMANDS[estimand](reference))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_estimands_are_the_same_after_saving(spelling, tmp_path):
    (reference, _), (fit, _) = get_pair(spelling)
    loaded = bp.load(fit.save(tmp_path / "fit.nc"))
    for estimand in ("grid", "hazard ratio", "response contrast", "probability"):
        assert_same_estimates(ESTIMANDS[estimand](loaded), ESTIMANDS[estimand](reference))


@pytest.mark.parametrize("form", ["original frame", "original file", "fitted frame", "fitted file"])
@pytest.mark.parametrize(
    "spelling",
    [
        "factor that only a derived column uses",
        "file column that is a function of the factor",
        "renamed, recoded and replaced columns",
        "start-stop rows with unused ids",
        "start-stop rows with weights",
    ],
)
def test_fitted_rows_give_the_same_when_passed_again(spelling, form, tmp_path):
    fit, original = get_pair(spelling)[1]
    rows = original if form.startswith("original") else fit.tables[""].frame
    if form.endswith("file"):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        rows = tmp_path / "rows.csv"
    what = ["mean", "observation", "rate / sum(rate)", "cumsum(rate)", "min(rate)"]
    assert_same_estimates(fit.predict(rows, what=what), fit.predict(what=what))
    for options in ({"what": "hazard_ratio"}, {"groups": "new", "standardise": "all"}):
        assert_same_estimates(
            fit.survival(rows, by="arm", times=TIMES, **options), fit.survival(by="arm", times=TIMES, **options)
        )


@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if name not in WITHOUT_PATIENT_EFFECTS])
def test_named_patients_are_the_same_in_both_spellings(spelling):
    (reference, _), (fit, _) = get_pair(spelling)
    assert_same_estimates(fit.by_group("rate"), reference.by_group("rate"))
    assert_same_estimates(fit.probability("rate > 3"), reference.probability("rate > 3"))
    grid = {"site": "s1", "number": ["p1", "p2"]} if spelling == "nested ids" else {"id": ["s1p1", "s1p2"]}
    expected = reference.by_group("rate").set_index("id").loc[["s1p1", "s1p2"]]
    assert_same_estimates(fit.predict(grid=grid, what="rate"), expected)
