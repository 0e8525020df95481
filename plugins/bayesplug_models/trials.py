"""Simulated trials, for the models' examples and for data/. docs/reference-data.md has the sources of the truths.

They share no code with the models, so that recovering a truth is a test of the model. They draw from RandomState,
whose stream NumPy keeps the same in every version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Trial:
    """A table by column, and the values that it was simulated from, under the names that a fit reports."""

    columns: dict[str, list[Any]]
    truth: dict[str, float]


def tumour_growth(patients: int, seed: int = 1) -> Trial:
    """Stein-Fojo tumours. Rates are per year, as in the next two."""
    truth = {
        "b0.Intercept": 3.61,
        "ks.Intercept": -0.78,
        "ks.arm[B]": -0.40,
        "kg.Intercept": -1.26,
        "kg.arm[B]": 0.03,
        "sd(b0 | id)": 0.578,
        "sd(ks | id)": 1.48,
        "sd(kg | id)": 0.968,
        "tau": 0.161,
    }
    return _scans(patients, seed, truth, lambda t, ks, kg: np.exp(-ks * t) + np.exp(kg * t) - 1)


def resistant_tumours(patients: int, seed: int = 1) -> Trial:
    """Generalised Stein-Fojo tumours, of which more is sensitive in arm B."""
    truth = {
        "b0.Intercept": 3.6,
        "ks.Intercept": 1.5,
        "kg.Intercept": -0.5,
        "phi.Intercept": -0.3,
        "phi.arm[B]": 0.6,
        "sd(b0 | id)": 0.58,
        "sd(ks | id)": 0.6,
        "sd(kg | id)": 0.7,
        "sd(phi | id)": 1.2,
        "tau": 0.12,
    }
    # phi is drawn as its odds, which are log-normal.
    return _scans(patients, seed, truth, lambda t, ks, kg, phi: (phi * np.exp(-ks * t) + np.exp(kg * t)) / (1 + phi))


def inhibited_tumours(patients: int, seed: int = 1) -> Trial:
    """Claret-Bruno tumours, which arm B inhibits more."""
    truth = {
        "b0.Intercept": 3.6,
        "kg.Intercept": -0.4,
        "p.Intercept": 0.8,
        "p.arm[B]": 0.4,
        "c.Intercept": 1.4,
        "sd(b0 | id)": 0.58,
        "sd(kg | id)": 0.6,
        "sd(p | id)": 0.7,
        "sd(c | id)": 0.6,
        "tau": 0.12,
    }
    return _scans(patients, seed, truth, lambda t, kg, p, c: np.exp(kg * t - p * (1 - np.exp(-c * t)) / c))


def _scans(patients: int, seed: int, truth: dict[str, float], treated: Callable[..., float]) -> Trial:
    """A baseline scan, then one every 6 weeks until confirmed progression or the end of follow-up.

    Progression is two scans running at 20% and 5 mm above the smallest; with this much error, one is often a false
    alarm. It is judged on the measured sizes, so leaving the trial biases no estimate.
    """
    random = np.random.RandomState(seed)
    names = [name.removesuffix(".Intercept") for name in truth if name.endswith(".Intercept")]
    columns: dict[str, list[Any]] = {"id": [], "arm": [], "day": [], "sld": []}
    for patient in range(1, patients + 1):
        arm = "AB"[patient % 2]
        own = {
            x: random.lognormal(truth[f"{x}.Intercept"] + truth.get(f"{x}.arm[{arm}]", 0), truth[f"sd({x} | id)"])
            for x in names
        }
        b0 = own.pop("b0")
        visits = np.arange(42, random.uniform(90, 640), 42, dtype=int)
        smallest, alarms = np.inf, 0
        for day in [-random.randint(1, 22), *(visits + random.randint(-3, 4, len(visits))).tolist()]:
            t = day / 365.25
            size = b0 * (np.exp(own["kg"] * t) if t < 0 else treated(t, **own))
            (sld,) = _rounded(size * random.normal(1, truth["tau"], 1))
            for column, value in zip(columns.values(), (patient, arm, day, sld), strict=True):
                column.append(value)
            alarms = alarms + 1 if sld >= max(1.2 * smallest, smallest + 5) else 0
            if alarms == 2:
                break
            smallest = min(smallest, sld)
    return Trial(columns, truth)


def survival(patients: int, seed: int = 1) -> Trial:
    """Years to death, censored after 1.5 to 2.3 years of follow-up."""
    truth = {
        "rate.Intercept": -0.977,
        "rate.arm[B]": -0.361,
        "rate.ecog": 0.629,
        "rate.age": 0.0039,
        "rate.sex[M]": 0.232,
        "shape": 1.154,
    }
    random = np.random.RandomState(seed)
    treated, ecog, male = np.arange(patients) % 2, random.binomial(1, 0.6, patients), random.binomial(1, 0.6, patients)
    age = random.normal(63, 9, patients).round().astype(int)
    terms: dict[str, Any] = {"Intercept": 1, "arm[B]": treated, "ecog": ecog, "age": age, "sex[M]": male}
    rate = np.exp(sum(truth[f"rate.{name}"] * values for name, values in terms.items()))
    death = (random.exponential(size=patients) / rate) ** (1 / truth["shape"])
    follow_up = random.uniform(1.5, 2.3, patients)
    columns = {
        "id": list(range(1, patients + 1)),
        "arm": np.where(treated, "B", "A").tolist(),
        "ecog": ecog.tolist(),
        "age": age.tolist(),
        "sex": np.where(male, "M", "F").tolist(),
        "time": _rounded(np.minimum(death, follow_up)),
        "event": (death <= follow_up).astype(int).tolist(),
    }
    return Trial(columns, truth)


def exposure_response(patients: int, seed: int = 1) -> Trial:
    """Placebo and three doses, with exposure log-normal about 40 times the dose, and a covariate on e0."""
    truth = {"e0.Intercept": 3.47, "e0.baseline": 0.51, "emax": 11.34, "ec50": 2998, "sigma": 0.50}
    random = np.random.RandomState(seed)
    dose = np.resize([0, 100, 200, 300], patients)
    exposure = (40 * dose * random.lognormal(0, 0.6, patients)).round()
    baseline = random.uniform(0, 10, patients).round(1)
    effect = truth["emax"] * exposure / (truth["ec50"] + exposure)
    response = random.normal(truth["e0.Intercept"] + truth["e0.baseline"] * baseline + effect, truth["sigma"])
    columns = {
        "id": list(range(1, patients + 1)),
        "dose": dose.tolist(),
        "exposure": exposure.astype(int).tolist(),
        "baseline": baseline.tolist(),
        "response": _rounded(response),
    }
    return Trial(columns, truth)


def enrolment(days: int, seed: int = 1) -> Trial:
    """The day on which each patient joined, in a trial's first `days`."""
    truth = {"rate": 41 / 239}
    random = np.random.RandomState(seed)
    day = np.sort(random.randint(1, days + 1, random.poisson(truth["rate"] * days)))
    return Trial({"id": list(range(1, len(day) + 1)), "day": day.tolist()}, truth)


def questionnaires(people: int, seed: int = 1) -> Trial:
    """Two whole-number scores. x runs from 16 to 80, and half of the people are recruited for scoring 26 or less."""
    truth = {"a": 10.61, "b1": 2.505, "b2": -2.787, "k": 20.0, "sigma": 11.94}
    random = np.random.RandomState(seed)
    x = np.where(np.arange(people) % 2, random.randint(27, 81, people), 15 + random.geometric(0.25, people).clip(1, 11))
    below = truth["a"] + truth["b1"] * x
    mean = np.where(x < truth["k"], below, below + truth["b2"] * (x - truth["k"]))
    return Trial({"x": x.tolist(), "y": random.normal(mean, truth["sigma"]).round().astype(int).tolist()}, truth)


def dose_ranging(patients: int, hill: float, binary: bool, seed: int = 1) -> Trial:
    """Placebo and five doses, with a Hill coefficient, and a higher ec50 in men."""
    truth = {"e0": -1.5, "emax": 3.5, "ec50.Intercept": 7.5, "ec50.sex[M]": 0.5}
    truth |= ({} if hill == 1 else {"hill": hill}) | ({} if binary else {"sigma": 0.5})
    random = np.random.RandomState(seed)
    exposure = (40 * np.resize([0, 10, 30, 100, 300, 600], patients) * random.lognormal(0, 0.5, patients)).round()
    male = random.binomial(1, 0.5, patients)
    ec50 = np.exp(truth["ec50.Intercept"] + truth["ec50.sex[M]"] * male)
    curve = truth["e0"] + truth["emax"] * exposure**hill / (ec50**hill + exposure**hill)
    response = random.logistic(curve) > 0 if binary else random.normal(curve, truth["sigma"])
    columns = {"sex": np.where(male, "M", "F").tolist(), "exposure": exposure.tolist()}
    return Trial(columns | {"response": _rounded(response.astype(float))}, truth)


def concentrations(patients: int, seed: int = 1) -> Trial:
    """Eight samples in the day after one oral dose. Clearance is in L/h, volume in L and absorption per hour."""
    truth = {
        "cl.Intercept": 1.1,
        "v.Intercept": 3.5,
        "ka.Intercept": 0.3,
        "sd(cl | id)": 0.3,
        "sd(v | id)": 0.25,
        "sd(ka | id)": 0.4,
        "cor(v, cl | id)": 0.6,
        "sigma": 0.15,
    }
    random = np.random.RandomState(seed)
    names, correlation = ("cl", "v", "ka"), truth["cor(v, cl | id)"]
    z = random.standard_normal((3, patients, 1))
    z[1] = correlation * z[0] + np.sqrt(1 - correlation**2) * z[1]
    cl, v, ka = (np.exp(truth[f"{x}.Intercept"] + truth[f"sd({x} | id)"] * z[i]) for i, x in enumerate(names))
    hours, dose = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24]), np.resize([100, 300], (patients, 1))
    amount = dose * ka / (ka - cl / v) * (np.exp(-cl / v * hours) - np.exp(-ka * hours))
    columns = {
        "id": np.repeat(np.arange(1, patients + 1), len(hours)).tolist(),
        "dose": np.repeat(dose, len(hours)).tolist(),
        "time": np.tile(hours, patients).tolist(),
        "conc": _rounded(random.lognormal(np.log(amount / v), truth["sigma"]).ravel()),
    }
    return Trial(columns, truth)


def published_estimates(studies: int, seed: int = 1) -> Trial:
    """Each study's log hazard ratio. Its standard error is that of a 1:1 trial with 40 to 600 events."""
    truth = {"mu.Intercept": -0.3, "sd(mu | study)": 0.2}
    random = np.random.RandomState(seed)
    se = 2 / np.sqrt(random.randint(40, 601, studies))
    estimate = random.normal(random.normal(truth["mu.Intercept"], truth["sd(mu | study)"], studies), se)
    return Trial({"study": list(range(1, studies + 1)), "log_hr": _rounded(estimate), "se": _rounded(se)}, truth)


def adverse_events(patients: int, seed: int = 1) -> Trial:
    """Whether each patient had a severe adverse event, at three doses. The odds rise with exposure and with age."""
    truth = {"p.Intercept": -1.0, "p.doublings": 0.7, "p.decades": 0.3}
    random = np.random.RandomState(seed)
    auc = (40 * np.resize([100, 200, 300], patients) * random.lognormal(0, 0.5, patients)).round()
    age = random.normal(63, 9, patients).round()
    log_odds = truth["p.Intercept"] + truth["p.doublings"] * np.log2(auc / 8000) + truth["p.decades"] * (age - 60) / 10
    columns = {"id": np.arange(1, patients + 1), "auc": auc, "age": age, "event": random.logistic(log_odds) > 0}
    return Trial({name: values.astype(int).tolist() for name, values in columns.items()}, truth)


def _rounded(values: np.ndarray) -> list[float]:
    """To four significant digits, so that nothing positive becomes 0."""
    return [float(f"{value:.4g}") for value in values]
