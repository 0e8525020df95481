"""Columns that a model doesn't use, but its estimands depend on. They are kept in `Rows.auxiliary`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from bayesplug.data.column import fold
from bayesplug.data.rows import Rows
from bayesplug.data.table import Table, Use
from bayesplug.errors import DataError
from bayesplug.language.compiler import CONSTANTS
from bayesplug.language.parser import parse_expression
from bayesplug.model.episodes import PATIENT_INDEX, attach_patient_index, read_column
from bayesplug.model.groups import Grouping, groupings_in
from bayesplug.model.uses import Vocabulary, mentions, uses_of
from bayesplug.spec.resolve import Observed, Resolved

MIN_UNITS_PER_LEVEL = 2
"""With fewer patients or observations for each of its values, a column determines every other one by coincidence."""


@dataclass(frozen=True)
class Derivation:
    """An entry of `derive`: its `expression`, and how it uses each of its `inputs`. It is not `repeatable` on the
    prepared table if it, or a later entry, replaces one of those inputs."""

    expression: str
    inputs: Mapping[str, Use]
    repeatable: bool


def parse_derivations(derive: Mapping[str, str], columns: Iterable[str]) -> dict[str, Derivation]:
    """Return the entries of `derive` in order. Names match up to case and spaces, and are spelt as in `columns`."""
    columns = list(columns)
    spellings = {fold(name): name for name in reversed(columns)}

    def respell(name: str) -> str:
        return name if name in columns else spellings.setdefault(fold(name), name)

    targets = [respell(name) for name in derive]
    derivations = {}
    for index, expression in enumerate(derive.values()):
        inputs: dict[str, Use] = {
            respell(name): "label" if use == "label" else "any"
            for name, use in mentions(parse_expression(expression), formula=False)
            if name in columns or name not in CONSTANTS
        }
        derivations[targets[index]] = Derivation(expression, inputs, inputs.keys().isdisjoint(targets[index:]))
    return derivations


def list_inputs(derivations: Mapping[str, Derivation], names: Iterable[str]) -> dict[str, Use]:
    """Return the columns from which `derivations` make those in `names`, directly or through others."""
    found: dict[str, Use] = {}
    pending = set(names)
    for name, derivation in reversed(list(derivations.items())):
        if name in pending:
            pending |= derivation.inputs.keys()
            found = dict(derivation.inputs) | found
    return found


def list_groupings(known: Vocabulary) -> list[Grouping]:
    """Return the groupings of all the lines in `known`."""
    return [grouping for line in known.lines.values() for grouping in groupings_in(line.tree)]


def join_auxiliary(rows: Rows) -> pd.DataFrame:
    """Return the frame of `rows`, with the inputs of its derived columns."""
    return rows.frame.assign(**{name: x.array for name, x in rows.auxiliary.items() if name != PATIENT_INDEX})


def attach_auxiliary_columns(
    resolved: Resolved, known: Vocabulary, tables: Mapping[str, Table], rows: Mapping[str, Rows]
) -> dict[str, Rows]:
    """Return `rows` with the inputs of the derived columns that `known` uses, and with the patients of start-stop
    rows. `tables` has the source of each of the responses of `resolved`, by name."""
    attached = {}
    for observed in resolved.observed:
        table = tables[observed.name]
        selected = rows[observed.name]
        selected = replace(selected, auxiliary=_read_inputs(observed, known, table, selected))
        attached[observed.name] = attach_patient_index(observed, selected, list_groupings(known), table)
    return attached


def _read_inputs(observed: Observed, known: Vocabulary, table: Table, rows: Rows) -> dict[str, pd.Series]:
    entries = [*known.lines.values(), *known.derived.values()]
    used = [name for entry in entries for name, _ in uses_of(entry, known) if name in rows.frame]
    derivations = parse_derivations(observed.data.derive, rows.frame)
    inputs = {}
    for name, use in list_inputs(derivations, used).items():
        if name not in rows.frame and name != observed.response.clock:
            # A column that is no covariate, such as a date, is left out. An estimand that needs it names it.
            with suppress(DataError):
                inputs[name] = read_column(table, name, use, rows)
    return inputs
