"""The joint model on real data. docs/reference-data.md says where the files come from."""

import os
from pathlib import Path

import pytest
from reference.test_published_posteriors import HERE
from ruamel.yaml import YAML

import bayesplug as bp


@pytest.fixture(params=["log_kg", "size"])
def case(request):
    spec, folder = HERE / "specs" / f"joint_{request.param}.yaml", os.environ.get("BAYESPLUG_REFERENCE_DATA")
    parts = YAML(typ="safe").load(spec)["responses"]
    data = {name: Path(folder or "", part["data"]["path"]) for name, part in parts.items()}
    if not folder or not all(path.exists() for path in data.values()):
        pytest.skip("BAYESPLUG_REFERENCE_DATA names no folder with these files; see docs/reference-data.md")
    return request.param, spec, data


@pytest.mark.slow
def test_each_link_converges_with_no_inits_and_larger_tumours_mean_earlier_death(case):
    link, spec, data = case
    fit = bp.fit(spec, data=data, progress=False)
    assert fit.converged, fit.problems
    assert fit.rows == 1093 + 203
    assert (fit[f"link_{link}"] > 0).mean() > 0.9


@pytest.mark.slow
def test_the_three_backends_agree_on_each_link(case):
    _, spec, data = case
    assert bp.validate(spec, data=data, progress=False).verdict == "agree"
