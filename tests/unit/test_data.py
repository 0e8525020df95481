import numpy as np
import pandas as pd
import pytest

from bayesplug.data.rows import Rows
from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data


def select(values, uses, partial=False, **keys):
    return load_table(Data(values=values, **keys), partial=partial).select(uses)


def column(cells, use, **keys):
    return select({"x": cells}, {"x": use}, **keys).frame["x"]


def test_steps_run_as_columns_recode_derive_where_missing():
    rows = select(
        {"SLD": ["TOO SMALL", 0, 30, "NE", 50], "Day": [0, 7, 14, 21, -7], "unused": [None] * 5},
        {"sld": "number", "week": "number"},
        columns={"sld": "SLD"},
        recode={"sld": {"TOO SMALL": 2, 0: 2, "NE": None}},
        derive={"week": "day / 7"},
        where="week >= 0",
        missing="drop",
    )
    assert rows.frame.to_dict("list") == {"sld": [2, 2, 30], "week": [0, 1, 2]}
    assert rows.dropped == {"outside `week >= 0`": 1, "missing sld": 1}


def test_renames_and_recodes_can_swap():
    rows = select(
        {"a": [0, 1], "b": [5, 6]},
        {"a": "number", "b": "number"},
        columns={"a": "b", "b": "a"},
        recode={"b": {0: 1, 1: 0}},
    )
    assert rows.frame.to_dict("list") == {"a": [5, 6], "b": [1, 0]}


@pytest.mark.parametrize("values", [{"DAY": [14]}, {"day": [14]}, {"week": [2]}])
def test_new_rows_may_use_the_original_or_the_final_names(values):
    keys = {"columns": {"day": "DAY", "y": "Y1"}, "derive": {"week": "day / 7"}, "recode": {"y": {0: 1}}}
    assert select(values, {"week": "number"}, partial=True, where="y > 0", **keys).frame["week"].tolist() == [2]


def test_a_misspelt_rename_does_not_fall_back_on_a_column_of_the_final_name():
    with pytest.raises(DataError, match=r"data\.columns\.dose: .*Did you mean dose_mg\?"):
        select({"dose": [1], "dose_mg": [100]}, {"dose": "number"}, columns={"dose": "dose_mgg"})


def test_a_name_matches_up_to_case_only_if_one_column_does():
    table = load_table(Data(values={"AGE": [1], "Arm": [1], "ARM": [2]}))
    assert (table.has("age"), table.has("ARM"), table.has("arm")) == (True, True, False)


def test_labels_are_exact_and_numbers_sort_as_numbers():
    found = column([588, 588.0, "588.0", 9, "007", "1.10", "1.1"], "label")
    assert list(found.cat.categories) == ["1.1", "1.10", "007", "9", "588"]


def test_declared_levels_set_the_order_and_unused_ones_go():
    assert list(column([0, 1.0, 1], "any", levels={"x": [2, 1, 0]}).cat.categories) == ["1", "0"]
    assert list(column([0, 1], "number", levels={"x": [0, 1]})) == ["0", "1"]


def test_a_frame_keeps_its_own_categories_and_types():
    frame = pd.DataFrame({"a": pd.Categorical(["low", "high"], ["low", "mid", "high"]), "site": ["2", "1"]})
    rows = load_table(Data(), frame.assign(ok=[True, False])).select({"a": "any", "site": "any", "ok": "any"})
    assert list(rows.frame["a"].cat.categories) == ["low", "high"]
    assert list(rows.frame["site"].cat.categories) == ["1", "2"]
    assert rows.frame["ok"].tolist() == [1, 0]


def test_an_open_end_may_be_blank_or_infinite():
    np.testing.assert_array_equal(column([1, None, "Inf", "."], "open"), [1, np.nan, np.inf, np.nan])


@pytest.mark.parametrize(
    ("cells", "use", "keys", "message"),
    [
        ([1, None, "NA"], "number", {}, "x is missing in rows 2 and 3 .*missing: drop"),
        ([1, "inf"], "number", {}, "'inf' in row 2 .*finite"),
        ([1, "NE"], "open", {}, "'NE' in row 2"),
        ([None], "number", {"missing": "drop"}, "no rows .* 1 missing x"),
        (["BLQ"] * 9 + [1.1, 1.2, 1.3, 1.4, 1.5], "any", {}, "'BLQ'"),
        (["BLQ"] * 30 + [1.1, 2.3], "any", {}, "'BLQ'"),
        (["0.6-", "1.4", "0.8-", "2"], "any", {}, "'0.6-', '0.8-' in rows 1 and 3"),
        (["60*", "61*", "62"], "any", {}, "A number is needed"),
        (["<5", "<5", "7"], "any", {}, "'<5' in rows 1 and 2"),
        ([f"{60 + i}.5 kg" for i in range(30)], "any", {}, "'60.5 kg'.*A number is needed"),
        (["\u0661\u0662", "3"], "number", {}, "in row 1 .*A number is needed"),
        (["Placebo", "Placebo."], "any", {}, "differ only in"),
        (["OS", "OS."], "label", {"where": 'x == "OS"'}, "has 'OS.', which differs"),
        (["OS", "\uff2f\uff33"], "label", {"where": 'x == "OS"'}, "which differs from"),
        (["NE", "ne", "CR"], "any", {"recode": {"x": {"NE": None}}}, "has 'ne'.*Recode that spelling too"),
        (["01JAN24", "01JAN65"], "date", {}, "'01JAN65' in row 2 .*century"),
        (["5%", "7%"], "any", {}, "A number is needed"),
        (["2024-01-31"], "any", {}, "not a date"),
        (["Placebo", "placebo"], "any", {}, "differ only in case, spaces"),
        (["10 mg", "10mg"], "label", {}, "differ only in case, spaces"),
        (["a", "c"], "any", {"levels": {"x": ["a", "b"]}}, "'c' in row 2 .*levels are a, b"),
        (["a"], "number", {"levels": {"x": ["a"]}}, "used as a number"),
        (["a"], "any", {"levels": {"z": ["a"]}}, "data.levels.z: .*no column called z"),
        (["3.65702E+18", "4.12345E+18"], "label", {}, "rounded"),
        ([3657015667902160896.0, 3657015667902161408.0], "label", {}, "rounded"),
        (["OS", "os"], "label", {"where": 'x == "OS"'}, "only in case, spaces"),
        (["OS"], "label", {"where": 'x == "PFS"'}, "data.where: no row"),
        ([1, None], "open", {"where": "x > 0"}, "missing in row 2"),
        (["01/02/2024", "03/04/2024"], "date", {}, 'date_format to "%d/%m/%Y" or "%m/%d/%Y"'),
        (["31/01/2024", "01/31/2024"], "date", {}, "'01/31/2024' in row 2|more than one date"),
        (["2024-02-30"], "date", {}, "A date is needed"),
    ],
)
def test_a_doubtful_value_is_an_error(cells, use, keys, message):
    with pytest.raises(DataError, match=message):
        column(cells, use, **keys)


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024", "31JAN2024", "31-Jan-24", "January 31, 2024", 20240131],
)
def test_a_date_may_be_spelt_in_many_ways(cell):
    assert column([cell], "date").tolist() == [pd.Timestamp(2024, 1, 31)]


def test_date_format_settles_day_and_month_and_times_are_kept():
    assert column(["01/02/2024"], "date", date_format="%d/%m/%Y").tolist() == [pd.Timestamp(2024, 2, 1)]
    assert column(["1/31/2024 1:30 PM"], "date").tolist() == [pd.Timestamp(2024, 1, 31, 13, 30)]


def test_dates_subtract_to_days_and_compare_with_a_quoted_date():
    values = {"start": ["2024-02-01", "2024-06-01"], "end": ["01MAR2024", "02JUN2024"]}
    rows = select(values, {"days": "number"}, derive={"days": "end - start"}, where='start < "2024-03-01"')
    assert rows.frame["days"].tolist() == [29]


DATED = {"start": ["2023-12-31", "2024-01-31"], "a": [20231231, 20240131], "b": [20240101, 20240201], "n": [45400, 3]}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("start > 2024-01-01", "start is a date, but 2024 - 1 - 1 is not. Put a date in quotes"),
        ("start < 20240101", "start is a date"),
        ("later > 2024-01-01", "later is a date"),
        ("n - start > 0", "start is a date, but n is not"),
        ('n > "2024-01-01"', "but n is not"),
        ("b - a > 0", 'b seems to hold dates.*date_format: "%Y%m%d"'),
        ('a < "2024-01-01"', "a seems to hold dates"),
    ],
)
def test_a_date_is_never_mistaken_for_a_number(where, message):
    with pytest.raises(DataError, match=message):
        select(DATED, {"n": "number"}, derive={"later": "start + 30"}, where=where)


def test_dates_may_be_shifted_compared_and_written_as_eight_digits():
    derive = {"later": 'min(start + 30, "2024-02-10")', "wait": "later - start", "gap": "b - a"}
    uses = {"wait": "number", "gap": "number"}
    rows = select(DATED, uses, derive=derive, where="later > start and a > start - 1", date_format="%Y%m%d")
    assert rows.frame.to_dict("list") == {"wait": [30, 10], "gap": [1, 1]}


@pytest.mark.parametrize("labels", [["<65", ">=65"], ["<65", "65-80", ">80"], ["10 mg", "2.5 mg"], ["1", "2A", "2B"]])
def test_age_groups_doses_and_stages_are_categories(labels):
    assert column(labels * 3, "any").tolist() == labels * 3


def test_a_recode_that_joins_spellings_suits_a_table_that_has_only_the_right_one():
    assert column(["Placebo", "A"], "any", recode={"x": {"placebo": "Placebo"}}).tolist() == ["Placebo", "A"]


def test_a_label_that_no_row_has_is_remarked_on():
    table = load_table(Data(values={"arm": ["Active", "Placebo"]}, derive={"t": 'arm == "Actve"'}, where='arm != ""'))
    assert table.remarks == ['No row has "Actve" in arm. Did you mean Active?']


def test_a_fault_reaches_the_end_of_a_long_chain_of_derived_columns():
    derive = {"a0": "log(x)", "b0": "x"}
    for i in range(40):
        derive |= {f"a{i + 1}": f"a{i} + b{i}", f"b{i + 1}": f"a{i} - b{i}"}
    with pytest.raises(DataError, match=r"log\(x\) has 'NaN' in row 2"):
        select({"x": [1, -1]}, {"a40": "number"}, derive=derive)


@pytest.mark.parametrize("kind", ["float32", "Float32", "float32[pyarrow]"])
def test_single_precision_keeps_its_decimal_digits(kind):
    frame = pd.DataFrame({"x": pd.Series([0.1, None], dtype=kind)})
    assert load_table(Data(missing="drop"), frame).select({"x": "number"}).frame["x"].tolist() == [0.1]


def test_a_derived_value_is_missing_where_an_input_is():
    derive = {"old": "age > 65", "copy": "arm"}
    rows = select(
        {"age": [70, None, 50], "arm": ["a", "b", "c"]}, {"old": "number", "copy": "any"}, derive=derive, missing="drop"
    )
    assert rows.frame.to_dict("list") == {"old": [1, 0], "copy": ["a", "c"]}


@pytest.mark.parametrize(("cell", "message"), [("NE", "x has 'NE' in row 2"), (-1, r"log\(x\) has 'NaN' in row 2")])
def test_a_derived_value_that_fails_is_never_dropped_as_missing(cell, message):
    values, keys = {"x": [1, cell], "keep": [1, 0]}, {"derive": {"a": "log(x)", "b": "a + 1"}, "missing": "drop"}
    with pytest.raises(DataError, match=message):
        select(values, {"b": "number"}, **keys)
    assert select(values, {"b": "number"}, where="keep", **keys).frame["b"].tolist() == [1]


def test_an_adam_filter_ignores_gaps_in_the_rows_of_other_parameters():
    values = {"PARAMCD": ["OS", "OS", "BOR", "BOR"], "AVAL": [3, 4, ".", "PD"], "ANL01FL": ["Y", None, "Y", "Y"]}
    rows = select(values, {"aval": "any"}, where='PARAMCD == "OS" and AVAL > 0 and ANL01FL == "Y"')
    assert rows.frame["aval"].tolist() == [3]


def test_rows_are_named_as_in_the_file():
    rows = Rows(pd.DataFrame({"x": [1.0, 2, 3, 4]}, index=[3, 5, 7, 12]), "trial.csv")
    assert rows.where(rows.frame["x"] != 2) == "rows 3, 7 and 12 of trial.csv"


def test_codes_typed_as_text_stay_categories_when_some_are_pooled():
    table = load_table(Data(recode={"site": {"103": "101"}}), pd.DataFrame({"site": ["101", "102", "103"]}))
    assert list(table.select({"site": "any"}).frame["site"]) == ["101", "102", "101"]
