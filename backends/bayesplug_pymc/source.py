"""A target as the source of a PyMC program. The text that users read is the text that is compiled."""

from dataclasses import dataclass
from importlib.resources import files

from bayesplug.backend import Node, PythonListing, Target, comment, ordered
from bayesplug_pymc.tables import FUNCTIONS, INCOMPLETE, native

_RESERVED = ("np", "pm", "pt", "pytensor", "data", "model", "int", "piece", "chain", "draw", *INCOMPLETE)

_PROGRAM = '''\
"""A PyMC model written by bayesplug. Its parameters are unconstrained, and its potentials sum to the log density."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
{definitions}
# By default PyTensor stores a literal such as 2.0 in float32, and takes its logarithm in float32 too.
FLOAT64 = {{"floatX": "float64", "cast_policy": "numpy+floatX"}}


@pytensor.config.change_flags(**FLOAT64)
def build(data):
    with pm.Model(model=None, check_bounds=False) as model:
{body}
    return model
'''

MAIN = """

if __name__ == "__main__":
    import json
    from pathlib import Path

    # pm.Data refuses NaN, which can only stand where the log density doesn't use it.
    text = Path(__file__).with_name("data.json").read_text()
    data = json.loads(text, parse_constant=lambda word: 0.0 if word == "NaN" else float(word))
    with build(data):
        draws = pm.sample(nuts_sampler="nutpie", random_seed=1)
    print(draws["posterior"].to_dataset().mean(["chain", "draw"]))
"""


@dataclass(frozen=True)
class Source:
    """`text` defines `build(data)`, which returns a pm.Model. `data` has the name of each data leaf in that model."""

    text: str
    data: dict[Node, str]


def write(target: Target) -> Source:
    forms = [(term.call and native(term.call)) or ("{value}", {"value": term.value}) for term in target.terms]
    roots = [node for _, nodes in forms for node in nodes.values()]
    listing = PythonListing(target, roots, FUNCTIONS, _RESERVED)

    data = []
    for node in listing.data:
        values = f"np.asarray(data[{node.value!a}], {'int' if node.op == 'index' else 'float'})"
        note = comment(target.notes.get(node.value, ""))
        data.append(f'{listing[node]} = pm.Data("{listing[node]}", {values})' + (note and f"  # {note}"))
    parameters = [
        f'{listing[node]} = pm.Flat("{listing[node]}"{f", shape={target.size(node)}" if node.level else ""})'
        for node in target.parameters
    ]
    potentials = []
    for term, (template, nodes) in zip(target.terms, forms, strict=True):
        value = template.format_map({field: listing[node] for field, node in nodes.items()})
        if value.isidentifier() or (term.value.op == "constant" and template == "{value}"):
            # A potential renames its argument, and so needs a variable of its own.
            value = f"pt.identity({value})"
        potentials.append(f'pm.Potential("{listing.identifiers.new(term.label)}", {value})')

    sections = {"Data": data, "Parameters": parameters, "Structure": listing.statements, "Log density": potentials}
    body = "\n\n".join(
        "\n".join(f"        {line}" for line in (f"# {title}", *lines)) for title, lines in sections.items() if lines
    )
    definitions = ""
    if any(node.op in INCOMPLETE for node in ordered(roots)):
        definitions = files(__package__).joinpath("incomplete.py").read_text("utf-8").split('"""', 2)[2]
    return Source(_PROGRAM.format(definitions=definitions, body=body), {node: listing[node] for node in listing.data})
