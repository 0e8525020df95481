"""Dates in `derive` and `where`. They count as days since 1970, and must not be mistaken for other numbers."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from bayesplug.data.column import Column
from bayesplug.errors import DataError
from bayesplug.language.syntax import Application, Name, Number, Operation, Text, Tree, children, names, unparse, walk

_QUOTED = re.compile(r"\d{4}-\d\d-\d\d")
_UNFORMATTED_DATE_ADVICE = (
    'If {name} holds day numbers, give it a date format in its file, or derive it as "1960-01-01" + {name} for SAS '
    'or "1899-12-30" + {name} for a spreadsheet.'
)


def with_days(tree: Tree, in_arithmetic: bool = False) -> Tree:
    """In arithmetic, and beside < or >, "2024-01-31" is days since 1970, as a column of dates is."""
    match tree:
        case Text(value) if in_arithmetic and _QUOTED.fullmatch(value):
            try:
                return Number((date.fromisoformat(value) - date(1970, 1, 1)).days)
            except ValueError:
                raise DataError(f'"{value}" is not a date. Write the year, the month and then the day.') from None
        case Operation(symbol, operands):
            return Operation(symbol, tuple(with_days(part, symbol not in ("==", "!=")) for part in operands))
        case Application(_, args):
            return replace(tree, args=tuple(with_days(part, True) for part in args))
    return tree


def is_date(tree: Tree, lookup: Callable[[str], Column]) -> bool:
    """Whether the value is a date, as `start + 30` is and `end - start` is not."""
    match tree:
        case Name(name):
            return lookup(name).is_date
        case Text(value):
            return bool(_QUOTED.fullmatch(value))
        case Operation("-", (left, right)):
            return is_date(left, lookup) and not is_date(right, lookup)
        case Operation("/", (Operation("+", parts), Number(2))):
            return all(is_date(part, lookup) for part in parts)
        case Operation("+", parts) | Application("min" | "max" | "ifelse" | "floor" | "ceil", parts):
            return any(is_date(part, lookup) for part in parts)
    return False


def find_subtracted_column(tree: Tree, lookup: Callable[[str], Column]) -> str | None:
    """If `tree` is a date from which a numeric column was subtracted, return that column's name.

    `end - start` is such a date where `start` holds unformatted dates. As a number, it is off by their epoch.
    """
    if not is_date(tree, lookup):
        return None
    match tree:
        case Name(name):
            return lookup(name).subtracted_column
        case Operation("-", (_, right)):
            for name in names(right):
                if not lookup(name).is_date:
                    return name
    return next(filter(None, (find_subtracted_column(child, lookup) for child in children(tree))), None)


def explain_subtracted_column(expression: str, name: str) -> str:
    """Return the message for `expression`, a date minus the numeric column `name`, where a number is needed."""
    return (
        f"{expression} is used as a number, but it is a date: it subtracts {name}, which holds plain numbers, from a "
        f"date. {_UNFORMATTED_DATE_ADVICE.format(name=name)}"
    )


def _is_infinite(tree: Tree) -> bool:
    return tree in (Number(math.inf), Operation("-", (Number(math.inf),)))


def check_dates(tree: Tree, lookup: Callable[[str], Column]) -> None:
    """Refuse what would give a number, but not the one that was meant."""
    for part in walk(tree):
        match part:
            case Operation("-" | "<" | "<=" | ">" | ">=" as symbol, (left, right)):
                first, second = is_date(left, lookup), is_date(right, lookup)
                for side in (left, right):
                    could_be = isinstance(side, Name) and lookup(side.text).resembles_dates()
                    if could_be and not is_date(side, lookup) and (symbol == "-" or first or second):
                        message = f"{unparse(side)} seems to hold dates such as 20240131, but is read as numbers."
                        raise DataError(f'{message} Set date_format: "%Y%m%d", or write 1 * {unparse(side)}.')
                if first != second and (second or symbol != "-") and not (_is_infinite(left) or _is_infinite(right)):
                    dated, other = (left, right) if first else (right, left)
                    raise _make_mismatch_error(dated, other)
            case Application("min" | "max" | "ifelse" as function, args) if is_date(part, lookup):
                for value in args[1:] if function == "ifelse" else args:
                    if isinstance(value, Name) and not is_date(value, lookup):
                        raise _make_mismatch_error(part, value)
            case Operation("*" | "/" | "^") | Application() if not is_date(part, lookup):
                for operand in children(part):
                    name = find_subtracted_column(operand, lookup)
                    if name is not None:
                        raise DataError(explain_subtracted_column(unparse(operand), name))


def _make_mismatch_error(dated: Tree, other: Tree) -> DataError:
    advice = 'Put a date in quotes, as in "2024-01-31".'
    if isinstance(other, Name):
        advice = _UNFORMATTED_DATE_ADVICE.format(name=other.text)
    return DataError(f"{unparse(dated)} is a date, but {unparse(other)} is not. {advice}")
