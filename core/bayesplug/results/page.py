"""Paragraphs, tables and figures, shown as text or as HTML. Whatever they hold is shown as it is, and never obeyed."""

import base64
import html
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "good", "bad"] = "plain"


@dataclass(frozen=True)
class Table:
    """A table with no rows isn't shown. In one of `numbers`, all columns but the first are aligned right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: bool = False


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Figure:
    """SVG text or PNG bytes, which text leaves out. Figures that follow one another share a row where they fit."""

    image: str | bytes
    description: str


type Part = Paragraph | Table | Heading | Figure
type Page = list[Part]
_SHEET = """
body{font:15px/1.45 system-ui,sans-serif;color:#1f2328;background:#fff;max-width:62rem;margin:2rem auto;padding:0 1rem}
h1{font-size:1.6rem}h2{font-size:1.15rem;margin-top:2rem}h3{font-size:1rem;margin-top:1.6rem}
h1,h2,p,td{overflow-wrap:anywhere}
table{border-collapse:collapse;margin:1rem 0;font-size:14px;font-variant-numeric:tabular-nums}
th,td{padding:.2rem 1.2rem .2rem 0;border-bottom:1px solid #d8dee4;vertical-align:top}
td:first-child{min-width:7rem}img,tr{break-inside:avoid}
"""
_STYLES = {"plain": "", "good": "color:#1a7f37;font-weight:bold", "bad": "color:#cf222e;font-weight:bold"}


class Shown:
    """Something that a terminal and a notebook show as its `page`."""

    def page(self) -> Page:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.page())

    def _repr_html_(self) -> str:
        return as_html(self.page())


def printable(text: str) -> str:
    """With control characters other than the line feed spelt out, since a terminal would act on them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def as_text(page: Page) -> str:
    shown = [part for part in page if not isinstance(part, Figure)]
    parts = [_table_text(part) if isinstance(part, Table) else printable(part.text) for part in shown]
    return "\n\n".join(filter(None, parts))


def as_html(page: Page) -> str:
    # The classes stop a notebook from reading text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_part_html, page))}</div>'


def as_document(title: str, page: Page) -> str:
    """A whole HTML file, which runs no script and loads nothing."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        f'<!doctype html>\n<html lang="en-GB"><head><meta charset="utf-8"><title>{html.escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_SHEET}</style></head>'
        f"<body><h1>{html.escape(title)}</h1>{as_html(page)}</body></html>\n"
    )


def _part_html(part: Part) -> str:
    if isinstance(part, Paragraph):
        return f'<p style="white-space:pre-wrap;{_STYLES[part.tone]}">{html.escape(part.text)}</p>'
    if isinstance(part, Heading):
        return f"<h{part.level}>{html.escape(part.text)}</h{part.level}>"
    if isinstance(part, Figure):
        form, content = ("svg+xml", part.image.encode()) if isinstance(part.image, str) else ("png", part.image)
        source = f"data:image/{form};base64,{base64.b64encode(content).decode()}"
        return f'<img style="max-width:100%" alt="{html.escape(part.description)}" src="{source}">'
    return _table_html(part)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _table_text(table: Table) -> str:
    if not table.rows:
        return ""
    rows = [[printable(cell).replace("\n", " ") for cell in row] for row in [table.header, *table.rows] if row]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if table.numbers and column else cell + space

    return "\n".join("  ".join(padded(cell, i) for i, cell in enumerate(row)).rstrip() for row in rows)


def _table_html(table: Table) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        cells = [
            f'<{tag} style="text-align:{"right" if table.numbers and i else "left"}">{html.escape(cell)}</{tag}>'
            for i, cell in enumerate(row)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line('th', table.header)}</thead>" if table.header else ""
    return f"<table>{head}<tbody>{''.join(line('td', row) for row in table.rows)}</tbody></table>" if table.rows else ""
