"""Writes a target as a Stan program.

Everything is an operation on whole vectors, which lets Stan's optimiser keep values and gradients in plain arrays.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayesplug.backend import Code, Node, Target, Term, ordered
from bayesplug_stan.distributions import Native, native
from bayesplug_stan.functions import BUILT_IN, OURS, Use, definitions, library
from bayesplug_stan.names import Identifiers, comment

_LONGEST_EXPRESSION = 80
_SUM, _PRODUCT, _SIGN, _ATOM = range(1, 5)
_INFIX = {"add": ("+", _SUM), "subtract": ("-", _SUM), "multiply": ("*", _PRODUCT), "divide": ("/", _PRODUCT)}
OPERATIONS = {*_INFIX, "negate", *BUILT_IN, *OURS, "take", "scatter", "dot", "sum", "largest", "slice", "concat"}


@dataclass(frozen=True)
class Input:
    """An entry of the target's data, as the program declares it."""

    key: str
    shape: tuple[int, ...]
    is_index: bool


@dataclass(frozen=True)
class Source:
    """A program, with the identifiers of its sizes, its data and its parameters (an int locates a scalar)."""

    text: str
    sizes: Mapping[str, int]
    inputs: Mapping[str, Input]
    parameters: Mapping[str, int | slice]

    def data(self, data: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """The target's data as the program reads them: indices count from 1."""
        values: dict[str, Any] = dict(self.sizes)
        for name, entry in self.inputs.items():
            array = np.reshape(data[entry.key], entry.shape)
            values[name] = (array.astype(int) + 1 if entry.is_index else array.astype(float)).tolist()
        return values

    def start(self, point: np.ndarray) -> dict[str, Any]:
        return {name: point[where].tolist() for name, where in self.parameters.items()}


def write(target: Target) -> Source:
    return _Writer(target).source()


class _Writer:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._identifiers = Identifiers([*library(), *BUILT_IN.values()])
        self._code: dict[Node, Code] = {}
        self._sizes: dict[str, str] = {}
        self._inputs: dict[str, Input] = {}
        self._counts: dict[Node, str] = {}
        self._uses: list[Use] = []
        self._blocks: dict[str, list[str]] = {"data": [], "transformed data": [], "parameters": [], "model": []}

    def source(self) -> Source:
        target = self._target
        parameters = {self._parameter(n): at if n.level else at.start for n, at in target.slices.items()}
        natives = [_native(term) for term in target.terms]
        roots = [
            node
            for term, call in zip(target.terms, natives, strict=True)
            for node in ((call.y, *call.arguments) if call else (term.value,))
        ]
        nodes = ordered(roots)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            if node not in self._code and node.op not in ("index", "matrix"):
                self._code[node] = self._define(node, shared=uses[node] > 1)
        model = self._blocks["model"]
        for term, call in zip(target.terms, natives, strict=True):
            model += ["", comment(term.label)] if model else [comment(term.label)]
            model.append(f"target += {self._call(call) if call else self._code[term.value]};")
        self._blocks["data"][:0] = [f"int<lower=0> {name};" for name in self._sizes.values()]
        blocks = {"functions": "\n\n".join(definitions(self._uses))}
        blocks |= {name: "\n".join(lines) for name, lines in self._blocks.items()}
        text = "// Written by bayesplug. The parameters are unconstrained, and the log density keeps its constants.\n"
        text += "".join(f"{name} {{\n{textwrap.indent(body, '  ')}\n}}\n" for name, body in blocks.items() if body)
        return Source(
            text, {name: target.sizes[level] for level, name in self._sizes.items()}, self._inputs, parameters
        )

    def _size(self, level: str | None) -> str:
        if level is not None and level not in self._sizes:
            self._sizes[level] = self._identifiers.new(f"n_{level}")
        return "1" if level is None else self._sizes[level]

    def _type(self, node: Node) -> str:
        return f"vector[{self._size(node.level)}]" if node.level else "real"

    def _declare(self, block: str, kind: str, name: str, value: object = None, note: str = "") -> str:
        identifier = self._identifiers.new(name)
        assignment = "" if value is None else f" = {value}"
        self._blocks[block].append(f"{kind} {identifier}{assignment};  {comment(note)}".rstrip())
        return identifier

    def _parameter(self, node: Node) -> str:
        name = self._target.names.get(node, node.value)
        note = self._target.notes.get(node.value, "" if name.isidentifier() else name)
        self._code[node] = Code(identifier := self._declare("parameters", self._type(node), name, note=note))
        return identifier

    def _input(self, node: Node, kind: str, *levels: str | None) -> Code:
        if node not in self._code:
            identifier = self._declare("data", kind, node.value, note=self._target.notes.get(node.value, ""))
            shape = tuple(self._target.sizes[level] for level in levels if level)
            self._inputs[identifier] = Input(node.value, shape, node.op == "index")
            self._code[node] = Code(identifier)
        return self._code[node]

    def _index(self, node: Node, level: str | None, into: str | None) -> Code:
        array = f"array[{self._size(level)}] " if level else ""
        return self._input(node, f"{array}int<lower=1, upper={self._size(into)}>", level)

    def _define(self, node: Node, shared: bool) -> Code:
        if node.op == "constant":
            return _literal(node.value)
        if node.op == "data":
            return self._input(node, self._type(node), node.level)
        code, name = self._expression(node), self._target.names.get(node)
        if name or shared or len(code.text) > _LONGEST_EXPRESSION:
            block = "model" if node.varies else "transformed data"
            return Code(self._declare(block, self._type(node), name or "part", code))
        return code

    def _expression(self, node: Node) -> Code:
        if node.op in _INFIX:
            return self._arithmetic(node)
        if node.op == "negate":
            return Code(f"-{self._code[node.args[0]].within(_ATOM)}", _SIGN)
        if node.op == "ifelse" and node.args[0].level and not node.args[0].varies:
            return self._choice_by_data(*node.args)
        if node.op in OURS:
            self._uses.append(Use(OURS[node.op], tuple(arg.level is not None for arg in node.args)))
        if function := BUILT_IN.get(node.op) or OURS.get(node.op):
            return Code(f"{function}({', '.join(self._code[arg].text for arg in node.args)})")
        return self._structural(node)

    def _arithmetic(self, node: Node) -> Code:
        symbol, rank = _INFIX[node.op]
        # Stan's optimiser gives the slow layout to a vector made of data and scalar parameters alone, and to all that
        # follows from it, unless the scalar is first repeated.
        repeat = node.level is not None and not any(arg.level and arg.varies for arg in node.args)
        repeated = [repeat and arg.varies for arg in node.args]
        a, b = (
            Code(f"rep_vector({self._code[arg]}, {self._size(node.level)})") if wanted else self._code[arg]
            for arg, wanted in zip(node.args, repeated, strict=True)
        )
        left, right = (wanted or arg.level is not None for arg, wanted in zip(node.args, repeated, strict=True))
        if right and (node.op == "divide" or (node.op == "multiply" and left)):
            symbol = f".{symbol}"
        return Code(f"{a.within(rank)} {symbol} {b.within(rank + 1)}", rank)

    def _structural(self, node: Node) -> Code:
        first, last = node.args[0], node.args[-1]
        match node.op:
            case "take":
                return Code(f"{self._vector(first).within(_ATOM)}[{self._index(last, node.level, first.level)}]")
            case "scatter":
                self._uses.append(Use("sum_by"))
                index = self._index(last, first.level, node.level)
                return Code(f"sum_by({self._code[first]}, {index}, {self._size(node.level)})")
            case "dot":
                kind = f"matrix[{self._size(node.level)}, {self._size(last.level)}]"
                matrix = self._input(first, kind, node.level, last.level)
                return Code(f"{matrix} * {self._code[last].within(_ATOM)}", _PRODUCT)
            case "sum":
                return Code(f"sum({self._vector(first)})")
            case "largest":
                return Code(f"max({self._vector(first)})")
            case "slice" if node.level:
                return Code(f"segment({self._vector(first)}, {node.value + 1}, {self._size(node.level)})")
            case "slice":
                return Code(f"{self._vector(first).within(_ATOM)}[{node.value + 1}]")
            case "concat":
                return self._joined(*node.args)
        raise KeyError(f"the Stan backend has no {node.op}")

    def _vector(self, node: Node) -> Code:
        return self._code[node] if node.level else self._joined(node)

    def _joined(self, *parts: Node) -> Code:
        if not any(part.level for part in parts):
            return Code(f"[{', '.join(self._code[part].text for part in parts)}]'", _SIGN)
        codes = [self._code[part] for part in parts]
        if not (parts[0].level or parts[1].level):
            codes[0] = self._joined(parts[0])
        return reduce(lambda a, b: Code(f"append_row({a}, {b})"), codes)

    def _choice_by_data(self, test: Node, a: Node, b: Node) -> Code:
        """Indexing, where a loop would make the optimiser give up on every vector that leads here."""
        self._uses.append(Use("choice_index"))
        positions = f"choice_index({self._code[test]}, {self._size(a.level)}, {self._size(b.level)})"
        index = self._declare("transformed data", f"array[{self._size(test.level)}] int", "chosen", positions)
        return Code(f"{self._joined(a, b).within(_ATOM)}[{index}]")

    def _call(self, call: Native) -> str:
        nodes = (call.y, *call.arguments)
        y, *rest = (self._count(n) if i < len(call.counts) else self._code[n].text for i, n in enumerate(nodes))
        text = f"{call.function}({y} | {', '.join(rest)})"
        if call.folded:
            text += f" + {self._size(call.y.level)} * log2()" if call.y.level else " + log2()"
        return text

    def _count(self, node: Node) -> str:
        if node not in self._counts:
            code, kind = self._code[node].text, f"array[{self._size(node.level)}] int" if node.level else "int"
            value = f"to_int(to_array_1d({code}))" if node.level else f"to_int({code})"
            name = f"{code}_count" if code.isidentifier() else "count"
            self._counts[node] = self._declare("transformed data", kind, name, value)
        return self._counts[node]


def _native(term: Term) -> Native | None:
    return native(term.call) if term.call and term.call.y.level == term.value.level else None


def _literal(value: float) -> Code:
    """Always a real, since Stan divides integers as integers."""
    if math.isnan(value):
        return Code("not_a_number()")
    if math.isinf(value):
        return Code("positive_infinity()" if value > 0 else "negative_infinity()")
    return Code(repr(value), _SIGN if math.copysign(1, value) < 0 else _ATOM)
