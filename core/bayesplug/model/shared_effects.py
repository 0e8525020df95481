"""Group effects that a statement uses by name, as in effect(m.mu | id), without the formula that they belong to."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesplug.errors import DataError, at_key, suggest
from bayesplug.graph.node import ZERO, Node
from bayesplug.language.syntax import spelling
from bayesplug.model.groups import Grouping, groupings_in
from bayesplug.model.uses import Vocabulary

if TYPE_CHECKING:
    from bayesplug.model.scope import Scope

_REFERENCE = re.compile(r"(?P<kind>effect|sd)\s*\((?P<effect>.+)\|(?P<grouping>[^|]+)\)")


def find_groupings(name: str, known: Vocabulary) -> list[Grouping]:
    """Return the groupings that rows need for `name` to have a value: those of an effect, or of an sd by a column."""
    reference = _REFERENCE.fullmatch(name)
    owner = known.owner(name) if reference else None
    if reference is None or owner is None:
        return []
    with at_key(*known.lines[owner].key):
        groupings = groupings_in(known.lines[owner].tree)
    named = [grouping for grouping in groupings if spelling(grouping.name) == spelling(reference["grouping"])]
    return [grouping for grouping in named if grouping.by or reference["kind"] == "effect"]


def find_shared_effect(scope: Scope, name: str) -> Node | None:
    """Return the effect or the sd called `name` on the rows of `scope`, if its formula was compiled on any rows.

    On new rows the effect is made without that formula, so they need none of its columns but the grouping's.
    """
    structure = scope.structure
    reference = _REFERENCE.fullmatch(name)
    groupings = find_groupings(name, structure.known)
    if reference is None or not groupings:
        return None
    level = groupings[0].name
    sd_spelling = spelling(f"sd({reference['effect']}|{level})")
    sd_names = [x for parameter in structure.parameters.made if parameter.role == "sd" for x in parameter.names]
    stems = (x[: x.rindex(f" | {level})")] for x in sd_names if spelling(x).startswith(sd_spelling))
    if (stem := next(stems, None)) is None:
        return None
    short_name = stem.removeprefix("sd(")
    effect_name = f"effect({short_name} | {level})"
    sd_name = f"sd({short_name} | {level})"
    if effect_name not in structure.groups.effects:
        structure.groups.restore_basis(sd_name, level, structure.learned, scope.space)
    if effect_name not in structure.groups.effects:
        sd = structure.parameters.elements.get(spelling(sd_name))
        if sd is None:
            by = next((grouping.by for grouping in groupings if grouping.by), "")
            labels = [x[len(sd_name) + 1 : -1] for x in sd_names if x.startswith(f"{sd_name}[")]
            sd = _select_sd(scope, sd_name, labels, by, level)
        structure.groups.add(short_name, level, effect_name, sd, ZERO)
    if reference["kind"] == "effect":
        return structure.groups.reported_effects[effect_name]
    return structure.parameters.elements.get(sd_spelling, structure.groups.effects[effect_name].sd)


def _select_sd(scope: Scope, sd_name: str, labels: list[str], by: str, level: str) -> Node:
    """The sd of each group of `level`: the element of `sd_name` for the group's label in the column `by`."""
    sheet = scope.sheet
    row_labels = pd.Index(np.asarray(sheet.labels(by)))
    if len(unknown := row_labels.difference(pd.Index(labels))):
        raise DataError(f"{by} is {unknown[0]}, for which the fit has no {sd_name}.{suggest(unknown[0], labels)}")
    codes = sheet.member_codes(by, level, labels)
    if codes is None:
        raise DataError(f"{by} changes within a {level}, so the sd can't be by {by}.")
    elements = tuple(scope.structure.parameters.elements[spelling(f"{sd_name}[{label}]")] for label in labels)
    scope.space.sizes[f"{sd_name} levels"] = len(labels)
    return Node("take", (Node("concat", elements, f"{sd_name} levels"), sheet.index_leaf(by, level, codes)), level)
