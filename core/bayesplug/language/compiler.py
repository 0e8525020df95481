"""Syntax trees to graph nodes, in a form that is safe to differentiate."""

import math
from functools import reduce

from bayesplug.errors import SpecError, suggest
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.graph.node import Node, Operand, constant
from bayesplug.graph.workspace import Sign, Workspace
from bayesplug.language.function_names import CALLABLE, COMPARISONS, OPERATORS, SHORTHANDS, make_function_error
from bayesplug.language.parser import parse_expression
from bayesplug.language.syntax import Application, Name, Number, Operation, Text, Tree, unparse

CONSTANTS = {"pi": math.pi, "inf": math.inf}
_MIRRORED = {">": "less", ">=": "less_equal"}
_LOGICAL = {*COMPARISONS, *_MIRRORED, "and", "or", "not"}
_FINE_IF_POSITIVE = {"log", "divide", "sqrt", "power", "lgamma", "log1p", "log_gamma_p", "log_gamma_q"}

type Guard = Node | None
"""Under an ifelse, a node that is nonzero where this branch is the one in use."""


class Compiler:
    """Knows the operators and functions. A subclass says what names mean.

    A gradient multiplies the unused branch of an ifelse by zero, and zero times infinity is NaN. So in a branch,
    each argument with a restricted domain is replaced by a harmless value wherever the branch is unused.
    """

    def __init__(self, space: Workspace) -> None:
        self.space = space

    def name(self, text: str, guard: Guard) -> Node:
        raise NotImplementedError

    def has_label(self, column: str, label: str) -> Node:
        """1 where a column holds this text, else 0."""
        raise SpecError(f'{column} is not a text column, so it can\'t be compared with "{label}".')

    def special(self, tree: Application, guard: Guard) -> Node | None:
        """A function that only this kind of scope has, if the tree calls one."""
        return None

    def compile(self, tree: Tree, guard: Guard = None) -> Node:
        match tree:
            case Number(value):
                return constant(value)
            case Name(text):
                return self.name(text, guard)
            case Operation("==" | "!=", (Name(column), Text(label)) | (Text(label), Name(column))):
                same = self.has_label(column, label)
                return same if tree.symbol == "==" else 1 - same
            case Operation():
                return self._operation(tree.symbol, [self.compile(x, guard) for x in tree.operands], guard)
            case Application():
                return self.special(tree, guard) or self._application(tree, guard)
        raise SpecError(f'{unparse(tree)} is not a number. Text can only be compared with a column: arm == "A".')

    def guarded(self, function: str, args: list[Node], guard: Guard) -> Node:
        """A function whose arguments are harmless wherever `guard` is 0."""
        plain = self.space.apply(function, *args)
        if guard is None or plain.op != function:
            return plain
        args = list(args)
        for i, safe in enumerate(FUNCTIONS[function].safe):
            if safe is None or (function in _FINE_IF_POSITIVE and self.space.sign(args[i]) is Sign.POSITIVE):
                continue
            # An exp can only overflow, which is too rare to be worth computing it at a finer level.
            if function not in ("exp", "expm1") or self.space.refines(args[i].level, guard.level):
                args[i] = self.space.apply("ifelse", guard, args[i], safe)
        return self.space.apply(function, *args)

    def branches(self, test: Node, guard: Guard) -> tuple[Node, Node]:
        """The guards of the two branches of an ifelse."""
        taken, untaken = self._truth(test), self.space.apply("equal", test, 0)
        if guard is None:
            return taken, untaken
        return self.space.apply("multiply", guard, taken), self.space.apply("multiply", guard, untaken)

    def _truth(self, node: Node) -> Node:
        return node if node.op in COMPARISONS.values() else self.space.apply("not_equal", node, 0)

    def _operation(self, symbol: str, args: list[Node], guard: Guard) -> Node:
        apply = self.space.apply
        if symbol in COMPARISONS:
            return apply(COMPARISONS[symbol], *args)
        if symbol in _MIRRORED:
            return apply(_MIRRORED[symbol], *reversed(args))
        match symbol, args:
            case "-", [operand]:
                return -operand
            case "not", [operand]:
                return apply("equal", operand, 0)
            case "and" | "or", _:
                return apply("multiply" if symbol == "and" else "max", *map(self._truth, args))
            case "^", [base, exponent]:
                return self._power(base, exponent, guard)
        return self.guarded(OPERATORS[symbol], args, guard)

    def _power(self, base: Node, exponent: Node, guard: Guard) -> Node:
        """base^exponent, with a finite gradient where the base is 0."""
        apply, sign = self.space.apply, self.space.sign(base)
        if exponent.op == "constant" and exponent.value >= 1 and exponent.value.is_integer():
            return apply("power", base, exponent)
        if not (base.varies or exponent.varies):
            return self.guarded("power", [base, exponent], guard)
        safe = base if sign is Sign.POSITIVE else apply("ifelse", apply("equal", base, 0), 1, base)
        if sign is Sign.UNKNOWN:
            power = self.guarded("power", [safe, exponent], guard)
        else:
            # Cheaper than a power, and the logarithm of data is taken only once.
            power = self.guarded("exp", [apply("multiply", exponent, apply("log", safe))], guard)
        if sign is Sign.POSITIVE:
            return power
        at_zero: Operand = 0
        if self.space.sign(exponent) is not Sign.POSITIVE:
            at_zero = apply("ifelse", apply("less", exponent, 0), math.inf, apply("equal", exponent, 0))
            if guard is not None:
                at_zero = apply("ifelse", guard, at_zero, 1)
        return apply("ifelse", apply("equal", base, 0), at_zero, power)

    def _application(self, tree: Application, guard: Guard) -> Node:
        function = tree.function
        if function not in CALLABLE and function not in SHORTHANDS:
            raise make_function_error(function)
        arity = FUNCTIONS[function].arity if function in FUNCTIONS else 1
        if tree.keywords or (len(tree.args) != arity and not (function in ("min", "max") and len(tree.args) > 2)):
            raise SpecError(f"{function} takes {arity} unnamed argument{'s' * (arity > 1)}: {unparse(tree)}.")
        first = tree.args[0]
        if function == "step" and isinstance(first, Operation) and first.symbol in _LOGICAL:
            raise SpecError(f"{unparse(tree)} is always 1, since a comparison is 0 or 1. Write ({unparse(first)}).")
        if function == "ifelse":
            test = self.compile(first, guard)
            values = map(self.compile, tree.args[1:], self.branches(test, guard))
            return self.space.apply("ifelse", test, *values)
        args = [self.compile(arg, guard) for arg in tree.args]
        if function in SHORTHANDS:
            return Bound(self.space, {"x": args[0]}).compile(parse_expression(SHORTHANDS[function]), guard)
        if function in ("min", "max"):
            return reduce(lambda a, b: self.space.apply(function, a, b), args)
        if function == "sqrt" and args[0].varies and self.space.sign(args[0]) is not Sign.POSITIVE:
            return self._power(args[0], constant(0.5), guard)
        return self.guarded(function, args, guard)


class Bound(Compiler):
    """A scope in which a few names are bound to nodes."""

    def __init__(self, space: Workspace, bindings: dict[str, Node]) -> None:
        super().__init__(space)
        self.bindings = bindings

    def name(self, text: str, guard: Guard) -> Node:
        if text in self.bindings:
            return self.bindings[text]
        if text in CONSTANTS:
            return constant(CONSTANTS[text])
        raise SpecError(f"{text} is not defined here.{suggest(text, self.bindings)}")
