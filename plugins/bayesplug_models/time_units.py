"""The units that a model's `time_unit` can name."""

from typing import Literal

TimeUnit = Literal["days", "weeks", "months", "years"]
DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
