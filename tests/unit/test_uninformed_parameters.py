"""A parameter that the likelihood is constant in is rejected, and legitimate models are not."""

import numpy as np
import pandas as pd
import pytest

import bayesplug as bp
from bayesplug.errors import DataError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "time": RNG.uniform(1, 10, 60),
        "dose": 0,
        "id": np.arange(60) % 10,
        "arm": np.repeat(["A", "B", "C"], 20),
        "weight": np.repeat([1, 0, 1], 20),
    }
)
WEIGHTED = {"value": "y", "weights": "weight"}


def make_spec(structure, scalars="", **keys):
    priors = dict.fromkeys(scalars.split(), "normal(0, 5)") | keys.pop("priors", {})
    return {"response": "y", "family": "normal", "structure": structure, "priors": priors} | keys


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        (make_spec(["mu = dose * exp(-k * time)"], "k"), "k"),
        (make_spec(["mu = a + dose * k", "log(k) ~ 1 + (1 | id)"], "a"), r"k.Intercept, sd\(k \| id\)"),
        (make_spec(["mu = ifelse(time > 20, late, early)"], "late early"), "late"),
        (make_spec(["mu = a + b * max(time - k, 0)"], "a b", priors={"k": "uniform(20, 30)"}), "b, k"),
        (make_spec(["mu ~ arm"], response=WEIGHTED), r"mu.arm\[B\]"),
        (make_spec(["mu ~ arm"], response=WEIGHTED, priors={"mu.*": "normal(0, 1)"}), r"mu.arm\[B\]"),
    ],
)
@pytest.mark.parametrize("command", [bp.check, bp.fit, bp.validate])
def test_uninformed_parameter_is_named(command, spec, names):
    with pytest.raises(DataError, match=f"no row informs {names}:"):
        command(spec, TABLE)


@pytest.mark.parametrize(
    "spec",
    [
        make_spec(["mu = dose * k"], "k", prior_only=True, priors={"sigma": 1}),
        make_spec(["mu = a + dose * k"], "a", priors={"k": 2}),
        make_spec(["mu = a + dose * centre"], "centre", priors={"a": "normal(centre, 1)"}),
        make_spec([], "cost", derived={"net": "mu - cost"}),
        make_spec(["mu ~ dose"], priors={"mu.dose": "normal(0, 1)"}),
        make_spec(["mu ~ time + dose + arm"], priors={"mu.dose": "normal(0, 1)"}),
        make_spec(["mu = a + b * step(time - k)"], "a b", priors={"k": "normal(0, 100)"}),
        make_spec(["mu = a * b * time"], "a b"),
        make_spec(["mu ~ time + (1 + time | id)"]),
    ],
)
def test_legitimate_model_is_accepted(spec):
    assert bp.check(spec, TABLE).rows == len(TABLE)


def test_empty_ordinal_category_is_accepted():
    table = pd.DataFrame({"y": [1, 2, 4, 4, 2, 1, 4, 2], "x": range(8)})
    assert bp.check({"response": "y", "family": "ordered_logistic", "structure": ["mu ~ x"]}, table).rows == 8
