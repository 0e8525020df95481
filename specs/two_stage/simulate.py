"""Writes the simulated trial beside this file. No row comes from a patient.

Arm B slows regrowth, and the hazard of death rises with each patient's true growth rate. The arm has no other effect.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TRUTH = {"kg.arm[B]": -0.5, "rate.log_kg": 1.0, "rate.arm[B]": 0.0}
PATIENTS, UNSCANNED, FOLLOW_UP = 100, 2, 3.0


def trial() -> dict[str, pd.DataFrame]:
    rng = np.random.RandomState(1)
    ids, in_b = np.array([f"{i + 1:03}" for i in range(PATIENTS)]), np.arange(PATIENTS) % 2
    arm = np.where(in_b, "B", "A")
    b0, ks = np.exp(rng.normal(4, 0.5, PATIENTS)), np.exp(rng.normal(0.3, 0.5, PATIENTS))
    log_kg = rng.normal(-0.5 + TRUTH["kg.arm[B]"] * in_b, 0.6)
    rate = np.exp(0.2 + TRUTH["rate.log_kg"] * log_kg + TRUTH["rate.arm[B]"] * in_b)
    death = (rng.exponential(size=PATIENTS) / rate) ** (1 / 1.5)
    scans = []
    for i in range(PATIENTS - UNSCANNED):
        for day in range(0, 505, 63):
            if (time := day / 365.25) < death[i]:
                size = b0[i] * (np.exp(-ks[i] * time) + np.exp(np.exp(log_kg[i]) * time) - 1)
                scans.append((ids[i], arm[i], day, round(size * (1 + 0.08 * rng.normal()), 1)))
    time = np.minimum(death, FOLLOW_UP).round(4)
    patients = pd.DataFrame({"id": ids, "arm": arm, "time": time, "event": (death < FOLLOW_UP).astype(int)})
    return {
        "simulated_scans.csv": pd.DataFrame(scans, columns=["id", "arm", "day", "sld"]),
        "simulated_patients.csv": patients.iloc[rng.permutation(PATIENTS)],
    }


def write(folder: Path) -> None:
    for name, table in trial().items():
        table.to_csv(folder / name, index=False, lineterminator="\n")


if __name__ == "__main__":
    write(Path(__file__).parent)
