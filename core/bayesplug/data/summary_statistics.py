"""The labels that mark a row as a summary of other rows, and the statistics that each may stand for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

type Statistic = Callable[[np.ndarray], float]


def _compute_sd(values: np.ndarray) -> float:
    return float(np.std(values, ddof=1))


def _compute_standard_error(values: np.ndarray) -> float:
    return _compute_sd(values) / np.sqrt(len(values))


def _compute_iqr(values: np.ndarray) -> float:
    return float(np.ptp(np.percentile(values, [25, 75])))


def _compute_cv(values: np.ndarray) -> float:
    return _compute_sd(values) / np.mean(values)


def _compute_cv_percent(values: np.ndarray) -> float:
    return 100 * _compute_cv(values)


def _compute_geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))


def _compute_geometric_cv_percent(values: np.ndarray) -> float:
    return 100 * float(np.sqrt(np.expm1(np.var(np.log(values), ddof=1))))


_AGGREGATES = (np.sum, np.mean, len)
_UNITS = "patients|subjects|participants|studies|trials|sites|arms|groups"

_EXPLICIT_LABELS: dict[str, tuple[Statistic, ...]] = {
    "(?:grand |sub-?)?totals?|sum|summe|gesamt|somme|totale|totaal": _AGGREGATES,
    f"(?:overall|pooled)(?: (?:estimate|effect|result|mean))?|all (?:{_UNITS})": _AGGREGATES,
    "(?:fixed|random|common)[- ]effects? model": (np.mean,),
    "(?:arithmetic )?mean|average|avg|mittelwert|moyenne": (np.mean,),
    r"geo(?:metric|m?\.?) ?mean": (_compute_geometric_mean,),
    "median": (np.median,),
    r"(?:standard|std?\.?) ?dev(?:iation)?": (_compute_sd, np.std),
    r"(?:standard|std\.?) ?err(?:or)?": (_compute_standard_error,),
    "iqr|interquartile range": (_compute_iqr,),
    r"(?:(?:lower|upper) )?\d\d ?% ?ci|skewness|kurtosis": (),
}
"""Labels that rarely name one observation."""

_AMBIGUOUS_LABELS: dict[str, tuple[Statistic, ...]] = {
    "all|combined|summary": _AGGREGATES,
    r"s\.?d|std": (_compute_sd, np.std),
    r"s\.?e|sem": (_compute_standard_error,),
    "var(?:iance)?": (partial(np.var, ddof=1), np.var),
    "%? ?(?:cv|rsd) ?%?": (_compute_cv_percent, _compute_cv),
    r"geo(?:metric|m?\.?) ?cv ?%?": (_compute_geometric_cv_percent,),
    "n|count": (len,),
    "min(?:imum)?": (np.min,),
    "max(?:imum)?": (np.max,),
    "range": (np.ptp,),
    "q1|25%": (partial(np.percentile, q=25),),
    "50%": (np.median,),
    "q3|75%": (partial(np.percentile, q=75),),
}
"""Labels that are also ordinary values: SD is stable disease, N is no, and Max is a name."""

_KEYWORDS: dict[str, tuple[Statistic, ...]] = {
    "(?:sub-?)?total|sum|overall|pooled": _AGGREGATES,
    "mean|average": (np.mean,),
    "median": (np.median,),
}
"""Words that make a longer label ambiguous: `Arm A total` is a summary, and `Total cholesterol` is not."""

_WHOLE_LABEL = r"(?:{})\s*(?:\(.*\))?[:.]?"
_ANY_WHOLE_LABEL = re.compile(_WHOLE_LABEL.format("|".join([*_EXPLICIT_LABELS, *_AMBIGUOUS_LABELS])), re.IGNORECASE)
_ANY_KEYWORD = re.compile(rf"\b(?:{'|'.join(_KEYWORDS)})\b", re.IGNORECASE)


@dataclass(frozen=True)
class SummaryLabel:
    """`is_explicit` is false for a label that is also an ordinary value."""

    is_explicit: bool
    statistics: tuple[Statistic, ...]


def is_summary_label(text: str) -> bool:
    """Whether `text`, which has no outer spaces, may mark a summary row."""
    if not text or (text[0].isdigit() and text[-1].isdigit()):  # Most cells are numbers or dates.
        return False
    return bool(_ANY_WHOLE_LABEL.fullmatch(text) or _ANY_KEYWORD.search(text))


@lru_cache(maxsize=1_000)
def parse_summary_label(label: str) -> SummaryLabel:
    """Return the meaning of `label`, for which `is_summary_label` is true."""
    for pattern, statistics in (_EXPLICIT_LABELS | _AMBIGUOUS_LABELS).items():
        if re.fullmatch(_WHOLE_LABEL.format(pattern), label, re.IGNORECASE):
            return SummaryLabel(pattern in _EXPLICIT_LABELS, statistics)
    matches = [pattern for pattern in _KEYWORDS if re.search(rf"\b(?:{pattern})\b", label, re.IGNORECASE)]
    return SummaryLabel(False, tuple(statistic for pattern in matches for statistic in _KEYWORDS[pattern]))
