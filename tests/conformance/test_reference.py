"""Reading other tools' output."""

import numpy as np
import pandas as pd
import pytest

from bayesplug.api import model_of
from bayesplug.conformance.posterior import compare_posteriors
from bayesplug.conformance.reference import read_reference
from bayesplug.errors import DataError

VALUES = {"y": [1, 2, 3, 4, 2, 1], "age": [1, 2, 4, 3, 6, 5], "id": list("aabbcc"), "arm": ["A", "B 1"] * 3}
SPEC = {"data": {"values": VALUES}, "response": "y", "family": "normal"}
LINEAR = model_of(SPEC | {"structure": ["mu ~ age + arm + (1 + age | id)"]})
NONLINEAR = model_of(SPEC | {"structure": ["mu = exp(-ks * age)", "log(ks) ~ 1 + (1 | id)"]})


def normal(mean, sd, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, (4, 1000))


def written(tmp_path, text, name="reference.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def brms_draws(tmp_path, columns):
    index = {".chain": np.repeat([1, 2, 3, 4], 1000), ".iteration": np.tile(np.arange(1, 1001), 4)}
    frame = pd.DataFrame({name: x.ravel() for name, x in columns.items()} | index).sample(frac=1, random_state=0)
    return written(tmp_path, frame.to_csv(quoting=2))


def verdict(reference, mean, sd):
    ours = {"sigma": normal(mean, sd, 9)}
    return compare_posteriors({"ours": ours, "theirs": reference.posterior}, reference="theirs").verdict


def test_brms_draws_are_put_in_order_under_our_names_and_the_rest_are_reported(tmp_path):
    names = {
        "b_Intercept": "mu.Intercept",
        "b_age": "mu.age",
        "b_armB1": "mu.arm[B 1]",
        "sd_id__Intercept": "sd(mu | id)",
        "cor_id__Intercept__age": "cor(mu, mu.age | id)",
        "r_id[b,age]": "effect(mu.age | id)[b]",
        "sigma": "sigma",
    }
    columns = {name: normal(0, 1, i) for i, name in enumerate([*names, "Intercept", "lp__"])}
    found = read_reference(brms_draws(tmp_path, columns), LINEAR)
    assert (found.matched, found.unmatched, found.absent) == (names, ("Intercept",), ("sd(mu.age | id)",))
    assert found.posterior.population["mu.age"] == pytest.approx(columns["b_age"])
    assert list(found.posterior.effects) == ["effect(mu.age | id)[b]"]


def test_brms_nonlinear_names_are_known_but_its_log_sigma_is_not_taken_for_sigma(tmp_path):
    names = ["b_ks_Intercept", "sd_id__ks_Intercept", "r_id__ks[a,Intercept]", "b_sigma_Intercept"]
    found = read_reference(brms_draws(tmp_path, dict.fromkeys(names, normal(0, 1))), NONLINEAR)
    assert list(found.matched.values()) == ["ks.Intercept", "sd(ks | id)", "effect(ks | id)[a]"]
    assert found.unmatched == ("b_sigma_Intercept",)


def test_cmdstan_files_are_chains_without_their_warm_up_and_their_divergences_count(tmp_path):
    def chain(i, divergent):
        rows = "".join(f"-1,{int(divergent and not j)},{x}\n" for j, x in enumerate(normal(2, 0.1)[i]))
        text = f"# model = m, one\nlp__,divergent__,tau\n-9,1,99\n# Adaptation terminated\n# 1, 1\n{rows}# \n# 1 s\n"
        return written(tmp_path, text, f"{i}.csv")

    found = read_reference([chain(i, False) for i in range(4)], LINEAR, {"tau": "sigma"})
    assert found.posterior.population["sigma"] == pytest.approx(normal(2, 0.1))
    assert verdict(found, 2, 0.1) == "agree"
    assert verdict(read_reference([chain(0, True), chain(1, False)], LINEAR, {"tau": "sigma"}), 2, 0.1) != "agree"


def test_an_arviz_file_is_read(tmp_path):
    import xarray

    posterior = xarray.Dataset(
        {"b": (("chain", "draw", "term"), np.dstack([normal(5, 1), normal(2, 0.1)]))}, {"term": ["u", "v"]}
    )
    xarray.DataTree.from_dict({"posterior": posterior}).to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    found = read_reference(tmp_path / "fit.nc", LINEAR, {"b[v]": "sigma"})
    assert (found.unmatched, verdict(found, 2, 0.1)) == (("b[u]",), "agree")


@pytest.mark.parametrize(
    ("table", "mean", "sd", "expected"),
    [
        ('"","Estimate","Est.Error","Q2.5"\n"sigma",2.1,0.52,1.1\n', 2.1, 0.52, "agree"),
        ("variable;mean;sd\nsigma;2,10;0,52\n", 2.1, 0.52, "agree"),
        ("variable,mean,sd\nsigma,2.36,0.52\n", 2.1, 0.52, "disagree"),
        ("variable,mean,sd\nsigma,2.10,0.78\n", 2.1, 0.52, "disagree"),
        ("variable,mean,sd\nsigma,0.16,0.01\n", 0.1649, 0.0051, "inconclusive"),
        ("variable,mean,sd\nsigma,0.16,0.00\n", 0.1649, 0.002, "inconclusive"),
        ("variable,mean,sd\nsigma,0.26,0.00\n", 0.1649, 0.002, "disagree"),
        ("variable,mean,sd,rhat\nsigma,2.10,0.52,1.20\n", 2.1, 0.52, "inconclusive"),
    ],
)
def test_a_summary_is_compared_with_allowance_for_its_rounding(tmp_path, table, mean, sd, expected):
    assert verdict(read_reference(written(tmp_path, table), LINEAR), mean, sd) == expected


@pytest.mark.parametrize(
    ("table", "rename", "message"),
    [
        ("name,mean,sd\ntau,1,1\n", {}, "no name in reference.csv"),
        ("name,mean,sd\ntau,1,1\n", {"tau": "sigm"}, "Did you mean sigma"),
        ("name,mean,sd\ntau,1,1\n", {"tua": "sigma"}, "nothing called tua"),
        ("name,mean,sd\nsigma,1,1\nsigma,2,1\n", {}, "more than one row"),
        ("name,mean,sd\nsigma,1,-1\n", {}, "Correct that row"),
        ("# note\nsigma,chain\n1,1\nhigh,1\n", {}, "row 4"),
        ("sigma,chain\n1,1\n2,1\n3,2\n", {}, "one length"),
        ("", {}, "empty"),
    ],
)
def test_a_bad_reference_is_refused(tmp_path, table, rename, message):
    with pytest.raises(DataError, match=message):
        read_reference(written(tmp_path, table), LINEAR, rename)
