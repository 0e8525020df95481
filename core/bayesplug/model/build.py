"""Building a Model from a resolved spec and its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from bayesplug.data.rows import Rows
from bayesplug.data.table import Table
from bayesplug.errors import DataError, SpecError, at_key
from bayesplug.graph.node import Node
from bayesplug.graph.workspace import Workspace
from bayesplug.language.compiler import CONSTANTS
from bayesplug.language.syntax import spelling
from bayesplug.model.auxiliary import attach_auxiliary_columns
from bayesplug.model.censoring import check_censoring_direction
from bayesplug.model.clock import check_clock, refuse_frozen_times
from bayesplug.model.coherence import check_family
from bayesplug.model.cuts import remarks_on_cuts, with_cuts
from bayesplug.model.derived import DerivedScope
from bayesplug.model.groups import Grouping
from bayesplug.model.hazard import likelihood_of
from bayesplug.model.matching import match, united
from bayesplug.model.model import Factor, Model, Outcome, Quantity
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.parameters import Parameters
from bayesplug.model.response_summaries import summarise_response
from bayesplug.model.scope import Scope, Structure
from bayesplug.model.selection import add_selection
from bayesplug.model.sharing import list_groupings, share_out
from bayesplug.model.sheet import Sheet, TableSpace
from bayesplug.model.statements import check_groupings, check_statements
from bayesplug.model.uses import Vocabulary, columns_in_use, vocabulary
from bayesplug.spec.resolve import Observed, Resolved


def build_from_tables(resolved: Resolved, tables: Mapping[str, Table]) -> Model:
    """`tables` has one for each response, by name."""
    known = vocabulary(resolved, [name for table in tables.values() for name in table.names])
    check_groupings(known)
    for block in resolved.observed:
        check_clock(block, known, tables[block.name])
    if "" in tables:
        rows = tables[""].select(columns_in_use(resolved, known, resolved.observed[0], tables[""]))
        model = _build(resolved, known, attach_auxiliary_columns(resolved, known, tables, {"": rows}), {})
    else:
        model = _build_matched(resolved, known, tables)
    check_statements(model)
    for built in model.blocks:
        check_censoring_direction(built)
    return model


def _build_matched(resolved: Resolved, known: Vocabulary, tables: Mapping[str, Table]) -> Model:
    shares = share_out(resolved, known, tables)
    joined = match(resolved, shares, {name: tables[name].select(share.uses) for name, share in shares.items()})
    learned = {name: {"lines": shares[name].lines, "borrowed": joined.borrowed[name]} for name in shares}
    model = _build(resolved, known, attach_auxiliary_columns(resolved, known, tables, joined.rows), {"tables": learned})
    return replace(model, remarks=(*joined.remarks, *model.remarks))


def build(resolved: Resolved, rows: Mapping[str, Rows], learned: dict[str, Any] | None = None) -> Model:
    """From rows that have been selected already, such as those of a saved fit."""
    return _build(resolved, vocabulary(resolved, []), rows, learned or {})


def make_sheets(
    space: Workspace, structure: Structure, rows: Mapping[str, Rows], title: str = "all"
) -> dict[str, Sheet]:
    """A sheet for each of these responses. A grouping has the members of all their tables."""
    resolved, known, sheets = structure.resolved, structure.known, dict[str, Sheet]()
    wanted: dict[Grouping, list[Sheet]] = {}
    for block in (block for block in resolved.observed if block.name in rows):
        level = f"{title} {block.prefix}rows"
        own = TableSpace(space, level) if block.name else space
        sheets[block.name] = sheet = Sheet(own, level, rows[block.name], resolved.clocks_of(block))
        for name in structure.learned["tables"][block.name]["lines"] if block.name else known.lines:
            with at_key(*known.lines[name].key):
                for grouping in list_groupings(known.lines[name], known):
                    sheet.require([*grouping.columns, *filter(None, [grouping.by])], known.columns)
                    wanted.setdefault(Grouping(grouping.columns), []).append(sheet)
    peers = list(sheets.values())
    for sheet in peers:
        sheet.peers, sheet.shelf = peers, peers[0].shelf
    for grouping, users in wanted.items():
        users = list(dict.fromkeys(users))
        labels = united([list(sheet.group_labels(grouping.columns).categories) for sheet in users])
        for sheet in users:
            sheet.add_group(grouping.name, grouping.columns, labels)
        for sheet in users:
            sheet.nest(grouping.name)
    return sheets


def _build(resolved: Resolved, known: Vocabulary, rows: Mapping[str, Rows], learned: dict[str, Any]) -> Model:
    if (settled := with_cuts(resolved, rows, learned)) is not resolved:
        resolved, known = settled, vocabulary(settled, known.columns)
    try:
        return _assemble(resolved, known, rows, learned)
    except RecursionError:
        raise SpecError("definitions and priors are nested too deeply. Simplify them.", ("structure",)) from None


def _assemble(resolved: Resolved, known: Vocabulary, rows: Mapping[str, Rows], learned: dict[str, Any]) -> Model:
    space = Workspace()
    structure = Structure(resolved, known, space, Parameters(resolved), learned)
    sheets = make_sheets(space, structure, rows)
    # A curve that a hazard uses too is compiled first on its own table, which then settles its scaling and priors.
    in_turn = sorted(resolved.observed, key=lambda observed: observed.is_timed)
    scopes = {observed.name: Scope(structure, sheets[observed.name]) for observed in resolved.observed}
    structure.scopes = {f"{name}.": scope for name, scope in scopes.items() if name}
    outcomes = {observed.name: _outcome(observed, scopes[observed.name]) for observed in resolved.observed}
    built = {o.name: likelihood_of(o, scopes[o.name], outcomes[o.name]) for o in in_turn}
    for name in (observed.name for observed in resolved.observed if observed.is_timed):
        refuse_frozen_times(built[name], sheets[name])
    scope, blocks = next(iter(scopes.values())), [built[observed.name] for observed in resolved.observed]
    report = DerivedScope(scope)
    home = report if structure.scopes else scope
    defined = {name: home.name(name, None) for name, line in known.lines.items() if line.link}
    factors = structure.groups.factors({k: x for sheet in sheets.values() for k, x in sheet.groups.items()}, scope)
    derived = [quantity for entry in known.derived.values() for quantity in report.quantities(entry)]
    defined |= {name: report.name(name, None) for name in known.lines}
    structure.parameters.keys.check_all_matched([name for name, line in known.lines.items() if line.link], known.lines)
    if not any(parameter.node.varies for parameter in structure.parameters.made) and not factors:
        raise SpecError(
            "every parameter is fixed, so there is nothing to estimate. Give one a distribution.", ("priors",)
        )
    model = Model(
        resolved=resolved,
        space=space,
        parameters=tuple(structure.parameters.made),
        factors=factors,
        blocks=tuple(blocks),
        quantities=(
            *_sampled(structure, factors),
            *derived,
            *_structural(defined, report, factors),
            *_collect_vector_coefficients(structure),
        ),
        names=structure.names,
        learned=learned,
        remarks=(*_hidden(resolved, known, scope.sheet), *remarks_on_cuts(resolved)),
        scope=report,
    )
    return add_selection(model)


def _outcome(observed: Observed, scope: Scope) -> Outcome:
    """It also gives the table a column for a clock that has a name of its own."""
    structure, sheet = scope.structure, scope.sheet
    if not observed.registered:
        with at_key(*observed.key, "family"):
            check_family(observed.family)
    reader = ResponseReader(observed, sheet)
    outcome = reader.outcome()
    if not (reader.has_events or structure.resolved.prior_only):
        raise DataError(
            "every row is censored, so there are no events to learn from. Check the coding: `event` is 1 for an "
            "event, and `censored` is 0 for one.",
            (*observed.key, "response"),
        )
    if (clock := observed.response.clock) and clock != observed.response.value:
        sheet.rows = replace(sheet.rows, frame=sheet.rows.frame.assign(**{clock: outcome.values}))
    defaults = summarise_response(observed, outcome, reader.trials(), structure.space)
    structure.responses |= dict.fromkeys(observed.parameters, defaults)
    return outcome


def _hidden(resolved: Resolved, known: Vocabulary, sheet: Sheet) -> Iterator[str]:
    responses = {block.response.value for block in resolved.observed}
    for name in known.columns:
        if name in known and name not in responses:
            kind = "parameter" if name in known.scalars else "defined name"
            yield f"{name} is a {kind} here, which hides the column {name}."
        elif name in CONSTANTS and name in sheet:
            yield f"{name} is a column here, which hides the constant {name}."


def _sampled(structure: Structure, factors: tuple[Factor, ...]) -> list[Quantity]:
    """Coefficients, then sds, correlations and scalars, then each group's effects."""
    by_role: dict[str, list[Quantity]] = {role: [] for role in ("coefficient", "sd", "correlation", "scalar")}
    for parameter in structure.parameters.made:
        if parameter.node.varies and parameter.role != "correlation":
            elements = structure.parameters.elements
            by_role[parameter.role] += [
                Quantity(name, elements[spelling(name)], "parameter") for name in parameter.names
            ]
    for name in (name for factor in factors for block in factor.correlations for name in block.names.values()):
        if (node := structure.groups.correlations[spelling(name)]).varies:
            by_role["correlation"].append(Quantity(name, node, "parameter"))
    reported = structure.groups.reported_effects
    effects = [Quantity(e.name, reported[e.name], "effect", f.labels) for f in factors for e in f.effects]
    return [*(quantity for quantities in by_role.values() for quantity in quantities), *effects]


def _collect_vector_coefficients(structure: Structure) -> Iterator[Quantity]:
    """For a formula on a whole vector, each coefficient over the elements: ratio.x has ratio[2].x, ratio[3].x, ..."""
    parameters = structure.parameters
    for vector, elements in structure.learned.get("vector_statements", {}).items():
        level = f"{vector} elements"
        structure.space.sizes[level] = len(elements)
        labels = tuple(element[len(vector) + 1 : -1] for element in elements)
        names = [name for parameter in parameters.made for name in parameter.names]
        for suffix in (name.removeprefix(elements[0]) for name in names if name.startswith(f"{elements[0]}.")):
            nodes = tuple(parameters.elements[spelling(element + suffix)] for element in elements)
            if any(node.varies for node in nodes):
                yield Quantity(vector + suffix, Node("concat", nodes, level), "structure", labels)


def _structural(defined: dict[str, Node], report: DerivedScope, factors: tuple[Factor, ...]) -> list[Quantity]:
    """The defined names that have a single value, or one for each group."""
    levels = {None, *(factor.level for factor in factors)}
    return [
        Quantity(name, node, "structure", report.labels(node))
        for name, node in defined.items()
        if node.varies and node.level in levels and node.op != "parameter" and not report.is_running(node)
    ]
