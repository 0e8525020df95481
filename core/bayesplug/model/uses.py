"""Which lines of a spec are in force, and which columns they use, before any row is looked at."""

import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bayesplug.data.table import Table, Use
from bayesplug.errors import DataError, Key, SpecError, at_key, listing, suggest
from bayesplug.language.compiler import CONSTANTS
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Application, GroupTerm, Name, Operation, Text, Tree, children, names
from bayesplug.model.prior_keys import remove_square
from bayesplug.spec.resolve import Entry, Observed, Resolved
from bayesplug.spec.schema import ROW

_STRICTEST: tuple[Use, ...] = ("number", "open", "any", "label")


@dataclass(frozen=True)
class Vocabulary:
    """The lines and derived quantities in force, the names that stand for scalar parameters, and all columns, in
    use or not. `needed` has the names that the likelihood uses, directly or through priors."""

    lines: dict[str, Entry]
    scalars: set[str]
    columns: Sequence[str] = ()
    derived: dict[str, Entry] = field(default_factory=dict)
    needed: frozenset[str] = frozenset()

    def owner(self, name: str) -> str | None:
        return _owner(name, self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.lines or name in self.scalars


def _owner(name: str, lines: Mapping[str, Entry]) -> str | None:
    """The line that a name such as `mu.age`, `ks[588]`, `sd(ks | id)` or `exp(mu.Intercept)` belongs to."""
    for part in (name, *re.findall(r"^\w+\s*\(\s*([^|,)]*[^|,)\s])", name)):
        for line in sorted(lines, key=len, reverse=True):
            if part == line or part.startswith(f"{line}[") or (lines[line].link and part.startswith(f"{line}.")):
                return line
    return None


def _reach(wanted: Iterable[str], lines: Mapping[str, Entry], priors: Sequence[Entry]) -> set[str]:
    """The names that these need, through lines and through the arguments of priors."""
    needs = {name: names(line.tree) for name, line in lines.items()}
    for entry in priors:
        if entry.name not in lines or lines[entry.name].link:
            needs.setdefault(_owner(entry.name, lines) or entry.name, []).extend(names(entry.tree))
    wanted, reached = list(wanted), set[str]()
    while wanted:
        if (name := wanted.pop()) not in reached:
            reached.add(name)
            wanted += [*needs.get(name, ()), _owner(name, lines) or name]
    return reached


def vocabulary(resolved: Resolved, columns: Sequence[str]) -> Vocabulary:
    """A line of the user's that nothing needs is an error. One of the registry model's is dropped, and so is a
    derived quantity of the model's whose parameters the user's lines have cut off from the likelihood."""
    family_parameters = [name for block in resolved.observed for name in block.parameters]
    priors = [entry for entry in resolved.priors if entry.origin != "family"]
    own = [entry for entry in priors if entry.origin == "spec"]
    # A prior of the user's for a scalar that the registry model defines makes it a parameter instead.
    replaced = {remove_square(entry.name) for entry in own}
    lines = {k: e for k, e in resolved.lines.items() if e.origin == "spec" or e.link or k not in replaced}
    everything = resolved.derived | lines

    roots = [*family_parameters, *(name for entry in own for name in names(entry.tree))]
    roots += [name for name, entry in resolved.derived.items() if entry.origin == "spec"]
    # The rows settle which elements a vector has. Until then, a line for any of them may be needed.
    unsettled = [(b.prefix, b.family.cuts) for b in resolved.observed if b.family.cuts and not b.family.cuts.labels]
    vectors = tuple(f"{prefix}{name}[" for prefix, cuts in unsettled for name in cuts.parameters)
    roots += [name for name in lines if name.startswith(vectors)]
    needed = _reach(roots, everything, priors)
    estimated = {name for name, line in lines.items() if line.link}
    estimated |= {entry.name for entry in priors if isinstance(entry.tree, Application)} - lines.keys()
    cut_off = (_reach(family_parameters, resolved.model_lines, priors) - needed) & estimated
    derived = {k: e for k, e in resolved.derived.items() if not _reach([k], everything, priors) & cut_off}
    reached = needed | _reach(derived, everything, priors)
    for name, entry in lines.items():
        if name not in reached and entry.origin == "spec":
            raise _unused(entry, resolved, reached)

    predictors = {k: e for part in (resolved.model_lines, lines) for k, e in part.items() if e.link}
    named = {remove_square(entry.name) for entry in priors if entry.origin == "spec" or entry.name not in cut_off}
    scalars = {name for name in named if not name.startswith(("sd(", "cor(")) and _owner(name, predictors) is None}
    in_force = {name: entry for name, entry in lines.items() if name in reached}
    in_likelihood = frozenset(_reach(family_parameters, lines, priors))
    return Vocabulary(in_force, (scalars | set(family_parameters)) - lines.keys(), columns, derived, in_likelihood)


def suggest_statement_name(name: str, resolved: Resolved) -> str:
    """Return advice, with a leading space, if the statement for `name` seems meant for a family's parameter."""
    stem = name.partition("[")[0]
    for block in resolved.observed:
        if name == block.response.value:
            return f" It is the response: define a parameter of its family instead ({listing(block.parameters)})."
        elements = [parameter for parameter in block.parameters if parameter.startswith(f"{stem}[")]
        if elements and name != stem:
            return f" The elements of {stem} are {listing(elements, len(elements))}."
        if block.prefix and block.prefix + stem in {parameter.partition("[")[0] for parameter in block.parameters}:
            return f" Did you mean {block.prefix}{name}?"
    return ""


def _unused(line: Entry, resolved: Resolved, reached: set[str]) -> SpecError:
    advice = suggest_statement_name(line.name, resolved) or suggest(
        line.name, sorted(reached - resolved.derived.keys())
    )
    return SpecError(f"{line.name} reaches neither the likelihood nor a derived quantity.{advice}", line.key)


def response_entries(block: Observed) -> dict[str, tuple[str, Key]]:
    """The text and the key of each part of a response that is given."""
    response = block.response
    parts: dict[str, tuple[str, Key]] = {name: (text, (name,)) for name, text in response if isinstance(text, str)}
    parts = {name: part for name, part in parts.items() if name not in ("clock", "subject", "selection_unit")}
    if response.truncate:
        parts |= {f"truncate {end}": (text, ("truncate", end)) for end, text in response.truncate if text is not None}
    return {name: (text, (*block.key, "response", *key)) for name, (text, key) in parts.items()}


def response_tree(text: str, has_column: bool) -> Tree:
    """A part of the response is a column's name, however awkward, or else an expression."""
    return Name(text) if has_column else parse_expression(text)


def names_in(text: str, columns: Container[str]) -> list[str]:
    """The names that a part of the response uses."""
    return names(response_tree(text, text in columns))


def followers(derive: Mapping[str, str], changed: Collection[str]) -> dict[str, str]:
    """The entries of `derive` whose columns must change if these do."""
    found: dict[str, str] = {}
    for name, text in derive.items():
        if name not in changed and set(names(parse_expression(text))) & {*changed, *found}:
            found[name] = text
    return found


def has_column(table: Table, name: str) -> bool:
    # A column called PI or INF must not pass for the constant.
    return name in table.names if name in CONSTANTS else table.has(name)


def response_uses(block: Observed, table: Table) -> list[tuple[str, Use]]:
    is_column = partial(has_column, table)
    found: list[tuple[str, Use]] = []
    for part, (text, key) in response_entries(block).items():
        with at_key(*key):
            tree = response_tree(text, is_column(text))
        may_be_blank = part.endswith(("lower", "upper")) and sum(map(is_column, names(tree))) == 1
        ordinal = part == "value" and block.family.cuts is not None and block.family.cuts.between == "categories"
        for name, use in mentions(tree, formula=ordinal and isinstance(tree, Name)):
            if is_column(name):
                found.append((name, "open" if may_be_blank and use == "number" else use))
            elif name not in CONSTANTS:
                advice = f"{suggest(name, table.names)} data.columns gives a column another name."
                raise DataError(f"the table has no column {name}.{advice}", key)
    subject = block.response.subject
    if subject and is_column(subject):
        found.append((subject, "label"))
    elif subject not in (None, ROW):
        advice = suggest(subject, table.names)
        raise DataError(f"the table has no column {subject}.{advice}", (*block.key, "response", "subject"))
    return found


def priors_in_force(resolved: Resolved, known: Vocabulary) -> list[Entry]:
    """Those of the user and of the registry model."""
    priors = [entry for entry in resolved.priors if entry.origin != "family"]
    return [entry for entry in priors if entry.origin == "spec" or entry.name in known or known.owner(entry.name)]


def uses_of(entry: Entry, known: Vocabulary) -> list[tuple[str, Use]]:
    """The names in a line, a prior or a derived quantity that could be columns."""
    # Among derived quantities, each one hides a column of its name from the others.
    hidden = known.derived.keys() - {entry.name} if known.derived.get(entry.name) is entry else set()
    return [(x, use) for x, use in mentions(entry.tree, entry.link is not None) if x not in known and x not in hidden]


def columns_in_use(resolved: Resolved, known: Vocabulary, block: Observed, table: Table) -> dict[str, Use]:
    """Those of a spec's only table."""
    entries = [*known.lines.values(), *known.derived.values(), *priors_in_force(resolved, known)]
    named = [(x, use) for entry in entries for x, use in uses_of(entry, known) if x != block.response.clock]
    return strictest([*response_uses(block, table), *((x, use) for x, use in named if has_column(table, x))])


def strictest(found: Sequence[tuple[str, Use]]) -> dict[str, Use]:
    return {name: min((use for other, use in found if other == name), key=_STRICTEST.index) for name, _ in found}


def mentions(tree: Tree, formula: bool) -> Iterator[tuple[str, Use]]:
    match tree:
        case Name(text):
            yield text, "any" if formula else "number"
        case Operation("==" | "!=", (Name(text), Text()) | (Text(), Name(text))):
            yield text, "label"
        case GroupTerm(effects, group):
            yield from mentions(effects, formula=True)
            yield from ((part, "label") for name in names(group) for part in name.split(":"))
        case Application("factor" | "C", (Name(text), *_)) if formula:
            yield text, "label"
        case _:
            for child in children(tree):
                yield from mentions(child, formula and isinstance(tree, Operation))
