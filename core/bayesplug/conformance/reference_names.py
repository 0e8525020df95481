"""Which of another tool's names are which of ours."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from bayesplug.conformance.reference_brms import BrmsNames, is_brms_auxiliary_name, is_brms_population_name
from bayesplug.errors import DataError, listing, suggest
from bayesplug.graph.node import ordered
from bayesplug.language.syntax import spelling
from bayesplug.model.model import Model


def comparable(model: Model) -> dict[str, str]:
    """The kind of each scalar quantity and of each group's effect, by name."""
    kinds = {q.name: q.kind for q in model.quantities if q.node.level is None}
    return kinds | {f"{q.name}[{label}]": q.kind for q in model.quantities if q.kind == "effect" for label in q.labels}


def match_names(theirs: Collection[str], model: Model, rename: Mapping[str, str]) -> dict[str, str]:
    """Our name for each of theirs that has one: from `rename`, else the same name, else brms's name for it. A name
    that could be two of ours, or that competes with another of theirs, is left unmatched."""
    ours = {spelling(name): name for name in comparable(model)}
    matched: dict[str, str] = {}
    for their, our in rename.items():
        if their not in theirs:
            raise DataError(f"the reference has nothing called {their} to rename.{suggest(their, theirs)}")
        if spelling(our) not in ours:
            raise DataError(f"{their} can't be renamed: the model has no {our}.{suggest(our, ours.values())}")
        if ours[spelling(our)] in matched.values():
            raise DataError(f"two of the reference's names are renamed to {our}. Keep one.")
        matched[their] = ours[spelling(our)]
    # Beside b_Intercept, brms's bare Intercept is another quantity: the intercept at the covariates' means.
    brms_names = BrmsNames(model, bare=not _has_brms_coefficients(theirs))
    aliases = {(_plain(alias), name) for name in ours.values() for alias in brms_names.list_aliases(name)}
    uses = Counter(alias for alias, _ in aliases)
    of_brms = {alias: name for alias, name in aliases if uses[alias] == 1}
    for known, key in ((ours, spelling), (of_brms, _plain)):
        taken = set(matched.values())
        found = {their: known[key(their)] for their in theirs if their not in matched and key(their) in known}
        claims = Counter(found.values())
        matched |= {their: our for their, our in found.items() if claims[our] == 1 and our not in taken}
    return {their: matched[their] for their in theirs if their in matched}


def explain_unmatched_names(theirs: Collection[str], matched: Mapping[str, str], model: Model) -> str | None:
    """Return why the names in `theirs` that are not `matched` rule out agreement with `model`, or None if they don't.

    A reference may have a subset of our parameters, or further quantities. With both, some may be the same quantities
    under other names. brms reports all of its coefficients, so one that only one side has means another model.
    """
    is_brms = _has_brms_coefficients(theirs)
    unmatched = [name for name in theirs if name not in matched and not (is_brms and is_brms_auxiliary_name(name))]
    compared_names = set(matched.values())
    derived = [q.node for q in model.quantities if q.name in compared_names and q.kind not in ("parameter", "effect")]
    # A parameter is also checked through any derived quantity that is compared, such as sigma under `log(sigma) ~ 1`.
    compared_nodes = set(ordered(derived))
    parameters = [q for q in model.quantities if q.kind == "parameter" and q.name not in compared_names]
    absent = [quantity.name for quantity in parameters if quantity.node not in compared_nodes]
    coefficients = {name for parameter in model.sampled if parameter.role == "coefficient" for name in parameter.names}
    is_other_model = is_brms and (any(map(is_brms_population_name, unmatched)) or not coefficients.isdisjoint(absent))
    if not (is_other_model or (unmatched and absent)):
        return None
    return (
        f"Not every parameter was compared. Only in the reference: {listing(unmatched, 8) or 'none'}. Only in the "
        f"model: {listing(absent, 8) or 'none'}. Pair names with --rename THEIRS=OURS, through a derived quantity if "
        "their scales differ, or remove the reference's other quantities from the file."
    )


def _has_brms_coefficients(names: Collection[str]) -> bool:
    return any(name.startswith("b_") for name in names)


def _plain(name: str) -> str:
    return re.sub(r"[\s`()]", "", name)
