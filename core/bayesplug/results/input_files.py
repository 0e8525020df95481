"""The files that a model's rows came from. No output may replace them, or be more readable than they are."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesplug.filesystem.permissions import InputFile
from bayesplug.spec.source import get_spec_path

if TYPE_CHECKING:
    from bayesplug.data.rows import Rows
    from bayesplug.model.model import Model
    from bayesplug.results.fit import Fit


def attach_input_files(model: Model, data: Any) -> Model:
    """Return `model` with `input_files` set on the rows of every response.

    `data` is what replaced the spec's tables: None, a path or a frame, or a mapping of those by response. Responses
    share columns, so each gets the files of all. A spec file counts if it has inline values or
    options in place of a table.
    """
    replacements = data if isinstance(data, Mapping) else {"": data}
    paths: list[Any] = []
    for observed in model.resolved.observed:
        table = replacements.get(observed.name)
        if table is None:
            table = observed.data.path or get_spec_path(model.resolved.spec)
        paths.append(table)
        paths.extend(join.path for join in observed.data.from_fit.values())
    input_files = tuple(dict.fromkeys(InputFile.from_path(p) for p in paths if isinstance(p, str | os.PathLike)))
    blocks = tuple(replace(block, rows=replace(block.rows, input_files=input_files)) for block in model.blocks)
    return replace(model, blocks=blocks)


def collect_input_files(tables: Iterable[Rows]) -> tuple[InputFile, ...]:
    """Return the distinct input files of `tables`."""
    return tuple(dict.fromkeys(input_file for rows in tables for input_file in rows.input_files))


def collect_fit_inputs(*fits: Fit) -> tuple[InputFile, ...]:
    """Return the distinct input files of `fits`, with the files that they were loaded from."""
    return collect_input_files(rows for fit in fits for rows in fit.tables.values())


def collect_model_inputs(model: Model) -> tuple[InputFile, ...]:
    """Return the distinct input files of `model`."""
    return collect_input_files(block.rows for block in model.blocks)
