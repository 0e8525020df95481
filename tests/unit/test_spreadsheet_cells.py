"""Error values, formulas, durations, escapes and hidden rows, in workbooks and in their exports."""

import zipfile
from datetime import time, timedelta

import openpyxl
import pandas as pd
import pytest

from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data

ERROR_VALUES = [
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#SPILL!",
    "#WERT!",
    "#NV",
    "#¡REF!",
    "Err:502",
    "#####",
]


def write_xlsx(path, rows, replacements=None, edit=None):
    """`replacements` are applied to the XML, to produce what other programs save."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if edit:
        edit(book.active)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            xml = xml.replace("<v></v>", "<v />").replace("<v/>", "<v />")
            for old, new in (replacements or {}).items():
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return path


def write_ods(path, cells):
    rows = "".join(f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>" for cell in cells)
    prefixes = ("office", "table", "text", "calcext")
    namespaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def read_column(source, name, use="number", **keys):
    return load_table(Data(**keys), source).select({name: use}).frame[name].tolist()


@pytest.mark.parametrize("value", ERROR_VALUES)
def test_error_value_is_rejected_only_where_it_is_used(tmp_path, value):
    frame = pd.DataFrame({"k": [1, 2, 3], "arm": ["A", value, "B"], "x": [1.5, value, 2.5]})
    frame["day"] = ["2024-01-01", value, "2024-01-03"]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for source in tmp_path.iterdir():
        for name, use in [("arm", "any"), ("arm", "label"), ("x", "any"), ("x", "open"), ("day", "date")]:
            with pytest.raises(DataError, match=rf"{name} has .* in row 3 .*error value"):
                read_column(source, name, use)
        with pytest.raises(DataError, match=r"arm has .* in row 3 .*error value"):
            read_column(source, "k", where='arm == "A"')
        assert read_column(source, "k") == [1, 2, 3]
        assert read_column(source, "x", "any", where="k != 2") == [1.5, 2.5]
        assert read_column(source, "arm", "any", recode={"arm": {value: None}}, missing="drop") == ["A", "B"]


def test_only_not_available_is_dropped_as_missing():
    values = {"arm": ["A", "#N/A", "B"], "x": [1, "#N/A", 3], "z": ["A", "#REF!", "B"]}
    assert read_column(None, "arm", "any", values=values, missing="drop") == ["A", "B"]
    assert read_column(None, "x", values=values, missing="drop", where="x > 0") == [1, 3]
    assert read_column(None, "z", "any", values=values, missing="drop", where='arm != "A"') == ["B"]
    for name, use in [("z", "any"), ("x", "open")]:
        with pytest.raises(DataError, match="error value"):
            read_column(None, name, use, values=values, missing="drop")


def test_labels_that_start_with_a_hash_are_labels():
    labels = ["#1", "#2", "#A", "#12/3", "#why?"]
    assert read_column(None, "site", "any", values={"site": labels}) == labels


FORMULA_ROWS = [["x", "y"], [1, 5], [2, "=A3-2"], [3, "=A4+2"]]
SAVED_BY_EXCEL = {'fullCalcOnLoad="1"': ""}


@pytest.mark.parametrize(
    "replacements",
    [
        {},
        SAVED_BY_EXCEL,
        {"<v />": "<v>0</v>"},
        {"><f>": ' t="str"><f>', "<v />": ""} | SAVED_BY_EXCEL,
        {"<v />": "<v>7</v>", 'fullCalcOnLoad="1"': 'calcMode="manual" calcCompleted="0"'},
    ],
    ids=["no result", "no result or flag", "placeholder zero", "no result element", "stale result"],
)
def test_uncalculated_formula_is_rejected_only_where_it_is_used(tmp_path, replacements):
    path = write_xlsx(tmp_path / "t.xlsx", FORMULA_ROWS, replacements)
    for use in ("number", "open", "label"):
        with pytest.raises(DataError, match=r"y has .* in rows 3 and 4 .*never calculated"):
            read_column(path, "y", use, missing="drop")
    assert read_column(path, "x") == [1, 2, 3]
    assert read_column(path, "y", where="x < 2") == [5]


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({"<v />": "<v>0</v>"} | SAVED_BY_EXCEL, [5, 0, 0]),
        ({"-2</f><v />": "-2</f><v>0</v>", "<v />": "<v>5</v>"}, [5, 0, 5]),
        ({"><f>": ' t="str"><f>'} | SAVED_BY_EXCEL, [5]),
    ],
    ids=["zeros", "results supplied by a library's caller", "empty text"],
)
def test_calculated_formula_gives_its_result(tmp_path, replacements, expected):
    assert read_column(write_xlsx(tmp_path / "t.xlsx", FORMULA_ROWS, replacements), "y", missing="drop") == expected


@pytest.mark.parametrize("number_format", ["[h]:mm", "[h]:mm:ss", "h:mm", "hh:mm;@", "[mm]:ss"])
def test_duration_cells_are_days(tmp_path, number_format):
    def format_cells(sheet):
        for cell in sheet["A"][1:]:
            cell.number_format = number_format

    path = write_xlsx(tmp_path / "t.xlsx", [["t"], [0], [0.25], [1], [1.5], [70]], edit=format_cells)
    assert read_column(path, "t", "any") == [0, 0.25, 1, 1.5, 70]


def test_time_cell_adds_to_a_date(tmp_path):
    rows = [["day", "clock", "delay"], [pd.Timestamp(2024, 1, 2), time(6), timedelta(hours=36)]]
    derive = {"t": 'day + clock + delay - "2024-01-01"'}
    assert read_column(write_xlsx(tmp_path / "t.xlsx", rows), "t", derive=derive) == [2.75]


@pytest.mark.parametrize("trailing_count", [0, 1])
def test_ods_formula_without_a_result_is_rejected(tmp_path, trailing_count):
    header = 'office:value-type="string"><text:p>t</text:p>'
    calculated = 'table:formula="of:=1+1" office:value-type="float" office:value="2">'
    empty_text = 'table:formula="of:=T(1)"><text:p/>'
    assert read_column(write_ods(tmp_path / "t.ods", [header, calculated, empty_text]), "t") == [2]
    cells = [header, calculated, 'table:formula="of:=1+1">', *[calculated] * trailing_count]
    with pytest.raises(DataError, match=r"row 3 .*formula"):
        read_column(write_ods(tmp_path / "t.ods", cells), "t", "open")


def test_ods_durations_and_error_values(tmp_path):
    header = 'office:value-type="string"><text:p>t</text:p>'
    durations = [f'office:value-type="time" office:time-value="PT{hours}H00M00S">' for hours in ("06", "36")]
    error = 'office:value-type="string" office:string-value="" calcext:value-type="error"><text:p>#DIV/0!</text:p>'
    assert read_column(write_ods(tmp_path / "t.ods", [header, *durations]), "t", "any") == [0.25, 1.5]
    with pytest.raises(DataError, match=r"'#DIV/0!' in row 3 .*error value"):
        read_column(write_ods(tmp_path / "t.ods", [header, durations[0], error]), "t", "label")


def test_escaped_carriage_return_is_white_space(tmp_path):
    rows = [["study_x000D_\narm", "y"], ["A_x000D_", 1], ["A", 2], ["B_x0020_", 3]]
    assert read_column(write_xlsx(tmp_path / "t.xlsx", rows), "study arm", "any") == ["A", "A", "B_x0020_"]


def test_hidden_rows_are_read_and_counted(tmp_path):
    def hide_rows(sheet):
        sheet.row_dimensions[3].hidden = True
        sheet.row_dimensions[4].hidden = True

    path = write_xlsx(tmp_path / "t.xlsx", [["y"], [1], [2], [3]], edit=hide_rows)
    assert read_column(path, "y") == [1, 2, 3]
    assert "Hidden rows are read like any other (2 in" in load_table(Data(), path).remarks[0]
    assert load_table(Data(where="y < 2"), path).remarks == []


def test_every_cell_of_an_uncalculated_array_formula_is_rejected(tmp_path):
    replacements = {"<f>": '<f t="array" ref="B2:B3">', "<v />": "<v>0</v>"}
    path = write_xlsx(tmp_path / "t.xlsx", [["x", "y"], [1, "=A2:A3*2"], [2, 0]], replacements)
    with pytest.raises(DataError, match=r"in row 3 .*never calculated"):
        read_column(path, "y", where="x > 1")
