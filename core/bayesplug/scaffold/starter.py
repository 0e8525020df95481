"""Writes a starter spec for a registry model, with its example table beside it."""

import csv
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bayesplug.errors import PluginError, StorageError
from bayesplug.registry.registry import default_registry
from bayesplug.scaffold.starter_text import starter_text
from bayesplug.spec.resolve import resolve
from bayesplug.spec.schema import Spec
from bayesplug.spec.source import explain


def write_starter(name: str, output: Path | None = None) -> list[Path]:
    """Write the spec, by default to `name`.yaml, and any table. Returns their paths, the spec's first.

    Either all are written or none is, and nothing is overwritten.
    """
    registry = default_registry()
    model, output = registry.model(name), (output or Path(f"{name}.yaml")).expanduser()
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise StorageError(f"a starter spec is YAML, and {output} is not. Give a name that ends in .yaml.")
    try:
        example = Spec.model_validate({"model": name, **model.example()})
    except ValidationError as error:
        raise PluginError(f"{name} supplies a faulty example: {explain(error, Spec)}") from None
    given, supplied = (x.model_dump(exclude_unset=True) for x in (example, resolve(example, registry).base))
    tables = {}
    for response, part in (given.get("responses") or {"": given}).items():
        if columns := part.get("data", {}).pop("values", None):
            table = output.with_name("_".join(filter(None, [output.stem, response, "example.csv"])))
            part["data"] = {"path": table.name, **part["data"]}
            tables[table] = _as_csv(columns)
    texts = {output: starter_text(model, given, supplied), **tables}
    _create(texts)
    return list(texts)


def _as_csv(columns: dict[str, list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def _create(texts: dict[Path, str]) -> None:
    with ExitStack() as undo:
        for path, text in texts.items():
            try:
                with path.open("x", encoding="utf-8", newline="") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            except FileExistsError:
                raise StorageError(f"{path} exists already, and was left as it is. Choose another --output.") from None
            except OSError as error:
                advice = "Choose a folder that exists and that you can write to."
                raise StorageError(f"can't write {path}: {error.strerror}. {advice}") from None
        undo.pop_all()
