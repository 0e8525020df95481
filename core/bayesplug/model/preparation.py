"""From a user's spec and table to a Model, by way of the registry model that may adapt to both."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from bayesplug.data.joining import Lookup
from bayesplug.data.table import Table, load_table
from bayesplug.errors import DataError, Key, SpecError, listing, suggest
from bayesplug.language.syntax import names
from bayesplug.model.build import build_from_tables
from bayesplug.model.model import Model
from bayesplug.model.uses import response_entries, response_tree, vocabulary
from bayesplug.registry.descriptors import RegistryModel
from bayesplug.registry.registry import Registry
from bayesplug.spec.resolve import Observed, Resolved, part_key, registry_model, resolve
from bayesplug.spec.schema import Data, FromFit, Part, Spec


def prepare(spec: Spec, source: Any, registry: Registry, lookup: Callable[[FromFit, Key], Lookup]) -> Model:
    """`source`, a path or a frame, replaces the spec's table. For several responses it maps their names to such.
    `lookup` fetches a column from a saved fit."""
    offered = registry_model(spec, registry)
    expected = [name.partition(".")[0] for name in offered.columns if "." in name] if offered else []
    if offered and offered.adapt and spec.responses and not expected:
        raise SpecError(f"{offered.name} has one response. Give its table under `data`.", ("responses",))
    sources = _sources(source, list(dict.fromkeys([*expected, *spec.responses])))
    given = {name: spec.responses.get(name, Part()).data if name else spec.data for name in sources}
    unsound_columns: set[str] = set()

    def load(name: str, data: Data) -> Table:
        key = (*part_key(name), "data")
        lookups = {column: lookup(wanted, (*key, "from_fit", column)) for column, wanted in data.from_fit.items()}
        unsound_columns.update(column for column, found in lookups.items() if found.is_unsound)
        return load_table(data, sources.get(name), key, lookups=lookups)

    present = [
        name for name, data in given.items() if any(x is not None for x in (sources[name], data.path, data.values))
    ]
    seen = {name: load(name, given[name]) for name in present} if offered and offered.adapt else {}
    try:
        resolved = resolve(spec, registry, seen.get("", seen or None))
    except DataError:
        for name, table in seen.items():
            assert offered is not None
            _require(offered, name, table, [column.rpartition(".")[2] for column in offered.columns])
        raise

    def table_of(block: Observed) -> Table:
        if resolved.rows is not None:
            return load_table(Data.model_validate({"values": resolved.rows}))
        if block.name in seen and block.data == given[block.name]:
            return seen[block.name]
        return load(block.name, block.data)

    tables = {block.name: table_of(block) for block in resolved.observed}
    try:
        model = build_from_tables(resolved, tables)
    except (SpecError, DataError):
        # Only now, since the user's own lines and priors may have done away with the need for a column.
        for block in resolved.observed if offered else ():
            assert offered is not None
            _require(offered, block.name, tables[block.name], _names_wanted(resolved, block, tables[block.name]))
        raise
    joined = dict.fromkeys(remark for table in (*seen.values(), *tables.values()) for remark in table.remarks)
    remarks = (*joined, *resolved.remarks, *model.remarks)
    return replace(model, remarks=remarks, unsound_columns=tuple(sorted(unsound_columns)))


def _sources(source: Any, responses: list[str]) -> dict[str, Any]:
    """By response, what replaces its table, or None."""
    if not responses:
        return {"": source}
    if source is not None and not isinstance(source, Mapping):
        raise DataError(
            f"the spec has a table for each of {listing(responses)}. Say which this is: "
            f'data={{"{responses[0]}": ...}} in Python, or --data {responses[0]}=FILE.'
        )
    for name in source or ():
        if name not in responses:
            raise DataError(f"there is a table for {name}, which is not a response.{suggest(str(name), responses)}")
    return dict.fromkeys(responses) | dict(source or {})


def _require(model: RegistryModel, response: str, table: Table, wanted: Collection[str]) -> None:
    for owner, _, name in (column.rpartition(".") for column in model.columns):
        if owner == response and name in wanted and not table.has(name):
            message = f"{model.name} needs a column {name}; map one with data.columns, as in {{{name}: ITS_NAME}}."
            key = (*part_key(response), "data")
            raise DataError(f"{message} The table has {listing(table.names, 12)}.", key) from None


def _names_wanted(resolved: Resolved, block: Observed, table: Table) -> set[str]:
    """Those that the response, the lines and the priors in force use, and that the spec doesn't define."""
    known = vocabulary(resolved, table.names)
    priors = {entry.name: entry for entry in reversed(resolved.priors)}.values()
    trees = [line.tree for line in known.lines.values()]
    trees += [e.tree for e in priors if e.origin != "family" and (e.name in known or known.owner(e.name))]
    wanted = {name for tree in trees for name in names(tree) if name not in known} - {block.response.clock}
    if resolved.parts[block.name][0].response is None:
        parts = [response_tree(text, table.has(text)) for text, _ in response_entries(block).values()]
        wanted |= {name for tree in parts for name in names(tree)}
    return wanted
