"""`validate`."""

from pathlib import Path
from typing import Annotated

import typer

from bayesplug.cli.options import DataFile, Json, Plugins, Seed, SpecFile, files_read, tables_of, with_plugins
from bayesplug.cli.terminal import Status, show, show_json, tell
from bayesplug.errors import SpecError

commands = typer.Typer()
_STATUSES = {"agree": Status.DONE, "disagree": Status.DISAGREE, "inconclusive": Status.UNSOUND}


@commands.command()
def validate(
    spec: SpecFile,
    backends: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="The backends to compare. By default all.")
    ] = None,
    data: DataFile = None,
    seed: Seed = None,
    tolerance: Annotated[
        str | None,
        typer.Option(metavar="MEAN[,SD]", help="For population means, in sds, and for their sds. By default 0.25,20%."),
    ] = None,
    no_density: Annotated[bool, typer.Option("--no-density", help="Compare only the posteriors.")] = False,
    reference: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Another tool's draws or summary. Repeat it for a file of each chain."),
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="THEIRS=OURS", help="Pair a name in the reference. May be repeated.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write the evidence as a page.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the fits on a Dask cluster.")] = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Check that the backends agree on a spec, with each other and with a reference."""
    with with_plugins(plugin):
        from bayesplug import api
        from bayesplug.conformance import validation
        from bayesplug.conformance.evidence import VALIDATION_PAGE

        if output:
            inputs = [spec, *files_read(api.spec_of(spec), data), *(reference or ()), *(plugin or ())]
            VALIDATION_PAGE.check_output(output, other_inputs=inputs)
        found = validation.validate(
            spec,
            tables_of(data),
            backends,
            seed,
            tolerance=None if tolerance is None else _tolerance(tolerance),
            density=not no_density,
            reference=reference,
            rename=_pairs(rename or []),
            scheduler=scheduler,
        )
    if json:
        show_json(found.as_dict())
    else:
        show(found.page())
    # Printed first, so that a full disk doesn't lose the verdict.
    if output:
        tell(f"Saved as {found.save(output)}")
    raise typer.Exit(_STATUSES[found.verdict])


def _tolerance(text: str) -> dict[str, float]:
    try:
        mean, *rest = text.split(",")
        sds = [float(sd.strip().removesuffix("%")) / (100 if "%" in sd else 1) for sd in rest]
        return dict(zip(("mean", "sd")[: 1 + len(sds)], [float(mean), *sds], strict=True))
    except ValueError:
        raise SpecError(
            f"--tolerance is {text}. Give the means' in sds, and then the sds', such as 0.25,20%."
        ) from None


def _pairs(texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        theirs, _, ours = (part.strip() for part in text.partition("="))
        if not (theirs and ours) or theirs in pairs:
            raise SpecError(f"--rename is {text}. Give each of their names once, with ours, such as b_dose=mu.dose.")
        pairs[theirs] = ours
    return pairs
