"""`check` and `code`: what a spec means, without sampling it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bayesplug.cli.options import BackendName, DataFile, Json, Plugins, SpecFile, files_read, tables_of, with_plugins
from bayesplug.cli.terminal import show, show_json, tell
from bayesplug.errors import StorageError
from bayesplug.filesystem.permissions import InputFile
from bayesplug.results.destination import OutputKind, replacing

commands = typer.Typer()


@commands.command()
def check(spec: SpecFile, data: DataFile = None, json: Json = False, plugin: Plugins = None) -> None:
    """Show the model, every prior, and the rows used and dropped."""
    with with_plugins(plugin):
        from bayesplug import api

        description = api.check(spec, tables_of(data))
    if json:
        show_json({"rows": description.rows, **asdict(description)})
    else:
        show(description.page())


@commands.command()
def code(
    spec: SpecFile,
    backend: BackendName = "numpyro",
    data: DataFile = None,
    with_data: Annotated[bool, typer.Option("--with-data", help="Add what the program needs to run alone.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder for the files. With --with-data, SPEC-BACKEND by default."),
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Print the program that a backend runs, or write it to a folder."""
    with with_plugins(plugin):
        from bayesplug import api

        files = api.code(spec, tables_of(data), backend, with_data)
    if output is None and len(files) == 1:
        typer.echo(next(iter(files.values())), nl=False)
    else:
        input_paths = [spec, *files_read(api.spec_of(spec), data)]
        _write(files, output or Path(f"{spec.stem}-{backend}"), [InputFile.from_path(p) for p in input_paths if p])


def _write(files: dict[str, str], folder: Path, input_files: list[InputFile]) -> None:
    """People edit generated programs, and have files of their own with these names, so none is ever replaced."""
    contents = {folder / name: text.encode() for name, text in files.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [path for path, content in contents.items() if path.exists() and path.read_bytes() != content]:
            raise StorageError(f"{taken[0]} exists, with other contents. Remove it, or choose another --output.")
    except OSError as error:
        raise StorageError(f"can't write in the folder {folder}: {error.strerror}. Choose another --output.") from None
    same_program = OutputKind("the same program", lambda existing: existing.read_bytes() in contents.values())
    for path, content in contents.items():
        with replacing(path, same_program, input_files) as file:
            file.write(content)
        tell(f"Wrote {path}")
