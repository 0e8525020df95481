"""The formulas of an OpenDocument workbook that have no saved result. Calamine returns them as blank cells."""

import zipfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def find_uncalculated_cells(path: Path) -> dict[str, list[tuple[int, int]]]:
    """Return, by sheet of the workbook at `path`, the zero-based row and column of each formula with no result."""
    with zipfile.ZipFile(path) as archive:
        root = ElementTree.fromstring(archive.read("content.xml"))
    cells: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for sheet in root.iter(f"{_TABLE}table"):
        rows = range(0)
        for row in sheet.iter(f"{_TABLE}table-row"):
            rows = range(rows.stop, rows.stop + int(row.get(f"{_TABLE}number-rows-repeated", 1)))
            columns = range(0)
            for cell in row:
                columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                # A result of empty text may have no type, but it has a paragraph.
                if cell.get(f"{_TABLE}formula") and cell.get(_VALUE_TYPE) is None and not len(cell):
                    cells[sheet.get(f"{_TABLE}name", "")].extend(product(rows, columns))
    return cells
