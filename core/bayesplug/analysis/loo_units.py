"""What is left out at a time: a row, the start-stop rows of one follow-up, or all the rows of a group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesplug.errors import SpecError, suggest
from bayesplug.graph.evaluator import Values, sum_by
from bayesplug.language.syntax import GroupTerm, Name, Tree, children
from bayesplug.model.groups import Grouping
from bayesplug.model.model import Block, Model
from bayesplug.model.observation_index import find_first_rows, index_observations
from bayesplug.model.sheet import Sheet

ROW = "row"


@dataclass(frozen=True)
class Units:
    """`index` has each row's unit, with the blocks end to end, or -1 for a row in none. `labels` has a row for
    each unit."""

    name: str
    index: np.ndarray
    labels: pd.DataFrame

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_start_stop_rows(self) -> bool:
        """Whether the unit is the row, and some follow-up has several."""
        return self.name == ROW and bool((self.index >= 0).sum() > len(self))

    def only(self, chosen: np.ndarray) -> "Units":
        """The units at these positions, numbered afresh."""
        index = pd.Index(chosen).get_indexer(pd.Index(self.index))
        return Units(self.name, index, self.labels.iloc[chosen].reset_index(drop=True))

    def log_likelihoods(self, model: Model, values: Values) -> Iterator[np.ndarray]:
        """Given every parameter and effect, as (draws, units), a few draws at a time."""
        used = np.flatnonzero(self.index >= 0)
        for _, parts in model.space.evaluator([b.pointwise for b in model.blocks], list(values)).chunks(values):
            yield sum_by(np.hstack(parts)[:, used], self.index[used], len(self))


def counted(model: Model) -> np.ndarray:
    return np.concatenate([block.outcome.counts > 0 for block in model.blocks])


def has_unit(model: Model, name: str) -> bool:
    return name == ROW or all(_labels(block, name) is not None for block in model.blocks)


def units_of(model: Model, name: str) -> Units:
    """`name` is "row", a grouping, or a column that the fit uses. A row of weight 0 is in no unit."""
    if not isinstance(name, str) or not has_unit(model, name):
        known = [ROW, *(factor.level for factor in model.factors), *map(str, model.blocks[0].rows.frame)]
        raise SpecError(f"can't leave out by {name}: the fit has no such group or column.{suggest(str(name), known)}")
    used = counted(model)
    if name == ROW:
        index = index_observations(model)
        labels = pd.concat([_row_labels(model, block) for block in model.blocks])
        labels = labels.iloc[find_first_rows(index)].reset_index(drop=True)
    else:
        name = _resolve_nested_column(model, name)
        index = np.full(model.rows, -1)
        members = pd.api.types.union_categoricals([_labels(block, name) for block in model.blocks])
        members = members[used].remove_unused_categories()
        index[used], labels = members.codes, pd.DataFrame({name: members.categories})
    if len(labels) < 2 or (index[used] < 0).any():
        raise SpecError(f"can't leave out by {name}: that needs two or more of them, and one for every row.")
    return Units(name, index, labels)


def _resolve_nested_column(model: Model, column: str) -> str:
    """Return `site:subject` for `subject` if the model uses that column only as a label within each site, and the
    labels repeat across sites. Subject 1 of every site would otherwise be one unit."""
    levels = [factor.level for factor in model.factors]
    if column in levels or any(_is_covariate(column, line.tree) for line in model.resolved.lines.values()):
        return column
    groupings = [level.split(":") for level in levels if has_unit(model, level)]
    parts = next((parts for parts in groupings if column in parts), [column])
    # The parents are the other columns if they form a grouping of their own, and otherwise those written before it.
    if set(parts) - {column} not in map(set, groupings):
        parts = parts[: parts.index(column) + 1]
    nested = ":".join(parts)
    # Under `id:site` with unique ids, `id` already identifies the groups, and `site` is their parent.
    is_repeated = all(_count_groups(model, nested) > _count_groups(model, part) for part in parts)
    return nested if is_repeated else column


def _is_covariate(column: str, tree: Tree) -> bool:
    subtrees = [tree.effects] if isinstance(tree, GroupTerm) else children(tree)
    return tree == Name(column) or any(_is_covariate(column, subtree) for subtree in subtrees)


def _count_groups(model: Model, name: str) -> int:
    return len(set().union(*(set(np.asarray(_labels(block, name))) for block in model.blocks)))


def _labels(block: Block, name: str) -> pd.Categorical | None:
    sheet = Sheet.alone(block.rows)
    columns = Grouping.named(name, sheet).columns
    return sheet.group_labels(columns) if all(column in sheet for column in columns) else None


def _row_labels(model: Model, block: Block) -> pd.DataFrame:
    labels = pd.DataFrame({ROW: block.rows.frame.index})
    if block.rows.sheets is not None:
        labels.insert(0, "sheet", block.rows.sheets)
    if len(model.blocks) > 1:
        labels.insert(0, "response", block.observed.name)
    for factor in model.factors:
        if factor.level not in labels and (members := _labels(block, factor.level)) is not None:
            labels[factor.level] = np.asarray(members)
    return labels
