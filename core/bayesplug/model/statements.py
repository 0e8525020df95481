"""Checks that each statement of the user's has the effect on the likelihood that it appears to have."""

from bayesplug.errors import SpecError, at_key, listing
from bayesplug.graph.node import Node, leaves
from bayesplug.language.syntax import names, spelling
from bayesplug.model.groups import groupings_in
from bayesplug.model.model import Model
from bayesplug.model.uses import Vocabulary, suggest_statement_name
from bayesplug.spec.resolve import Entry, Resolved


def check_groupings(known: Vocabulary) -> None:
    """Raise a SpecError if a group term in `known` is malformed, or groups by a name that a statement defines."""
    for line in known.lines.values():
        with at_key(*line.key):
            used = [name for grouping in groupings_in(line.tree) for name in (*grouping.columns, grouping.by)]
            if defined := [name for name in used if name in known.lines]:
                raise SpecError(
                    f"{defined[0]} is defined under structure, and a group term takes only columns. Define it under "
                    "data.derive, or give that statement another name."
                )


def check_statements(model: Model) -> None:
    """Raise a SpecError for a statement that only derived quantities use, where it must be meant for the likelihood.

    That is a formula, whose coefficients would be draws from their priors, and a definition that has the name of a
    parameter which it doesn't replace.
    """
    structure = model.scope.structure
    known = structure.known
    informed = _find_likelihood_leaves(model)
    leaves_by_line: dict[str | None, set[Node]] = {}
    for name, node in [*((p.names[0], p.node) for p in model.sampled), *((e.name, e.node) for e in model.effects)]:
        leaves_by_line.setdefault(known.owner(name), set()).add(node)
    for name, line in known.lines.items():
        if line.origin != "spec":
            continue
        if spelling(name) in structure.parameters.elements:
            message = f"{name} is a parameter of a formula, which a statement can't replace."
            raise SpecError(f"{message} To fix it, give it a number under priors.", line.key)
        own = leaves_by_line.get(name)
        if line.link and own and own.isdisjoint(informed) and not model.resolved.prior_only:
            advice = suggest_statement_name(name, model.resolved) or (
                f" Use it in the statement of a parameter of the family ({listing(_list_parameters(model.resolved))}), "
                "or define it with = from parameters that have priors."
            )
            raise SpecError(f"{name} reaches no likelihood, so the data can't inform its formula.{advice}", line.key)
        if name not in known.needed and _resembles_free_parameter(line, model):
            advice = suggest_statement_name(name, model.resolved)
            raise SpecError(f"{name} reaches no likelihood.{advice} If not, give it another name.", line.key)


def _find_likelihood_leaves(model: Model) -> set[Node]:
    """The parameters and effects in the likelihood, and those that their priors depend on."""
    found = set(leaves([arg for block in model.blocks for arg in block.density.args.values()], "parameter"))
    found.update(leaves([effect.sd for effect in model.effects if effect.node in found], "parameter"))
    for parameter in reversed(model.sampled):
        if parameter.node in found:
            prior = parameter.prior
            nodes = [*(term.value for term in prior.terms), *filter(None, [prior.lower, prior.upper])]
            found.update(leaves(nodes, "parameter"))
    return found


def _list_parameters(resolved: Resolved) -> list[str]:
    return [name for block in resolved.observed for name in block.parameters]


def _resembles_free_parameter(line: Entry, model: Model) -> bool:
    """Whether `line` names a missing element of a vector, or lacks the prefix of a parameter that has no statement."""
    structure = model.scope.structure
    if line.name.partition("[")[0] in structure.vectors:
        return True
    prefixes = [block.prefix for block in model.resolved.observed if block.prefix]
    free = structure.known.scalars & set(_list_parameters(model.resolved))
    free -= set(names(line.tree))
    return any(prefix + line.name in free for prefix in prefixes)
