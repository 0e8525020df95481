"""The options of `accrual`, and its clock: time runs from the start of the day on which the trial opened."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from bayesplug import Strict
from bayesplug_models.time_units import DAYS_IN, TimeUnit

MAX_SITES = 2000


def _text_as_date(given: Any) -> Any:
    return date.fromisoformat(given) if isinstance(given, str) else given


# Strict, since Pydantic would take a number for seconds since 1970.
type Date = Annotated[date, Field(strict=True), BeforeValidator(_text_as_date)]
type DateOrTime = Annotated[Annotated[date, Field(strict=True)] | FiniteFloat, BeforeValidator(_text_as_date)]
type Label = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class Options(Strict):
    target: int = Field(gt=0)
    """The number of patients that the trial needs."""
    planned_duration: FiniteFloat = Field(gt=0)
    """The time that the plan allows for them."""
    prior: Literal["informative", "accelerated", "hedging"] = "informative"
    """Whether the plan's weight is given by confidence, is the share still to enrol, or is estimated."""
    confidence: float | None = Field(None, gt=0, le=1)
    """The weight of the plan under the informative prior: at 1 it counts as much as the whole trial's accrual."""
    enrolled: int = Field(0, ge=0)
    """The number of patients so far, if there is no table."""
    elapsed: FiniteFloat = Field(0, ge=0)
    """The time from opening to the last of those enrolments, in the unit of planned_duration."""
    opened: Date | None = None
    """The trial's first day. By default that of its first site."""
    cutoff: Date | None = None
    """In place of elapsed: the last day for which the record of enrolments is complete."""
    time_unit: TimeUnit | None = None
    """The unit of planned_duration and of the results. Needed with dates."""
    sites: dict[Label, Date] = Field({}, max_length=MAX_SITES)
    """Every site's opening date, past or planned."""
    count_by: list[DateOrTime] = Field([])
    """Dates, or times since opening, by which to forecast the number enrolled."""

    @property
    def start(self) -> date | None:
        return self.opened or min(self.sites.values(), default=None)

    @property
    def now(self) -> float:
        """The time from which the forecast runs."""
        return self.time_at(self.cutoff, end=True) if self.cutoff else self.elapsed

    def time_at(self, when: date | float, end: bool) -> float:
        """The time at the start or the end of a day."""
        if not isinstance(when, date):
            return when
        assert self.start and self.time_unit
        return ((when - self.start).days + end) / DAYS_IN[self.time_unit]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prior == "informative" and self.confidence is None:
            raise ValueError("give confidence, above 0 and at most 1, or choose the prior accelerated or hedging")
        if self.prior != "informative" and self.confidence is not None:
            raise ValueError(f"the {self.prior} prior sets its own confidence; leave that out")
        self._check_progress()
        self._check_dates()
        return self

    def _check_progress(self) -> None:
        if self.enrolled >= self.target:
            raise ValueError(f"enrolled ({self.enrolled}) has reached target ({self.target}); raise target to forecast")
        if self.elapsed and (self.cutoff or self.sites):
            raise ValueError("elapsed goes with neither cutoff nor sites; leave it out, and give cutoff")
        if self.enrolled and not (self.elapsed or self.cutoff):
            raise ValueError(f"give elapsed, the time that it took to enrol {self.enrolled}")
        if self.elapsed and "enrolled" not in self.model_fields_set:
            raise ValueError("give enrolled with elapsed, even if it is 0")
        if self.enrolled and self.sites:
            raise ValueError("with sites, give a table of each patient's date and site in place of enrolled")

    def _check_dates(self) -> None:
        if self.start is None:
            if self.cutoff or any(isinstance(when, date) for when in self.count_by):
                raise ValueError("dates need a start; give opened, the trial's first day")
        elif self.time_unit is None:
            raise ValueError("with dates, give time_unit, the unit of planned_duration: days, weeks, months or years")
        elif self.cutoff and self.cutoff < self.start:
            raise ValueError(f"cutoff is before the trial opens on {self.start}; leave it out to forecast the plan")
        elif early := [site for site, day in self.sites.items() if day < self.start]:
            raise ValueError(f"site {early[0]} opens before the trial does, on {self.start}; correct one of the dates")
        elif self.sites and self.time_at(min(self.sites.values()), end=False) >= self.planned_duration:
            raise ValueError("no site opens within planned_duration; check it, time_unit and opened")
        if past := [when for when in self.count_by if self.time_at(when, end=True) <= self.now]:
            raise ValueError(f"count_by has {past[0]}, which is not after {self.cutoff or self.now}; give a later one")
