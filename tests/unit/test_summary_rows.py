"""Totals, means and other summary rows are never fitted, and observations that resemble them are."""

import numpy as np
import pandas as pd
import pytest

from bayesplug.data.table import load_table
from bayesplug.errors import DataError
from bayesplug.spec.schema import Data

HEADER = "id,arm,y\n"
ARM_A = "p1,A,1.2\np2,A,2.9\np3,A,3.1\n"
ARM_B = "p4,B,4.4\np5,B,5.8\np6,B,7.3\n"
ROWS = ARM_A + ARM_B
VALUES = [1.2, 2.9, 3.1, 4.4, 5.8, 7.3]


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(text, **keys):
        (tmp_path / "t.csv").write_text(HEADER + text)
        return load_table(Data(**keys), tmp_path / "t.csv").select({"y": "number"})

    return read_rows


@pytest.mark.parametrize(
    "text",
    [
        ROWS + "Total,,24.7\n",
        ROWS + "\nMean,,4.12\nSD,,2.19\nN,,6\nMin,,1.2\nMax,,7.3\nCV%,,53.3\nMedian,,3.75\nGeo. mean,,3.55\n",
        ROWS + ",Mean:,4.1\n",
        ROWS + "\nStd Dev,,2.19\n",
        ROWS + "All patients,,4.117\n",
        "Average,,4.12\nSEM,,0.90\n" + ROWS,
        ARM_A + "Subtotal,A,7.2\n" + ARM_B + "Subtotal,B,17.5\nGrand total,,24.7\n",
        ARM_A + ",Arm A total,7.2\n" + ARM_B + ",Arm B total,17.5\n",
        ARM_A + "Mean,A,2.40\nSD,A,1.04\n\n" + ARM_B + "Mean,B,5.83\nSD,B,1.45\n",
    ],
)
def test_rows_that_equal_their_statistic_are_dropped_and_counted(read_rows, text):
    rows = read_rows(text)
    assert rows.frame["y"].tolist() == VALUES
    assert sum(rows.dropped.values()) == len(text.replace(" ", "").split()) - len(VALUES)


@pytest.mark.parametrize(
    ("text", "row_number"),
    [
        (ROWS + "Overall,,3.3\n", 8),
        (ROWS + "Random effects model,AB,3.3\n", 8),
        ("Total,,99\n" + ROWS, 2),
        (ROWS + "\nSD,,9.9\n", 9),
        (ROWS + "Mean,,4.12\nMode,,2.5\nMax,,7.3\n", 8),
        (ROWS + "Mean,,4.12\nTrend,,0.2\n", 8),
        (ROWS + "Mean,A,2.4\nMean,B,5.83\n", 8),
        (ROWS + "N,B,6\n", 8),
        (ROWS + "Standard deviation,B,9\n", 8),
        (ROWS + "\n95% CI,,1.8\n", 9),
        (ROWS + ",,24.7\n", 8),
        (ROWS + "\nKeskiarvo,,4.12\n", 9),
        (ROWS + "Yhteensä,AB,24.7\n", 8),
        (ARM_A + ",A,7.2\n" + ARM_B + ",B,17.5\n", 9),
    ],
)
def test_rows_that_may_be_summaries_are_rejected(read_rows, text, row_number):
    with pytest.raises(DataError, match=rf"row {row_number} of t.csv .*total"):
        read_rows(text)


@pytest.mark.parametrize(
    "text",
    [
        ROWS + "Max,B,2.2\n",
        ROWS + "p7,SD,2.2\np8,N,7\n",
        ROWS + "p7,Average,2.2\n",
        ROWS + "p7,Total,2.2\np8,Subtotal,2.5\np9,Total,2.7\n",
        ROWS + "p7,Total cholesterol,2.2\np8,Overall survival,1.2\n",
        ROWS + "\np7,B,2.2\n",
        "p1,Low,1\np2,Average,2\np3,High,3\np4,Low,1\np5,Average,2\np6,High,3\n",
    ],
)
def test_observations_that_resemble_summaries_are_kept(read_rows, text):
    assert len(read_rows(text)) == text.count("\n") - text.count("\n\n")


@pytest.mark.parametrize("seed", range(20))
def test_random_categories_named_like_statistics_are_kept(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(8, 60)
    columns = {
        "response": rng.choice(["CR", "PR", "SD", "PD"], row_count),
        "flag": rng.choice(["Y", "N"], row_count),
        "risk": rng.choice(["Low", "Average", "High"], row_count),
        "y": rng.integers(0, 5, row_count),
        "event": rng.integers(0, 2, row_count),
    }
    assert len(load_table(Data(), pd.DataFrame(columns)).select({"y": "number"})) == row_count


def test_total_score_is_an_outcome_if_selected_or_declared(read_rows):
    text = "p1,Pain,12\np1,Sleep,25\np1,Total,37\np2,Pain,31\np2,Sleep,14\np2,Total,45\n"
    assert read_rows(text, where='arm == "Total"').frame["y"].tolist() == [37, 45]
    assert len(read_rows(text, where='arm != "Total"')) == 4
    assert len(read_rows(text, levels={"arm": ["Pain", "Sleep", "Total"]})) == 6
    with pytest.raises(DataError, match=r"row 4 .*'Total'.*levels"):
        read_rows(text)


def test_summary_rows_of_a_frame_are_dropped():
    frame = pd.DataFrame({"y": VALUES}, pd.Index(list("abcdef"), name="id"))
    rows = load_table(Data(), pd.concat([frame, frame.describe().rename_axis("id")])).select({"y": "number"})
    assert rows.frame["y"].tolist() == VALUES


@pytest.mark.parametrize("seed", range(10))
def test_binary_rows_with_a_missing_first_cell_are_not_taken_for_means(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((60, 4)) < 0.8, dtype=int).add_prefix("x")
    frame.insert(0, "age", np.where(np.arange(60) % 6 == 5, np.nan, 50 + np.arange(60)))
    assert len(load_table(Data(), frame).select({"x0": "number"})) == 60


def test_unused_column_of_lists_is_ignored():
    frame = pd.DataFrame({"tags": [["a"], [], ["b", "c"]], "y": [1.0, 2.0, 4.0]})
    assert len(load_table(Data(), frame).select({"y": "number"})) == 3
