"""Syntax trees of expressions, formulas and lines of structure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Name:
    """A column or a quantity, without its backticks: `tau`, `rate.race[WHITE]`, `sd(ks | id)`."""

    text: str


@dataclass(frozen=True)
class Operation:
    """`+ - * / ^ < <= > >= == != and or not`, and `:` in a formula. Minus may have one operand."""

    symbol: str
    operands: tuple["Tree", ...]


@dataclass(frozen=True)
class Application:
    function: str
    args: tuple["Tree", ...]
    keywords: tuple[tuple[str, "Tree"], ...] = ()


@dataclass(frozen=True)
class GroupTerm:
    """`(1 + time | id)`. Terms that share a `tag` are correlated across lines."""

    effects: "Tree"
    group: "Tree"
    correlated: bool
    tag: str | None = None


type Tree = Number | Text | Name | Operation | Application | GroupTerm


@dataclass(frozen=True)
class Line:
    """`name = tree` if `link` is None, else `link(name) ~ tree`."""

    name: str
    link: str | None
    tree: Tree


def children(tree: Tree) -> tuple[Tree, ...]:
    match tree:
        case Operation():
            return tree.operands
        case Application():
            return (*tree.args, *(value for _, value in tree.keywords))
        case GroupTerm():
            return tree.effects, tree.group
    return ()


def walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for child in children(tree):
        yield from walk(child)


def names(tree: Tree) -> list[str]:
    return list(dict.fromkeys(part.text for part in walk(tree) if isinstance(part, Name)))


_RANK = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, ":": 8, "^": 8}


def _rank(tree: Tree) -> int:
    if not isinstance(tree, Operation):
        return 9
    return 7 if tree.symbol == "-" and len(tree.operands) == 1 else _RANK.get(tree.symbol, 4)


def unparse(tree: Tree) -> str:
    """A tree as text in one spelling, for names of coefficients and for messages."""
    match tree:
        case Number(value):
            return f"{value:.15g}"
        case Text(value):
            return f'"{value}"'
        case Name(text):
            return text
        case Application(function, args, keywords):
            return f"{function}({', '.join([*map(unparse, args), *(f'{k}={unparse(v)}' for k, v in keywords)])})"
        case GroupTerm(effects, group, correlated, tag):
            return f"({unparse(effects)} {f'|{tag}|' if tag else '|' if correlated else '||'} {unparse(group)})"
    loose = 0 if tree.symbol == "^" else len(tree.operands) - 1
    parts = [
        f"({unparse(x)})" if _rank(x) < _rank(tree) + (i == loose) else unparse(x) for i, x in enumerate(tree.operands)
    ]
    if len(parts) == 1:
        return f"{'not ' if tree.symbol == 'not' else tree.symbol}{parts[0]}"
    return (tree.symbol if tree.symbol in "^:" else f" {tree.symbol} ").join(parts)


def spelling(name: str) -> str:
    """What two ways of typing a name share: no backticks, and spaces only within a label."""
    return re.sub(r"\[\s*([^\]]*?)\s*\]|[\s`]", lambda m: "" if m[1] is None else f"[{m[1]}]", name)
