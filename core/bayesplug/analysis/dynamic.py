"""Dynamic prediction: what lies ahead for a patient, given their measurements so far and that they are alive."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesplug.analysis.dynamic_effects import Outlook
from bayesplug.analysis.dynamic_patients import Joint, Patients
from bayesplug.analysis.prediction_table import Collector
from bayesplug.analysis.sample import Sample
from bayesplug.analysis.survival import checked_times
from bayesplug.errors import SpecError, listing, suggest

if TYPE_CHECKING:
    from bayesplug.results.fit import Fit

_DRAWS, _TIMES, _LEAST_SHARE = 1_000, 21, 0.1
SURVIVAL = "survival"


def dynamic(
    fit: Fit,
    rows: Any = None,
    *,
    landmark: float | None = None,
    times: float | Sequence[float] | None = None,
    ids: Iterable[object] | object | None = None,
    what: str | Sequence[str] = SURVIVAL,
    prob: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    summary: bool = True,
    response: str | None = None,
) -> pd.DataFrame:
    """A line for each patient, quantity and time, laid out as `predict` does. The mean of "survival" is the
    probability of being alive at that time. Nothing that is known of a patient after the landmark is used.

    `rows` has patients' measurements and covariates, as a frame, a file, or a mapping of those by response. Without
    it the patients are the fitted ones: those in `ids`, or all who were followed to the landmark. The `landmark` is by
    default each patient's last measurement. `what` is "survival", the name of a measured response, or a list of those.
    """
    joint = Joint.of(fit.model, response)
    if fit.description.prior_only:
        raise SpecError("these are draws from the prior alone. Fit the data first.")
    wanted = list(dict.fromkeys([what] if isinstance(what, str) else what))
    for name in wanted or [""]:
        if name != SURVIVAL and name not in joint.clocks:
            raise SpecError(f"can't predict {name}.{suggest(str(name), [SURVIVAL, *joint.clocks])}")
        if name != SURVIVAL:
            joint.check_curve(name)
    if landmark is not None and not (isinstance(landmark, int | float | np.number) and 0 <= landmark < np.inf):
        raise SpecError(f"the landmark is {landmark!r:.40}. Give one time, 0 or more, on the scale of the response.")
    source, sample = Patients(joint, rows), Sample.of(fit, False, _DRAWS if draws is None else draws, seed)
    patients = source.chosen(ids, landmark)
    first = min(patient.landmark for patient in patients)
    usual = np.linspace(first, joint.scale if first < joint.scale else 2 * first, _TIMES)
    ahead = checked_times(usual.tolist() if times is None else times, "curve", joint.scale)
    level, labels = joint.factor.level, [patient.label for patient in patients]
    about = pd.DataFrame({level: labels, "landmark": [patient.landmark for patient in patients]})
    about["measurements"] = [patient.measurements for patient in patients]
    inner = pd.DataFrame([(time, name) for name in wanted for time in ahead], columns=["time", "quantity"])
    collector, doubtful = Collector(about, inner, sample.size, prob, summary), []
    for row, patient in enumerate(patients):
        outlook = Outlook(joint, patient, sample)
        found = np.hstack(
            [outlook.survival(ahead) if name == SURVIVAL else outlook.mean(name, ahead) for name in wanted]
        )
        for position, values in enumerate(found.T):
            collector.add([row], position, values[:, None])
        doubtful += [patient.label] * (outlook.effective < _LEAST_SHARE * sample.size)
    notes = ["Each patient is alive at the landmark, and only measurements up to it are used.", *source.notes]
    if doubtful:
        notes.append(
            f"Under a tenth of the draws suit {level} {listing(doubtful)}, whose data are unlike the fitted ones. "
            "Their results are rough: check their units, or use more draws."
        )
    return collector.table(fit, False, notes)
