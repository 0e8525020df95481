"""Reading one sheet of a workbook, or several stacked."""

import re
import warnings
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.data.column import fold
from bayesplug.data.error_cells import UNCALCULATED
from bayesplug.data.grid import RawTable, Worksheet, table_in
from bayesplug.data.ods import find_uncalculated_cells
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError, Key, listing, suggest
from bayesplug.spec.schema import Data

_ODS_DURATION = re.compile(r"-?PT\d+H\d+M[\d.]+S")

type Grid = list[list[Any]]


def read_workbook(path: Path, data: Data, key: Key) -> RawTable:
    """With no sheet named, the only visible one that holds a table is read."""
    sheets = (_openpyxl if path.suffix.lower() in (".xlsx", ".xlsm") else _calamine)(path, data, key)
    chosen = list(sheets)
    if data.sheet is None:
        chosen = [name for name, sheet in sheets.items() if not _is_notes(sheet.grid)] or chosen
        if len(chosen := [name for name in chosen if sheets[name].grid] or chosen[:1]) > 1:
            message = f"{path.name} has several sheets. Set sheet to one, or a list, of: {listing(chosen, 20)}."
            raise DataError(message, (*key, "sheet"))
    tables = {}
    for name in chosen:
        table = table_in(sheets[name].grid, f"sheet {name} of {path.name}", data.header_row)
        tables[name] = replace(table, is_hidden=table.rows.frame.index.isin(sheets[name].hidden_rows))
    return _stacked(tables, path.name) if isinstance(data.sheet, list) else tables[chosen[0]]


def _openpyxl(path: Path, data: Data, key: Key) -> dict[str, Worksheet]:
    from bayesplug.data.xlsx import XlsxWorkbook

    # openpyxl warns of styles and extensions that it would leave out if it saved the workbook.
    with warnings.catch_warnings(action="ignore", category=UserWarning), closing(XlsxWorkbook(path)) as book:
        return {name: book.read_sheet(name) for name in _sheets(data, book.sheet_names, book.visible_sheet_names, key)}


def _calamine(path: Path, data: Data, key: Key) -> dict[str, Worksheet]:
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        # Calamine returns an ods duration of 24 hours or more as ISO 8601 text.
        return pd.Timedelta(cell) if isinstance(cell, str) and _ODS_DURATION.fullmatch(cell) else cell

    sheets = {}
    with CalamineWorkbook.from_path(path) as book:
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        for name in _sheets(data, book.sheet_names, visible, key):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            sheets[name] = Worksheet([list(map(convert_cell, row)) for row in rows])
    if path.suffix.lower() == ".ods":
        for name, cells in find_uncalculated_cells(path).items():
            if name in sheets:
                _mark_uncalculated(sheets[name].grid, cells)
    return sheets


def _mark_uncalculated(grid: Grid, cells: list[tuple[int, int]]) -> None:
    """Calamine leaves out trailing blank rows and columns, so `grid` is extended to cover `cells`."""
    height, width = np.max(cells, axis=0) + 1
    width = max([width, *map(len, grid)])
    grid.extend([] for _ in range(len(grid), height))
    for values in grid:
        values.extend([""] * (width - len(values)))
    for row, column in cells:
        grid[row][column] = UNCALCULATED


def _is_notes(grid: Grid) -> bool:
    return all(sum(cell != "" for cell in row) <= 1 and all(isinstance(cell, str) for cell in row) for row in grid)


def _sheets(data: Data, names: list[str], visible: list[str], key: Key) -> list[str]:
    wanted = None if data.sheet is None else np.atleast_1d(data.sheet).tolist()
    chosen = visible if wanted is None else [_sheet_name(name, names, key) for name in wanted]
    if not chosen or len(set(chosen)) < len(chosen):
        raise DataError("name at least one sheet, and each only once.", (*key, "sheet"))
    return chosen


def _sheet_name(wanted: str, names: list[str], key: Key) -> str:
    alike = [name for name in names if fold(name) == fold(wanted)]
    if wanted not in names and len(alike) != 1:
        raise DataError(f"the workbook has no sheet called {wanted}.{suggest(wanted, names)}", (*key, "sheet"))
    return wanted if wanted in names else alike[0]


def _stacked(tables: dict[str, RawTable], source: str) -> RawTable:
    """Columns are matched by name, and are blank where a sheet lacks them. One called `sheet` is added."""
    sheets = np.repeat(np.array(list(tables), dtype=object), [len(table.rows) for table in tables.values()])
    columns: dict[tuple[str, int], tuple[str, list[Any]]] = {}
    start = 0
    for table in tables.values():
        seen: Counter[str] = Counter()
        for name, cells in table.columns:
            seen[fold(name)] += 1
            _, whole = columns.setdefault((fold(name), seen[fold(name)]), (name, [""] * len(sheets)))
            whole[start : start + len(cells)] = cells
        start += len(table.rows)
    columns.setdefault(("sheet", 1), ("sheet", sheets.tolist()))
    frame = pd.DataFrame(index=np.concatenate([table.rows.frame.index for table in tables.values()]))
    marks = {table.usual_decimal for table in tables.values()}
    usual = marks.pop() if len(marks) == 1 else None
    is_hidden = np.concatenate([table.is_hidden for table in tables.values() if table.is_hidden is not None])
    return RawTable(list(columns.values()), Rows(frame, source, sheets=sheets), usual, is_hidden)
