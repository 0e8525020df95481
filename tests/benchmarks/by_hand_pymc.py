"""Each function adds its variables to the open PyMC model. The scalar ones are the population parameters."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from by_hand import EFFECTS, size


def _weibull(log_rate, table):
    shape = pm.LogNormal("shape", 0, 1)
    log_cumulative = log_rate + shape * np.log(table.time.to_numpy())
    pm.Potential("survival", table.event.to_numpy() * (log_cumulative + pt.log(shape)) - pt.exp(log_cumulative))


def tumours(effects, table=None, tumour=None, survival=None):
    table = tumour if table is None else table
    (who, ids), logs = pd.factorize(table.id), {}
    for name, (*prior, mean, sd) in effects.items():
        mean, sd = (
            pm.Normal(f"{name}.Intercept", *prior, initval=mean),
            pm.HalfNormal(f"sd({name} | id)", 3, initval=sd),
        )
        if name == "b0":
            logs[name] = pm.Normal(name, mean, sd, shape=len(ids))
        else:
            logs[name] = mean + sd * pm.Normal(name, shape=len(ids))
    mu = size(pt.exp, pt.expm1, table.time.to_numpy(), **{name: pt.exp(x)[who] for name, x in logs.items()})
    pm.Normal("sld", mu, pm.HalfNormal("tau", 3, initval=0.15) * mu, observed=table.sld)
    if survival is not None:
        link = pm.Normal("link_log_kg", 0, 2) * logs["kg"][ids.get_indexer(survival.id)]
        _weibull(pm.Normal("rate.Intercept", 0, 3) + link, survival)


def weibull_ph(table):
    # Age is standardised, or a jittered start would overflow. The priors are kept.
    spread, treated = table.age.std(), pm.Normal("rate.treated", 0, 2.5)
    age = pm.Deterministic("rate.age", pm.Normal("per_sd", 0, 2.5 * spread, shape=1)[0] / spread)
    middle = pm.Normal("middle", age * table.age.mean(), 2.5, shape=1)
    intercept = pm.Deterministic("rate.Intercept", middle[0] - age * table.age.mean())
    _weibull(intercept + treated * table.treated.to_numpy() + age * table.age.to_numpy(), table)


def emax(table):
    x, ec50 = table.exposure.to_numpy(), pm.TruncatedNormal("ec50", 2000, 500, lower=0)
    curve = pm.Normal("e0", 0, 5) + pm.Normal("emax", 0, 5) * x / (ec50 + x)
    pm.Normal("y", curve, pm.HalfNormal("sigma", 3), observed=table.response)


def accrual():
    pm.Gamma("elapsed", 41, pm.Gamma("rate", 175, 547.5), observed=239)


def segmented(table):
    x, k = table.x.to_numpy(), pm.Uniform("k", 16, 80, initval=20)
    line = pm.Normal("a", 0, 100, initval=10) + pm.Normal("b1", 0, 5, initval=2.5) * x
    mu = line + pm.Normal("b2", 0, 5, initval=-2.8) * pt.maximum(x - k, 0)
    pm.Normal("y", mu, pm.HalfNormal("sigma", 20, initval=12), observed=table.y)


def logistic(table, centred=False):
    who, a, sd = table.id.to_numpy(), pm.Normal("p.Intercept", 0, 2.5), pm.HalfNormal("sd(p | id)", 3)
    groups = int(who.max()) + 1
    u = pm.Normal("u", a, sd, shape=groups) if centred else a + sd * pm.Normal("z", shape=groups)
    pm.Bernoulli("y", logit_p=u[who] + pm.Normal("p.x", 0, 2.5) * table.x.to_numpy(), observed=table.y)


def slopes(table, centred=False):
    who, age = table.id.to_numpy(), table.groupby("id").age.first().to_numpy()
    b_age, b_time = pm.Normal("mu.age", 0, 20), pm.Normal("mu.time", 0, 20)
    middle = pm.Normal("middle", b_age * age.mean(), 20, shape=1)
    pm.Deterministic("mu.Intercept", middle[0] - b_age * age.mean())
    sd, sd_time = pm.HalfNormal("sd(mu | id)", 3), pm.HalfNormal("sd(mu.time | id)", 3)
    rho, mean = pm.Uniform("cor(mu, mu.time | id)", -1, 1), middle[0] + b_age * (age - age.mean())
    if centred:
        u = pm.Normal("u", mean, sd)
        v = pm.Normal("v", b_time + rho * sd_time * (u - mean) / sd, sd_time * pt.sqrt(1 - rho**2))
    else:
        z = pm.Normal("z", shape=(2, len(age)))
        u, v = mean + sd * z[0], b_time + sd_time * (rho * z[0] + pt.sqrt(1 - rho**2) * z[1])
    pm.Normal("y", u[who] + v[who] * table.time.to_numpy(), pm.HalfNormal("sigma", 3), observed=table.y)


MODELS = {f.__name__: f for f in (weibull_ph, emax, accrual, segmented, logistic, slopes)}
MODELS |= {f"{f.__name__}_centred": partial(f, centred=True) for f in (logistic, slopes)}
MODELS |= {name: partial(tumours, effects) for name, effects in EFFECTS.items()}


def fit(name, tables, seed, draws):
    with pm.Model():
        MODELS[name](**tables)
        short = {} if draws == 1000 else {"tune": draws}
        trace = pm.sample(draws, chains=4, cores=4, nuts_sampler="nutpie", random_seed=seed, progressbar=False, **short)
    return {name: x.to_numpy() for name, x in trace.posterior.items() if x.ndim == 2}
