"""Each function gives a NumPyro model and options for NUTS. Its scalar sites are the population parameters."""

from functools import partial

import jax
import numpy as np
import numpyro
import pandas as pd
from by_hand import EFFECTS, size
from jax import numpy as jnp
from numpyro import deterministic, factor, infer, sample
from numpyro import distributions as dist

numpyro.set_host_device_count(4)
numpyro.enable_x64()
numpyro.enable_validation(False)
SMALL = {"dense_mass": True, "init_strategy": infer.init_to_median}


def _starting(values):
    return {"init_strategy": infer.init_to_value(values=values)}


def _weibull(log_rate, table):
    shape, log_time = sample("shape", dist.LogNormal(0, 1)), np.log(table.time.to_numpy())
    log_cumulative = log_rate + shape * log_time
    factor("survival", table.event.to_numpy() * (log_cumulative + jnp.log(shape)) - jnp.exp(log_cumulative))


def tumours(effects, table=None, tumour=None, survival=None):
    table = tumour if table is None else table
    (who, ids), start = pd.factorize(table.id), {"tau": 0.15, "shape": 1.0, "link_log_kg": 0.0, "rate.Intercept": -1.0}
    for name, (_, _, mean, sd) in effects.items():
        start |= {f"{name}.Intercept": float(mean), f"sd({name} | id)": float(sd), name: np.zeros(len(ids))}
    start["b0"] += 3.6

    def model():
        logs = {}
        for name, (*prior, _, _) in effects.items():
            mean, sd = sample(f"{name}.Intercept", dist.Normal(*prior)), sample(f"sd({name} | id)", dist.HalfNormal(3))
            if name == "b0":
                logs[name] = sample(name, dist.Normal(mean, sd).expand([len(ids)]))
            else:
                logs[name] = mean + sd * sample(name, dist.Normal().expand([len(ids)]))
        mu = size(jnp.exp, jnp.expm1, table.time.to_numpy(), **{name: jnp.exp(x)[who] for name, x in logs.items()})
        sample("sld", dist.Normal(mu, sample("tau", dist.HalfNormal(3)) * mu), obs=table.sld.to_numpy())
        if survival is not None:
            link = sample("link_log_kg", dist.Normal(0, 2)) * logs["kg"][ids.get_indexer(survival.id)]
            _weibull(sample("rate.Intercept", dist.Normal(0, 3)) + link, survival)

    return model, _starting(start)


def weibull_ph(table):
    def model():
        a, b, c = (sample(f"rate.{name}", dist.Normal(0, 2.5)) for name in ("Intercept", "treated", "age"))
        _weibull(a + b * table.treated.to_numpy() + c * table.age.to_numpy(), table)

    start = {"rate.Intercept": -1.0, "rate.treated": 0.0, "rate.age": 0.0, "shape": 1.0}
    return model, SMALL | _starting(start)


def emax(table):
    x = table.exposure.to_numpy()

    def model():
        e0, emax = sample("e0", dist.Normal(0, 5)), sample("emax", dist.Normal(0, 5))
        ec50, sigma = sample("ec50", dist.TruncatedNormal(2000, 500, low=0)), sample("sigma", dist.HalfNormal(3))
        sample("y", dist.Normal(e0 + emax * x / (ec50 + x), sigma), obs=table.response.to_numpy())

    return model, SMALL


def accrual():
    return lambda: sample("elapsed", dist.Gamma(41, sample("rate", dist.Gamma(175, 547.5))), obs=239.0), SMALL


def segmented(table):
    x = table.x.to_numpy()

    def model():
        a, b1, b2 = sample("a", dist.Normal(0, 100)), sample("b1", dist.Normal(0, 5)), sample("b2", dist.Normal(0, 5))
        mu = a + b1 * x + b2 * jnp.maximum(x - sample("k", dist.Uniform(16, 80)), 0)
        sample("y", dist.Normal(mu, sample("sigma", dist.HalfNormal(20))), obs=table.y.to_numpy())

    return model, SMALL | _starting({"a": 10.0, "b1": 2.5, "b2": -2.8, "k": 20.0, "sigma": 12.0})


def logistic(table, centred=False):
    who = table.id.to_numpy()

    def model():
        a, b = sample("p.Intercept", dist.Normal(0, 2.5)), sample("p.x", dist.Normal(0, 2.5))
        sd, shape = sample("sd(p | id)", dist.HalfNormal(3)), [who.max() + 1]
        u = (
            sample("u", dist.Normal(a, sd).expand(shape))
            if centred
            else a + sd * sample("z", dist.Normal().expand(shape))
        )
        sample("y", dist.Bernoulli(logits=u[who] + b * table.x.to_numpy()), obs=table.y.to_numpy())

    return model, {}


def slopes(table, centred=False):
    who, age = table.id.to_numpy(), table.groupby("id").age.first().to_numpy()

    def model():
        # The intercept is sampled at the mean age, and keeps its prior.
        b_age, b_time = sample("mu.age", dist.Normal(0, 20)), sample("mu.time", dist.Normal(0, 20))
        middle = sample("middle", dist.Normal(b_age * age.mean(), 20).expand([1]))
        deterministic("mu.Intercept", middle[0] - b_age * age.mean())
        sd, sd_time = sample("sd(mu | id)", dist.HalfNormal(3)), sample("sd(mu.time | id)", dist.HalfNormal(3))
        rho, mean = sample("cor(mu, mu.time | id)", dist.Uniform(-1, 1)), middle + b_age * (age - age.mean())
        if centred:
            u = sample("u", dist.Normal(mean, sd))
            v = sample("v", dist.Normal(b_time + rho * sd_time * (u - mean) / sd, sd_time * jnp.sqrt(1 - rho**2)))
        else:
            z = sample("z", dist.Normal().expand([2, len(age)]))
            u, v = mean + sd * z[0], b_time + sd_time * (rho * z[0] + jnp.sqrt(1 - rho**2) * z[1])
        mu = u[who] + v[who] * table.time.to_numpy()
        sample("y", dist.Normal(mu, sample("sigma", dist.HalfNormal(3))), obs=table.y.to_numpy())

    return model, {}


MODELS = {f.__name__: f for f in (weibull_ph, emax, accrual, segmented, logistic, slopes)}
MODELS |= {f"{f.__name__}_centred": partial(f, centred=True) for f in (logistic, slopes)}
MODELS |= {name: partial(tumours, effects) for name, effects in EFFECTS.items()}


def fit(name, tables, seed, draws):
    model, options = MODELS[name](**tables)
    mcmc = infer.MCMC(
        infer.NUTS(model, **options), num_warmup=draws, num_samples=draws, num_chains=4, progress_bar=False
    )
    mcmc.run(jax.random.key(seed))
    return {name: np.asarray(x) for name, x in mcmc.get_samples(group_by_chain=True).items() if x.ndim == 2}
