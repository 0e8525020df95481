"""Finding the table in a grid of cells: its header, and the rows below it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.data.column import as_text
from bayesplug.data.notation import evident_marks
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError

MAX_BYTES = 500_000_000
"""Of a text file, or of a workbook once it is unpacked. In memory their cells take about ten times as much."""

SAMPLE = 200
"""How many rows are looked at to find the header and the separator."""


@dataclass(frozen=True)
class Worksheet:
    """`grid` has a list of cells for each row from the first. `hidden_rows` are row numbers, from 1."""

    grid: list[list[Any]]
    hidden_rows: Sequence[int] = ()


@dataclass(frozen=True)
class RawTable:
    """Cells as they were read. Names may repeat. `rows` has no columns: it says where each row came from."""

    columns: list[tuple[str, pd.Series | Sequence[Any]]]
    rows: Rows
    usual_decimal: str | None = "."
    """The decimal mark that the table as a whole suggests, if it is not in doubt."""
    is_hidden: np.ndarray | None = None
    """For each row, whether its workbook hides it."""


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        message = f"{source} holds {size:,} bytes, and the limit is {MAX_BYTES:,}."
        raise DataError(f"{message} Keep only the rows and columns that are needed, or save it as Parquet.")


def table_in(grid: list[list[Any]], source: str, header_row: int | None, separator: str = "") -> RawTable:
    """Skip titles, empty rows, footnotes and repeats of the header. `separator` is given for a text file."""
    filled = [i for i, row in enumerate(grid) if _has_content(row)]
    if not filled:
        raise DataError(f"{source} is empty.")
    top = filled[_header([grid[i] for i in filled[:SAMPLE]])] if header_row is None else header_row - 1
    if top not in filled:
        raise DataError(f"row {top + 1} of {source} is empty. Set header_row to the row that has the column names.")
    header = grid[top]
    names = [" ".join(as_text(cell).split()) for cell in header]
    width = max(i for i, name in enumerate(names) if name) + 1
    body = [i for i in filled if i > top and grid[i] != header]
    del body[_end_of_table(grid, body, width) :]
    if separator:
        _check_lengths(grid, body, width, len(header), source)
    cells = [grid[i] for i in body]
    return RawTable(
        [(name, list(map(itemgetter(j), cells))) for j, name in enumerate(names) if name],
        Rows(pd.DataFrame(index=pd.Index(body, dtype=int) + 1), source),
        _usual_decimal(cells, separator if width > 1 else ""),
    )


def _has_content(row: Sequence[Any]) -> bool:
    for cell in row:  # noqa: SIM110 (a generator for every row costs more than reading the file)
        if not isinstance(cell, str) or cell.strip():
            return True
    return False


def _texts(row: Sequence[Any]) -> list[str]:
    return [text for cell in row if (text := as_text(cell).strip())]


def _header(rows: list[list[Any]]) -> int:
    """The first row that spans most of the table, unless a fuller row of words follows. A wrong choice can't
    pass unseen, since the spec's columns are then not found."""
    texts = [_texts(row) for row in rows]
    wordy = [not any(re.fullmatch(r"[-+]?[\d.,/: -]+", text) for text in row) for row in texts]
    typical = sorted(map(len, texts))[len(texts) * 3 // 4]
    wide = [i for i, row in enumerate(texts) if len(row) * 2 > typical and not row[0].startswith("# ")]
    top = wide[0] if wide else 0
    if len(texts[top]) < typical:
        fuller = next((i for i in wide if len(texts[i]) >= typical), top)
        if wordy[fuller] and not all(wordy[top:]):
            return fuller
    return top


def _end_of_table(grid: list[list[Any]], body: list[int], width: int) -> int:
    """Footnotes are lone sentences in the first column, below an empty row that follows the table."""
    start = len(body)
    while width > 1 and start > 1 and not _has_content((row := grid[body[start - 1]])[1:]) and " " in str(row[0]):
        start -= 1
    return next((i for i in range(start, len(body)) if body[i] > body[i - 1] + 1), len(body))


def _check_lengths(grid: list[list[Any]], body: list[int], width: int, full: int, source: str) -> None:
    for i in body:
        if len(row := grid[i]) < width or (len(row) > full and _has_content(row[full:])):
            raise DataError(
                f"row {i + 1} of {source} has {len(row)} cells, but the header has {full}: {row!r:.80}. Put quotes "
                "round a cell that holds the separator, and give every row all of its cells. If the table was "
                "misjudged, set separator or header_row."
            )


def _usual_decimal(cells: list[list[Any]], separator: str) -> str | None:
    sample = [cell.strip() for row in cells[:1000] for cell in row if isinstance(cell, str)]
    marks = evident_marks(pd.Series([cell for cell in sample if "," in cell or "." in cell], dtype="str"))
    if separator == "," and "." in marks:
        return "."
    return marks[0] if len(marks) == 1 else None if marks or separator == ";" else "."
