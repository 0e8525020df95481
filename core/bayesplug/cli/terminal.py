"""What commands print, and their exit codes. Results go to standard output, and all else to standard error."""

import json
import sys
from enum import IntEnum
from typing import Any

import typer

from bayesplug.results.page import Page, Paragraph, as_text, printable

_COLOURS = {"good": "green", "bad": "red"}


class Status(IntEnum):
    DONE = 0
    DISAGREE = 1
    REFUSED = 2
    UNSOUND = 3
    FAULT = 70


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show(page: Page) -> None:
    parts = [(as_text([part]), _COLOURS.get(part.tone) if isinstance(part, Paragraph) else None) for part in page]
    typer.echo("\n\n".join(typer.style(text, fg=colour) if colour else text for text, colour in parts if text))


def show_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))
