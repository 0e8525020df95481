"""The text of a starter spec: a model's example, with all that the model supplies as comments."""

import io
import json
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from bayesplug.language.parser import parse_line
from bayesplug.model.links import LINKS
from bayesplug.registry.descriptors import RegistryModel

_WIDTH = 110
_GUIDE = "A line behind a single # shows what the model supplies. To change it, remove the # and edit it."
_SECTIONS = {
    "data": "Simulated data. Point path at your own table, and rename its columns with columns: {name here: yours}.",
    "responses": "Simulated data, in a table for each response. Point each path at your own table, and rename its "
    "columns with columns: {name here: yours}.",
    "response": "What was observed.",
    "family": "Its distribution.",
    "structure": "A line of yours replaces the model's line for the same name.",
    "priors": "A prior of yours replaces the model's. `bayesplug check` shows them all, as adjusted for covariates.",
    "derived": "Quantities to compute from the draws.",
}


def starter_text(model: RegistryModel, given: dict[str, Any], supplied: dict[str, Any]) -> str:
    """`given` holds the keys of the example, and `supplied` those that the model adds to them."""
    structure = [*supplied.get("structure", ()), *given.get("structure", ())]
    supplied = supplied | {"priors": _priors_by_key(supplied.get("priors", {}), structure)}
    paragraphs = [
        [*_prose(model.description), *_prose(_GUIDE), *_yaml({"model": model.name})],
        [*_options(model, to_jsonable_python(given.get("options", {})))],
        *([*_section(key, given.get(key), None if key == "data" else supplied.get(key))] for key in _SECTIONS),
        *(_yaml({key: value}) for key, value in given.items() if key not in ("model", "options", *_SECTIONS)),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _options(model: RegistryModel, given: dict[str, Any]) -> Iterator[str]:
    fields = model.options.model_json_schema().get("properties", {})
    if fields:
        yield "options:"
    for name, field in fields.items():
        choices = _choices(field)
        default = _yaml({name: field["default"]}) if "default" in field else []
        notes = [field.get("description", ""), f"One of: {', '.join(choices)}." if choices else ""]
        if name in given and field.get("default") is not None:
            notes.append(f"The default is {json.dumps(field['default'])}.")
        yield from _indented(_prose(" ".join(notes)))
        yield from _indented(_yaml({name: given[name]}) if name in given else _disabled(default or [f"{name}:"]))


def _choices(field: dict[str, Any]) -> list[str]:
    """All that an option can be, or nothing if it can also be, say, any number."""
    kinds = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
    return [str(choice) for kind in kinds for choice in kind["enum"]] if all("enum" in kind for kind in kinds) else []


def _priors_by_key(priors: dict[str, str], structure: list[str]) -> dict[str, str]:
    """A model's prior for a name with a predictor serves its intercept, which a spec has to name as such."""
    links = {line.name: line.link for line in map(parse_line, structure)}
    keys = {
        name: f"{name}.Intercept" if link == "identity" else f"{LINKS[link].inverse_name}({name}.Intercept)"
        for name, link in links.items()
        if link
    }
    return {keys.get(name, name): prior for name, prior in priors.items()}


def _section(key: str, given: Any, supplied: Any) -> Iterator[str]:
    if not given and not supplied:
        return
    yield from _prose(_SECTIONS[key])
    if key in ("response", "family"):
        yield from _yaml({key: given}) if given else _disabled(_yaml({key: supplied}))
        return
    if key == "responses":
        yield f"{key}:"
        for name in (supplied or {}) | (given or {}):
            own = (given or {}).get(name, {})
            left = {part: value for part, value in (supplied or {}).get(name, {}).items() if part not in own}
            yield from _indented([f"{name}:", *_indented([*_yaml(own), *_disabled(_yaml(left))])])
        return
    if key == "structure":
        replaced = {parse_line(line).name for line in given or ()}
        rest: Any = [line for line in supplied or () if parse_line(line).name not in replaced]
    else:
        rest = {name: value for name, value in (supplied or {}).items() if name not in (given or {})}
    yield f"{key}:"
    yield from _indented([*_yaml(given), *_disabled(_yaml(rest))])


def _yaml(content: Any) -> list[str]:
    if not content:
        return []
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = sys.maxsize
    yaml.dump(content, text)
    return text.getvalue().splitlines()


def _prose(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return [f"## {line}" for line in textwrap.wrap(" ".join(printable.split()), _WIDTH)]


def _disabled(lines: list[str]) -> list[str]:
    return [f"# {line}" for line in lines]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
