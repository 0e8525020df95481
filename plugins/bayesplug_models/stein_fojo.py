"""Stein-Fojo tumour growth: the sum of a part that shrinks at the rate `ks` and a part that grows at the rate `kg`."""

from typing import Any

from bayesplug import RegistryModel
from bayesplug_models.tumour import COLUMNS, Curve, Options

CURVE = Curve(
    ratio="(exp(-ks * max({t}, 0)) + exp(kg * {t}) - 1)",
    turning_point="log(ks / kg) / (ks + kg)",
    rates=("ks", "kg"),
)


def example() -> dict[str, Any]:
    from bayesplug_models.trials import tumour_growth

    return {
        "model": "stein_fojo",
        "options": {"time_unit": "years"},
        "data": {"values": tumour_growth(patients=40).columns, "derive": {"time": "day / 365.25"}},
        "structure": ["log(ks) ~ 1 + arm + (1 | id)", "log(kg) ~ 1 + arm + (1 | id)"],
    }


MODEL = RegistryModel(
    name="stein_fojo",
    description="Tumour size as shrinkage plus regrowth, for each patient. Columns: id, time, sld.",
    options=Options,
    spec=CURVE.spec,
    example=example,
    columns=COLUMNS,
    adapt=CURVE.adapt,
)
