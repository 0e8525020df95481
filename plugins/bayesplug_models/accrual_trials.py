"""A simulated enrolment log of several sites. It shares no code with the model."""

from collections.abc import Mapping
from datetime import date, timedelta

import numpy as np

from bayesplug_models.trials import Trial


def site_enrolment(sites: Mapping[str, date], cutoff: date, rate: float, sd: float, seed: int = 1) -> Trial:
    """A row for each patient up to `cutoff`. The sites' daily rates are log-normal, with mean `rate`."""
    random = np.random.RandomState(seed)
    truth, log = {"rate": rate, "sd(relative | site)": sd}, []
    for site, opened in sites.items():
        truth[f"site_rate[{site}]"] = own = rate * random.lognormal(-(sd**2) / 2, sd)
        daily = random.poisson(own, max((cutoff - opened).days + 1, 0))
        log += [(str(opened + timedelta(day)), site) for day, count in enumerate(daily) for _ in range(count)]
    log.sort()
    return Trial({"date": [day for day, _ in log], "site": [site for _, site in log]}, truth)
