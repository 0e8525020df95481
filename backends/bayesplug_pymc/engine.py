"""The backend as core sees it."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from bayesplug.backend import Call, Node, Program, Target, create_temporary_directory, data_as_json
from bayesplug_pymc import source, tables
from bayesplug_pymc.layout import Layout


class PyMCEngine:
    def versions(self) -> dict[str, str]:
        return {name: version(name) for name in ("pymc", "pytensor", "numba", "nutpie", "numpy", "scipy")}

    def lacks(self, node: Node) -> str | None:
        """Nothing: every function has a derivative in every argument."""
        return None

    def is_native(self, call: Call) -> bool:
        return tables.native(call) is not None

    def code(self, target: Target, with_data: bool = False) -> dict[str, str]:
        text = source.write(target).text
        if with_data:
            return {"model.py": text + source.MAIN, "data.json": data_as_json(target.data)}
        return {"model.py": text}

    def compile(self, target: Target, announce: Callable[[str], None] = lambda message: None) -> Program:
        from bayesplug_pymc import cache
        from bayesplug_pymc.program import PyMCProgram

        program = source.write(target)
        layout = Layout(program.data, target.data)

        def lower() -> Any:
            announce("Compiling the PyMC model. Later fits of it will reuse the result.")
            from bayesplug_pymc import lowering

            return lowering.lower(target, program, layout, str(stack.enter_context(create_temporary_directory())))

        with ExitStack() as stack:
            return PyMCProgram(cache.load(self._key(target, layout), layout.size, lower), layout, target.dimension)

    def _key(self, target: Target, layout: Layout) -> str:
        """A hash of all that decides the machine code. Labels and notes don't, and may quote a prior's numbers."""
        bare = replace(target, terms=tuple(replace(term, label="") for term in target.terms), names={}, notes={})
        modules = ("layout.py", "lowering.py", "cache.py")
        compiler = [files(__package__).joinpath(name).read_bytes() for name in modules]
        text = repr((source.write(bare).text, list(layout.shapes.values()), compiler, self.versions()))
        return hashlib.sha256(text.encode()).hexdigest()[:32]
