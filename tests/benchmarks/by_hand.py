"""Hand-written programs for the benchmark's posteriors, as a skilled user would write them.

    python by_hand.py numpyro|pymc MODEL FOLDER SEED [DRAWS]

Each runs 4 chains on all cores with its library's own warm-up, from good starts, centred wherever a group's rows
say much and non-centred elsewhere. It prints each population parameter's mean and bulk ESS, under bayesplug's names.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

BASELINE, GROWTH = (np.log(65), 1, 3.6, 0.6), (np.log(1.04), 1, -1.2, 0.9)
# For each effect: the mean and sd of its intercept's prior, and where its intercept and its sd start.
EFFECTS = {
    "stein_fojo": {"b0": BASELINE, "ks": (np.log(0.52), 0.1, -0.9, 1.4), "kg": GROWTH},
    "generalised_stein_fojo": {"b0": BASELINE, "ks": (0, 1, 0.8, 0.6), "kg": GROWTH, "phi": (0, 0.5, 0, 1)},
    "claret_bruno": {"b0": BASELINE, "kg": GROWTH, "p": (0, 1, 0, 0.7), "c": (0, 1, 0.5, 0.7)},
    "joint": {"b0": BASELINE, "ks": (0, 1, 0, 0.6), "kg": GROWTH},
}


def size(exp, expm1, time, b0, kg, ks=None, phi=None, p=None, c=None):
    """Of a tumour, from each row's rates. `phi` holds the odds."""
    treated = time.clip(0)
    if p is not None:
        return b0 * exp(kg * time + p / c * expm1(-c * treated))
    if phi is not None:
        return b0 / (1 + phi) * (phi * exp(kg * (time - treated) - ks * treated) + exp(kg * time))
    return b0 * (exp(-ks * treated) + exp(kg * time) - 1)


if __name__ == "__main__":
    library, model, folder, seed, *draws = sys.argv[1:]
    tables = {path.stem: pd.read_csv(path) for path in Path(folder).glob("*.csv")}
    found = importlib.import_module(f"by_hand_{library}").fit(
        model, tables, int(seed), int(draws[0]) if draws else 1000
    )

    from arviz_stats.base import array_stats

    rows = {name: (x.mean(), array_stats.ess(x, chain_axis=0, draw_axis=1)) for name, x in found.items()}
    print(json.dumps({name: {"mean": float(mean), "ess_bulk": float(ess)} for name, (mean, ess) in rows.items()}))
