"""The one grammar for structure, priors, derived quantities and filters. Nothing is evaluated as Python."""

import math
import re
from dataclasses import replace
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from bayesplug.errors import SpecError
from bayesplug.language.balancing import MAX_TERMS, balance_expression, balance_formula
from bayesplug.language.function_names import FOREIGN_FUNCTIONS, KNOWN_FUNCTIONS, make_function_error
from bayesplug.language.syntax import (
    Application,
    GroupTerm,
    Line,
    Name,
    Number,
    Operation,
    Text,
    Tree,
    children,
    unparse,
)

MAX_LENGTH = 100_000
MAX_DEPTH = 100
_TOO_DEEP = f"this is more than {MAX_DEPTH} operations deep. Give some of its parts names of their own."

_GRAMMAR = r"""
line: NAME "=" expression                     -> definition
    | NAME "~" formula                        -> predictor
    | NAME "(" NAME ")" "~" formula           -> linked_predictor

?expression: conjunction | expression OR conjunction -> binary
?conjunction: negation | conjunction AND negation    -> binary
?negation: comparison | NOT negation                 -> unary
?comparison: sum | sum COMPARISON sum                -> binary
?sum: product | sum (PLUS | MINUS) product           -> binary
?product: signed | product (TIMES | OVER) signed     -> binary
?signed: power | (PLUS | MINUS) signed               -> unary
?power: atom | atom POWER signed                     -> binary
?atom: NUMBER -> number
    | STRING -> text
    | NAME -> name
    | NAME "(" [arguments] ")" [LABEL] -> application
    | NAME "(" arguments "|" NAME ")" [LABEL] -> grouped_name
    | "(" expression ")"
arguments: argument ("," argument)*
?argument: expression | NAME "=" expression -> keyword

?formula: crossed | MINUS crossed -> unary | formula (PLUS | MINUS) crossed -> binary
?crossed: interacting | crossed (TIMES | OVER) interacting -> binary
?interacting: raised | interacting COLON raised -> binary
?raised: factor | factor POWER factor -> binary
?factor: NUMBER -> number
    | WORD -> name
    | WORD "(" [arguments] ")" -> application
    | "(" formula ")"
    | "(" formula "|" crossed ")" -> correlated
    | "(" formula "||" crossed ")" -> independent
    | "(" formula TAG crossed ")" -> tagged

OR.2: /or\b/ | "||"
AND.2: /and\b/ | "&&" | "&"
NOT.2: /not\b(?![.\[])/ | /!(?!=)/
COMPARISON: "<=" | ">=" | "==" | "!=" | "<" | ">"
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
POWER: "^" | "**"
COLON: ":"
TAG.2: /\|\s*\w+\s*\|/
LABEL: /\[[^\]]*\]/
NAME: /(?:[^\W\d]\w*|`[^`]+`)(?:\[[^\]]*\]|[.:](?:\w+|`[^`]+`))*/
WORD: /(?:[^\W\d][\w.]*|`[^`]+`)/
NUMBER: /(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_SYNONYMS = {"||": "or", "&&": "and", "&": "and", "!": "not", "**": "^"}


def _bare(token: Token) -> str:
    return str(token).replace("`", "")


@v_args(inline=True)
class _ToTree(Transformer[Token, Any]):
    def definition(self, name: Token, tree: Tree) -> Line:
        return Line(_bare(name), None, tree)

    def predictor(self, name: Token, tree: Tree) -> Line:
        return Line(_bare(name), "identity", tree)

    def linked_predictor(self, link: Token, name: Token, tree: Tree) -> Line:
        return Line(_bare(name), _bare(link), tree)

    def binary(self, left: Tree, symbol: Token, right: Tree) -> Tree:
        return Operation(_SYNONYMS.get(symbol, str(symbol)), (left, right))

    def unary(self, symbol: Token, operand: Tree) -> Tree:
        return operand if symbol == "+" else Operation(_SYNONYMS.get(symbol, str(symbol)), (operand,))

    def number(self, token: Token) -> Tree:
        return Number(float(token))

    def text(self, token: Token) -> Tree:
        return Text(str(token)[1:-1])

    def name(self, token: Token) -> Tree:
        return Name(_bare(token))

    def keyword(self, name: Token, value: Tree) -> tuple[str, Tree]:
        return _bare(name), value

    def arguments(self, *items: Any) -> tuple[Any, ...]:
        return items

    def application(self, function: Token, items: tuple[Any, ...] | None, label: Token | None = None) -> Tree:
        args = tuple(item for item in items or () if not isinstance(item, tuple))
        keywords = tuple(item for item in items or () if isinstance(item, tuple))
        tree = Application(_bare(function), args, keywords)
        if len(dict(keywords)) < len(keywords):
            raise SpecError(f"{unparse(tree)} names an argument twice. Keep one.")
        # The coefficient of a transformed column, such as mu.log(dose), is a name.
        is_coefficient = label or ("." in function and function not in FOREIGN_FUNCTIONS)
        return Name(unparse(tree) + (label or "")) if is_coefficient else tree

    def grouped_name(self, function: Token, items: tuple[Any, ...], group: Token, label: Token | None) -> Tree:
        inside = unparse(self.application(function, items)).removesuffix(")")
        return Name(f"{inside} | {_bare(group)}){label or ''}")

    def correlated(self, effects: Tree, group: Tree) -> Tree:
        return GroupTerm(effects, group, True)

    def independent(self, effects: Tree, group: Tree) -> Tree:
        return GroupTerm(effects, group, False)

    def tagged(self, effects: Tree, tag: Token, group: Tree) -> Tree:
        return GroupTerm(effects, group, True, tag.strip("| \t"))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", start=["line", "expression"], transformer=_ToTree())


@cache
def parse_expression(text: str) -> Tree:
    return _parse(text, "expression")


@cache
def parse_line(text: str) -> Line:
    if not re.search(r"[=~]", text):
        raise SpecError(f"{text!r} defines nothing. Write `name = expression` or `link(name) ~ formula`.")
    return _parse(text, "line")


def _parse(text: str, start: str) -> Any:
    if len(text) > MAX_LENGTH:
        raise SpecError(f"this has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Name some of its parts.")
    try:
        parsed: Any = _parser().parse(text, start)
        is_formula = isinstance(parsed, Line) and parsed.link is not None
        tree = _limit_depth(parsed.tree if isinstance(parsed, Line) else parsed, is_formula)
    except UnexpectedInput as error:
        raise SpecError(_explain(text, error)) from None
    except RecursionError:
        raise SpecError(_TOO_DEEP) from None
    if is_formula:
        if _most_terms(tree) > MAX_TERMS:
            raise SpecError(f"this formula expands to more than {MAX_TERMS:,} terms, the limit. Cross fewer factors.")
        # Column types are inferred from the functions that use them, so a misspelt `factor` must be reported first.
        _check_term_functions(tree)
    return replace(parsed, tree=tree) if isinstance(parsed, Line) else tree


def _limit_depth(tree: Tree, is_formula: bool) -> Tree:
    """Return `tree`, balanced if it is deeper than MAX_DEPTH. Others keep the written order of evaluation."""
    if _exceeds_max_depth(tree):
        tree = balance_formula(tree) if is_formula else balance_expression(tree)
        if _exceeds_max_depth(tree):
            raise SpecError(_TOO_DEEP)
    return tree


def _exceeds_max_depth(tree: Tree) -> bool:
    layer = [tree]
    for _ in range(MAX_DEPTH):
        layer = [child for parent in layer for child in children(parent)]
    return bool(layer)


def _check_term_functions(formula: Tree) -> None:
    if not isinstance(formula, Application):
        for child in children(formula):
            _check_term_functions(child)
    elif formula.function not in KNOWN_FUNCTIONS:
        raise make_function_error(formula.function)


def _most_terms(tree: Tree) -> int:
    """A bound that is known before a formula is expanded, which for 30 crossed factors would never end."""
    match tree:
        case GroupTerm(effects):
            return _most_terms(effects)
        case Operation("^", (base, Number(2 | 3 | 4 as order))):
            count = min(_most_terms(base), MAX_TERMS + 1)
            return sum(math.comb(count, k + 1) for k in range(int(order)))
        case Operation(symbol, operands):
            counts = [_most_terms(operand) for operand in operands]
            return sum(counts) * (symbol != ":") + math.prod(counts) * (symbol in ("*", ":"))
    return 1


def _explain(text: str, error: UnexpectedInput) -> str:
    if text.count("(") != text.count(")"):
        return f"the brackets of {text!r} don't match. If it stands inside {{braces}} in YAML, put it in quotes."
    if getattr(getattr(error, "token", None), "type", "") == "$END":
        return f"{text!r} ends too soon. Complete the expression."
    position = error.pos_in_stream or 0
    hint = "Check the operators, and put a name that has spaces or symbols in `backticks`."
    if text[position:].startswith("="):
        hint = "Compare with ==. A link, as in log(name), goes with ~ and not with =."
    return f"can't read {text!r} from {text[position : position + 12]!r} on (character {position + 1}). {hint}"
