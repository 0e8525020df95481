"""A target as the source of a NumPyro model. The source that users read is the source that runs."""

from importlib.resources import files

from bayesplug.backend import Node, PythonListing, Target, comment, ordered
from bayesplug_numpyro import tables

_HEADER = '''"""A NumPyro model, written by bayesplug. Its parameters are unconstrained."""

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy import special
from numpyro import distributions as dist
'''

_MODEL = """

def free(name, *shape):
    return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def model(data):
"""

_MAIN = """

if __name__ == "__main__":
    import json
    from pathlib import Path

    numpyro.enable_x64()
    data = {name: jnp.asarray(x) for name, x in json.loads(Path(__file__).with_name("data.json").read_text()).items()}
    kernel = numpyro.infer.NUTS(model, init_strategy=numpyro.infer.init_to_uniform(radius=0.5))
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=1000)
    mcmc.run(jax.random.key(1), data)
    mcmc.print_summary()
"""
_RESERVED = ["jax", "jnp", "numpyro", "special", "dist", "free", "model", "data", *tables.INCOMPLETE]


def model_source(target: Target, with_main: bool = False) -> str:
    """A module with `model(data)`. Its sample sites are the target's parameters, under their own names."""
    natives = [tables.native_arguments(term.call) if term.call else None for term in target.terms]
    roots: list[Node] = []
    for term, args in zip(target.terms, natives, strict=True):
        roots += [term.call.y, *args.values()] if term.call and args is not None else [term.value]
    listing = PythonListing(target, roots, tables.TEMPLATES, _RESERVED)
    lines = []
    for node in listing.data:
        note = f"  # {comment(target.notes[node.value])}" if node.value in target.notes else ""
        lines.append(f"{listing[node]} = data[{node.value!r}]{note}")
    lines.append("")
    for node in target.parameters:
        lines.append(f"{listing[node]} = free({node.value!r}{f', {target.size(node)}' if node.level else ''})")
    lines += ["", *listing.statements, ""]
    for number, (term, args) in enumerate(zip(target.terms, natives, strict=True), 1):
        site = repr(f"{number}. {term.label}")
        if term.call and args is not None:
            distribution = tables.DISTRIBUTIONS[term.call.family].format(**{k: listing[v] for k, v in args.items()})
            lines.append(f"numpyro.sample({site}, {distribution}, obs={listing[term.call.y]})")
        else:
            lines.append(f"numpyro.factor({site}, {listing[term.value]})")
    body = "".join(f"    {line}\n" if line else "\n" for line in lines)
    is_incomplete = any(node.op in tables.INCOMPLETE for node in ordered(roots))
    functions = "\n" + files(__package__).joinpath("incomplete.py").read_text() if is_incomplete else ""
    return _HEADER + functions + _MODEL + body + (_MAIN if with_main else "")
