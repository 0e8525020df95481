"""Regrouping of long sums, products and logical chains into balanced trees.

The parser nests `a + b + c` to the left, so a sum's depth is its number of terms. A balanced tree has the same
meaning and logarithmic depth, which keeps every recursive traversal of it, and of its graph, within Python's stack.
"""

from collections.abc import Sequence
from itertools import groupby

from bayesplug.errors import SpecError
from bayesplug.language.syntax import Application, GroupTerm, Number, Operation, Tree

MAX_TERMS = 2_000

type _Term = tuple[str, Tree]
"""An operand of a chain, and the operator that precedes it."""


def balance_expression(tree: Tree) -> Tree:
    """Return the expression `tree` with each chain of `+` and `-`, `*`, `and` or `or` balanced."""
    match tree:
        case Operation("+" | "-", (_, _)):
            terms = _split_chain(tree, ("+", "-"))
            added = _join_balanced("+", [balance_expression(term) for sign, term in terms if sign == "+"])
            subtracted = [balance_expression(term) for sign, term in terms if sign == "-"]
            return Operation("-", (added, _join_balanced("+", subtracted))) if subtracted else added
        case Operation("*" | "and" | "or" as symbol):
            return _join_balanced(symbol, [balance_expression(term) for _, term in _split_chain(tree, (symbol,))])
        case Operation(symbol, operands):
            return Operation(symbol, tuple(map(balance_expression, operands)))
        case Application(function, args, keywords):
            return Application(function, tuple(map(balance_expression, args)), keywords)
    return tree


def balance_formula(tree: Tree) -> Tree:
    """Return the formula `tree` with each run of added terms, or of removed terms, balanced.

    The order of the runs is kept, since `-` removes only the terms that precede it.
    """
    match tree:
        case Operation("+" | "-", (_, _)):
            groups: list[_Term] = []
            runs = groupby(_split_chain(tree, ("+", "-")), lambda term: (term[0], _must_be_top_level(term[1])))
            for (sign, is_top_level), run in runs:
                terms = [balance_formula(term) for _, term in run]
                groups += [(sign, term) for term in terms] if is_top_level else [(sign, _join_balanced("+", terms))]
            result = groups[0][1]
            for sign, group in groups[1:]:
                result = Operation(sign, (result, group))
            return result
        case Operation(symbol, operands):
            return Operation(symbol, tuple(map(balance_formula, operands)))
        case Application():
            return balance_expression(tree)
    return tree


def _must_be_top_level(term: Tree) -> bool:
    """Whether brackets around `term` and its neighbours would change its meaning in a formula."""
    match term:
        case Number() | GroupTerm() | Application("offset") | Operation("-", (_,)):
            return True
    return False


def _split_chain(tree: Tree, symbols: Sequence[str]) -> list[_Term]:
    """Return the operands of a left-nested chain of `symbols`, in order. The first is given `symbols[0]`."""
    terms = []
    while isinstance(tree, Operation) and tree.symbol in symbols and len(tree.operands) == 2:
        terms.append((tree.symbol, tree.operands[1]))
        tree = tree.operands[0]
    terms.append((symbols[0], tree))
    if len(terms) > MAX_TERMS:
        raise SpecError(f"this has {len(terms):,} terms, and the limit is {MAX_TERMS:,}. Use fewer terms.")
    return terms[::-1]


def _join_balanced(symbol: str, operands: Sequence[Tree]) -> Tree:
    if len(operands) == 1:
        return operands[0]
    middle = (len(operands) + 1) // 2
    return Operation(symbol, (_join_balanced(symbol, operands[:middle]), _join_balanced(symbol, operands[middle:])))
