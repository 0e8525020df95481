"""`groups`, `probability`, `contrast`, `rope` and `sensitivity`: tables from a saved fit."""

from typing import Annotated, Literal

import typer

from bayesplug.cli.options import Json
from bayesplug.cli.tables import FitFile, Output, Prob, ResponseName, deliver, open_fit

commands = typer.Typer()
Names = Annotated[
    list[str] | None, typer.Option("--name", metavar="NAME", help="A name or an expression. May be repeated.")
]


@commands.command()
def groups(
    fit: FitFile,
    name: Names = None,
    group: Annotated[str | None, typer.Option(metavar="COLUMN", help="The grouping, such as id or site.")] = None,
    prob: Prob = 0.95,
    output: Output = None,
    json: Json = False,
) -> None:
    """Summarise each patient, or other group, by its id."""
    result = open_fit(fit, output)
    deliver(result, result.by_group(name, group, prob), [], prob, output, json)


@commands.command()
def probability(
    fit: FitFile,
    conditions: Annotated[list[str], typer.Argument(metavar="CONDITION...", help="Such as 'ks.arm[B] < 0'.")],
    output: Output = None,
    json: Json = False,
) -> None:
    """Give the posterior probability of conditions."""
    result = open_fit(fit, output)
    deliver(result, result.probability(conditions), ["mcse is the Monte Carlo error."], None, output, json)


@commands.command()
def contrast(
    fit: FitFile,
    factor: Annotated[str, typer.Argument(metavar="FACTOR", help="A categorical column, such as arm.")],
    name: Names = None,
    reference: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="Compare with this level. By default, all pairs.")
    ] = None,
    scale: Annotated[Literal["link", "response"], typer.Option(help="The scale of the differences.")] = "link",
    prob: Prob = 0.95,
    output: Output = None,
    json: Json = False,
) -> None:
    """Give the differences between a factor's levels."""
    note = "Level minus reference, with group effects at 0, averaged over the fitted covariates."
    result = open_fit(fit, output)
    deliver(result, result.contrast(factor, name, reference, scale, prob), [note], prob, output, json)


@commands.command()
def rope(
    fit: FitFile,
    name: Names = None,
    kind: Annotated[
        Literal["contrast", "slope"] | None, typer.Option(help="What a nonlinear or derived quantity is.")
    ] = None,
    per: Annotated[str | None, typer.Option(metavar="COLUMN", help="What a slope is along.")] = None,
    bounds: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOWER UPPER", help="The region, in place of a convention.")
    ] = None,
    prob: Prob = 0.95,
    response: ResponseName = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Judge effects against regions of practical equivalence."""
    note = "below, inside and above are shares of all draws."
    result = open_fit(fit, output)
    deliver(result, result.rope(name, kind, per, bounds, prob, response), [note], prob, output, json)


@commands.command()
def sensitivity(fit: FitFile, name: Names = None, output: Output = None, json: Json = False) -> None:
    """Show how much the estimates lean on the priors."""
    note = "By power scaling of the population priors and of the likelihood. Above 0.05 counts as sensitive."
    result = open_fit(fit, output)
    deliver(result, result.sensitivity(name), [note], None, output, json)
