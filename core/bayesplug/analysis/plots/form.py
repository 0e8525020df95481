"""What a model's form says about how to draw it."""

import pandas as pd

from bayesplug.analysis.plots.canvas import COLOURS
from bayesplug.language.syntax import Application, Name, Operation, names, walk
from bayesplug.model.groups import Grouping
from bayesplug.model.matching import ids_of
from bayesplug.model.model import Block, Factor, Model
from bayesplug.model.uses import followers, names_in
from bayesplug.spec.resolve import Entry


def heading(block: Block, column: str) -> str:
    """A column's name in the user's own file."""
    return block.observed.data.columns.get(column, column)


def response_name(block: Block) -> str:
    response = block.observed.response
    return heading(block, response.value) if response.value else f"{response.lower} to {response.upper}"


def categories(block: Block) -> dict[float, str]:
    """The label of each value of an ordered response."""
    cuts = block.observed.family.cuts
    return {cuts.at[0] + i: name for i, name in enumerate(cuts.categories)} if cuts else {}


def lines_of(model: Model, block: Block) -> list[Entry]:
    """The lines that lead to the response's centre, or to any parameter if the family names no centre."""
    centre, lines = f"{block.observed.prefix}mu", model.resolved.lines
    wanted = [centre] if centre in block.observed.parameters else list(block.observed.parameters)
    found: dict[str, Entry] = {}
    for name in wanted:
        if name in lines and name not in found:
            found[name] = lines[name]
            wanted += names(lines[name].tree)
    return list(found.values())


def predictors(model: Model, block: Block) -> list[str]:
    """The columns in those lines, other than the ones that only name groups."""
    grouping = {column for factor in model.factors for column in factor.level.split(":")}
    used = [name for line in lines_of(model, block) for name in names(line.tree)]
    frame = block.rows.frame
    return [n for n in dict.fromkeys(used) if n in frame and n not in grouping and n not in model.resolved.lines]


def group_labels(block: Block, factor: Factor) -> pd.Series:
    return pd.Series(ids_of(block.rows, Grouping.named(factor.level, block.rows.frame)), block.rows.frame.index)


def finest_factor(model: Model, block: Block) -> Factor | None:
    """The grouping with the most groups that still has several rows in some of them."""
    own = [factor for factor in model.factors if set(factor.level.split(":")) <= set(block.rows.frame)]
    return next((factor for factor in reversed(own) if len(factor.labels) < len(block.rows)), None)


def abscissa(model: Model, block: Block, within: Factor | None = None) -> str | None:
    """The number to plot against: by choice one that moves within groups, then one in an equation, then the first."""
    frame, factor = block.rows.frame, finest_factor(model, block)
    numbers = [name for name in predictors(model, block) if frame[name].dtype == float and frame[name].nunique() > 2]
    numbers = [name for name in numbers if not any(name in moving_with(block, x) - {x} for x in numbers)]
    if factor:
        counts = frame[numbers].groupby(group_labels(block, factor).to_numpy()).nunique()
        moving = [name for name in numbers if counts[name].max() > 1]
        numbers = moving if moving or within else numbers
    in_equations = {name for line in lines_of(model, block) if line.link is None for name in names(line.tree)}
    curved = sorted((name for name in numbers if name in in_equations), key=lambda name: -frame[name].nunique())
    return next(iter(curved or numbers), None)


def splitter(model: Model, block: Block, x: str | None = None) -> str | None:
    """The first predictor with a few levels, such as the arm, that doesn't follow from x."""
    frame, taken = block.rows.frame, moving_with(block, x) if x else set()
    columns = predictors(model, block)
    if len(model.blocks) > 1 and block.observed.is_timed:
        # What acts on every response, as a treatment does, matters more than a covariate of the hazard alone.
        ids = {column for factor in model.factors for column in factor.level.split(":")}
        shared = [x for x in frame.select_dtypes("category") if all(x in other.rows.frame for other in model.blocks)]
        columns = [*(str(name) for name in shared if name not in ids), *columns]
    most = {name: 2 if frame[name].dtype == float else len(COLOURS) for name in columns}
    return next((name for name in most if name not in taken and 1 < frame[name].nunique() <= most[name]), None)


def moving_with(block: Block, x: str) -> set[str]:
    """x, and the columns that are derived from it."""
    return {x, *followers(block.observed.data.derive, [x])}


def response_columns(block: Block) -> set[str]:
    response = block.observed.response
    texts = [response.value, response.lower, response.upper, response.event, response.censored, response.weights]
    texts += [response.left_censored, response.subject]
    return {name for text in texts if text for name in names_in(text, block.rows.frame)}


def knots(model: Model, block: Block, x: str) -> list[str]:
    """Each name k at which the curve may bend, from `step(x - k)`, `max(x - k, 0)`, `min(x, k)` or `x > k`."""
    found = []
    for part in (part for line in lines_of(model, block) for part in walk(line.tree)):
        match part:
            case (
                Application("step" | "abs" | "max" | "min", (Operation("-", (Name(a), Name(b))), *_))
                | Application("max" | "min", (_, Operation("-", (Name(a), Name(b)))))
                | Application("max" | "min", (Name(a), Name(b)))
                | Operation("<" | "<=" | ">" | ">=", (Name(a), Name(b)))
            ) if x in (a, b):
                found.append(b if a == x else a)
    return [name for name in dict.fromkeys(found) if name not in block.rows.frame]
