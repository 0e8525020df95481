"""Each fault is planted in core, or in NumPyro's tables, whose compiled programs are keyed by their source."""

from dataclasses import replace

import numpy as np
import pytest

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.conformance import formulas
from bayesplug.conformance.density import check_density
from bayesplug.conformance.formulas import check_formulas
from bayesplug.graph import evaluator
from bayesplug.graph.node import apply
from bayesplug.model.likelihood import Likelihood
from bayesplug.model.outcome import ResponseReader
from bayesplug.model.sheet import Sheet
from bayesplug.tuning import coordinates, standardise
from bayesplug_numpyro import program, tables

SURVIVAL = {
    "data": {"values": {"time": [0.4, 2.5, 1.1, 3.0, 0.7, 1.9], "event": [1, 0, 1, 0, 1, 1]}},
    "response": {"value": "time", "event": "event"},
    "family": "weibull",
    "priors": {"shape": "gamma(6, 4)", "scale": "lognormal(1, 0.5)"},
}
GROUPS = {
    "data": {"values": {"id": list("ccaabbdd"), "y": [1.1, 1.4, -0.3, 0.2, 2.5, 2.0, 0.6, 0.9]}},
    "response": "y",
    "family": "normal",
    "structure": ["mu ~ 1 + (1 | id)"],
}


def failures(spec, backends=("numpyro",)):
    return "\n".join(str(check) for check in check_density(model_of(spec), backends, 1).checks if not check.passed)


@pytest.mark.parametrize("spec", [SURVIVAL, GROUPS], ids=["survival", "groups"])
def test_nothing_is_caught_where_nothing_is_planted(spec):
    assert failures(spec) == ""


def test_the_report_says_which_terms_met_a_native_distribution():
    natives = check_density(model_of(SURVIVAL), ["numpyro"], 1).natives
    assert natives["prior of shape"] == natives["time, observed rows"] == ("numpyro",)
    assert natives["time, right-censored rows"] == ()


def test_a_backend_that_reads_rate_as_scale_is_caught(monkeypatch):
    monkeypatch.setitem(tables.DISTRIBUTIONS, "gamma", "dist.Gamma({shape}, 1 / {rate})")
    found = failures(SURVIVAL)
    assert "numpyro, gradient of the plain model" in found and "look to the term prior of shape" in found
    assert "core, " not in found
    checks = check_formulas("numpyro", [bp.families()["exponential"], bp.families()["gamma"]], functions=False)
    assert [c.subject for c in checks if not c.passed][:-1] == ["family gamma: native distribution"]


def test_a_backend_that_swaps_weibulls_arguments_is_caught(monkeypatch):
    monkeypatch.setitem(tables.DISTRIBUTIONS, "weibull", "dist.Weibull({shape}, {scale})")
    found = failures(SURVIVAL)
    assert "numpyro, log density of the plain model" in found and "time, observed rows" in found


def test_core_that_reads_rate_as_scale_is_caught_with_no_backend():
    model = model_of(SURVIVAL)
    shape = next(parameter for parameter in model.sampled if parameter.names == ("shape",))
    density, (term,) = shape.prior.density, shape.prior.terms
    wrong = replace(density, args={**density.args, "rate": 1 / density.args["rate"]}).log_density(shape.node)
    planted = replace(shape, prior=replace(shape.prior, terms=(replace(term, value=wrong),)))
    model = replace(model, parameters=tuple(planted if p is shape else p for p in model.parameters))
    assert next(c.subject for c in check_density(model, [], 1).checks if not c.passed) == "prior of shape"


def test_a_missing_jacobian_is_caught_though_every_backend_agrees(monkeypatch):
    def forgetful(parameters, unconstrain=coordinates.unconstrain):
        change = unconstrain(parameters)
        return replace(change, terms=tuple(term for term in change.terms if term.label != "Jacobian of scale"))

    monkeypatch.setattr(coordinates, "unconstrain", forgetful)
    found = failures(SURVIVAL, [])
    assert "the log Jacobian of scale" in found and "the tuned model is the stated one" in found


def test_a_wrong_jacobian_of_the_tuned_effects_is_caught(monkeypatch):
    monkeypatch.setattr(standardise, "_log_determinant", lambda rows: 0.99 * apply("log", rows[0][0]))
    found = failures(GROUPS, [])
    assert "the tuned model is the stated one" in found and "plain" not in found


def test_censored_rows_read_as_events_are_caught(monkeypatch):
    monkeypatch.setattr(ResponseReader, "read_interval", lambda self: (self.read("value"),) * 2)
    assert "values and censoring of time: misread in rows 2 and 4" in failures(SURVIVAL, [])


def test_censored_rows_given_the_density_of_events_are_caught(monkeypatch):
    def of_kind(self, what, kind, *rest, original=Likelihood._of_kind):
        return original(self, what, "log_density", *rest)

    monkeypatch.setattr(Likelihood, "_of_kind", of_kind)
    assert "likelihood of time: it is not that of weibull in rows 2 and 4" in failures(SURVIVAL, [])


def test_a_backend_that_takes_censored_rows_as_events_is_caught(monkeypatch):
    native = tables.native_arguments
    monkeypatch.setattr(tables, "native_arguments", lambda call: native(replace(call, kind="log_density")))
    found = failures(SURVIVAL)
    assert "numpyro, log density of the plain model" in found and "right-censored rows" in found


def test_a_step_that_is_zero_at_zero_in_core_is_caught(monkeypatch):
    monkeypatch.setitem(evaluator._COMPUTE, "step", lambda x: (x > 0).astype(float))
    assert "function step gives 0 at (0), not 1" in failures(SURVIVAL, [])


def test_a_step_that_is_zero_at_zero_in_a_backend_is_caught(monkeypatch):
    monkeypatch.setitem(tables.TEMPLATES, "step", "jnp.where({0} > 0, 1.0, 0.0)")
    monkeypatch.setattr(formulas, "KNOWN", {name: formulas.KNOWN[name] for name in ("step", "floor")})
    (failure,) = [check for check in check_formulas("numpyro", []) if not check.passed]
    assert (failure.backend, failure.subject) == ("numpyro", "function step")


def test_a_backend_in_float32_is_caught(monkeypatch):
    def rounded(data, on_device=program._on_device):
        return on_device({name: x.astype(np.float32).astype(x.dtype) for name, x in data.items()})

    monkeypatch.setattr(program, "_on_device", rounded)
    assert "numpyro, gradient of the" in failures(SURVIVAL)


def test_permuted_group_labels_are_caught(monkeypatch):
    def permuted(self, name, *rest, original=Sheet.add_group):
        original(self, name, *rest)
        self.groups[name] = self.groups[name][::-1]

    monkeypatch.setattr(Sheet, "add_group", permuted)
    assert "labels of id" in failures(GROUPS, [])


def test_a_backend_that_permutes_groups_is_caught(monkeypatch):
    def permuted(data, on_device=program._on_device):
        return on_device({name: x.max() - x if x.dtype.kind == "i" else x for name, x in data.items()})

    monkeypatch.setattr(program, "_on_device", permuted)
    assert "z(mu" in failures(GROUPS)
