"""Simulated designs that tuning was not developed on. Each gives a spec and its table."""

import numpy as np
import pandas as pd
from scipy import special


def _rows(groups, each):
    return np.repeat(np.arange(groups), each)


def schools(rng):
    """Rubin's eight schools: a funnel."""
    table = pd.DataFrame(
        {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18], "school": range(8)}
    )
    priors = {"mu.Intercept": "normal(0, 5)", "sd(*)": "half_cauchy(5)"}
    return {
        "response": "y",
        "family": "normal",
        "structure": ["mu ~ 1 + (1 | school)", "sigma = se"],
        "priors": priors,
    }, table


def slopes(rng, groups=300, each=6):
    """A linear mixed model with correlated intercepts and slopes, and an uncentred covariate."""
    who, time = _rows(groups, each), np.tile(np.arange(each), groups)
    effects = rng.multivariate_normal([0, 0], [[4, 0.6], [0.6, 0.36]], groups)
    age, arm = rng.normal(60, 9, groups)[who], rng.integers(2, size=groups)[who]
    y = 10 + 0.1 * age + effects[who, 0] + (1 - 0.4 * arm + effects[who, 1]) * time + rng.normal(0, 1.5, len(who))
    table = pd.DataFrame({"id": who, "time": time, "age": age, "arm": np.array(["A", "B"])[arm], "y": y})
    return {"response": "y", "family": "normal", "structure": ["mu ~ age + arm * time + (1 + time | id)"]}, table


def logistic(rng, groups=400, each=5):
    who, x = _rows(groups, each), rng.normal(size=groups * each)
    y = rng.random(len(who)) < special.expit(-0.7 + 0.8 * x + rng.normal(0, 1.5, groups)[who])
    table = pd.DataFrame({"id": who, "x": x, "y": y.astype(int)})
    return {"response": "y", "family": "bernoulli", "structure": ["logit(p) ~ 1 + x + (1 | id)"]}, table


def nested(rng, sites=15, patients=12, each=5):
    who = _rows(sites * patients, each)
    site = who // patients
    rate = np.exp(1.5 + rng.normal(0, 0.5, sites)[site] + rng.normal(0, 0.4, sites * patients)[who])
    table = pd.DataFrame({"site": site, "id": who % patients, "y": rng.poisson(rate)})
    return {"response": "y", "family": "poisson", "structure": ["log(mu) ~ 1 + (1 | site/id)"]}, table


def crossed(rng, readers=20, scans=150):
    reader, scan = np.tile(np.arange(readers), scans), _rows(scans, readers)
    y = 30 + rng.normal(0, 2, readers)[reader] + rng.normal(0, 6, scans)[scan] + rng.normal(0, 1, len(scan))
    table = pd.DataFrame({"reader": reader, "scan": scan, "y": y}).sample(frac=0.6, random_state=rng)
    return {"response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | reader) + (1 | scan)"]}, table


def oral_dose(rng, groups=40):
    """One-compartment kinetics with correlated clearance and volume."""
    times = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])
    who, time = _rows(groups, len(times)), np.tile(times, groups)
    spread = rng.multivariate_normal([0, 0, 0], [[0.09, 0.03, 0], [0.03, 0.04, 0], [0, 0, 0.25]], groups)
    cl, v, ka = (np.array([3, 35, 1.5]) * np.exp(spread))[who].T
    mean = 300 * ka / (v * ka - cl) * (np.exp(-cl / v * time) - np.exp(-ka * time))
    table = pd.DataFrame({"id": who, "time": time, "dose": 300, "conc": mean * np.exp(rng.normal(0, 0.15, len(who)))})
    structure = [
        "mu = log(dose * ka / (v * ka - cl) * (exp(-cl / v * time) - exp(-ka * time)))",
        "log(cl) ~ 1 + (1 |p| id)",
        "log(v) ~ 1 + (1 |p| id)",
        "log(ka) ~ 1 + (1 | id)",
    ]
    priors = {"cl.*": "normal(1, 1)", "v.*": "normal(3.5, 0.5)", "ka.*": "normal(0, 0.7)", "sd(*)": "half_normal(1)"}
    return {"response": "conc", "family": "lognormal", "structure": structure, "priors": priors}, table


def frailty(rng, sites=60, each=15):
    site, x = _rows(sites, each), rng.normal(size=sites * each)
    time = 400 * (rng.exponential(size=len(x)) / np.exp(0.5 * x + rng.normal(0, 0.4, sites)[site])) ** (1 / 1.6)
    end = rng.uniform(200, 900, len(x))
    table = pd.DataFrame({"site": site, "x": x, "days": np.minimum(time, end), "died": (time < end).astype(int)})
    response = {"value": "days", "event": "died"}
    return {"response": response, "family": "weibull_ph", "structure": ["log(rate) ~ 1 + x + (1 | site)"]}, table


def no_spread(rng, groups=200, each=4):
    """Groups that don't differ, so that their sd piles up at 0."""
    table = pd.DataFrame({"id": _rows(groups, each), "y": rng.normal(5, 2, groups * each)})
    return {"response": "y", "family": "normal", "structure": ["mu ~ 1 + (1 | id)"]}, table


DESIGNS = {f.__name__: f for f in (schools, slopes, logistic, nested, crossed, oral_dose, frailty, no_spread)}
