"""SAS formats, encodings and truncated files."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data

DATE_FORMATS = "DATE9. date9. MONYY7. WORDDATE18. NLDATE20. YYQ6. YEAR4. JULIAN7. YYMMDDC10. E8601DA10. EURDFDE9."
DATETIME_FORMATS = "DATETIME20.3 DTDATE9. DTMONYY7. E8601DN10. E8601DZ25. E8601DT19. B8601DX26. NLDATM30. MDYAMPM21."
TIME_FORMATS = "TIME8. TOD8. HHMM5. HOUR4.1 MMSS8. E8601TM8. E8601LZ14. NLTIME10."


def write_sas(directory, kind, frame, **options):
    path = directory / ("t.sas7bdat" if kind == "sas7bdat" else "t.xpt")
    if kind == "sas7bdat":
        pyreadstat.write_sas7bdat(frame, path, **options)
    else:
        pyreadstat.write_xport(frame, path, file_format_version=kind, **options)
    return path


@pytest.mark.parametrize("kind", [5, 8, "sas7bdat"])
def test_every_temporal_format_is_converted(tmp_path, kind):
    seconds = (datetime(2024, 1, 31, 6) - datetime(1960, 1, 1)).total_seconds()
    cases = [(name, seconds // 86_400, ' - "2024-01-01"', 30) for name in DATE_FORMATS.split()]
    cases += [(name, seconds, ' - "2024-01-01"', 30.25) for name in DATETIME_FORMATS.split()]
    cases += [(name, 36 * 3_600, " * 24", 36) for name in TIME_FORMATS.split()]
    cases += [(name, 7, " * 1", 7) for name in ("BEST12.", "8.2", "DAYGRP.", "TIMEPT.")]
    frame = pd.DataFrame({f"X{index}": [float(case[1]), np.nan] for index, case in enumerate(cases)})
    path = write_sas(tmp_path, kind, frame, variable_format={f"X{index}": case[0] for index, case in enumerate(cases)})
    derive = {f"y{index}": f"X{index}{case[2]}" for index, case in enumerate(cases)}
    rows = load_table(Data(derive=derive, missing="drop"), path).select(dict.fromkeys(derive, "number"))
    assert rows.frame.to_numpy().tolist() == [[case[3] for case in cases]]


@pytest.mark.parametrize("kind", [5, 8, "sas7bdat"])
def test_unformatted_date_is_not_subtracted_from_a_formatted_one(tmp_path, kind):
    frame = pd.DataFrame({"ADT": [23_406.0], "STARTDT": [23_376.0], "RANDDT": [23_370.0], "TRTSDT": [23_380.0]})
    path = write_sas(tmp_path, kind, frame, variable_format={"ADT": "DATE9."}, variable_informat={"TRTSDT": "DATE9."})
    derive = {"a": "ADT - STARTDT", "b": "STARTDT - RANDDT", "c": 'ADT - ("1960-01-01" + STARTDT)', "d": "ADT - TRTSDT"}
    table = load_table(Data(derive=derive), path)
    assert table.select(dict.fromkeys("bcd", "number")).frame.iloc[0].tolist() == [6, 30, 26]
    with pytest.raises(DataError, match=r"subtracts STARTDT.*1960-01-01"):
        table.select({"a": "number"})


def test_value_out_of_range_for_its_format_is_an_error_only_if_used(tmp_path):
    frame = pd.DataFrame({"ADT": [23_406.0, 23_407.0, 2e9], "Y": [1.0, 2.0, 3.0]})
    path = write_sas(tmp_path, 5, frame, variable_format={"ADT": "DATE9."})
    assert len(load_table(Data(), path).select({"Y": "number"})) == 3
    with pytest.raises(DataError, match=r"out of range for DATE9.*in row 3"):
        load_table(Data(), path).select({"ADT": "date"})


@pytest.mark.parametrize("encoding", ["latin1", "latin-1", "latin_1", "ISO-8859-1", "windows-1252"])
def test_encoding_may_have_any_python_spelling(tmp_path, encoding):
    path = write_sas(tmp_path, 5, pd.DataFrame({"SITE": ["Zurich"]}))
    path.write_bytes(path.read_bytes().replace(b"Zurich", "Zürich".encode("latin1")))
    assert list(load_table(Data(encoding=encoding), path).select({"SITE": "any"}).frame["SITE"]) == ["Zürich"]


@pytest.mark.parametrize("kind", [5, 8, "sas7bdat"])
def test_file_cut_at_any_length_is_rejected(tmp_path, kind):
    frame = pd.DataFrame({"X": np.sin(np.arange(1, 26)), "Y": np.cos(np.arange(25)), "ID": "PAT-0001"})
    path = write_sas(tmp_path, kind, frame)
    content = path.read_bytes()
    assert len(load_table(Data(), path)) == 25
    row_counts = []
    for length in range(0, len(content), 509 if kind == "sas7bdat" else 4):
        path.write_bytes(content[:length])
        try:
            row_counts.append(len(load_table(Data(), path)))
        except DataError:
            continue
    # Version 5 has no row count. Ten rows of 24 bytes fill whole 80-byte records, which is a valid shorter file.
    assert row_counts == ([10, 20] if kind == 5 else [])


def test_unknown_encoding_is_named(tmp_path):
    with pytest.raises(DataError, match=r"data\.encoding: there is no encoding called wlatin1"):
        load_table(Data(encoding="wlatin1"), write_sas(tmp_path, 5, pd.DataFrame({"Y": [1.0]})))
