"""Patients arrive as a Poisson process. The plan counts as `confidence * target` patients seen already."""

from collections import Counter
from datetime import date
from typing import Any

from bayesplug import RegistryModel, Spec
from bayesplug_models.accrual_options import Options
from bayesplug_models.plots import forecast
from bayesplug_models.time_units import DAYS_IN

type Counts = Counter[str]
"""Enrolments by site. Without sites, all are under ''."""


def spec(options: Options) -> dict[str, Any]:
    return _keys(options, Counter({"": options.enrolled}))


def adapt(options: Options, given: Spec, table: Any) -> dict[str, Any]:
    """With a table, a row for each patient becomes a count for each site."""
    if table is not None:
        counts, remark = _count(options, table)
        keys = _keys(options, counts)
        keys |= {"rows": keys.pop("data")["values"], "remarks": [remark]}
    elif options.cutoff and "enrolled" not in options.model_fields_set:
        raise ValueError("with cutoff, give a table of enrolment dates, or else enrolled, even if it is 0.")
    else:
        counts, keys = Counter({"": options.enrolled}), spec(options)
        if options.elapsed and not options.enrolled:
            keys["remarks"] = [
                "With nobody enrolled, the forecast is the prior's. To count the wait so far as evidence, give "
                "opened and cutoff in place of elapsed."
            ]
    if options.prior == "hedging" and not counts.total():
        raise ValueError(
            "the hedging prior learns the plan's weight from enrolments. Until the first, give confidence."
        )
    return keys


def _count(options: Options, table: Any) -> tuple[Counts, str]:
    if {"enrolled", "elapsed"} & options.model_fields_set:
        raise ValueError("give either enrolled and elapsed, or a table of enrolment dates, not both.")
    if options.cutoff is None:
        raise ValueError("with a table, give opened, and cutoff, the last day for which the table is complete.")
    if options.sites and not table.has("site"):
        raise ValueError("with sites, accrual needs a column site; map one with data.columns.")
    rows = table.select({"date": "date"} | ({"site": "label"} if options.sites else {}))
    days = rows.frame["date"].dt.date.tolist()
    sites = rows.frame["site"].tolist() if options.sites else [""] * len(days)
    opening: dict[str, Any] = options.sites or {"": options.start}
    if any(unknown := [site not in opening for site in sites]):
        site = sites[unknown.index(True)]
        raise ValueError(f"sites lacks {site}, in {rows.where([s == site for s in sites])}. Add its opening date.")
    if any(early := [day < opening[site] for day, site in zip(days, sites, strict=True)]):
        what = "its site" if options.sites else "the trial"
        raise ValueError(f"the date in {rows.where(early)} is before {what} opened. Correct one of the two dates.")
    if any(late := [day > options.cutoff for day in days]):
        advice = f'Move cutoff, or set where: date < "{options.cutoff}" + 1 under data.'
        raise ValueError(f"the date in {rows.where(late)} is after cutoff. {advice}")
    if len(days) >= options.target:
        raise ValueError(f"the table's {len(days)} patients have reached target. Raise it to forecast.")
    dropped = "".join(f"; {count:,} dropped ({why})" for why, count in rows.dropped.items())
    return Counter(
        sites
    ), f"{len(days):,} enrolled from {options.start} to {options.cutoff}, both days included{dropped}."


def _keys(options: Options, counts: Counts) -> dict[str, Any]:
    constants = {"target": options.target, "planned_duration": options.planned_duration}
    if options.prior != "hedging":
        constants["confidence"] = options.confidence or 1 - counts.total() / options.target
    columns, keys = (_sites if options.sites else _whole_trial)(options, counts)
    if options.prior == "hedging":
        keys["priors"]["confidence"] = "uniform(0, 1)"
    if options.start and options.time_unit:
        first_day, unit = (options.start - date(1970, 1, 1)).days, DAYS_IN[options.time_unit]
        keys["derived"]["date(completion)"] = f"floor({first_day} + total_duration * {unit})"
    rows = len(columns["enrolled"])
    return {
        "data": {"values": {name: [value] * rows for name, value in constants.items()} | columns},
        # The count in a given time has the likelihood of the time to a given count.
        "response": "enrolled",
        "family": "poisson",
        **keys,
        "prior_only": not (counts.total() or options.cutoff),
    }


def _horizons(options: Options) -> dict[str, float]:
    """The time still to run until each entry of `count_by`, under the name of its forecast."""
    return {
        f"enrolled_by[{str(when).removesuffix('.0')}]": options.time_at(when, end=True) - options.now
        for when in options.count_by
    }


def _whole_trial(options: Options, counts: Counts) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    return {"enrolled": [counts.total()], "elapsed": [options.now]}, {
        "structure": ["mu = rate * elapsed"],
        "priors": {"rate": "gamma(target * confidence, planned_duration * confidence)"},
        "derived": {
            "mean_wait": "1 / rate",
            "remaining_time": "draw(gamma(target - enrolled, rate))",
            "total_duration": "elapsed + remaining_time",
            **{name: f"enrolled + draw(poisson(rate * {time}))" for name, time in _horizons(options).items()},
        },
    }


def _sites(options: Options, counts: Counts) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Each site has its own rate, and `rate` is their expected value.

    The number expected in a further time t is sum(site_rate * max(t - wait, 0)). That is convex, so it is the highest
    of the lines that the first 1, 2, ... sites to open would give alone, and it reaches a level when the first does.
    """
    opening = {site: options.time_at(options.sites[site], end=False) for site in options.sites}
    order, now, enrolled = sorted(opening, key=opening.__getitem__), options.now, counts.total()
    planned_site_time = sum(max(options.planned_duration - time, 0) for time in opening.values())
    columns: dict[str, list[Any]] = {
        "site": order,
        "enrolled": [counts[site] for site in order],
        "elapsed": [max(now - opening[site], 0) for site in order],
        "wait": [max(opening[site] - now, 0) for site in order],
    }
    # A Poisson mean must be positive, even where no site is open.
    least, level = "1e-12 * planned_duration", f"draw(gamma({options.target - enrolled}, 1))"
    return columns, {
        "structure": [
            f"mu = site_rate * max(elapsed, {least})",
            "site_rate = rate * relative * exp(-sd(relative | site)^2 / 2)",
            "log(relative) ~ 0 + (1 | site)",
        ],
        "priors": {
            "rate": f"gamma(target * confidence, {planned_site_time} * confidence)",
            "sd(relative | site)": "half_normal(1)",
        },
        "derived": {
            "mean_wait": "1 / sum(site_rate)",
            "remaining_time": f"min(({level} + cumsum(site_rate * wait)) / cumsum(site_rate))",
            "total_duration": f"{now} + remaining_time",
            **{
                name: f"{enrolled} + draw(poisson(sum(site_rate * max({time} - wait, {least}))))"
                for name, time in _horizons(options).items()
            },
        },
    }


def example() -> dict[str, Any]:
    from bayesplug_models.trials import enrolment

    enrolled = len(enrolment(days=239).columns["day"])
    return {
        "model": "accrual",
        "options": {"target": 350, "planned_duration": 1095, "confidence": 0.1, "enrolled": enrolled, "elapsed": 239},
    }


MODEL = RegistryModel(
    name="accrual",
    description="When a trial will be fully enrolled, from its plan and its progress: a count, or a table of dates.",
    options=Options,
    spec=spec,
    example=example,
    columns=("date",),
    adapt=adapt,
    plots={"forecast": forecast},
)
