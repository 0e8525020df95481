"""The Stan backend, as core sees it."""

import json
from collections.abc import Callable
from importlib.metadata import version

from bayesplug.backend import Call, Node, Program, Target
from bayesplug_stan import toolchain
from bayesplug_stan.compiler import executable_for
from bayesplug_stan.distributions import native
from bayesplug_stan.writer import OPERATIONS, write


class StanEngine:
    def versions(self) -> dict[str, str]:
        return {"cmdstan": toolchain.find().version, "cmdstanpy": version("cmdstanpy")}

    def lacks(self, node: Node) -> str | None:
        return f"Stan has no function {node.op}" if node.args and node.op not in OPERATIONS else None

    def is_native(self, call: Call) -> bool:
        return native(call) is not None

    def code(self, target: Target, with_data: bool = False) -> dict[str, str]:
        source = write(target)
        files = {"model.stan": source.text}
        if with_data:
            files["data.json"] = json.dumps(source.data(target.data)) + "\n"
        return files

    def compile(self, target: Target, announce: Callable[[str], None] = lambda message: None) -> Program:
        # Imported here, since cmdstanpy takes a second to load and `code` has no use for it.
        from bayesplug_stan.program import StanProgram

        source = write(target)
        executable = executable_for(source.text, announce)
        return StanProgram(source, executable, toolchain.find().get_run_environment())
