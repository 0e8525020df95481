"""One parameter's densities from each backend, overlaid."""

import html
import math
from collections.abc import Mapping

import numpy as np

from bayesplug.conformance.posterior import Source
from bayesplug.results.page import Figure, printable

# Okabe and Ito's colours, with dashes too, since the lines should lie on top of each other.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000")
_DASHES = ("none", "6 3", "2 2", "8 2 2 2")
_WIDTH, _MARGIN, _TOP, _AXIS, _BINS = 320, 18, 30, 140, 160


def overlay(name: str, posteriors: Mapping[str, Source]) -> Figure | None:
    """A posterior known only by a table is drawn as a bar of its mean ± one sd."""
    given = {label: source.population[name] for label, source in posteriors.items() if name in source.population}
    ends = [
        np.quantile(x, [0.002, 0.998]) if isinstance(x, np.ndarray) else [x.mean - x.sd, x.mean + x.sd]
        for x in given.values()
    ]
    low, high = float(np.min(ends)), float(np.max(ends))
    if not 1e-12 * abs(high) < high - low < math.inf:
        return None
    curves = {label: _smoothed(x, low, high) for label, x in given.items() if isinstance(x, np.ndarray)}
    peak = max(curve.max() for curve in curves.values()) or 1

    def across(value: float) -> float:
        return round(_MARGIN + (value - low) / (high - low) * (_WIDTH - 2 * _MARGIN), 1)

    parts = [_text(_MARGIN, 18, name, 'font-size="13" font-weight="bold"')]
    parts.append(f'<path d="M{_MARGIN} {_AXIS}H{_WIDTH - _MARGIN}" stroke="#57606a"/>')
    for tick, label in _ticks(low, high):
        parts.append(f'<path d="M{across(tick)} {_AXIS}v4" stroke="#57606a"/>')
        parts.append(_text(across(tick), _AXIS + 16, label, 'text-anchor="middle"'))
    for place, (label, x) in enumerate(given.items()):
        if isinstance(x, np.ndarray):
            heights = _AXIS - curves[label] / peak * (_AXIS - _TOP)
            points = zip(np.linspace(low, high, _BINS), heights, strict=True)
            path = "M" + "L".join(f"{across(value)} {height:.1f}" for value, height in points)
        else:
            path = f"M{across(x.mean - x.sd)} {_AXIS - 10}H{across(x.mean + x.sd)}M{across(x.mean)} {_AXIS - 16}v12"
        left, down = _MARGIN + 74 * (place % 4), _AXIS + 34 + 14 * (place // 4)
        style = f'stroke="{_COLOURS[place % len(_COLOURS)]}" stroke-dasharray="{_DASHES[place % len(_DASHES)]}"'
        parts.append(f'<path d="{path}M{left} {down - 4}h16" fill="none" stroke-width="1.6" {style}/>')
        parts.append(_text(left + 19, down, label))
    size = f'width="{_WIDTH}" height="{_AXIS + 36 + 14 * math.ceil(len(given) / 4)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    ground = '<rect width="100%" height="100%" fill="#fff"/>'
    return Figure(f"{head}{ground}{''.join(parts)}</svg>", f"The density of {name} in {', '.join(given)}")


def _smoothed(draws: np.ndarray, low: float, high: float) -> np.ndarray:
    """A Gaussian kernel estimate, reflected at the ends so that a pile-up at a bound shows."""
    counts = np.histogram(draws, _BINS, (low, high))[0] / draws.size
    spread = np.subtract(*np.quantile(draws, [0.75, 0.25])) / 1.35
    width = float(np.clip(spread * draws.size**-0.2 * _BINS / (high - low), 1, _BINS / 4))
    kernel = np.exp(-0.5 * (np.arange(-_BINS, _BINS + 1) / width) ** 2)
    return np.convolve(np.pad(counts, _BINS, "symmetric"), kernel / kernel.sum(), "valid")


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    return [(i * step, f"{i * step:.12g}") for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{html.escape(printable(text))}</text>'
