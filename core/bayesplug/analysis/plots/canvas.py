"""Figures that need neither pyplot nor a display, and the labels on them."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesplug.errors import SpecError, StorageError
from bayesplug.filesystem.permissions import InputFile
from bayesplug.results.destination import OutputKind, Where, replacing
from bayesplug.results.page import printable

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MODEL, DATA, FAINT, ALARM = COLOURS[0], "#1f2328", "#8c959f", "#cf222e"
WIDTH = 9.0
_FORMATS = ("png", "svg", "pdf")
_CREATOR = "bayesplug plot"
_CREATOR_FIELDS = {
    ".png": f"tEXtCreator\0{_CREATOR}",
    ".svg": f"<dc:title>{_CREATOR}</dc:title>",
    ".pdf": f"/Creator ({_CREATOR})",
}
"""How Matplotlib writes the Creator metadata in each format."""
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.usetex": False,
    "text.parse_math": True,
}


class Plot(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return image(self, "png")


def styled() -> Any:
    return matplotlib.rc_context(_STYLE)


def image(figure: Figure, form: str) -> bytes:
    content = io.BytesIO()
    with styled():
        figure.savefig(content, format=form, dpi=130, metadata={"Creator": _CREATOR})
    return content.getvalue()


def format_of(path: Where) -> str:
    if (form := Path(path).suffix.lower()[1:]) not in _FORMATS:
        raise StorageError(f"can't tell what to write to {path}. End its name in .png, .svg or .pdf.")
    return form


def _is_saved_plot(path: Path) -> bool:
    content = path.read_bytes()
    field = _CREATOR_FIELDS.get(path.suffix.lower())
    # A PDF document that includes a plot has that plot's metadata beside its own.
    return field is not None and field.encode() in content and content.count(b"/Producer") <= 1


SAVED_PLOT = OutputKind("a plot that bayesplug saved", _is_saved_plot)


def save(figure: Figure, path: Where, input_files: Sequence[InputFile]) -> None:
    """Write `figure`, which was drawn from `input_files`, to `path`."""
    content = image(figure, format_of(path))
    with replacing(path, SAVED_PLOT, input_files) as file:
        file.write(content)


def label(text: str, width: int = 60, lines: int = 3) -> str:
    """A user's text, wrapped and never read as mathematics. One too long loses its middle, as ends tell names apart."""
    parts = textwrap.wrap(printable(text), width)
    if len(parts) > lines:
        parts = [*parts[: lines - 1], "…" + printable(text)[1 - width :]]
    return "\n".join(parts).replace("$", r"\$")


def panels(figure: Figure, count: int, across: int, height: float, **shared: Any) -> list[Axes]:
    """`count` axes in rows of `across`, each `height` inches high."""
    across = min(across, count)
    down = math.ceil(count / across)
    figure.set_size_inches(WIDTH, (height if count > 1 else max(height, 3.6)) * down + 0.8)
    axes = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for place in range(count, len(axes)):
        axes[place - across].tick_params(labelbottom=True)
        axes[place].remove()
    return axes[:count]


def legend(figure: Figure, entries: dict[str, Any], across: int = 4) -> None:
    """Below the axes, where it can't hide anything."""
    texts = [label(text, 120 // min(across, len(entries)) - 4) for text in entries]
    figure.legend(list(entries.values()), texts, loc="outside lower center", ncols=across)


def title(figure: Figure, text: str) -> None:
    figure.suptitle(label(text, 110))


def require_at_most(items: Sequence[object], most: int, what: str) -> None:
    if len(items) > most:
        raise SpecError(f"this plot has room for {most} {what}, and was given {len(items):,}. Name fewer.")
