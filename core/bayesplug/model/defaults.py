"""The centre and scales of a linear predictor's default priors, and those of them that are independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesplug.language.summaries import spread
from bayesplug.model.design import Column
from bayesplug.model.links import Link

LINK_SCALE = 2.5
"""On a log, logit, probit or cloglog scale, a large effect of one sd of a covariate."""
_FAMILY_WIDENING = 2.0
"""A family's own parameter takes wider slopes, for steep dose-response curves. In a nonlinear model they would
reach plateaus of the likelihood, on which chains mix slowly."""
_MIN_UNKNOWN_MAGNITUDE = 4.0
"""A quantity of unknown units may be a log odds, which for a rare event is about -10."""


@dataclass(frozen=True)
class PredictorScales:
    """On the link scale: the prior mean (`centre`) and sd (`level`) of the predictor's mean over the design, the
    prior sd of its change for one sd of a covariate (`effect`), and the scale of a group sd's prior (`group`)."""

    centre: float
    level: float
    effect: float
    group: float


def estimate_scales(link: Link, centre: float, level: float, offsets: np.ndarray, of_family: bool) -> PredictorScales:
    """The scales of a predictor without its offsets.

    `centre` and `level` are the mean and sd of the whole predictor, and `offsets` has their sum in each row.
    `of_family` says that the predictor is that of a family's parameter.
    """
    group = LINK_SCALE
    if link.name == "identity":
        # The coefficients may have to cancel the offsets.
        level = group = math.hypot(level, LINK_SCALE * offsets.std())
    effect = _FAMILY_WIDENING * group if of_family else group
    # Under a log link an offset is an exposure, and the pooled rate is the total count over the total exposure.
    centre -= special.logsumexp(offsets, b=1 / len(offsets)) if link.name == "log" else offsets.mean()
    digits = 2 - math.floor(math.log10(level))
    return PredictorScales(round(float(centre), digits) + 0.0, *map(round_scale, (level, effect, group)))


def estimate_unknown_level(link: Link, frame: pd.DataFrame) -> float:
    """The sd, on the scale of `link`, of a quantity whose units nothing states.

    It allows for the units of any column of `frame`, and for the ratio of any two.
    """
    if link.upper == 1:
        return 2 * LINK_SCALE
    magnitudes = frame.select_dtypes("number").abs().replace(np.inf, np.nan).max()
    magnitudes = [1.0, *magnitudes[magnitudes > 0]]
    ratio = max(magnitudes) / min(magnitudes)
    if link.name == "identity":
        return LINK_SCALE * max(ratio, _MIN_UNKNOWN_MAGNITUDE)
    return 2 * LINK_SCALE + math.log(ratio)


def compute_reach(columns: Sequence[Column], effect_scale: float) -> float:
    """The sd of what the slopes of `columns` add between 0 and their means, if each has `effect_scale` per unit."""
    slopes = [column.values for column in columns if np.ptp(column.values)]
    return math.hypot(*(values.mean() * effect_scale / measure_unit(values) for values in slopes))


def measure_unit(values: np.ndarray) -> float:
    """A typical change in a covariate: the gap between its `values` if it has two, else their sd."""
    low = values.min()
    high = values.max()
    return float(high - low) if low < high and np.isin(values, [low, high]).all() else spread(values)


def select_distinct_rows(columns: Sequence[Column]) -> np.ndarray:
    """The design matrix of `columns`, with each distinct row once.

    It is the same whether observations are binomial, weighted or repeated rows, or are split at some times.
    """
    matrix = np.column_stack([column.values for column in columns])
    return matrix[~pd.DataFrame(matrix, copy=False).duplicated().to_numpy()]


def round_scale(scale: float) -> float:
    """`scale` to two significant digits."""
    return float(f"{scale:.2g}")
