"""`calibrate`."""

from pathlib import Path
from typing import Annotated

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
from bayesplug.cli.terminal import Status, show, show_json, tell

commands = typer.Typer()
_STATUSES = {"calibrated": Status.DONE, "not calibrated": Status.DISAGREE, "inconclusive": Status.UNSOUND}


@commands.command()
def calibrate(
    spec: SpecFile,
    simulations: Annotated[int, typer.Option(metavar="N", help="How many tables to simulate and fit.")] = 200,
    backend: BackendName = "numpyro",
    data: DataFile = None,
    seed: Seed = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to use in place of local processes.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page, with plots.")] = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Fit tables simulated from the priors, and test that the posteriors cover the truth."""
    with with_plugins(plugin):
        from bayesplug import api
        from bayesplug.conformance import calibration
        from bayesplug.conformance.calibration_report import CALIBRATION_PAGE

        parsed = api.spec_of(spec, seed)
        if output:
            CALIBRATION_PAGE.check_output(output, other_inputs=[spec, *files_read(parsed, data), *(plugin or ())])
        result = calibration.calibrate(parsed, tables_of(data), backend, simulations, scheduler=scheduler)
    # Shown first, so that a page that can't be written loses nothing.
    if json:
        show_json(result.as_dict())
    else:
        show(result.page())
    if output:
        result.save(output)
        tell(f"Saved as {output}")
    raise typer.Exit(_STATUSES[result.verdict])
