"""A target as statements of source code, for backends that generate a program.

Users' text reaches the code only as identifiers made here, and through `comment`.
"""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesplug.graph.node import LEAVES, Node, ordered

if TYPE_CHECKING:
    from bayesplug.backend import Target

_LONGEST_EXPRESSION = 100


class Identifiers:
    """Hands out distinct ASCII identifiers that resemble the names asked for, and are not `reserved`.

    `adjust` changes an identifier that breaks some further rule of the language, before it is made distinct.
    """

    def __init__(self, reserved: Iterable[str], adjust: Callable[[str], str] = str) -> None:
        self._taken, self._adjust = set(reserved), adjust

    def new(self, name: str) -> str:
        plain = unicodedata.normalize("NFKD", name.replace("ß", "ss")).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^A-Za-z0-9]+", "_", plain)[:48].strip("_")
        stem = self._adjust(stem if stem[:1].isalpha() else f"v{stem}")
        identifier, count = stem, 1
        while identifier in self._taken:
            count += 1
            identifier = f"{stem}_{count}"
        self._taken.add(identifier)
        return identifier


def comment(text: str) -> str:
    """One short line that is safe after a line-comment marker in Python, Stan or C. It can't start a directive,
    open or close a block comment, or continue on the next line."""
    printable = "".join(c if c.isprintable() and c not in "#\\" else " " for c in text)
    return " ".join(printable.replace("*/", "* /").replace("/*", "/ *").split())[:100].rstrip()


def data_as_json(data: Mapping[str, np.ndarray]) -> str:
    """A target's data as one JSON object, for a program that runs alone."""
    return json.dumps({name: np.asarray(values).tolist() for name, values in data.items()})


@dataclass(frozen=True)
class Code:
    """An expression, and how tightly it binds: 1 for a sum, 2 for a product, 3 for a sign, 4 for an atom."""

    text: str
    rank: int = 4

    def __str__(self) -> str:
        return self.text

    def within(self, rank: int) -> str:
        return self.text if self.rank >= rank else f"({self.text})"


_INFIX = {"add": ("+", 1), "subtract": ("-", 1), "multiply": ("*", 2), "divide": ("/", 2)}


class PythonListing:
    """Assignments that compute `roots` in Python, with the spec's names. Afterwards `self[node]` is the expression
    for a root or a leaf.

    `templates` has a format string for each function and each structural op, such as "jnp.exp({0})" or
    "{0}[{1}]"; it can also use {size}, and for a slice {span}. concat gets its arguments joined as {0}. Arithmetic
    needs no template. `number` formats a literal.
    """

    def __init__(
        self,
        target: Target,
        roots: Sequence[Node],
        templates: Mapping[str, str],
        reserved: Iterable[str],
        number: Callable[[float], str] | None = None,
    ) -> None:
        self.identifiers = Identifiers([*keyword.kwlist, *keyword.softkwlist, "float", *reserved])
        self._target, self._templates, self._number = target, templates, number or _literal
        self._code: dict[Node, Code] = {}
        nodes = ordered([*target.parameters, *roots])
        self.data = [node for node in nodes if node.op in ("data", "index", "matrix")]
        """The data leaves in use. The backend assigns these and the parameters before `statements`."""
        self.statements: list[str] = []
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            if node.op == "constant":
                self._code[node] = Code(self._number(node.value), 3 if node.value < 0 else 4)
            elif node.op in LEAVES:
                self._code[node] = Code(self.identifiers.new(node.value))
            else:
                self._add(node, shared=uses[node] > 1)

    def __getitem__(self, node: Node) -> str:
        return self._code[node].text

    def _add(self, node: Node, shared: bool) -> None:
        code = self._expression(node, [self._code[arg] for arg in node.args])
        name = self._target.names.get(node)
        if name or shared or len(code.text) > _LONGEST_EXPRESSION:
            identifier = self.identifiers.new(name or "part")
            self.statements.append(f"{identifier} = {code.text}")
            code = Code(identifier)
        self._code[node] = code

    def _expression(self, node: Node, args: list[Code]) -> Code:
        if node.op in _INFIX:
            symbol, rank = _INFIX[node.op]
            return Code(f"{args[0].within(rank)} {symbol} {args[1].within(rank + 1)}", rank)
        if node.op == "negate":
            return Code(f"-{args[0].within(4)}", 3)
        template, size = self._templates[node.op], self._target.size(node)
        # An argument needs no brackets where the template has it alone between brackets or commas.
        texts = [
            arg.text
            if re.search(rf"[(\[,=] ?\{{{i}\}}[)\],]", template) and template.count(f"{{{i}}}") == 1
            else arg.within(4)
            for i, arg in enumerate(args)
        ]
        if node.op == "concat":
            texts = [", ".join(arg.text for arg in args)]
        span = f"{node.value}:{node.value + size}" if node.op == "slice" and node.level else node.value
        return Code(template.format(*texts, size=size, span=span))


def _literal(value: float) -> str:
    return repr(value) if np.isfinite(value) else f'float("{value}")'
