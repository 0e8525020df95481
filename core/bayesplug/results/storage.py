"""The saved fit: one netCDF-4 file. docs/saved-format.md specifies it.

Reading needs no model, plugin or backend, so that a file opens whole whatever becomes of them.
"""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesplug.data.rows import Rows
from bayesplug.errors import StorageError
from bayesplug.filesystem.permissions import InputFile
from bayesplug.results.arrays import Arrays
from bayesplug.results.codec import decode, encode
from bayesplug.results.destination import OutputKind, Where, replacing
from bayesplug.results.input_files import collect_input_files
from bayesplug.results.migration import FORMAT, migrate_contents
from bayesplug.results.record import Record

_ROWS = "rows_used"
_READ_ERRORS = (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError, OverflowError)


def _is_saved_fit(path: Path) -> bool:
    import h5py

    with path.open("rb") as stream:
        try:
            with h5py.File(stream, "r") as file:
                return "bayesplug_format" in file.attrs
        except _READ_ERRORS:
            return False


SAVED_FIT = OutputKind("a readable saved fit", _is_saved_fit)


def attributes(record: Record) -> dict[str, Any]:
    """What someone who opens the draws with ArviZ alone should see."""
    verdict = " ".join(["NOT CONVERGED.", *record.problems]) if record.problems else "Converged."
    return {
        "inference_library": record.backend,
        "bayesplug_version": record.versions["bayesplug"],
        "verdict": "APPROXIMATE." if record.method == "approximate" else verdict,
    }


def write(
    path: Where, record: Record, groups: Mapping[str, Arrays], tables: Mapping[str, Rows], kind: OutputKind = SAVED_FIT
) -> Path:
    """Save a fit's `record`, `groups` and `tables` at `path`. A file that is there already must be of `kind`."""
    import h5netcdf

    groups = {**groups, _ROWS: _as_arrays(tables)}
    contents = {
        "record": record.as_dict(),
        "tables": {name: _layout(rows) for name, rows in tables.items()},
        "groups": {name: _index(group) for name, group in groups.items()},
    }
    text = json.dumps(encode(contents), allow_nan=False)
    with replacing(path, kind, collect_input_files(tables.values())) as target, h5netcdf.File(target, "w") as file:
        ours = {"bayesplug_format": FORMAT, "bayesplug": text, "bayesplug_crc32": zlib.crc32(text.encode())}
        file.attrs.update(attributes(record) | ours)
        for name, group in groups.items():
            _write_group(file.create_group(name), group, attributes(record))
    return Path(path)


def read(path: Where) -> tuple[Record, dict[str, Arrays], dict[str, Rows]]:
    import h5py

    location = os.path.expanduser(path)
    try:
        stream = open(location, "rb")  # noqa: SIM115
    except OSError as error:
        raise StorageError(f"can't open {path}: {error.strerror}. Check its path.") from None
    try:
        # Given a path, HDF5 would lock the file, or reject it if ArviZ has it open with another `locking` flag.
        with stream, h5py.File(stream, "r") as file:
            contents = _contents(file.attrs, path)
            groups = {name: _read_group(file[name], index) for name, index in contents["groups"].items()}
        columns = groups.pop(_ROWS).values
        fit_file = InputFile.from_path(location, is_loaded_fit=True)
        tables = {name: _as_rows(name, layout, columns, fit_file) for name, layout in contents["tables"].items()}
        return Record.from_dict(contents["record"]), groups, tables
    except _READ_ERRORS as error:
        raise StorageError(
            f"{path} is damaged, or is not a saved fit ({error}). Restore it from a copy, or fit again."
        ) from None


def _contents(attrs: Mapping[str, Any], path: Where) -> dict[str, Any]:
    if "bayesplug_format" not in attrs:
        raise StorageError(f"{path} was not saved by bayesplug. If it holds draws, open it with ArviZ.")
    if (number := np.asarray(attrs["bayesplug_format"]).item()) > FORMAT:
        raise StorageError(
            f"{path} has format {number}, and this release reads formats up to {FORMAT}. Upgrade bayesplug to open it."
        )
    text = np.asarray(attrs["bayesplug"]).item()
    if zlib.crc32(text.encode()) != attrs["bayesplug_crc32"]:
        raise ValueError("its record has changed")
    return migrate_contents(decode(json.loads(text)), number)


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)


def _index(group: Arrays) -> dict[str, Any]:
    variables = {
        name: {
            "stored": stored,
            "dimensions": list(group.dimensions[name]),
            "type": group.values[name].dtype.name,
            "crc32": _checksum(group.values[name]),
        }
        for name, stored in group.stored_names().items()
    }
    return {"variables": variables, "labels": group.labels}


def _write_group(node: Any, group: Arrays, attrs: Mapping[str, Any]) -> None:
    import h5py

    node.attrs.update(attrs)
    coordinates = group.coordinates()
    node.dimensions = {name: len(labels) for name, labels in coordinates.items()}
    for name, labels in coordinates.items():
        if labels.dtype.kind == "U":
            labels = np.array([label.replace("\0", "%00") for label in labels.tolist()], h5py.string_dtype())
        node.create_variable(name, (name,), labels.dtype, data=labels)
    for name, (dimensions, values) in group.variables().items():
        if values.dtype == bool:
            # netCDF has no such type, and this is how xarray marks one.
            node.create_variable(name, dimensions, data=values.astype(np.int8)).attrs["dtype"] = "bool"
        else:
            node.create_variable(name, dimensions, data=values)


def _read_group(node: Any, index: Mapping[str, Any]) -> Arrays:
    values = {}
    for name, entry in index["variables"].items():
        values[name] = node[entry["stored"]][...].astype(entry["type"], copy=False)
        if _checksum(values[name]) != entry["crc32"]:
            raise ValueError(f"the values of {name} have changed")
    return Arrays(values, {name: entry["dimensions"] for name, entry in index["variables"].items()}, index["labels"])


def _layout(rows: Rows) -> dict[str, Any]:
    return {
        "source": rows.source,
        "input_paths": [str(input_file.path) for input_file in rows.input_files if not input_file.is_loaded_fit],
        "dropped": dict(rows.dropped),
        "numbers": rows.frame.index.tolist(),
        "sheets": None if rows.sheets is None else rows.sheets.tolist(),
        "columns": {name: _describe_type(column) for name, column in rows.frame.items()},
        "auxiliary": {name: _describe_type(column) for name, column in rows.auxiliary.items()},
    }


def _describe_type(column: pd.Series) -> list[str] | str:
    """Return the levels of a categorical `column`, or the dtype of any other."""
    return column.cat.categories.tolist() if column.dtype == "category" else str(column.dtype)


def _qualified(response: str, name: str) -> str:
    return f"{response}.{name}" if response else name


def _as_arrays(tables: Mapping[str, Rows]) -> Arrays:
    values, dimensions, labels = {}, {}, {}
    for response, rows in tables.items():
        labels[dimension := _qualified(response, "row")] = range(len(rows))
        for name, column in [*rows.frame.items(), *rows.auxiliary.items()]:
            array = (column.cat.codes if column.dtype == "category" else column).to_numpy()
            values[_qualified(response, str(name))] = array.view(np.int64) if array.dtype.kind == "M" else array
            dimensions[_qualified(response, str(name))] = (dimension,)
    return Arrays(values, dimensions, {name: list(positions) for name, positions in labels.items()})


def _as_rows(response: str, layout: Mapping[str, Any], values: Mapping[str, np.ndarray], fit_file: InputFile) -> Rows:
    columns = {
        name: pd.Categorical.from_codes(values[_qualified(response, name)], kind)
        if isinstance(kind, list)
        else values[_qualified(response, name)].view(kind)
        for name, kind in (layout["columns"] | layout.get("auxiliary", {})).items()
    }
    sheets = None if layout["sheets"] is None else np.array(layout["sheets"], object)
    input_files = (fit_file, *map(InputFile.from_path, layout["input_paths"]))
    frame = pd.DataFrame(columns, layout["numbers"])
    auxiliary = {name: frame.pop(name) for name in layout.get("auxiliary", {})}
    return Rows(frame, layout["source"], layout["dropped"], sheets, auxiliary, input_files)
