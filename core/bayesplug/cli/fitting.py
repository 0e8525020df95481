"""`fit` and `summary`."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bayesplug.cli.options import (
    BackendName,
    DataFile,
    Json,
    Plugins,
    Seed,
    SpecFile,
    files_read,
    tables_of,
    with_plugins,
)
from bayesplug.cli.tables import FitFiles, Prob, open_fits
from bayesplug.cli.terminal import Status, show, show_json, tell
from bayesplug.errors import StorageError
from bayesplug.results.page import Paragraph

if TYPE_CHECKING:
    from bayesplug.model.model import Model
    from bayesplug.results.destination import OutputKind
    from bayesplug.results.fit import Fit

commands = typer.Typer()


@commands.command()
def fit(
    spec: SpecFile,
    backend: BackendName = "numpyro",
    data: DataFile = None,
    seed: Seed = None,
    method: Annotated[
        Literal["auto", "nuts", "approximate"],
        typer.Option(help="auto is NUTS, or static HMC for a large model. approximate is a Laplace approximation."),
    ] = "auto",
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to save the fit. By default SPEC-FINGERPRINT.nc, here.")
    ] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Sample even if this very fit is saved here.")] = False,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Fit a spec, save the fit and print its summary. Without --output, the same fit is reused if it is here."""
    with with_plugins(plugin):
        from bayesplug import api
        from bayesplug.registry.registry import default_registry
        from bayesplug.results.assembly import fingerprint_of
        from bayesplug.results.destination import check_writable
        from bayesplug.results.input_files import collect_model_inputs
        from bayesplug.results.storage import SAVED_FIT

        default_registry().backend(backend)
        model = api.model_of(api.spec_of(spec, seed), tables_of(data))
        fingerprint = fingerprint_of(model, backend, method)
        usual_name = f"{spec.stem}-{fingerprint[:12]}.nc"
        result = None if output or refit else _earlier(Path(usual_name), fingerprint, model)
        # Only this fit gets a name with its fingerprint, so a file of that name is replaced even if it is damaged.
        kind = SAVED_FIT if output else replace(SAVED_FIT, matches=lambda path: not Path(usual_name).is_symlink())
        output, reused = output or Path(usual_name), result is not None
        if result is None:
            sources = [*files_read(model.resolved.spec, data), *files_read(model.resolved.base, None)]
            check_writable(output, kind, collect_model_inputs(model), [spec, *sources, *(plugin or ())])
            result = api.fit_model(model, backend, method=method)
    saved = output if reused else _save(result, output, kind, usual_name)
    if json:
        show_json(result.as_dict() | {"output": saved and str(saved)})
        if result.problems:
            tell(f"NOT CONVERGED. {' '.join(result.problems)}")
    else:
        show([*result.page(), Paragraph(f"Saved as {saved}" if saved else "The fit was not saved.")])
    raise typer.Exit(Status.REFUSED if saved != output else Status.UNSOUND if result.problems else Status.DONE)


def _earlier(path: Path, fingerprint: str, model: "Model") -> "Fit | None":
    """The fit at `path`, if it is whole and is the one that sampling would give."""
    from bayesplug import api
    from bayesplug.results.description import Description

    if not path.is_file():
        return None
    try:
        result = api.load(path)
    except StorageError:
        tell(f"{path} is damaged or can't be read, so the model is fitted again.")
        return None
    # The description has what the fingerprint leaves out, such as the counts of dropped rows.
    if result.fingerprint != fingerprint or result.description != Description.of(model):
        tell(f"{path} is not a fit of this spec and this table, so the model is fitted again.")
        return None
    tell(f"Reusing {path}, which has the same spec, data and settings. --refit samples again.")
    return result


def _save(result: "Fit", output: Path, kind: "OutputKind", usual_name: str) -> Path | None:
    """Where the fit went. If not to `output`, then to a private folder on whichever other disk takes it."""
    from bayesplug.backend import cache_folder
    from bayesplug.results import storage

    try:
        return storage.write(output, result.record, result.groups, result.tables, kind)
    except StorageError as error:
        tell(f"Error: {error}")
    for parent in (cache_folder("unsaved"), None):
        with suppress(OSError):
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="bayesplug-", dir=parent))
            try:
                saved = result.save(folder / usual_name)
            except StorageError:
                folder.rmdir()
            else:
                tell(f"The fit is saved as {saved} instead. Move it somewhere safe.")
                return saved
    tell("The cache and the temporary folder couldn't take the fit either. Its summary follows.")
    return None


@commands.command()
def summary(
    fits: FitFiles,
    name: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="NAME", help="A quantity, such as tau, ks, ks[588] or sd(*). May be repeated."),
    ] = None,
    prob: Prob = 0.95,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a .csv or .xlsx table.")] = None,
    json: Json = False,
) -> None:
    """Print the summaries of saved fits."""
    import pandas as pd

    from bayesplug.results.export import export
    from bayesplug.results.input_files import collect_fit_inputs

    results = open_fits(fits, output)
    if output:
        tables = {path: fit.summary(name, prob).assign(converged=fit.converged) for path, fit in results.items()}
        export(pd.concat(tables, names=["fit"]).reset_index(), output, collect_fit_inputs(*results.values()))
    if json:
        found = {path: result.as_dict(name, prob) for path, result in results.items()}
        show_json({"fits": found} if len(fits) > 1 else found[str(fits[0])])
    else:
        titles = {path: [Paragraph(path)] if len(fits) > 1 else [] for path in results}
        show([part for path, result in results.items() for part in [*titles[path], *result.page(name, prob)]])
    raise typer.Exit(Status.UNSOUND if any(result.problems for result in results.values()) else Status.DONE)
