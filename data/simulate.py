"""Writes the simulated trials that specs/ uses. Run `python data/simulate.py` to rewrite them beside this file."""

from pathlib import Path

import pandas as pd

from bayesplug_models import joint_trials, trials

TRIALS = {
    "tumour_growth": trials.tumour_growth(patients=200, seed=1),
    "generalised_stein_fojo": trials.resistant_tumours(patients=100, seed=1),
    "claret_bruno": trials.inhibited_tumours(patients=100, seed=1),
    "survival": trials.survival(patients=850, seed=1),
    "emax": trials.exposure_response(patients=300, seed=1),
    "accrual": trials.enrolment(days=239, seed=1),
    "segmented": trials.questionnaires(people=1458, seed=1),
    "pharmacokinetics": trials.concentrations(patients=40, seed=1),
    "meta_analysis": trials.published_estimates(studies=16, seed=1),
    "exposure_safety": trials.adverse_events(patients=400, seed=1),
}
JOINT = joint_trials.joint_trial(patients=150, links={"link_log_kg": 0.8}, seed=1)


def write(folder: Path) -> None:
    tables = {name: trial.columns for name, trial in TRIALS.items()}
    for name, columns in (tables | {"joint_tumour": JOINT.tumour, "joint_survival": JOINT.survival}).items():
        pd.DataFrame(columns).to_csv(folder / f"simulated_{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    write(Path(__file__).parent)
