"""A fit records the algorithm that ran."""

import numpy as np
import pandas as pd
import pytest

import bayesplug as bp


@pytest.mark.parametrize(
    ("row_count", "method", "expected"), [(6000, "auto", "hmc"), (6000, "nuts", "nuts"), (60, "auto", "nuts")]
)
def test_method_and_runs_name_the_algorithm(row_count, method, expected):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=row_count)})
    fit = bp.fit({"response": "y", "family": "normal"}, table, progress=False, method=method)
    assert fit.as_dict()["method"] == expected
    assert set(fit.runs["algorithm"]) == {expected}
