"""Known posteriors of real analyses. docs/reference-data.md says where the files come from."""

import os
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import bayesplug as bp

HERE = Path(__file__).parent
EXPECTED = tomllib.loads((HERE / "expected.toml").read_text(encoding="utf-8"))
BACKENDS = ["numpyro", *(pytest.param(name, marks=pytest.mark.slow) for name in ("stan", "pymc"))]


def data_file(spec):
    if (name := YAML(typ="safe").load(spec).get("data", {}).get("path")) is None:
        return None
    if not (folder := os.environ.get("BAYESPLUG_REFERENCE_DATA")):
        pytest.skip("BAYESPLUG_REFERENCE_DATA names no folder of real data; see docs/reference-data.md")
    assert Path(folder).is_dir(), f"BAYESPLUG_REFERENCE_DATA is {folder}, which is not a folder"
    if not (path := Path(folder, name).resolve()).exists():
        pytest.skip(f"{folder} has no {name}; see docs/reference-data.md")
    return path


def near(printed, margin):
    """A printed figure, give or take the margin and its own rounding."""
    return pytest.approx(float(printed), abs=margin + 10.0 ** Decimal(printed).as_tuple().exponent / 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", EXPECTED)
def test_the_known_posterior_is_reproduced(case, backend):
    spec, expected = HERE / "specs" / f"{case}.yaml", EXPECTED[case]
    fit = bp.fit(spec, data=data_file(spec), backend=backend, progress=False)
    assert fit.converged, fit.problems
    assert fit.rows == expected["rows"]
    for name, (mean, sd) in expected["posterior"].items():
        assert fit[name].mean() == near(mean, 0.25 * float(sd)), f"mean of {name}. Source: {expected['source']}"
        assert fit[name].std() == near(sd, 0.2 * float(sd)), f"sd of {name}. Source: {expected['source']}"
