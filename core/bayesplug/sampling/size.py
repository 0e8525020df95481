"""The limit on what a fit may keep."""

import numpy as np

from bayesplug.backend import STATISTICS
from bayesplug.errors import SpecError
from bayesplug.model.model import Model
from bayesplug.sampling.naming import numbers_a_draw
from bayesplug.sampling.plan import DRAWS
from bayesplug.spec.schema import Sampler

MAX_VALUES = 1_000_000_000
"""The most numbers that a fit may keep: 8 GB."""


def check_size(model: Model, settings: Sampler) -> None:
    each = numbers_a_draw(model)
    if (count := each * settings.chains * (settings.draws or DRAWS)) > MAX_VALUES:
        raise SpecError(
            f"this would keep {count:,} numbers, and the limit is {MAX_VALUES:,}. Take fewer draws, or leave out "
            "derived quantities that have a value for each row.",
            ("sampler", "draws"),
        )
    # The draws are held twice over, and a cap on memory must not come to light only once they have been taken.
    needed = 2 * (count + count // each * len(STATISTICS))
    try:
        np.empty(needed)
    except MemoryError:
        message = f"these draws need {needed * 8 / 1e9:.1f} GB of memory, which can't be had. Take fewer."
        raise SpecError(message, ("sampler", "draws")) from None
