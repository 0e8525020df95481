"""Summaries by group, and their use as a column of another model, on draws that are set by hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from unit.test_decisions import with_draws

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.cli.app import run
from bayesplug.errors import DataError, SpecError, StorageError

LOG_KG = {"3657015667902160897": 0.9, "007": -1.0, "7": 0.5, "3657015667902160896": -0.3, "12": 0.1}
LINES = ["mu = kg * time", "log(kg) ~ 1 + (1 | id)", "log(sigma) ~ 1 + (1 | site)"]


def tumours(log_kg=LOG_KG, **keys):
    ids = [*log_kg] * 2
    values = {"id": ids, "site": ["N" if len(i) > 3 else "S" for i in ids], "time": [*range(len(ids))]}
    spec = {"data": {"values": values | {"y": values["time"]}}, "response": "y", "family": "normal", "structure": LINES}
    labels = model_of(spec).factors[-1].labels
    effects = np.array([log_kg[label] for label in labels]) + np.tile([-0.2, 0.2], 1000)[:, None]
    return with_draws(spec, {"kg.Intercept": 0, "effect(kg | id)": effects}, **keys)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tumours().save("tumour.nc")


def second(ids, line="log(rate) ~ log_kg", data=(), **source):
    Path("os.csv").write_text("id,time,event\n" + "".join(f"{label},{i + 1},1\n" for i, label in enumerate(ids)))
    column = {"path": "tumour.nc", "value": "log(kg)", **source}
    table = {"path": "os.csv", "from_fit": {"log_kg": column}, **dict(data)}
    return {"model": "weibull_ph", "data": table, "structure": [line]}


def joined(spec):
    return model_of(spec).blocks[0].rows.frame["log_kg"].tolist()


def test_each_id_has_its_own_summary_of_each_expression():
    table = bp.load("tumour.nc").by_group(["log(kg)", "kg"]).set_index(["quantity", "id"])
    assert table.loc["log(kg)", "mean"].to_dict() == pytest.approx(LOG_KG)
    assert table.loc["kg", "mean"].to_dict() == pytest.approx({k: np.exp(v) * np.cosh(0.2) for k, v in LOG_KG.items()})


def test_the_grouping_is_the_one_that_the_quantity_varies_by():
    fit = tumours()
    assert fit.by_group("sigma")["site"].tolist() == ["N", "S"]
    by_id = fit.by_group("sigma", "id").set_index("id")["mean"]
    assert by_id["007"] == pytest.approx(fit["sigma[S]"].mean()) and len(by_id) == 5
    assert set(fit.by_group()["quantity"]) == {"kg"}
    for name, group in [("kg", "site"), ("mu", None)]:
        with pytest.raises(SpecError, match="more than one value for each"):
            fit.by_group(name, group)


def test_the_command_keeps_ids_as_text_in_json_and_in_a_workbook(capsys):
    assert run(["groups", "tumour.nc", "--json", "--output", "each.xlsx"]) == 0
    assert {row["id"] for row in json.loads(capsys.readouterr().out)["table"]} == set(LOG_KG)
    assert set(pd.read_excel("each.xlsx", dtype=object, engine="openpyxl")["id"]) == set(LOG_KG)


@pytest.mark.parametrize("ids", [sorted(LOG_KG), sorted(LOG_KG, reverse=True)])
def test_values_are_joined_by_the_exact_id(ids):
    assert joined(second(ids)) == pytest.approx([LOG_KG[label] for label in ids])


def test_the_ids_may_have_another_name_and_the_summary_may_be_another():
    spec = second(
        ["7", "12"], data={"columns": {"subject": "id"}}, id="subject", summary="median", value="kg^0 * log(kg)"
    )
    assert joined(spec) == pytest.approx([0.5, 0.1])


@pytest.mark.parametrize("line", ["log(rate) ~ log_kg", "log(rate) ~ twice"])
def test_an_id_that_the_fit_lacks_is_an_error_that_names_it(line):
    with pytest.raises(DataError, match=r"id has '99' in row 3 of os.csv. tumour.nc has no such id"):
        model_of(second(["7", "99", "12"], line, {"derive": {"twice": "2 * log_kg"}}))


def test_under_drop_the_unmatched_ids_of_both_sides_are_reported():
    description = bp.check(second(["7", "99", "12", "007"], data={"missing": "drop"}))
    assert description.responses[0].dropped == {"missing log_kg": 1}
    assert description.remarks[1].endswith("(1): id 99.")
    assert description.remarks[2].endswith("(2): id 3657015667902160896, 3657015667902160897.")


@pytest.mark.parametrize("respelt", ["0012", "3657015667902160000"])
def test_an_id_that_a_spreadsheet_may_have_changed_is_neither_joined_nor_dropped(respelt):
    with pytest.raises(DataError, match=f"'{respelt}'.*instead"):
        model_of(second(["7", "007", respelt], data={"missing": "drop"}))


@pytest.mark.parametrize("keys", [{"problems": ["R-hat is 2."]}, {"method": "approximate"}])
def test_an_unsound_source_is_refused_or_marks_the_result(keys):
    tumours(**keys).save("tumour.nc")
    with pytest.raises(DataError, match=r"data.from_fit.log_kg: tumour.nc .*allow_unsound"):
        model_of(second(LOG_KG))
    assert "DON'T RELY" in bp.check(second(LOG_KG, allow_unsound=True)).remarks[0]


def test_unsound_source_is_saved_as_a_field():
    tumours(method="approximate").save("tumour.nc")
    with_draws(second(LOG_KG, allow_unsound=True), {"rate.log_kg": 2, "rate.Intercept": 0}).save("survival.nc")
    assert bp.load("survival.nc").record.unsound_columns == ["log_kg"]


def test_the_second_fit_stands_without_the_first():
    with_draws(second(LOG_KG), {"rate.log_kg": 2, "rate.Intercept": 0}).save("survival.nc")
    Path("tumour.nc").unlink()
    assert bp.load("survival.nc").probability("abs(max(log(rate)) - 1.8) < 1e-9")["probability"][0] == 1
    with pytest.raises(StorageError, match=r"from_fit.log_kg: can't open"):
        model_of(second(LOG_KG))


def test_the_first_fit_is_found_from_the_spec_and_never_overwritten(capsys, monkeypatch):
    Path("second.json").write_text(json.dumps(second(LOG_KG)))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run(["fit", "../second.json", "--output", "../tumour.nc"]) == 2
    assert "is an input" in capsys.readouterr().err
