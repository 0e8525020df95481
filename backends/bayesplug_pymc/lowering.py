"""From the generated program to a Numba function. Only a target that isn't in the cache imports this, and PyMC."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out, node_rewriter

from bayesplug.backend import Target
from bayesplug_pymc.layout import Layout
from bayesplug_pymc.source import Source


def lower(target: Target, source: Source, layout: Layout, scratch: str) -> Any:
    """A function from a point and the packed data to the log density and its gradient. PyTensor writes source files
    that it never removes, so they go in the folder `scratch`, which must last until the function is compiled."""
    program: dict[str, Any] = {"__name__": __name__}
    exec(compile(source.text, "model.py", "exec"), program)
    # Only shapes are taken from these data. The numbers arrive with each call.
    model = program["build"]({node.value: np.zeros(shape) for node, shape in layout.shapes.items()})

    with pytensor.config.change_flags(**program["FLOAT64"], generated_src_dir=scratch):
        point, reals = pt.vector("point", shape=(target.dimension,)), pt.vector("reals", shape=(layout.size,))
        integers = pt.vector("integers", dtype="int32", shape=(2 * layout.size,))
        parameters = [value.type(value.name) for value in model.value_vars]
        inputs = dict(zip(model.value_vars, parameters, strict=True))
        places = {
            parameter: _part(point, where.start, parameter.type.shape)
            for parameter, where in zip(parameters, target.slices.values(), strict=True)
        }
        for node, name in source.data.items():
            # PyTensor fuses more when it knows the shapes.
            inputs[model[name]] = typed = pt.tensor(name, dtype=model[name].dtype, shape=layout.shapes[node])
            packed = integers if node.op == "index" else reals
            places[typed] = _part(packed, layout.starts[node], layout.shapes[node]).astype(typed.dtype)

        density = clone_replace(model.logp(), inputs, rebuild_strict=False)
        # Stabilising first gives the gradient of the stable form, such as softplus for log(1 - sigmoid).
        density = rewrite_graph(density, include=["local_remove_check_parameter", "canonicalize", "stabilize"])
        parts = pt.grad(density, parameters, disconnected_inputs="ignore")
        outputs = clone_replace([density, pt.concatenate([part.ravel() for part in parts])], places)
        mode = pytensor.compile.get_mode("NUMBA").including("local_remove_check_parameter")
        # After PyTensor's algebra, which would undo it, and before it fuses loops, at 49.
        mode = mode.register((in2out(_share_reciprocals), 48.8), (MergeOptimizer(), 48.9))
        return pytensor.function([point, reals, integers], outputs, mode=mode, on_unused_input="ignore").vm.jit_fn


def _part(packed: Any, start: int, shape: tuple[int, ...]) -> Any:
    if not shape:
        return packed[start]
    part = packed[start : start + int(np.prod(shape))]
    return part if len(shape) == 1 else part.reshape(shape)


@node_rewriter([pt.true_div])
def _share_reciprocals(fgraph: Any, node: Any) -> list[Any] | None:
    """x / (a b) as x (1/a) (1/b). Division is slow, and a gradient divides by many products of the same few values."""
    if any(x.dtype != "float64" for x in node.inputs):
        return None
    return [pt.mul(node.inputs[0], *map(pt.reciprocal, _factors(node.inputs[1])))]


def _factors(x: Any) -> list[Any]:
    op = x.owner and x.owner.op
    if op in (pt.mul, pt.square) and all(arg.dtype == "float64" for arg in x.owner.inputs):
        return [factor for arg in x.owner.inputs for factor in _factors(arg)] * (2 if op == pt.square else 1)
    return [x]
