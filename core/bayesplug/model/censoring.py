"""Which rows were taken as observed and as censored, and a check that the censoring has the intended direction."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from bayesplug.errors import DataError
from bayesplug.model.model import Block
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet
from bayesplug.model.uses import names_in

_MAX_CODE_COUNT = 12
"""With more combinations of values than this, the columns of a flag hold measurements, which are not listed."""
_BELOW_LIMIT_NAME = re.compile(r"(.*[_. ])?(blq|bql|bloq|blod|lloq|llod|below)(f|fl|fn)?([_. ].*)?", re.IGNORECASE)
_MAX_CHANCE = 0.01
"""The flagged rows are the lowest by design if a random choice of as many rows would be so less often than this."""
_MAX_LIMIT_COUNT = 3
_MIN_ROWS_PER_LIMIT = 3
"""Flagged rows that tie at a few low values are at the lower limits of as many assays."""


def count_statuses(block: Block) -> dict[str, dict[str, int]]:
    """Return, for each status that rows of `block` have, how many have it for each reason, such as "CNSR = 1".

    The statuses are "event" or "observed", "right-censored", "left-censored" and "interval-censored". The result is
    empty for a response that is no time to an event and has no key for censoring.
    """
    observed = block.observed
    response = observed.response
    sheet = Sheet.alone(block.rows)
    reader = ResponseReader(observed, sheet)
    lower, upper = reader.read_interval()
    flags = [part for part in ("event", "censored", "left_censored") if getattr(response, part)]
    if not (flags or response.lower or observed.is_timed):
        return {}
    exact = lower == upper
    masks = {
        "event" if observed.is_timed and not response.left_censored else "observed": exact,
        "right-censored": np.isinf(upper),
        "left-censored": np.isinf(lower),
        "interval-censored": ~exact & np.isfinite(lower) & np.isfinite(upper),
    }
    if not flags:
        low = response.lower
        high = response.upper
        reasons = [f"{low} = {high}" if low else "no key for censoring", f"no {high}", f"no {low}", f"{low} < {high}"]
        counts = [{reason: int(mask.sum())} for reason, mask in zip(reasons, masks.values(), strict=True)]
    else:
        right = _read_codes(block, reader, sheet, "event") | _read_codes(block, reader, sheet, "censored")
        left = _read_codes(block, reader, sheet, "left_censored")
        codes = [right | left, right, left, {}]
        counts = [_count_codes(columns, mask) for columns, mask in zip(codes, masks.values(), strict=True)]
    return {status: count for (status, mask), count in zip(masks.items(), counts, strict=True) if mask.any()}


def _read_codes(block: Block, reader: ResponseReader, sheet: Sheet, part: str) -> dict[str, pd.Categorical]:
    """The columns in the flag `part` of the response, if they hold a few codes, or else the flag itself."""
    values = reader.read(part)
    if values is None:
        return {}
    text = getattr(block.observed.response, part)
    columns = [name for name in dict.fromkeys(names_in(text, sheet)) if name in sheet]
    measured = names_in(block.observed.response.value or "", sheet)
    if (
        columns
        and set(columns).isdisjoint(measured)
        and len(sheet.rows.frame[columns].drop_duplicates()) <= _MAX_CODE_COUNT
    ):
        return {name: sheet.labels(name) for name in columns}
    return {text if text in sheet else f"({text})": pd.Categorical(values.astype(int))}


def _count_codes(columns: dict[str, pd.Categorical], mask: np.ndarray) -> dict[str, int]:
    if not mask.any():
        return {}
    sizes = pd.DataFrame(columns)[mask].groupby(list(columns), observed=True).size()
    combinations = sizes.index.to_frame().to_numpy()
    return {
        " and ".join(f"{name} = {code}" for name, code in zip(columns, codes, strict=True)): int(size)
        for codes, size in zip(combinations, sizes, strict=True)
    }


def check_censoring_direction(block: Block) -> None:
    """Raise a DataError if the rows that `block` takes as right-censored appear to lie below a limit."""
    observed = block.observed
    response = observed.response
    part = "censored" if response.censored else "event"
    if (text := getattr(response, part)) is None or response.left_censored or (part == "event" and observed.is_timed):
        return
    outcome = block.outcome
    if (evidence := next(_find_evidence(block, text, outcome.lower[~outcome.exact]), None)) is None:
        return
    flag = text if part == "censored" else f"not ({text})"
    raise DataError(
        f"`{part}: {text}` means that the response is above {response.value} in {block.rows.where(~outcome.exact)}, "
        f"but {evidence}. If it is below that limit, write `left_censored: {flag}` instead. If it is above, write "
        f'the response as {{lower: {response.value}, upper: "ifelse({flag}, inf, {response.value})"}}.',
        (*observed.key, "response", part),
    )


def _find_evidence(block: Block, text: str, flagged: np.ndarray) -> Iterator[str]:
    """Yield the signs that the flag `text`, whose rows have the values `flagged`, marks values below a limit."""
    if not len(flagged):
        return
    for name in names_in(text, block.rows.frame):
        if _BELOW_LIMIT_NAME.fullmatch(name):
            yield f"{name} is named as a flag or a limit of low values"
    exact = block.outcome.lower[block.outcome.exact]
    if block.observed.family.log_hazard or not len(exact) or flagged.min() > exact.min():
        return
    if flagged.max() <= exact.min() < exact.max() and special.comb(len(block.rows), len(flagged)) * _MAX_CHANCE > 1:
        yield "none of those rows has a value above the least observed one"
    ties = pd.Series(flagged).value_counts()
    if len(ties) <= _MAX_LIMIT_COUNT and ties.min() >= _MIN_ROWS_PER_LIMIT and flagged.max() < np.median(exact):
        yield "those rows are tied at a few of the lowest values"
