"""Which lines each of several responses needs, and which table each column comes from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from bayesplug.data.table import Table, Use
from bayesplug.errors import DataError, at_key, suggest
from bayesplug.language.summaries import SUMMARIES
from bayesplug.language.syntax import Application, Tree, children, names
from bayesplug.model.groups import Grouping, groupings_in
from bayesplug.model.shared_effects import find_groupings
from bayesplug.model.uses import Vocabulary, has_column, mentions, priors_in_force, response_uses, strictest, uses_of
from bayesplug.spec.resolve import Entry, Observed, Resolved


@dataclass
class Share:
    """One response's `lines` and their `groupings`, the columns to read from its table, those that its lines `need`
    in each row, and for those that it lacks, the response that has them."""

    lines: list[str]
    groupings: list[Grouping] = field(default_factory=list)
    found: list[tuple[str, Use]] = field(default_factory=list)
    needs: dict[str, list[str]] = field(default_factory=dict)
    """By column, the lines that use it."""
    lenders: dict[str, str] = field(default_factory=dict)

    @property
    def uses(self) -> dict[str, Use]:
        return strictest(self.found)


def share_out(resolved: Resolved, known: Vocabulary, tables: Mapping[str, Table]) -> dict[str, Share]:
    shares = {block.name: Share(_reached(_roots(block, known), known)) for block in resolved.observed}
    for name in known.lines:
        if not any(name in share.lines for share in shares.values()):
            # Only a derived quantity or a prior needs this line, so any table that has its columns will do.
            lines = _reached([name], known)
            columns = columns_of(lines, known)
            home = max(tables, key=lambda response: sum(has_column(tables[response], x) for x in columns))
            shares[home].lines += [line for line in lines if line not in shares[home].lines]
    for block in resolved.observed:
        shares[block.name].found += response_uses(block, tables[block.name])
    for block in resolved.observed:
        _add_lines(block, known, shares, tables)
    for block in (block for block in resolved.observed if block.is_timed):
        # Even if no effect reaches the hazard, its patients are checked, and can be left out of every table at once.
        for grouping in (grouping for share in shares.values() for grouping in share.groupings):
            if all(has_column(tables[block.name], column) for column in grouping.columns):
                shares[block.name].found += [(column, "label") for column in grouping.columns]
    whole = [*known.derived.values(), *priors_in_force(resolved, known)]
    loose = [(entry, uses_of(entry, known)) for entry in whole]
    loose += [(line, list(mentions(x, False))) for line in known.lines.values() for x in _summaries(line.tree)]
    clocks = {block.name: block.response.clock for block in resolved.observed}
    for entry, found in loose:
        for name, use in found:
            own = resolved.prefix_of(name)
            column, first = name.removeprefix(own), (own or resolved.prefix_of(entry.name))[:-1]
            for response in [first] if own else sorted(tables, key=lambda response: response != first):
                if name not in known and column != clocks[response] and has_column(tables[response], column):
                    shares[response].found.append((column, use))
                    break
    return shares


def list_groupings(line: Entry, known: Vocabulary) -> list[Grouping]:
    """Return the groupings of the group terms of `line`, and of the effects of other lines that it uses by name."""
    with at_key(*line.key):
        return [*groupings_in(line.tree), *(grouping for _, grouping in _find_shared_groupings(line, known))]


def columns_of(lines: Iterable[str], known: Vocabulary) -> set[str]:
    """The names that these lines could take from each row."""
    return {name for line in lines for name, _ in _in_rows(known.lines[line], known)}


def _add_lines(block: Observed, known: Vocabulary, shares: dict[str, Share], tables: Mapping[str, Table]) -> None:
    share, table = shares[block.name], tables[block.name]
    for line in (known.lines[name] for name in share.lines):
        share.groupings += [Grouping(grouping.columns) for grouping in list_groupings(line, known)]
        for owner, grouping in _find_shared_groupings(line, known):
            if grouping.by:
                # The column that chooses the sd must agree with the table on which that sd is defined.
                share.needs.setdefault(grouping.by, []).append(owner)
        for name, use in _in_rows(line, known):
            share.needs.setdefault(name, []).append(line.name)
            lenders = [other for other in tables if has_column(tables[other], name)]
            if name == block.response.clock or not lenders:
                continue
            if block.name not in lenders:
                share.lenders[name] = lenders[0]
            shares[share.lenders.get(name, block.name)].found.append((name, use))
    share.groupings = list(dict.fromkeys(share.groupings))
    if share.groupings and all(set(grouping.columns) & share.lenders.keys() for grouping in share.groupings):
        name = next(column for column in share.groupings[-1].columns if column in share.lenders)
        advice = f"{suggest(name, table.names)} data.columns can rename one."
        raise DataError(f"the table has no column {name}, to match its rows by.{advice}", (*block.key, "data"))


def _roots(block: Observed, known: Vocabulary) -> list[str]:
    return [line for line in known.lines if line.partition("[")[0] in block.parameters or line in block.parameters]


def _reached(roots: Iterable[str], known: Vocabulary) -> list[str]:
    """The lines that are computed in each row for these, in the spec's order."""
    wanted = list(roots)
    for name in wanted:
        wanted += [x for x in _names_in_rows(known.lines[name].tree) if x in known.lines and x not in wanted]
    return [name for name in known.lines if name in wanted]


def _in_rows(line: Entry, known: Vocabulary) -> list[tuple[str, Use]]:
    outside = {part for name in _names_in_rows(line.tree) for part in (name, *name.split(":"))}
    uses = [(name, use) for name, use in uses_of(line, known) if name in outside]
    shared = _find_shared_groupings(line, known)
    return uses + [(column, "label") for _, grouping in shared for column in (*grouping.columns, grouping.by) if column]


def _find_shared_groupings(line: Entry, known: Vocabulary) -> list[tuple[str, Grouping]]:
    """The groupings of the effects that `line` uses by name, each after the name of the line that has the effect."""
    used = _names_in_rows(line.tree)
    return [(str(known.owner(name)), grouping) for name in used for grouping in find_groupings(name, known)]


def _is_summary(tree: Tree) -> bool:
    return isinstance(tree, Application) and tree.function in SUMMARIES and len(tree.args) == 1


def _names_in_rows(tree: Tree) -> list[str]:
    if _is_summary(tree):
        return []
    return [name for child in children(tree) for name in _names_in_rows(child)] if children(tree) else names(tree)


def _summaries(tree: Tree) -> Iterator[Tree]:
    if _is_summary(tree):
        yield tree
    else:
        for child in children(tree):
            yield from _summaries(child)
