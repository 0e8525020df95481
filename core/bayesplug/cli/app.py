"""The commands, and how their failures become messages and exit codes."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import bayesplug
from bayesplug.cli import (
    calibrating,
    catalogue,
    comparing,
    conforming,
    deciding,
    fitting,
    initialising,
    inspecting,
    predicting,
    reporting,
    starting,
    validating,
)
from bayesplug.cli.terminal import Status, tell
from bayesplug.errors import ApproximationError, BayesplugError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (
    fitting,
    inspecting,
    predicting,
    deciding,
    comparing,
    reporting,
    validating,
    calibrating,
    conforming,
    catalogue,
    initialising,
    starting,
):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bayesplug {bayesplug.__version__}")
        raise typer.Exit


@app.callback(help=bayesplug.__doc__)
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str], stopped: Callable[[], bool] = lambda: False) -> int:
    """Run one command, and return its exit code. `stopped` says whether a signal has come: a library that is
    interrupted may raise any error, which is then no news."""
    try:
        app(list(arguments), prog_name="bayesplug")
    except SystemExit as ending:
        return int(ending.code or 0)
    except BayesplugError as error:
        if not stopped():
            tell(f"Error: {error}")
        return Status.UNSOUND if isinstance(error, ApproximationError) else Status.REFUSED
    except MemoryError:
        tell("Error: there is not enough memory. Take fewer draws, or leave out derived quantities of each row.")
        return Status.REFUSED
    except Exception as error:
        if os.environ.get("BAYESPLUG_TRACEBACK"):
            raise
        if not stopped():
            tell(f"Internal error: {type(error).__name__}: {error}\nSet BAYESPLUG_TRACEBACK=1 to see where it arose.")
        return Status.FAULT
    return Status.DONE
