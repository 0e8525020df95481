"""The observations of a model: its rows, with the start-stop rows of one follow-up counted as one."""

import numpy as np
import pandas as pd

from bayesplug.model.episodes import find_episodes
from bayesplug.model.groups import groupings_in
from bayesplug.model.model import Block, Model


def index_observations(model: Model) -> np.ndarray:
    """Return each row's observation, with the blocks of `model` concatenated, or -1 for a row of weight 0.

    Observations are numbered by first appearance. A patient's follow-up ends at an event or at their last row.
    """
    parts = []
    offset = 0
    for block in model.blocks:
        is_counted = block.outcome.counts > 0
        index = np.full(len(block.rows), -1)
        index[is_counted] = offset + pd.factorize(_index_block(model, block)[is_counted])[0]
        parts.append(index)
        offset = index.max(initial=offset - 1) + 1
    return np.concatenate(parts)


def _index_block(model: Model, block: Block) -> np.ndarray:
    groupings = [grouping for line in model.resolved.lines.values() for grouping in groupings_in(line.tree)]
    episodes = find_episodes(block.observed, block.rows, groupings)
    if episodes is None:
        return np.arange(len(block.rows))
    order = np.lexsort((episodes.start, episodes.patient))
    previous = order[:-1]
    continues = (episodes.patient[order[1:]] == episodes.patient[previous]) & np.isinf(block.outcome.upper[previous])
    index = np.empty(len(order), int)
    index[order] = np.cumsum(np.r_[True, ~continues])
    return index


def find_first_rows(index: np.ndarray) -> np.ndarray:
    """Return the position of the first row of each observation or unit in `index`, where -1 marks a row in none."""
    values, positions = np.unique(index, return_index=True)
    return positions[values >= 0]


def find_last_rows(model: Model) -> np.ndarray:
    """Return the position of the row with each observation's final time, with the blocks of `model` concatenated."""
    values = pd.Series(np.concatenate([block.outcome.values for block in model.blocks]))
    return values.groupby(index_observations(model)).idxmax().drop(-1, errors="ignore").to_numpy()
