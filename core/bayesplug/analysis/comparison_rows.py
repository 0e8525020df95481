"""Whether two fits predict the same thing, and which observation of one is which observation of the other."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesplug.analysis.loo_units import ROW, Units, has_unit, units_of
from bayesplug.data.rows import Rows
from bayesplug.errors import DataError
from bayesplug.model.model import Block, Model
from bayesplug.model.observation_index import find_last_rows, index_observations
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet

_ADVICE = "Fit both to the same rows, with the response on the same scale."


@dataclass(frozen=True)
class _Observations:
    """A block with one row for each observation: a follow-up has its last row, and only the columns that are constant
    within every follow-up. `positions` has those rows' positions in the model, with the blocks concatenated."""

    block: Block
    positions: np.ndarray
    rows: Rows
    response: pd.DataFrame
    weights: np.ndarray
    trials: np.ndarray | None


def align_units(units: Units, unit: str, first: Model, second: Model, names: tuple[str, str]) -> Units:
    """Return `units`, which `first` has under the name `unit`, on the rows of `second`. `names` label the two fits."""
    subject = f"{names[0]} and {names[1]} can't be compared"
    first_parts = _select_observations(first)
    second_parts = _select_observations(second)
    if first_parts.keys() != second_parts.keys():
        raise DataError(f"{subject}: they have different responses. {_ADVICE}")
    positions = [
        first_parts[name].positions[_match(first_parts[name], part, subject)] for name, part in second_parts.items()
    ]
    matched_units = units.index[np.concatenate(positions)]
    if unit == ROW or not has_unit(second, unit):
        observations = index_observations(second)
        return replace(units, index=np.where(observations >= 0, matched_units[observations], -1))
    second_units = units_of(second, unit)
    pairs = np.unique([second_units.index[find_last_rows(second)], matched_units], axis=1)
    if not pairs.shape[1] == len(second_units) == len(units):
        raise DataError(
            f"{subject} by {unit}: it groups their rows differently, into {len(units):,} of {units.name} and "
            f"{len(second_units):,} of {second_units.name}. If labels repeat across sites, give the unit as site:id."
        )
    return replace(units, index=np.where(second_units.index >= 0, pairs[1][second_units.index], -1))


def _select_observations(model: Model) -> dict[str, _Observations]:
    """Return the observations of each response, by name."""
    observations = index_observations(model)
    last_rows = find_last_rows(model)
    parts = {}
    start = 0
    for block in model.blocks:
        end = start + len(block.rows)
        positions = last_rows[(start <= last_rows) & (last_rows < end)]
        selected = positions - start
        is_constant = block.rows.frame.groupby(observations[start:end]).nunique().loc[0:].max() <= 1
        frame = block.rows.frame.iloc[selected].loc[:, is_constant]
        rows = replace(
            block.rows, frame=frame, sheets=None if block.rows.sheets is None else block.rows.sheets[selected]
        )
        outcome = block.outcome
        columns = [_text(pd.Series(values[selected])) for values in (outcome.lower, outcome.upper, outcome.counts)]
        trials = ResponseReader(block.observed, Sheet.alone(block.rows)).trials()
        parts[block.observed.name] = _Observations(
            block=block,
            positions=positions,
            rows=rows,
            response=pd.concat(columns, axis=1),
            weights=outcome.counts[selected],
            trials=None if trials is None else trials[selected],
        )
        start = end
    return parts


def _match(first: _Observations, second: _Observations, subject: str) -> np.ndarray:
    """Return the position in `first` of each observation of `second`."""
    if first.block.density.family.values.discrete != second.block.density.family.values.discrete:
        raise DataError(f"{subject}: one gives probabilities and the other densities. Use families of one kind.")
    if len(first.rows) != len(second.rows):
        raise DataError(f"{subject}: {_explain_row_counts(first, second)}")
    order = _match_rows(first, second, subject)
    if first.trials is not None and second.trials is not None and (first.trials[order] != second.trials).any():
        raise DataError(
            f"{subject}: their trials differ in {second.rows.where(first.trials[order] != second.trials)}. {_ADVICE}"
        )
    return order


def _explain_row_counts(first: _Observations, second: _Observations) -> str:
    counts = f"they use {len(first.rows):,} and {len(second.rows):,} rows"
    pair = (first, second)
    totals = [(part.weights * (1 if part.trials is None else part.trials)).sum() for part in pair]
    if totals[0] != totals[1]:
        return f"{counts}. {_ADVICE}"
    if any(part.trials is not None for part in pair):
        return (
            f"{counts} for the same {totals[0]:,.0f} trials. A binomial row is left out whole and includes a binomial "
            "coefficient, so its score is not that of the Bernoulli rows. Fit both models to the Bernoulli rows, or "
            "both to the same binomial rows."
        )
    return (
        f"{counts} with the same total weight. A weighted row is left out whole, so its score is not that of repeated "
        "rows. Fit both models to the repeated rows, or both to the same weighted rows."
    )


def _match_rows(first: _Observations, second: _Observations, subject: str) -> np.ndarray:
    """By row number if that gives the same contents, and otherwise by the response and the columns that both use."""
    pair = (first, second)
    shared = [name for name in first.rows.frame if name in second.rows.frame]
    responses = _codes(first.response, second.response)
    contents = _codes(*(pd.concat([b.response, *(_text(b.rows.frame[n]) for n in shared)], axis=1) for b in pair))
    numbers = _codes(*(pd.DataFrame({"row": b.rows.frame.index, "sheet": b.rows.sheets}) for b in pair))
    if _pairing(*responses) is None:
        raise DataError(f"{subject}: their responses differ, in rows, scale, censoring or weights. {_ADVICE}")
    by_number, by_content = _pairing(*numbers), _pairing(*contents)
    if by_number is not None:
        # Varied responses identify the rows by themselves, so a covariate may have been coded another way.
        ours, theirs = responses if _are_varied(responses[0]) and by_content is None else contents
        if np.array_equal(ours[by_number], theirs):
            return by_number
    if by_content is None:
        wrong = ~np.isin(contents[1], contents[0])
        where = f", as in {second.rows.where(wrong)}" if wrong.any() else ""
        raise DataError(f"{subject}: their rows differ{where}. {_ADVICE}")
    # Rows that look alike can be paired at will if either fit has no further column to tell them apart by.
    alike = any(len(shared) == part.rows.frame.shape[1] for part in pair)
    if not _are_varied(contents[0]) and (by_number is None or not alike):
        raise DataError(
            f"{subject}: their rows are numbered differently, and too many look alike to be matched. Fit both to one "
            "table."
        )
    return by_content


def _text(column: pd.Series) -> pd.Series:
    """A number reads as it would if it were a category's label."""
    return pd.Series([f"{x + 0:.15g}" if isinstance(x, float) else str(x) for x in column])


def _codes(first: pd.DataFrame, second: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row of each, the same for equal rows."""
    codes = np.unique(np.vstack([first.to_numpy(str), second.to_numpy(str)]), axis=0, return_inverse=True)[1].ravel()
    return codes[: len(first)], codes[len(first) :]


def _pairing(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    positions = np.empty(len(first), int)
    positions[np.argsort(second, kind="stable")] = np.argsort(first, kind="stable")
    return positions if np.array_equal(first[positions], second) else None


def _are_varied(codes: np.ndarray) -> bool:
    return 2 * len(np.unique(codes)) > len(codes)
