"""Claret-Bruno tumour growth: growth at the rate `kg`, less an inhibition that starts at `p` and fades at `c`."""

from typing import Any

from bayesplug import RegistryModel
from bayesplug_models.tumour import COLUMNS, Curve, Options

CURVE = Curve(
    ratio="exp(kg * {t} + p / c * expm1(-c * max({t}, 0)))",
    turning_point="log(p / kg) / c",
    rates=("kg", "p", "c"),
)


def example() -> dict[str, Any]:
    from bayesplug_models.trials import inhibited_tumours

    return {
        "model": "claret_bruno",
        "options": {"time_unit": "years"},
        "data": {"values": inhibited_tumours(patients=40).columns, "derive": {"time": "day / 365.25"}},
        "structure": ["log(p) ~ 1 + arm + (1 | id)"],
    }


MODEL = RegistryModel(
    name="claret_bruno",
    description="Tumour size as growth under an inhibition that wears off, for each patient. Columns: id, time, sld.",
    options=Options,
    spec=CURVE.spec,
    example=example,
    columns=COLUMNS,
    adapt=CURVE.adapt,
)
