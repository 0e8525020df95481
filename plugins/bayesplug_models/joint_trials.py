"""A simulated trial of tumour sizes and survival. It shares no code and no quadrature with the model: each day, a
patient who is alive dies with the probability that the day's hazard gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_YEAR = 365.25


@dataclass(frozen=True)
class JointTrial:
    """Two tables by column, and the values that they were simulated from, with rates per year."""

    tumour: dict[str, list[Any]]
    survival: dict[str, list[Any]]
    truth: dict[str, float]


def joint_trial(patients: int, links: Mapping[str, float], seed: int = 1) -> JointTrial:
    """Stein-Fojo tumours, which regrow more slowly in arm B, scanned every 8 weeks until death or the end of follow-up.
    `links` has the coefficient of any of link_log_kg, link_size and link_slope."""
    truth = {
        "b0.Intercept": 3.7,
        "ks.Intercept": 0.0,
        "kg.Intercept": -0.9,
        "kg.arm[B]": -0.4,
        "sd(b0 | id)": 0.5,
        "sd(ks | id)": 0.6,
        "sd(kg | id)": 0.6,
        "tau": 0.12,
        "rate.Intercept": -0.8 + links.get("link_log_kg", 0) - 40 * links.get("link_size", 0),
        "rate.ecog": 0.5,
        "shape": 1.4,
        **links,
    }
    random = np.random.RandomState(seed)
    tumour: dict[str, list[Any]] = {"id": [], "arm": [], "day": [], "sld": []}
    survival: dict[str, list[Any]] = {"id": [], "arm": [], "ecog": [], "day": [], "event": []}
    for patient in range(1, patients + 1):
        arm, ecog, last = "AB"[patient % 2], int(random.binomial(1, 0.5)), int(random.randint(550, 850))
        b0, ks, kg = (
            random.lognormal(truth[f"{x}.Intercept"] + truth.get(f"{x}.arm[{arm}]", 0), truth[f"sd({x} | id)"])
            for x in ("b0", "ks", "kg")
        )
        edges = np.arange(last + 1) / _YEAR
        sizes = b0 * (np.exp(-ks * edges) + np.exp(kg * edges) - 1)
        linked = {
            "link_log_kg": np.log(kg),
            "link_size": (sizes[1:] + sizes[:-1]) / 2,
            "link_slope": np.diff(sizes) * _YEAR,
        }
        log_rate = truth["rate.Intercept"] + truth["rate.ecog"] * ecog + sum(links[x] * linked[x] for x in links)
        with np.errstate(over="ignore"):
            dies = random.exponential(size=last) < np.exp(log_rate) * np.diff(edges ** truth["shape"])
        end = round(int(dies.argmax()) + random.uniform(0.01, 1), 2) if dies.any() else last
        for column, value in zip(survival.values(), (patient, arm, ecog, end, int(dies.any())), strict=True):
            column.append(value)
        for day in [-random.randint(1, 22), *range(56, int(end) + 1, 56)]:
            size = sizes[day] if day > 0 else b0 * np.exp(kg * day / _YEAR)
            sld = float(f"{size * random.normal(1, truth['tau']):.4g}")
            for column, value in zip(tumour.values(), (patient, arm, day, sld), strict=True):
                column.append(value)
    return JointTrial(tumour, survival, truth)
