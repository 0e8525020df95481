"""SAS transport files and data sets."""

import codecs
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from bayesplug.errors import DataError

_SAS_EPOCH = np.datetime64("1960-01-01", "us")
_SECONDS_PER_DAY = 86_400
_MAX_SECONDS = 2.5e11
"""About 7,900 years. A value further from the epoch is no date or duration, whatever its format."""

_LANGUAGE = "(?:EUR|AFR|CAT|CRO|CSY|DAN|DES|DEU|ENG|ESP|FIN|FRA|FRS|HUN|ITA|MAC|NLD|NOR|POL|PTG|RUS|SLO|SVE)"
_ISO = "(?:[BE]|IS|ND)8601"
_DATE_FORMAT = re.compile(
    "DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|YYQZ|WEEKDAY|WEEK[UVW]|YYWEEK[UVW]"
    "|(?:WEEK|WORD)DAT[EX]|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|NLDATE[A-Z]*|HDATE|HEBDATE|MINGUO|NENGO"
    f"|JDATE[A-Z]*|{_ISO}DA|{_LANGUAGE}DF(?:DD|DE|DN|DWN|MN|MY|WDX|WKX)"
)
_DATETIME_FORMAT = re.compile(
    f"DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|NLDATM[A-Z]*|{_ISO}(?:D[NTXZ]|LX)"
    f"|{_LANGUAGE}DFDT|YMDDTTM"
)
_TIME_FORMAT = re.compile(f"TIME|TIMEAMPM|TOD|HHMM|HHMMSS|HOUR|MMSS|NLTIME|NLTIMAP|{_ISO}(?:T[MXZ]|LZ)")

_RECORD_BYTES = 80
_OBSERVATION_HEADER = re.compile(rb"HEADER RECORD\*{7}OBS(V8| {2}) {3}HEADER RECORD!{7}(.{32})", re.DOTALL)


def read_sas(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the xpt or sas7bdat file at `path`, whose text is in `encoding` if that is given.

    pyreadstat converts only some of SAS's date formats, and takes DTDATE for a date, so its conversion is disabled.
    """
    is_transport = path.suffix.lower() == ".xpt"
    read: Any = pyreadstat.read_xport if is_transport else pyreadstat.read_sas7bdat
    # iconv knows ISO8859-1 and EUC-JP, but not Python's spellings latin-1 and euc_jp.
    iconv_name = codecs.lookup(encoding).name.replace("_", "-") if encoding else None
    content = path.read_bytes() if is_transport else b""
    if is_transport:
        _check_transport_records(content, path.name)
    frame, metadata = read(str(path), encoding=iconv_name, disable_datetime_conversion=True)
    if is_transport:
        _check_transport_rows(content, path.name, len(frame), sum(metadata.variable_storage_width.values()))
    for name in frame.select_dtypes("number"):
        sas_format = metadata.original_variable_types.get(name) or metadata.original_variable_informats.get(name)
        if sas_format:
            frame[name] = _convert_temporal(frame[name], sas_format)
    return frame


def _convert_temporal(values: pd.Series, sas_format: str) -> pd.Series:
    """Return `values` as dates or durations if `sas_format`, such as DATE9., is for dates, datetimes or times."""
    name = sas_format.upper().rstrip("0123456789.")
    if _DATE_FORMAT.fullmatch(name):
        seconds = values * _SECONDS_PER_DAY
    elif _DATETIME_FORMAT.fullmatch(name) or _TIME_FORMAT.fullmatch(name):
        seconds = values
    else:
        return values
    is_out_of_range = seconds.abs() > _MAX_SECONDS
    microseconds = (seconds.mask(is_out_of_range) * 1e6).round().to_numpy().astype("timedelta64[us]")
    converted = pd.Series(microseconds if _TIME_FORMAT.fullmatch(name) else _SAS_EPOCH + microseconds)
    if is_out_of_range.any():
        # As text, such a value is an error only if it is used.
        return converted.astype(object).mask(is_out_of_range, values.astype(str) + f" (out of range for {sas_format})")
    return converted


def _check_transport_records(content: bytes, file_name: str) -> None:
    if len(content) % _RECORD_BYTES or not _OBSERVATION_HEADER.search(content):
        raise DataError(f"{file_name} is cut short, or is not a SAS transport file. Copy it again from its source.")
    if content.count(b"HEADER RECORD*******MEMB") > 1:
        raise DataError(f"{file_name} holds more than one data set. Export the one that is needed by itself.")


def _check_transport_rows(content: bytes, file_name: str, row_count: int, row_bytes: int) -> None:
    """Refuse a file that ends within a row, or before the row count in a version 8 header.

    Only blanks follow the last row, up to a multiple of 80 bytes (SAS technical paper TS-140). pyreadstat discards
    an incomplete row without an error.
    """
    header = _OBSERVATION_HEADER.search(content)
    assert header is not None
    data_bytes = len(content) - header.end()
    incomplete_row = content[len(content) - data_bytes % max(row_bytes, 1) :]
    advice = "Copy it again from its source."
    if incomplete_row.strip(b" ") or len(incomplete_row) >= _RECORD_BYTES:
        raise DataError(f"{file_name} is cut short: it ends within row {row_count + 1:,}. {advice}")
    declared_count = header[2][:15].strip()
    if header[1] == b"V8" and declared_count.isdigit() and int(declared_count) > data_bytes // max(row_bytes, 1):
        raise DataError(f"{file_name} is cut short: it has {row_count:,} of its {int(declared_count):,} rows. {advice}")
