"""Timestamps with a UTC offset, in `derive` and `where`.

A zoned column counts days since 1970 in UTC, so that a difference is elapsed time. A calendar date has no zone: it is
taken in the local time of the timestamp that it is combined with, and `floor` returns a timestamp's local date.
"""

from collections.abc import Callable
from dataclasses import dataclass

from bayesplug.data.column import Column
from bayesplug.data.dates import is_date
from bayesplug.errors import DataError
from bayesplug.language.syntax import Application, Name, Operation, Text, Tree, children, unparse

OFFSET_PREFIX = "`UTC offset` "
"""Before a column's name, it names that column's offsets. No parsed name contains a backtick."""


@dataclass(frozen=True)
class ZonedTree:
    """`offset` computes local time minus UTC, in days. It is None unless `value` is a zoned timestamp."""

    value: Tree
    offset: Tree | None = None


def apply_time_zones(tree: Tree, lookup: Callable[[str], Column]) -> ZonedTree:
    """Rewrite `tree` so that all dates in one operation are on one time scale. `lookup` returns a column by name."""
    match tree:
        case Name(name) if lookup(name).get_utc_offsets() is not None:
            return ZonedTree(tree, Name(OFFSET_PREFIX + name))
        case Operation("==" | "!=", (Text(), _) | (_, Text())):
            return ZonedTree(tree)
        case Operation(_, operands) | Application(_, operands, ()):
            parts = [apply_time_zones(operand, lookup) for operand in operands]
        case _:
            return ZonedTree(tree)
    zoned_parts = [part for part in parts if part.offset is not None]
    if not zoned_parts:
        return ZonedTree(_replace_operands(tree, [part.value for part in parts]))
    offset = zoned_parts[0].offset
    assert offset is not None
    if _is_rounding(tree):
        return ZonedTree(_replace_operands(tree, [Operation("+", (part.value, offset)) for part in parts]))
    for index, operand in enumerate(operands):
        if parts[index].offset is None and is_date(operand, lookup):
            _check_calendar_date(operand, tree, lookup)
            parts[index] = ZonedTree(Operation("-", (parts[index].value, offset)), offset)
    value = _replace_operands(tree, [part.value for part in parts])
    if not is_date(tree, lookup):
        return ZonedTree(value)
    if isinstance(tree, Application):  # min, max or ifelse: the offset is that of the selected operand.
        for part in parts:
            if part.offset is not None and part.offset != offset:
                offset = Application("ifelse", (Operation("==", (part.value, value)), part.offset, offset))
    return ZonedTree(value, offset)


def _replace_operands(tree: Operation | Application, operands: list[Tree]) -> Tree:
    if isinstance(tree, Operation):
        return Operation(tree.symbol, tuple(operands))
    return Application(tree.function, tuple(operands))


def _is_rounding(tree: Tree) -> bool:
    return isinstance(tree, Application) and tree.function in ("floor", "ceil")


def _check_calendar_date(operand: Tree, expression: Tree, lookup: Callable[[str], Column]) -> None:
    """Refuse a time of day without a zone in `operand`, which `expression` combines with a zoned timestamp."""
    if isinstance(operand, Name) and lookup(operand.text).has_time_of_day():
        raise DataError(
            f"{unparse(expression)} combines times that have a time zone with {operand.text}, whose times have none, "
            "so the time between them is unknown. Give both columns a time zone, or neither."
        )
    if not _is_rounding(operand):
        for child in children(operand):
            if is_date(child, lookup):
                _check_calendar_date(child, expression, lookup)
