"""Tables for spreadsheets, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayesplug.errors import StorageError
from bayesplug.filesystem.permissions import InputFile
from bayesplug.results.destination import OutputKind, Where, replacing
from bayesplug.results.page import printable

_MOST_IN_A_SHEET = 1_048_575
_FORMULA = re.compile(r"(^(?=\s*[-=+@])|[;\t\r\n](?=[-=+@]))")
"""Where a cell may start: a spreadsheet that expects semicolons or tabs cuts at them, and disregards our quotes."""

_STATUS_COLUMNS = {"approximate", "converged", "prior_only"}
_RESULT_COLUMNS = (
    ("mean", "sd", "median", "lower", "upper", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"),
    ("quantity", "mean", "sd", "median", "lower", "upper"),
    ("quantity", "draw", "value"),
    ("expression", "probability", "mcse"),
    ("rope_lower", "rope_upper", "below", "inside", "above", "mcse", "decision"),
    ("name", "prior", "likelihood", "diagnosis"),
    ("elpd", "p", "mcse", "reliable"),
    ("elpd", "se", "difference", "se_difference", "failed"),
)
"""A CSV file has no metadata, so an export is recognised by its header. It has all the columns of one of these entries,
and ends with that entry's last column and any `_STATUS_COLUMNS`."""


def _is_exported_table(path: Path) -> bool:
    header = [name for name in _read_header(path) if name not in _STATUS_COLUMNS]
    return any(set(columns) <= set(header) and header[-1] == columns[-1] for columns in _RESULT_COLUMNS)


def _read_header(path: Path) -> list[object]:
    """Return the first row of a CSV file or of a workbook's only sheet. Any other file has an empty header."""
    try:
        if path.suffix.lower() != ".xlsx":
            with path.open(encoding="utf-8", newline="") as file:
                return list(next(csv.reader(file)))
        sheets = pd.read_excel(path, sheet_name=None, nrows=0, engine="openpyxl")
    except Exception:  # Each parser has classes of its own for a file of another format.
        return []
    return list(next(iter(sheets.values())).columns) if len(sheets) == 1 else []


EXPORTED_TABLE = OutputKind("a table that bayesplug exported", _is_exported_table)


def format_of(path: Where) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".xlsx"):
        raise StorageError(f"can't tell what to write to {path}. End its name in .csv or .xlsx.")
    return suffix


def export(table: pd.DataFrame, path: Where, input_files: Sequence[InputFile] = ()) -> None:
    """Write the columns of `table`, which was computed from `input_files`, to `path` as .csv or .xlsx."""
    suffix = format_of(path)
    if suffix == ".xlsx" and len(table) > _MOST_IN_A_SHEET:
        raise StorageError(f"a sheet can't hold {len(table):,} rows. Write a .csv file, or ask for fewer draws.")
    content = _csv(table) if suffix == ".csv" else _workbook(table)
    with replacing(path, EXPORTED_TABLE, input_files) as file:
        file.write(content)


def _csv(table: pd.DataFrame) -> bytes:
    def guarded(cell: object) -> object:
        # CSV has no types, and a leading apostrophe is what stops a spreadsheet from running a cell as a formula.
        return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell

    return table.map(guarded).rename(columns=guarded).to_csv(index=False).encode()


def _workbook(table: pd.DataFrame) -> bytes:
    def legal(cell: object) -> object:
        return re.sub("[\ufffe\uffff]", "\ufffd", printable(cell)) if isinstance(cell, str) else cell

    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        table.map(legal).rename(columns=legal).to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"
    return content.getvalue()
