"""Arguments that several commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesplug.cli.terminal import tell
from bayesplug.errors import SpecError

if TYPE_CHECKING:
    from bayesplug.spec.schema import Spec

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A spec, in YAML or JSON.", show_default=False)]
DataFile = Annotated[
    list[str] | None,
    typer.Option(
        "--data",
        metavar="FILE",
        help="A table to use in place of the spec's. For several responses, NAME=FILE for each.",
    ),
]
BackendName = Annotated[str, typer.Option("--backend", metavar="NAME", help="numpyro, stan, pymc, or a plugin's.")]
Seed = Annotated[int | None, typer.Option("--seed", metavar="N", help="A seed to use in place of the spec's.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Run and register a plugin. May be repeated.")
]


def tables_of(given: list[str] | None, option: str = "--data") -> Path | dict[str, Path] | None:
    """What an option names: one file, or a file for each response."""
    pairs = [text.partition("=") for text in given or ()]
    named = {name: Path(file) for name, sign, file in pairs if sign and name.isidentifier()}
    if given and len(given) == 1 and (not named or Path(given[0]).exists()):
        return Path(given[0])
    if len(named) < len(pairs):
        raise SpecError(f"give {option} once, or once for each response, as in {option} tumour=scans.csv.")
    return named or None


def files_read(spec: "Spec", given: list[str] | None) -> list[Path | str | None]:
    """The tables and saved fits that no output may replace."""
    tables, parts = tables_of(given), [spec.data, *(part.data for part in spec.responses.values())]
    joined = [join.path for data in parts for join in data.from_fit.values()]
    return [*(tables.values() if isinstance(tables, dict) else [tables]), *(data.path for data in parts), *joined]


@contextmanager
def with_plugins(plugins: list[Path] | None) -> Iterator[None]:
    """Register plugins and report broken ones. Within the block, what any of them prints stays out of the result."""
    with redirect_stdout(sys.stderr):
        from bayesplug.registry.registry import default_registry

        registry = default_registry()
        for name, reason in registry.broken.items():
            tell(f"Warning: the plugin {name} is broken, and is left out: {reason}")
        registry.register(*plugins or ())
        yield
