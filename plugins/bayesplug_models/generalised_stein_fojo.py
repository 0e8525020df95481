"""Generalised Stein-Fojo tumour growth: a fraction `phi` shrinks at the rate `ks`, and the rest grows at `kg`."""

from typing import Any

from bayesplug import RegistryModel
from bayesplug_models.tumour import COLUMNS, Curve, Options

CURVE = Curve(
    # Until treatment starts, the sensitive fraction grows like the rest.
    ratio="(phi * exp(kg * min({t}, 0) - ks * max({t}, 0)) + (1 - phi) * exp(kg * {t}))",
    turning_point="(log(ks / kg) + logit(phi)) / (ks + kg)",
    rates=("ks", "kg"),
    fractions=("phi",),
)


def example() -> dict[str, Any]:
    from bayesplug_models.trials import resistant_tumours

    return {
        "model": "generalised_stein_fojo",
        "options": {"time_unit": "years"},
        "data": {"values": resistant_tumours(patients=40).columns, "derive": {"time": "day / 365.25"}},
        "structure": ["logit(phi) ~ 1 + arm + (1 | id)"],
    }


MODEL = RegistryModel(
    name="generalised_stein_fojo",
    description="Tumour size as a sensitive fraction that shrinks and a rest that grows. Columns: id, time, sld.",
    options=Options,
    spec=CURVE.spec,
    example=example,
    columns=COLUMNS,
    adapt=CURVE.adapt,
)
