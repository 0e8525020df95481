"""The benchmark's models. Each gives a spec with every prior written out, as the hand-written programs have them,
and its tables by name. None but the real trial was used to develop tuning."""

import os
from functools import partial
from pathlib import Path

import designs
import numpy as np
import pandas as pd

from bayesplug.api import model_of
from bayesplug_models import joint_trials, trials

HERE = Path(__file__).parent
TUMOUR = {
    "b0.Intercept": "normal(log(65), 1)",
    "kg.Intercept": "normal(log(1.04), 1)",
    "sd(*)": "half_normal(3)",
    "tau": "half_normal(3)",
}
SHRINKAGE = {"ks.Intercept": "normal(log(0.52), 0.1)"}
SEED = 20


def _in_years(columns):
    return (table := pd.DataFrame(columns)).assign(time=table.day / 365.25)


def oak():
    folder = os.environ["BAYESPLUG_REFERENCE_DATA"]
    source = HERE.parent / "reference/specs/tumour_growth.yaml", Path(folder, "journal.pcbi.1009822.s006.xlsx")
    return {"model": "stein_fojo", "priors": TUMOUR | SHRINKAGE}, {"table": model_of(*source).blocks[0].rows.frame}


def stein_fojo(patients):
    table = _in_years(trials.tumour_growth(patients, SEED).columns)
    return {"model": "stein_fojo", "priors": TUMOUR | SHRINKAGE}, {"table": table}


def generalised_stein_fojo():
    priors = TUMOUR | {"ks.Intercept": "normal(0, 1)", "phi.Intercept": "normal(0, 0.5)"}
    table = _in_years(trials.resistant_tumours(200, SEED).columns)
    return {"model": "generalised_stein_fojo", "priors": priors}, {"table": table}


def claret_bruno():
    priors = TUMOUR | {"p.Intercept": "normal(0, 1)", "c.Intercept": "normal(0, 1)"}
    return {"model": "claret_bruno", "priors": priors}, {
        "table": _in_years(trials.inhibited_tumours(200, SEED).columns)
    }


def joint():
    trial = joint_trials.joint_trial(200, {"link_log_kg": 0.8}, SEED)
    hazard = {"rate.Intercept": "normal(0, 3)", "link_log_kg": "normal(0, 2)", "shape": "lognormal(0, 1)"}
    spec = {"model": "joint_tgi_os", "priors": TUMOUR | {"ks.Intercept": "normal(0, 1)"} | hazard}
    return spec, {"tumour": _in_years(trial.tumour), "survival": _in_years(trial.survival)}


def weibull_ph(patients):
    table = pd.DataFrame(trials.survival(patients, SEED).columns)
    table = table.assign(treated=(table.arm == "B") * 1)
    priors = {"rate.*": "normal(0, 2.5)", "shape": "lognormal(0, 1)"}
    return {"model": "weibull_ph", "structure": ["log(rate) ~ 1 + treated + age"], "priors": priors}, {"table": table}


def emax():
    priors = {"e0": "normal(0, 5)", "emax": "normal(0, 5)", "ec50": "normal(2000, 500, lower=0)"}
    table = pd.DataFrame(trials.exposure_response(300, SEED).columns)
    return {"model": "emax", "priors": priors | {"sigma": "half_normal(3)"}}, {"table": table}


def accrual():
    options = {"target": 350, "planned_duration": 1095, "confidence": 0.5, "enrolled": 41, "elapsed": 239}
    return {"model": "accrual", "options": options}, {}


def segmented():
    priors = {"a": "normal(0, 100)", "b1": "normal(0, 5)", "b2": "normal(0, 5)", "k": "uniform(16, 80)"}
    table = pd.DataFrame(trials.questionnaires(1500, SEED).columns)
    return {"model": "segmented", "priors": priors | {"sigma": "half_normal(20)"}}, {"table": table}


def logistic(groups, each):
    spec, table = designs.logistic(np.random.default_rng(SEED), groups, each)
    return spec | {"priors": {"p.*": "normal(0, 2.5)", "sd(*)": "half_normal(3)"}}, {"table": table}


def slopes(groups, each):
    _, table = designs.slopes(np.random.default_rng(SEED), groups, each)
    priors = {"mu.*": "normal(0, 20)", "sd(*)": "half_normal(3)", "cor(*)": "lkj(1)", "sigma": "half_normal(3)"}
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ age + time + (1 + time | id)"], "priors": priors}
    return spec, {"table": table}


# For each: what makes it, and the name of the hand-written programs, if there are any.
CASES = {
    "oak": (oak, "stein_fojo"),
    "stein_fojo": (partial(stein_fojo, 200), "stein_fojo"),
    "generalised_stein_fojo": (generalised_stein_fojo, "generalised_stein_fojo"),
    "claret_bruno": (claret_bruno, "claret_bruno"),
    "joint_tgi_os": (joint, "joint"),
    "logistic_few_rows": (partial(logistic, 2000, 4), "logistic"),
    "logistic_many_rows": (partial(logistic, 200, 50), "logistic_centred"),
    "slopes_few_rows": (partial(slopes, 1000, 3), "slopes"),
    "slopes_many_rows": (partial(slopes, 200, 30), "slopes_centred"),
    "weibull_ph": (partial(weibull_ph, 850), "weibull_ph"),
    "emax": (emax, "emax"),
    "accrual": (accrual, "accrual"),
    "segmented": (segmented, "segmented"),
    "stein_fojo_7000": (partial(stein_fojo, 7000), None),
    "weibull_ph_100000": (partial(weibull_ph, 100_000), None),
}
if not os.environ.get("BAYESPLUG_REFERENCE_DATA"):
    del CASES["oak"]
