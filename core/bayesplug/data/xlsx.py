"""The cells of an xlsx or xlsm workbook.

Calamine is faster than openpyxl, but it rounds long ids, and ends the process if a stray cell lies far from the table.
openpyxl's public streaming interface returns either formulas or their results, and no row attributes, so its parser
is used directly.
"""

import re
import zipfile
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, STRIP_RE, is_datetime
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.xml.functions import fromstring

from bayesplug.data.error_cells import UNCALCULATED
from bayesplug.data.grid import Worksheet, check_bytes
from bayesplug.errors import DataError

MAX_CELLS = 50_000_000
"""From A1 to a sheet's furthest value, empty cells included."""

_MAX_DURATION = timedelta(days=3_650)
"""A cell that is formatted as h:mm and holds more than this is a date and time, of which only the time is shown."""

_ESCAPED_CHARACTER = re.compile(r"_x00(?:[01][0-9A-F]|5F)_", re.IGNORECASE)
"""Control characters and the underscore. openpyxl has already unescaped the underscore in shared strings, so any
other sequence, such as _x0020_, may be the user's own text."""

_TRUE = ("1", "true")
_FALSE = ("0", "false")


class _CellParser(WorkSheetParser):
    """Returns saved results, and records in `formula_rows` the rows of each column that hold a formula.

    An array formula is stored in the first cell of its range alone. `array_ranges` has those ranges, such as B2:B9.
    """

    def __init__(self, source: Any, shared_strings: list[str], workbook: Any) -> None:
        super().__init__(
            source, shared_strings, True, workbook.epoch, workbook._date_formats, workbook._timedelta_formats
        )
        self.formula_rows: dict[int, list[int]] = defaultdict(list)
        self.array_ranges: list[str] = []
        self._time_styles = {style for style in self.date_formats if _is_time_style(workbook, style)}

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        value = cell["value"]
        if isinstance(value, str) and "_x" in value:
            cell["value"] = _ESCAPED_CHARACTER.sub(lambda match: unescape(match[0]), value)
        elif isinstance(value, datetime) and cell["style_id"] in self._time_styles:
            # openpyxl returns 30 hours in the format h:mm as a time on 1 January 1900.
            duration = timedelta(days=to_excel(value, self.epoch))
            cell["value"] = duration if duration < _MAX_DURATION else value
        formula = element.find(FORMULA_TAG)
        if formula is not None:
            self.formula_rows[cell["column"]].append(cell["row"])
            if formula.get("t") == "array":
                self.array_ranges.append(formula.get("ref"))
            is_empty_text = element.get("t") == "str" and element.find(VALUE_TAG) is not None
            if value is None and not is_empty_text:
                cell["value"] = UNCALCULATED
        return cell


def _is_time_style(workbook: Any, style: int) -> bool:
    index = workbook._cell_styles[style].numFmtId
    if index < BUILTIN_FORMATS_MAX_SIZE:
        return is_datetime(BUILTIN_FORMATS[index]) == "time"
    return is_datetime(STRIP_RE.sub("", workbook._number_formats[index - BUILTIN_FORMATS_MAX_SIZE]).lower()) == "time"


class XlsxWorkbook:
    """The open workbook at `path`. Call `close` when its sheets have been read."""

    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            check_bytes(f"{path.name}, unpacked,", sum(entry.file_size for entry in archive.infolist()))
        self._file_name = path.name
        self._reader = ExcelReader(path, read_only=True, data_only=True, keep_links=False)
        self._reader.read()
        self._book = self._reader.wb
        self.sheet_names: list[str] = self._book.sheetnames
        self.visible_sheet_names = [sheet.title for sheet in self._book.worksheets if sheet.sheet_state == "visible"]
        # openpyxl reports fullCalcOnLoad as true where the attribute is absent, so the element is read directly.
        root = fromstring(self._reader.archive.read(self._reader.parser.workbook_part_name))
        calculation = root.find("{*}calcPr")
        self._calculation = {} if calculation is None else dict(calculation.attrib)

    def close(self) -> None:
        self._book.close()

    def read_sheet(self, name: str) -> Worksheet:
        """Return the cells of the sheet `name`. A formula without a valid result is UNCALCULATED."""
        rows: dict[int, dict[int, Any]] = defaultdict(dict)
        with self._book[name]._get_source() as source:
            parser = _CellParser(source, self._reader.shared_strings, self._book)
            for _, cells in parser.parse():
                for cell in cells:
                    if cell["value"] is not None:
                        rows[cell["row"]][cell["column"]] = cell["value"]
        for array_range in parser.array_ranges:
            first_column, first_row, last_column, last_row = range_boundaries(array_range)
            for row in filter(rows.__contains__, range(first_row, last_row + 1)):
                for column in filter(rows[row].__contains__, range(first_column, last_column + 1)):
                    parser.formula_rows[column].append(row)
        for column, formula_rows in parser.formula_rows.items():
            if self._are_placeholders([rows.get(row, {}).get(column) for row in formula_rows]):
                for row in formula_rows:
                    rows[row][column] = UNCALCULATED
        height = max(rows, default=0)
        width = max(map(max, rows.values()), default=0)
        if height * width > MAX_CELLS:
            raise DataError(
                f"sheet {name} of {self._file_name} spans {height:,} rows and {width:,} columns, and the limit is "
                f"{MAX_CELLS:,} cells. Delete any stray cells beyond the table."
            )
        grid = [[rows[row].get(column, "") for column in range(1, width + 1)] for row in range(1, height + 1)]
        hidden_rows = [int(row) for row, keys in parser.row_dimensions.items() if keys.get("hidden") in _TRUE]
        return Worksheet(grid, hidden_rows)

    def _are_placeholders(self, results: list[Any]) -> bool:
        """Whether the saved `results` of one column's formulas were not calculated.

        A library that can't calculate saves 0 for each formula and sets fullCalcOnLoad. Its caller may supply the
        results, some of which may be 0, so the column is judged as a whole. Excel clears calcCompleted when it saves
        results that are out of date.
        """
        if self._calculation.get("calcCompleted") in _FALSE:
            return True
        zeros = (None, 0, "0", UNCALCULATED, timedelta(0), datetime.min.time())
        return self._calculation.get("fullCalcOnLoad") in _TRUE and all(result in zeros for result in results)
