"""Time zones, durations, and dates that a spreadsheet converted or that lost their format."""

from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data

ELAPSED_HOURS = [1, 4, 8, 30]


def make_samples(start="2024-03-30 20:00"):
    dosed = pd.Timestamp(start, tz="Europe/Berlin")
    return pd.DataFrame({"dosed": dosed, "sampled": dosed + pd.to_timedelta(ELAPSED_HOURS, unit="h")})


def derive_values(source, expression, earlier=None, **keys):
    data = Data(derive={**(earlier or {}), "result": expression}, **keys)
    return load_table(data, source).select({"result": "number"}).frame["result"].tolist()


@pytest.mark.parametrize("start", ["2024-03-30 20:00", "2024-10-26 20:00"])
def test_difference_across_daylight_saving_is_elapsed_time_in_every_source(tmp_path, start):
    frame = make_samples(start)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    two_zones = frame.assign(sampled=frame["sampled"].dt.tz_convert("Asia/Kolkata"))
    arrow_backed = frame.convert_dtypes(dtype_backend="pyarrow")
    for source in (frame, two_zones, arrow_backed, pl.from_pandas(frame), *tmp_path.iterdir()):
        assert derive_values(source, "(sampled - dosed) * 24") == pytest.approx(ELAPSED_HOURS)


@pytest.mark.parametrize(
    ("dosed", "sampled", "date_format"),
    [
        ("2024-03-30T19:00:00Z", "2024-03-31T05:00:00+02:00", None),
        ("2024-03-30 20:00:00+01", "2024-03-30 23:30:00.000 -0330", None),
        ("2024-03-30 19:00:00 UTC", "31MAR2024:05:00:00+02:00", None),
        ("30.03.2024 20h00 +0100", "31.03.2024 05h00 +0200", "%d.%m.%Y %Hh%M %z"),
        ("30.03.2024 20:00 Europe/Berlin", "31.03.2024 05:00 Europe/Berlin", "%d.%m.%Y %H:%M %Z"),
    ],
)
def test_offsets_in_text_are_applied(dosed, sampled, date_format):
    values = {"dosed": [dosed], "sampled": [sampled]}
    assert derive_values(None, "(sampled - dosed) * 24", values=values, date_format=date_format) == pytest.approx([8])


def test_calendar_dates_are_in_local_time():
    # The second sample is at midnight on 31 March in Berlin, which is 30 March in UTC.
    frame = make_samples().assign(visit=date(2024, 3, 30))
    assert derive_values(frame, "floor(sampled) - floor(dosed)") == [0, 1, 1, 2]
    assert derive_values(frame, 'sampled >= "2024-03-31"') == [0, 1, 1, 1]
    assert derive_values(frame, 'sampled == "2024-03-31"') == [0, 1, 1, 0]
    assert derive_values(frame, "(sampled - visit) * 24") == pytest.approx([21, 24, 29, 51])
    assert derive_values(frame, "(last - floor(last)) * 24", {"last": "max(dosed, sampled)"}) == pytest.approx(
        [21, 0, 5, 3]
    )
    dates = load_table(Data(), frame).select({"sampled": "date"}).frame["sampled"]
    assert dates.tolist() == frame["sampled"].dt.tz_localize(None).tolist()


@pytest.mark.parametrize("expression", ["sampled - dosed", "sampled > dosed", "min(dosed, sampled)", "later - dosed"])
def test_zoned_and_naive_times_are_not_combined(expression):
    frame = make_samples()
    frame["dosed"] = frame["dosed"].dt.tz_localize(None)
    with pytest.raises(DataError, match="time zone with dosed, whose times have none"):
        derive_values(frame, expression, {"later": "sampled + 1"})


def test_cell_without_zone_among_zoned_cells_is_rejected():
    values = {"t": ["2024-03-30T19:00Z", "2024-03-30T21:00"]}
    with pytest.raises(DataError, match=r"in row 2 .*this has none"):
        derive_values(None, 't - "2024-01-01"', values=values)


def test_times_and_durations_are_days():
    frame = pl.DataFrame({"clock": [time(6), time(18)], "duration": [timedelta(hours=36), timedelta(0)]})
    rows = load_table(Data(), frame).select({"clock": "any", "duration": "any"})
    assert rows.frame.to_dict("list") == {"clock": [0.25, 0.75], "duration": [1.5, 0]}


def test_plain_number_among_durations_is_rejected_until_recoded():
    frame = pd.DataFrame({"t": [timedelta(hours=6), 12]})
    with pytest.raises(DataError, match=r"'12' in row 2 .*unit"):
        derive_values(frame, "t * 24")
    assert derive_values(frame, "t * 24", recode={"t": {12: 0.5}}) == [6, 12]


def make_half_converted(dates, text_format):
    return [day.strftime(text_format) if day.day > 12 else datetime(day.year, day.day, day.month) for day in dates]


@pytest.mark.parametrize("text_format", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d/%m/%Y %H:%M"])
@pytest.mark.parametrize("has_date_format", [False, True])
def test_half_converted_dates_are_rejected(tmp_path, text_format, has_date_format):
    frame = pd.DataFrame({"start": make_half_converted(pd.date_range("2023-01-03", periods=9, freq="4D"), text_format)})
    frame["y"] = 1
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, *tmp_path.iterdir()):
        with pytest.raises(DataError, match=r"start has '2023-03-01.*swapped"):
            derive_values(source, 'start - "2023-01-01"', date_format=text_format if has_date_format else None)


@pytest.mark.parametrize(
    "cells",
    [
        [datetime(2023, 1, 3), datetime(2023, 1, 20), "25/01/2023"],
        [datetime(2023, 1, 3), "20/01/2023", "05/01/2023"],
        [datetime(2023, 1, 3), "20JAN2023", "25.01.2023"],
    ],
)
def test_dates_with_some_typed_as_text_are_read(cells):
    expected = [cell.day if isinstance(cell, datetime) else int(cell[:2]) for cell in cells]
    assert derive_values(pd.DataFrame({"start": cells}), 'start - "2022-12-31"') == expected


SERIAL_DATES = {"end": ["2024-01-31"], "start": [45292], "n": [10]}


@pytest.mark.parametrize(
    "expression", ["end - start", "end - start + 1", "(end - start) / 365.25", "log(gap)", "min(end, start) - end"]
)
def test_date_minus_unformatted_date_is_not_a_duration(expression):
    with pytest.raises(DataError, match="If start holds day numbers"):
        derive_values(None, expression, {"gap": "end - start"}, values=SERIAL_DATES)


def test_day_numbers_can_be_converted_and_dates_shifted_by_a_column():
    assert derive_values(None, 'end - ("1899-12-30" + start)', values=SERIAL_DATES) == [30]
    assert derive_values(None, 'first - "2024-01-01"', {"first": "end - n"}, values=SERIAL_DATES) == [20]


def test_infinity_is_an_open_end_of_a_date_difference():
    data = Data(values={"t": ["2024-01-31"] * 2, "seen": [1, 0]}, derive={"x": 'ifelse(seen, t, inf) - "2024-01-01"'})
    assert load_table(data).select({"x": "open"}).frame["x"].tolist() == [30, np.inf]
