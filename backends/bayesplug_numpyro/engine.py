"""The NumPyro engine. JAX is imported only when something is compiled."""

from collections.abc import Callable
from importlib.metadata import version

from bayesplug.backend import Call, Node, Program, Target, data_as_json
from bayesplug_numpyro import tables
from bayesplug_numpyro.source import model_source


class NumPyroEngine:
    def versions(self) -> dict[str, str]:
        return {name: version(name) for name in ("numpyro", "jax", "jaxlib")}

    def lacks(self, node: Node) -> str | None:
        """Nothing: every function has a derivative in every argument."""
        return None

    def is_native(self, call: Call) -> bool:
        return tables.native_arguments(call) is not None

    def code(self, target: Target, with_data: bool = False) -> dict[str, str]:
        files = {"model.py": model_source(target, with_main=with_data)}
        return files | {"data.json": data_as_json(target.data)} if with_data else files

    def compile(self, target: Target, announce: Callable[[str], None] = lambda message: None) -> Program:
        from bayesplug_numpyro.program import NumPyroProgram

        return NumPyroProgram(target, announce)
