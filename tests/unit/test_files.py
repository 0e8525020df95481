import zipfile
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from bayesplug.data import workbook as workbooks
from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data

CLEAN = "id,arm,y\n1,A,1.5\n2,B,-0.25\n3,A,1200\n"
EXPECTED = {"id": ["1", "2", "3"], "arm": ["A", "B", "A"], "y": [1.5, -0.25, 1200]}
USES = {"id": "label", "arm": "any", "y": "number"}
LONG = ["3657015667902160896", "3657015667902160897"]
SPELLINGS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Trial 7, final\nExported:,2024-01-31\n\n" + CLEAN,
    "padded title": "Trial 7,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "spaces and case": CLEAN.replace("id,arm,y", " ID , Arm,Y ").replace(",A", ", A "),
    "footnote": CLEAN + "\nSource: the final analysis\n",
    "repeated header": CLEAN.replace("\n3", "\nid,arm,y\n3"),
    "row names": '"","id","arm","y"\n"1",1.0,"A",1.5\n"2",2.0,"B",-0.25\n"3",3.0,"A",1.2e3\n',
}


@pytest.fixture
def read(tmp_path):
    def read(text, uses=USES, saved_as="utf-8", **keys):
        (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
        return load_table(Data(path=str(tmp_path / "t.csv"), **keys)).select(uses).frame

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return workbook


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_everyday_spelling_of_a_csv_reads_as_the_clean_one(read, name):
    assert read(SPELLINGS[name]).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,arm,y\n", "no rows"),
        (CLEAN + "4,B,1,5\n", "row 5 of t.csv has 4 cells"),
        (CLEAN + "4,2\n", "row 5 of t.csv has 2 cells"),
        (CLEAN + '4,"B,1\n5,A,2\n', "row 5 .*quotes"),
        (CLEAN + "Total,,1300\n", "row 5 .*total"),
        (CLEAN + "Mean,,410.4\nN,,3\n", "row 5 .*summary"),
        (CLEAN + "9,Overall (n = 3),400.4\n", "row 5 .*summary"),
        ("id,arm,y,y\n1,A,1,2\n", "more than one column called y"),
        ('id,arm,y\n1,A,"1,234"\n', "Set decimal"),
        ("id;arm;y\n1;A;1.234\n", "Set decimal"),
        ("Title\n\n" + CLEAN + "4,B,\n", "y is missing in row 7 of t.csv"),
    ],
)
def test_a_doubtful_csv_gets_a_message(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_keys_settle_a_doubtful_file(read):
    assert read("id;arm;y\n1;A;1.234\n", decimal=",")["y"].tolist() == [1234]
    assert read("id;arm;y\n1;A;1.234\n", decimal=".")["y"].tolist() == [1.234]
    assert read("a b c\n" + CLEAN.replace(",", " "), separator=" ", header_row=2).to_dict("list") == EXPECTED
    with pytest.raises(DataError, match=r"data\.encoding"):
        read("größe\n1\n", saved_as="cp1252")
    assert read("größe\n1\n", {"größe": "number"}, "cp1252", encoding="cp1252")["größe"].tolist() == [1]


def test_numbers_are_read_to_the_last_bit(read):
    values = [0.1 + 0.2, 1 / 3, 2.0506502395619437e-7, 9007199254740991.0]
    assert read("y\n" + "\n".join(map(repr, values)), {"y": "number"})["y"].tolist() == values


def test_long_ids_beside_a_blank_one_are_two_patients(read, tmp_path):
    assert list(read(f"id,y\n{LONG[0]},1\n,2\n{LONG[1]},3\n", {"id": "label"}, missing="drop")["id"]) == LONG
    frame = pl.DataFrame({"id": [int(LONG[0]), None, int(LONG[1])]})
    frame.write_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet", pd.DataFrame({"id": pd.array(frame["id"].to_list(), "Int64")})):
        assert list(load_table(Data(missing="drop"), source).select({"id": "label"}).frame["id"]) == LONG


def test_long_ids_held_in_full_by_a_workbook_stay_apart(workbook, tmp_path):
    short, path = workbook(data=[["id", "y"], [111, 1], [222, 2]]), tmp_path / "long.xlsx"
    with zipfile.ZipFile(short) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            new.writestr(name, xml.replace(">111<", f">{LONG[0]}<").replace(">222<", f">{LONG[1]}<"))
    assert list(load_table(Data(), path).select({"id": "label"}).frame["id"]) == LONG


def test_a_region_called_na_is_a_level(read):
    assert list(read("region,y\nNA,1\nEU,2\n", {"region": "any"})["region"]) == ["NA", "EU"]


def test_a_bare_na_is_missing_where_r_has_quoted_all_text(read):
    frame = read('"region","y"\n"NA",1\nNA,2\n"EU,NA,",3\n', {"region": "any"}, missing="drop")
    assert list(frame["region"]) == ["NA", "EU,NA,"]


@pytest.mark.parametrize("use", ["number", "any"])
def test_text_among_numbers_is_an_error_that_names_the_value_and_rows(read, use):
    with pytest.raises(DataError, match=r"y has 'NOT EVALUABLE' in row 5 of t\.csv.*recode"):
        read(CLEAN + "4,B,NOT EVALUABLE\n", {"y": use})


def test_columns_may_have_any_name(read):
    names = ["target", "real", "lambda", "größe"]
    frame = read(",".join(names) + "\n1,2,3,4\n", {"all": "number"}, derive={"all": " + ".join(names)})
    assert frame["all"].tolist() == [10]


@pytest.mark.parametrize("version", [5, 8])
def test_zero_in_a_sas_transport_file_is_exactly_zero(tmp_path, version):
    frame = pd.DataFrame({"PARAMCD": ["OS", "OS", "PFS"], "CNSR": [0.0, 1.0, None]})
    pyreadstat.write_xport(frame, str(tmp_path / "adtte.xpt"), file_format_version=version)
    rows = load_table(Data(where='PARAMCD == "OS"'), tmp_path / "adtte.xpt").select({"cnsr": "number"})
    assert rows.frame["cnsr"].tolist() == [0, 1]


def test_an_adam_table_is_the_same_from_every_source(tmp_path):
    columns = {"USUBJID": ["007", "008", "007"], "PARAMCD": ["OS", "OS", "PFS"], "CNSR": [0.0, 2.0, None]}
    frame = pd.DataFrame(columns | {"STARTDT": [date(2024, 2, 1)] * 3, "ADT": [date(2024, 3, 1)] * 3})
    writers = {
        "csv": lambda path: frame.to_csv(path, index=False, na_rep="."),
        "tsv": lambda path: frame.to_csv(path, index=False, sep="\t"),
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "parquet": frame.to_parquet,
        "xpt": lambda path: pyreadstat.write_xport(frame, path),
        "sas7bdat": lambda path: pyreadstat.write_sas7bdat(frame, path),
    }
    for suffix, write in writers.items():
        write(str(tmp_path / f"ad tte.{suffix}"))
    data = Data(where='PARAMCD == "OS"', derive={"days": "adt - startdt"})
    for source in (frame, pl.from_pandas(frame), *tmp_path.iterdir()):
        found = load_table(data, source).select({"usubjid": "label", "cnsr": "number", "days": "number"}).frame
        assert found.to_dict("list") == {"usubjid": ["007", "008"], "cnsr": [0, 2], "days": [29, 29]}, source


def test_a_transport_file_that_is_cut_short_doubled_or_not_utf8_is_not_misread(tmp_path):
    path = tmp_path / "t.xpt"
    pyreadstat.write_xport(pd.DataFrame({"y": [1.5] * 50, "site": "Zurich"}), str(path), file_format_version=5)
    whole, latin = path.read_bytes(), path.read_bytes().replace(b"Zurich", "Zürich".encode("cp1252"))
    for content, message in [(whole[:-300], "cut short"), (whole + whole[240:], "more than one"), (latin, "encoding")]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=message):
            load_table(Data(), path)
    assert set(load_table(Data(encoding="cp1252"), path).select({"site": "any"}).frame["site"]) == {"Zürich"}


def test_an_error_cell_is_kept_by_the_reader_of_older_workbooks(workbook, monkeypatch):
    # Nothing here writes xls or ods, but their reader takes xlsx too.
    monkeypatch.setattr(workbooks, "_openpyxl", workbooks._calamine)
    with pytest.raises(DataError, match="'#DIV/0!' in row 3"):
        load_table(Data(), workbook(a=[["id", "y"], [1, 5], [2, "#DIV/0!"]])).select({"y": "open"})


def test_a_total_on_any_stacked_sheet_is_refused(workbook):
    path = workbook(a=[["id", "y"], [1, 5], ["Total", 5]], b=[["id", "y"], [2, 6], ["Sum", 6]])
    with pytest.raises(DataError, match="row 3 of sheet a"):
        load_table(Data(sheet=["a", "b"], where='id != "Sum"'), path).select({"y": "number"})


def test_the_only_sheet_with_a_table_is_read_below_its_title(workbook):
    rows = [
        ["Trial 7"],
        [],
        [None, "ID", "arm", "y"],
        [None, 1, "A", 1.5],
        [None, 2, "B", "-0.25"],
        [None, 3, "A", 1200],
    ]
    frame = load_table(Data(), workbook(notes=[["Read this first"]], data=rows)).select(USES).frame
    assert (frame.to_dict("list"), list(frame.index)) == (EXPECTED, [4, 5, 6])


def test_sheets_stack_by_column_name_and_rows_keep_their_sheet(workbook):
    path = workbook(a=[["id", "y"], [1, 5]], b=[["Y", "id"], [6, 2]])
    rows = load_table(Data(sheet=["a", "b"]), path).select({"y": "number", "sheet": "any"})
    assert rows.frame.to_dict("list") == {"y": [5, 6], "sheet": ["a", "b"]}
    assert rows.where([False, True]) == "row 2 of sheet b of t.xlsx"
    with pytest.raises(DataError, match=r"data\.sheet: .*several sheets"):
        load_table(Data(), path)


def test_an_error_cell_is_not_an_open_end(workbook):
    with pytest.raises(DataError, match="'#DIV/0!' in row 3"):
        load_table(Data(), workbook(a=[["id", "y"], [1, 5], [2, "#DIV/0!"]])).select({"y": "open"})


def test_text_in_a_workbook_follows_the_decimal_mark_of_its_neighbours(workbook):
    with pytest.raises(DataError, match="Set decimal"):
        load_table(Data(), workbook(a=[["dose", "y"], ["1.500", "0,25"]])).select({"dose": "number"})


def test_a_stray_cell_far_from_the_table_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD20000"] = "y", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="stray cells"):
        load_table(Data(), tmp_path / "t.xlsx")


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".xpt", ".sas7bdat"])
def test_an_absent_or_damaged_file_gets_a_message(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    with pytest.raises(DataError, match=r"data\.path: can't open"):
        load_table(Data(path=str(path)))
    path.write_text(CLEAN)
    with pytest.raises(DataError, match=path.name):
        load_table(Data(path=str(path)))


def test_a_polars_enum_keeps_its_order_but_a_categorical_is_sorted(tmp_path):
    frame = pl.DataFrame({"e": ["b", "a"], "c": ["z", "y"]}, {"e": pl.Enum(["b", "a"]), "c": pl.Categorical})
    frame.write_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        found = load_table(Data(), source).select({"e": "any", "c": "any"}).frame
        assert [list(found[name].cat.categories) for name in "ec"] == [["b", "a"], ["y", "z"]]
