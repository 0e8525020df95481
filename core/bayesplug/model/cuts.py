"""Families with a parameter for each cut of the response. The rows settle the cuts, and each vector becomes scalars."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from bayesplug.data.column import as_text, fold
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError, SpecError, at_key
from bayesplug.language.syntax import spelling
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet
from bayesplug.spec.family import MAX_CUTS, Cuts
from bayesplug.spec.resolve import Entry, Observed, Resolved

_EVENTS_PER_INTERVAL, _MOST_INTERVALS = 10, 5


class _Settled(Resolved):
    _blocks: tuple[Observed, ...] = PrivateAttr(())
    _expansions: dict[str, list[str]] = PrivateAttr(default_factory=dict)
    """For each statement on a whole vector, the elements that it stands for."""

    @cached_property
    def lines(self) -> dict[str, Entry]:
        lines = super().lines
        return {x: replace(line, name=x) for name, line in lines.items() for x in self._expansions.get(name, [name])}

    @cached_property
    def priors(self) -> list[Entry]:
        """A key such as ratio.x or sd(ratio | id) stands for that of each element which lacks its own."""
        priors = super().priors
        for vector, elements in self._expansions.items():
            pattern = re.compile(rf"(?:^|(?<=[(,])\s*){re.escape(vector)}(?=\.|\s*[|,])")
            given = {(prior.origin, spelling(prior.name)) for prior in priors}
            expanded = []
            for prior in priors:
                if not (match := pattern.search(prior.name)):
                    expanded.append(prior)
                    continue
                names = [prior.name[: match.start()] + element + prior.name[match.end() :] for element in elements]
                expanded += [replace(prior, name=x) for x in names if (prior.origin, spelling(x)) not in given]
            priors = expanded
        return priors

    @cached_property
    def observed(self) -> tuple[Observed, ...]:
        return self._blocks


def with_cuts(resolved: Resolved, rows: Mapping[str, Rows], learned: dict[str, Any]) -> Resolved:
    """The spec with every family's cuts settled: as in `learned`, or else from the rows, and then added to it."""
    if not any(block.family.cuts and not block.family.cuts.labels for block in resolved.observed):
        return resolved
    settled = _Settled(**{name: getattr(resolved, name) for name in resolved.model_fields_set})
    for block in resolved.observed:
        if cuts := block.family.cuts:
            known = learned.setdefault("cuts", {})
            is_new = block.name not in known
            if is_new:
                sheet = Sheet.alone(rows[block.name])
                with at_key(*block.key, "response"):
                    is_ordinal = cuts.between == "categories"
                    known[block.name] = _of_categories(block, sheet) if is_ordinal else _of_times(block, sheet, cuts)
            block = replace(block, family=block.family.cut(**known[block.name]))
            if is_new and (expansions := _expand_vector_statements(block, resolved.lines)):
                learned.setdefault("vector_statements", {}).update(expansions)
        settled._blocks += (block,)
    settled._expansions = learned.get("vector_statements", {})
    for table in learned.get("tables", {}).values():
        table["lines"] = [x for name in table["lines"] for x in settled._expansions.get(name, [name])]
    return settled


def _expand_vector_statements(block: Observed, lines: Mapping[str, Entry]) -> dict[str, list[str]]:
    """For each statement on a whole vector of the settled `block`, the elements that have no statement of their own."""
    cuts = block.family.cuts
    assert cuts is not None
    expansions = {}
    for name in cuts.parameters:
        if (line := lines.get(block.prefix + name)) is None:
            continue
        if cuts.ordered:
            advice = f" Covariates go in the statement for {block.prefix}{cuts.anchor}." if cuts.anchor else ""
            raise SpecError(
                f"{line.name} must stay in order, so it can't be defined. Give it a prior.{advice}", line.key
            )
        expansions[line.name] = [block.prefix + x for x in cuts.elements(name) if block.prefix + x not in lines]
        if not expansions[line.name]:
            raise SpecError(f"every element of {line.name} has a statement of its own. Remove this one.", line.key)
    return expansions


def remarks_on_cuts(resolved: Resolved) -> Iterator[str]:
    for block in resolved.observed:
        if (cuts := block.family.cuts) is None:
            continue
        if cuts.between == "times":
            times = ", ".join(f"{time:.6g}" for time in cuts.at)
            yield f"Time is cut at {times}. The intervals are numbered from 1, and each includes its end."
        else:
            first, last = cuts.at[0], cuts.at[-1] + 1
            yield f"The categories are {' < '.join(cuts.categories)}, which count as {first:g} to {last:g}."
        if cuts.anchor:
            yield (
                f"{block.prefix}{cuts.parameters[0]} sets the level of {block.prefix}{cuts.anchor}, whose intercept or "
                "first cell mean is therefore 0, unless it has a prior by its full name."
            )


def _of_times(block: Observed, sheet: Sheet, cuts: Cuts) -> dict[str, Any]:
    """Unless they are given, cuts share the events equally."""
    if cuts.at:
        return {"at": list(cuts.at)}
    outcome = ResponseReader(block, sheet).outcome()
    weights = outcome.counts
    used = (weights > 0) & np.isfinite(outcome.upper)
    used = used if used.any() else weights > 0
    times, weights = outcome.values[used], weights[used]
    count = int(np.clip(weights.sum() // _EVENTS_PER_INTERVAL, 2, _MOST_INTERVALS))
    at = np.unique(np.quantile(times, np.arange(1, count) / count, weights=weights, method="inverted_cdf"))
    if not (at := at[(at > 0) & (at < times.max())]).size:
        raise DataError(f"too few event times differ to choose cuts. Give them, as in {block.family.name}(6, 12).")
    return {"at": at.tolist()}


def _of_categories(block: Observed, sheet: Sheet) -> dict[str, Any]:
    """Categories count as their own values if those are consecutive whole numbers, and otherwise from 1."""
    if (column := block.response.value) is None:
        raise SpecError(f"{block.family.name} needs a value in its response, in place of lower and upper.")
    declared = next((levels for name, levels in block.data.levels.items() if fold(name) == fold(column)), None)
    advice = f"List the categories from lowest to highest under data: levels: {{{column}: [...]}}."
    if declared is not None:
        categories = list(dict.fromkeys(as_text(level).strip() for level in declared))
    else:
        labels = sheet.labels(column).categories if column in sheet and sheet.is_categorical(column) else []
        if not all(label.isdecimal() for label in labels):
            raise DataError(f"the order of the categories of {column} is not known. {advice}")
        values = ResponseReader(block, sheet).outcome().values
        if np.ptp(values) > MAX_CUTS:
            raise DataError(f"{column} spans more than {MAX_CUTS + 1} whole numbers, which is the limit. {advice}")
        categories = [str(value) for value in range(int(values.min()), int(values.max()) + 1)]
    if not 2 <= len(categories) <= MAX_CUTS + 1:
        raise DataError(f"{block.family.name} takes 2 to {MAX_CUTS + 1} categories, not {len(categories)}. {advice}")
    whole = all(label.isdecimal() for label in categories)
    first = int(categories[0]) if whole and all(int(a) + 1 == int(b) for a, b in pairwise(categories)) else 1
    return {"at": list(range(first, first + len(categories) - 1)), "categories": categories}
