"""The running time: what may be called so, and which columns would stand still while it runs."""

from collections.abc import Mapping

import numpy as np

from bayesplug.data.table import Table
from bayesplug.errors import SpecError
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import names
from bayesplug.model.model import Block
from bayesplug.model.sheet import Sheet
from bayesplug.model.uses import Vocabulary, followers, names_in, response_entries, response_tree
from bayesplug.spec.resolve import Observed


def check_clock(block: Observed, known: Vocabulary, table: Table) -> None:
    if (clock := block.response.clock) is None:
        return
    key, family = (*block.key, "response", "clock"), block.family
    if not block.is_timed or family.values.upper < np.inf:
        raise SpecError(f"a clock needs a family of times to an event, such as weibull_ph, not {family.name}.", key)
    if clock in known:
        raise SpecError(f"{clock} is defined under structure or has a prior. Call the clock something else.", key)
    for part, (text, _) in response_entries(block).items():
        if clock != block.response.value and clock in text and clock in names(response_tree(text, table.has(text))):
            raise SpecError(f"the {part} uses a column {clock}, which the clock would hide. Rename one of them.", key)


def origins(column: str, derive: Mapping[str, str]) -> list[str]:
    """The column, and those that it is made from alone, as years are from days. They all tell the same time."""
    found = [column]
    while found[-1] in derive and len(inputs := names(parse_expression(derive[found[-1]]))) == 1:
        if inputs[0] in found:
            break
        found += inputs
    return found


def refuse_frozen_times(block: Block, sheet: Sheet) -> None:
    """A column that is tied to the time of the event would let the hazard know that time in advance."""
    observed, used = block.observed, sheet.sources(*block.density.args.values())
    response, derive = observed.response, observed.data.derive
    # Rows may be split at `entry` into periods that their times name, and a censored measurement is no time at all.
    if not (observed.name or response.clock) and (response.entry or not observed.family.log_hazard):
        return
    inputs = names_in(response.value, sheet) if response.value else []
    own = origins(inputs[0], derive) if len(inputs) == 1 else []
    for name in own:
        if name in used and name not in observed.clocks:
            raise SpecError(
                f"the hazard uses {name}, which in its table is the time of the event. Write it in terms of the "
                "running time, which `clock` names.",
                (*observed.key, "response"),
            )
    for name in followers(derive, [*observed.clocks, *own]):
        if name in used:
            raise SpecError(
                f"{name} is derived from the time of the event, and the hazard uses it. Define it under structure "
                f"instead, in terms of {observed.clocks[0]}, which runs there.",
                (*observed.key, "data", "derive", name),
            )
