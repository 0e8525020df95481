"""`models`, `families`, `backends` and `schema`: what a spec can use."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesplug.cli.options import Json, Plugins, with_plugins
from bayesplug.cli.terminal import show, show_json
from bayesplug.results.page import Page, Paragraph, Table

if TYPE_CHECKING:
    from bayesplug.registry.descriptors import RegistryModel
    from bayesplug.registry.registry import Kind, Registry

commands = typer.Typer()
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this one in full.", show_default=False)]


@commands.command()
def models(name: Name = None, json: Json = False, plugin: Plugins = None) -> None:
    """List the registry's models, or show one's options and spec."""
    if name is None:
        return _list("models", json, plugin)
    with with_plugins(plugin):
        model = _registry().model(name)
        options, spec = model.options.model_json_schema(), _supplied(model)
    if json:
        return show_json({"name": name, "description": model.description, "options": options, "spec": spec["keys"]})
    rows = [
        [key, "required" if field.is_required() else _inline(field.get_default(call_default_factory=True)), text]
        for key, field in model.options.model_fields.items()
        for text in [_option_text(options["properties"].get(key, {}), options.get("$defs", {}))]
    ]
    page: Page = [Paragraph(f"{name}: {model.description}"), Table(("Option", "Default", "Meaning"), rows)]
    return show([*page, Paragraph(f"With {spec['given']}, it supplies:"), Paragraph(_yaml(spec["keys"]))])


@commands.command()
def families(name: Name = None, json: Json = False, plugin: Plugins = None) -> None:
    """List the families, or show one's definition."""
    if name is None:
        return _list("families", json, plugin)
    with with_plugins(plugin):
        definition = _registry().family(name).model_dump(exclude_defaults=True)
    return show_json(definition) if json else show([Paragraph(_yaml(definition))])


@commands.command()
def backends(json: Json = False, plugin: Plugins = None) -> None:
    """List the backends."""
    _list("backends", json, plugin)


@commands.command()
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from bayesplug import api

    show_json(api.json_schema())


def _registry() -> "Registry":
    from bayesplug.registry.registry import default_registry

    return default_registry()


def _list(kind: "Kind", json: bool, plugins: Plugins) -> None:
    with with_plugins(plugins):
        offers = _registry().offers(kind)
    if json:
        entries = [{"name": o.name, "description": o.item.description, "provider": o.provider} for o in offers]
        return show_json({kind: entries, "broken": _registry().broken})
    names = [offer.name for offer in offers]
    rows = [
        [
            offer.name + (f"({', '.join(offer.item.parameters)})" if kind == "families" else ""),
            offer.item.description.partition("\n")[0] + f" [from {offer.provider}]" * (names.count(offer.name) > 1),
        ]
        for offer in offers
    ]
    return show([Table((), rows)])


def _supplied(model: "RegistryModel") -> dict[str, Any]:
    """The model's part of a spec, with the default options or, if it needs some, its example's."""
    from pydantic_core import to_jsonable_python

    required = any(field.is_required() for field in model.options.model_fields.values())
    options = model.example().get("options", {}) if required else {}
    return {
        "given": f"the options {_inline(options)}" if required else "the default options",
        "keys": to_jsonable_python(model.spec(model.options.model_validate(options))),
    }


def _option_text(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    choices = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema).get("enum")
    return schema.get("description", "") + (f" One of {', '.join(map(str, choices))}." if choices else "")


def _inline(value: Any) -> str:
    from pydantic_core import to_json

    return value if isinstance(value, str) else to_json(value).decode()


def _yaml(value: Any) -> str:
    from io import StringIO

    from ruamel.yaml import YAML

    writer, text = YAML(), StringIO()
    writer.width = 1000
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(value, text)
    return text.getvalue().rstrip()
