"""One reader for each kind of source. None of them decides what a cell means."""

import codecs
import csv
import io
import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesplug.data.grid import SAMPLE, RawTable, check_bytes, table_in
from bayesplug.data.rows import Rows
from bayesplug.errors import BayesplugError, DataError, Key, listing
from bayesplug.spec.schema import Data

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}


def read_source(data: Data, source: Any, key: Key) -> RawTable:
    """`source` is a frame or a path, and stands in for the spec's own table unless it is None."""
    if source is None:
        if data.path is not None and data.values is not None:
            raise DataError("give either path or values, not both.", key)
        if data.values is not None:
            return _inline(data.values, key)
        if data.path is None:
            raise DataError("there is no table. Give its path, or its values inline, or pass a data frame.", key)
    elif not isinstance(source, str | os.PathLike):
        return _frame(source, "the data frame")
    path = Path(os.path.expanduser(source if source is not None else str(data.path)))
    blame = (*key, "path") if source is None else key
    try:
        with path.open("rb"):
            if path.is_char_device():
                raise DataError(f"{path} is a device. Name a file.")
            return _file(path, data, key)
    except BayesplugError as error:
        error.key = error.key or blame
        raise
    except OSError as error:
        raise DataError(f"can't open {path}: {error.strerror or error}. Check the path and the file.", blame) from None
    except UnicodeError as error:
        message = f"{path.name} can't be read as {data.encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or set"
        raise DataError(f"{message} encoding, such as cp1252 or utf-16.", (*key, "encoding")) from None
    except MemoryError:
        raise DataError(f"{path.name} is too large for the memory that is free.", blame) from None
    except Exception as error:  # Each library has classes of its own for a damaged file.
        message = f"can't read {path.name}: {str(error).rstrip('.')}. Check that it is whole, and is a {path.suffix}"
        raise DataError(f"{message} file.", blame) from error


def _file(path: Path, data: Data, key: Key) -> RawTable:
    suffix = path.suffix.lower()
    try:
        codecs.lookup(data.encoding or "utf-8")
    except LookupError:
        message = f"there is no encoding called {data.encoding}. Use a name such as utf-8, latin1 or cp1252."
        raise DataError(message, (*key, "encoding")) from None
    if suffix in _WORKBOOKS:
        from bayesplug.data.workbook import read_workbook

        return read_workbook(path, data, key)
    if suffix in (".parquet", ".pq"):
        import pyarrow.parquet

        return _frame(pyarrow.parquet.read_table(path), path.name)
    if suffix in (".xpt", ".sas7bdat"):
        from bayesplug.data.sas import read_sas

        return _frame(read_sas(path, data.encoding), path.name)
    return _delimited(path, data, key)


def _inline(values: dict[str, list[Any]], key: Key) -> RawTable:
    lengths = {name: len(cells) for name, cells in values.items()}
    if len(set(lengths.values())) > 1:
        found = listing(f"{name} has {length}" for name, length in lengths.items())
        raise DataError(f"every column needs the same number of values, but {found}.", (*key, "values"))
    numbers = pd.RangeIndex(1, max(lengths.values(), default=0) + 1)
    return RawTable(list(values.items()), Rows(pd.DataFrame(index=numbers), "the inline values"))


def _frame(frame: Any, source: str) -> RawTable:
    if not isinstance(frame, pd.DataFrame):
        import pyarrow

        if not hasattr(frame, "__arrow_c_stream__") or not hasattr(frame, "columns"):
            raise DataError(f"data must be a path, or a pandas or Polars DataFrame, not a {type(frame).__name__}.")
        try:
            table = frame.to_arrow() if hasattr(frame, "to_arrow") else pyarrow.table(frame)
            # By default, whole numbers with a gap would pass through floats.
            frame = table.to_pandas(integer_object_nulls=True)
        except pyarrow.ArrowException as error:
            raise DataError(f"can't read {source}: {error}. Leave out or convert the column of that type.") from None
        for field in table.schema:
            # Unlike an Enum, a Polars Categorical has no order but that in which its values happened to be seen.
            if any(name.startswith(b"_PL_CATEGORICAL") for name in field.metadata or ()):
                frame[field.name] = frame[field.name].astype("str")
    columns: list[tuple[str, Any]] = [(" ".join(str(name).split()), cells) for name, cells in frame.items()]
    for name in frame.index.names:
        if name is not None and name not in frame.columns:
            columns.append((str(name), frame.index.get_level_values(name).to_series()))
    return RawTable(columns, Rows(pd.DataFrame(index=pd.RangeIndex(1, len(frame) + 1)), source))


def _delimited(path: Path, data: Data, key: Key) -> RawTable:
    check_bytes(path.name, path.stat().st_size)
    text = path.read_bytes().decode(data.encoding or "utf-8").removeprefix("\ufeff")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = f"line {line} of {path.name} holds a zero byte. Remove it, or set encoding, such as utf-16-le."
        raise DataError(message, (*key, "encoding"))
    separator = data.separator or _separator(text)
    grid: list[list[str]] = []
    try:
        grid.extend(_records(_without_r_gaps(text, separator), separator, strict=True))
    except csv.Error as error:
        message = f"row {len(grid) + 1} of {path.name} can't be read: {error}. Check that its quotes are in pairs."
        raise DataError(message) from None
    return table_in(grid, path.name, data.header_row, separator)


def _without_r_gaps(text: str, separator: str) -> str:
    """R's write.csv quotes all text, so that in its files a bare NA is a missing value and "NA" is a label."""
    if not text.startswith('"') or '"' not in text.partition("\n")[2]:
        return text
    edge = f"[^{re.escape(separator)}\r\n]"
    gap = f"NA(?<!{edge}NA)(?!{edge})"
    return re.sub(f'("[^"]*")|{gap}', r"\1", text) if re.search(gap, text) else text


def _records(text: str, separator: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str) -> str:
    """The one that cuts most rows into the same number of cells. Text with none is a single column."""
    scores = {}
    for separator in "\t;|,":
        rows = [row for row in islice(_records(text[:100_000], separator), SAMPLE) if row]
        if widths := Counter(len(row) for row in rows if len(row) > 1).most_common(1):
            width, count = widths[0]
            first = next(row for row in rows if len(row) == width)
            if count * 3 > len(rows) and any(character.isalpha() for character in "".join(first)):
                scores[separator] = count
    # In a tie the comma loses, as it is the one that also turns up inside names and numbers.
    return max(scores, key=scores.__getitem__, default="\t" if "\t" in text[:1000] else ";")
