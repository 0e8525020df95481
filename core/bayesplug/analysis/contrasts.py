"""Differences between a factor's levels, from the model evaluated as if every row had each level in turn."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayesplug.analysis.counterfactual import ColumnRelations
from bayesplug.analysis.expressions import Draws, Expressions, listed, marked
from bayesplug.analysis.prediction_graph import NewScope
from bayesplug.data.column import as_text
from bayesplug.data.rows import Rows
from bayesplug.errors import SpecError, suggest
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import names
from bayesplug.model.auxiliary import list_inputs
from bayesplug.model.build import make_sheets
from bayesplug.model.derived import DerivedScope
from bayesplug.model.links import LINKS, Link
from bayesplug.model.model import Block, Model
from bayesplug.model.scope import Scope
from bayesplug.model.sheet import Sheet
from bayesplug.results.summary import summarise

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

MAX_CONTRASTS = 2000


def contrast(
    fit: Fit,
    factor: str,
    quantities: Expressions | None = None,
    reference: str | None = None,
    scale: Literal["link", "response"] = "link",
    prob: float = 0.95,
) -> pd.DataFrame:
    """Each level of `factor` minus each earlier one, or minus the `reference`.

    `quantities` are by default those whose lines name the factor, or a column that changes with it. Each is taken with
    group effects at 0, on the `scale` of its link or its own, and averaged over the fitted patients, or over the
    observations if it varies within a patient. `prob` is that of the interval.
    """
    if scale not in ("link", "response"):
        raise SpecError(f"there is no scale {scale}. Choose link or response.")
    model = fit.model
    lines, draws = model.scope.structure.known.lines, Draws(fit)
    relations = {block.level: ColumnRelations(model, block) for block in model.blocks}
    levels = _levels(model, factor, relations)
    pairs = _pairs(factor, levels, reference)
    if quantities is None:
        changed = {factor, *(x for own in relations.values() for x in own.list_dependents([factor], list(own.frame)))}
        quantities = [name for name, line in lines.items() if not changed.isdisjoint(names(line.tree))]
        quantities = [name for name in quantities if not changed.isdisjoint(_list_sources(model, name))]
        if not quantities:
            raise SpecError(f"no line of the structure names {factor}. Say which quantity to contrast.")
    links = {
        text: LINKS[(lines[text].link if text in lines and scale == "link" else None) or "identity"]
        for text in listed(quantities)
    }
    means: dict[tuple[str, str], np.ndarray] = {}
    for text, link in links.items():
        block = _block_of(model, text)
        own = relations[block.level]
        columns = _list_columns(model, block, own, factor, text)
        weights = _row_weights(model, block, own, text)
        for level in levels:
            scope = _compile_on(model, block, _set_level(block, own, factor, level, columns))
            means[text, level] = _average(scope, text, link, weights, draws)
    tables = []
    for text, link in links.items():
        gaps = [means[text, level] - means[text, other] for level, other in pairs]
        about = pd.DataFrame(pairs, columns=["level", "reference"]).assign(scale=link.name)
        about.insert(0, "quantity", text)
        summary = summarise({str(i): gap for i, gap in enumerate(gaps)}, prob).reset_index(drop=True)
        summary.insert(5, "above_zero", [np.nan if np.isnan(gap).any() else (gap > 0).mean() for gap in gaps])
        tables.append(about.join(summary))
    return marked(fit, pd.concat(tables, ignore_index=True))


def _levels(model: Model, factor: str, relations: dict[str, ColumnRelations]) -> list[str]:
    learned = model.learned.get("levels", {})
    columns = {name: name.removeprefix(model.resolved.prefix_of(name)) for name in learned}
    known = {x: learned[name] for name, x in columns.items() if any(x in sheet for sheet in model.scope.sheet.peers)}
    for own in relations.values():
        # A factor may reach the formulas only through a column that is derived from it.
        for name in list_inputs(own.derivations, own.frame):
            if name not in known and own.get_use(name) == "label":
                known[name] = own.frame[name].cat.remove_unused_categories().cat.categories
    if factor not in known:
        hint = suggest(factor, known) or " It has none; data.levels makes a column one."
        raise SpecError(f"{factor} is not a categorical column of the model's formulas.{hint}")
    return list(known[factor])


def _pairs(factor: str, levels: list[str], reference: str | None) -> list[tuple[str, str]]:
    if reference is not None:
        if (label := as_text(reference)) not in levels:
            raise SpecError(f"{factor} has no level {label}.{suggest(label, levels)}")
        return [(level, label) for level in levels if level != label]
    if len(levels) * (len(levels) - 1) // 2 > MAX_CONTRASTS:
        raise SpecError(f"{factor} has {len(levels):,} levels, so over {MAX_CONTRASTS:,} pairs. Name a reference.")
    return [(later, earlier) for earlier, later in combinations(levels, 2)]


def _list_sources(model: Model, text: str) -> frozenset[str]:
    """The columns that make the quantity `text` differ between rows."""
    return model.scope.sheet.sources(model.scope.compile(parse_expression(text)))


def _list_columns(model: Model, block: Block, relations: ColumnRelations, factor: str, text: str) -> list[str]:
    """The columns that the quantity `text` reads, one of which must change with `factor`."""
    scope = NewScope(model, block, block.rows)
    columns = [name for name in block.rows.frame if name in _list_sources(model, text)]
    if factor not in relations.frame or not (factor in columns or relations.list_dependents([factor], columns)):
        raise SpecError(f"{text} doesn't depend on {factor}. Name a quantity that does.")
    scope.compile(parse_expression(text))
    if scope.random:
        raise SpecError(f"{text} is a random draw. Contrast a parameter of its distribution instead.")
    # A derived column may be constant in the fitted rows, and not under another level.
    return list(dict.fromkeys([*columns, *sorted(scope.sheet.read)]))


def _row_weights(model: Model, block: Block, relations: ColumnRelations, text: str) -> np.ndarray:
    """Weights that count each of the quantity's values once, be it a patient's or an observation's."""
    node = model.scope.compile(parse_expression(text))
    sheet = next(sheet for sheet in model.scope.sheet.peers if sheet.level == block.level)
    if node.level not in sheet.groups:
        return relations.counts
    index = model.space.index(sheet.level, node.level)
    totals = np.bincount(index, relations.counts)[index]
    return relations.counts / np.where(totals > 0, totals, 1)


def _block_of(model: Model, text: str) -> Block:
    sheet = model.scope.sheet_of(model.scope.compile(parse_expression(text)))
    homes = [home for name in names(parse_expression(text)) for home in model.scope.structure.homes(name)]
    level = homes[0].sheet.level if homes and sheet not in [home.sheet for home in homes] else sheet.level
    return next(block for block in model.blocks if block.level == level)


def _set_level(block: Block, relations: ColumnRelations, factor: str, level: str, columns: list[str]) -> Rows:
    """The rows of `block` as if all had this `level` of `factor`, with whichever of `columns` change with it."""
    frame = relations.frame.copy()
    has_level = Sheet.alone(Rows(frame)).labels(factor) == level
    if not has_level.any():
        raise SpecError(f"no row of {block.observed.name} has {factor} = {level}. Contrast another response's line.")
    frame[factor] = frame[factor].iloc[np.full(len(frame), has_level.argmax())].array
    frame = relations.update_dependents(frame, [factor], columns)
    return replace(block.rows, frame=frame[[name for name in block.rows.frame if name in frame]])


def _compile_on(model: Model, block: Block, rows: Rows) -> DerivedScope:
    structure = model.scope.structure.afresh(model.space, model.learned)
    name = block.observed.name
    return DerivedScope(Scope(structure, make_sheets(structure.space, structure, {name: rows}, "set")[name]))


def _average(scope: DerivedScope, text: str, link: Link, weights: np.ndarray, draws: Draws) -> np.ndarray:
    space = scope.space
    node = scope.structure.groups.typical(link.forward(space, scope.compile(parse_expression(text))))
    shares = np.ones(1)
    if node.level:
        shares = np.bincount(space.index(scope.sheet.level, node.level), weights, space.sizes[node.level])
    chunks = space.evaluator([node], list(draws.values)).chunks(draws.values)
    return np.concatenate([values @ shares / shares.sum() for _, (values,) in chunks]).reshape(draws.shape)
