import json

import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.api import model_of
from bayesplug.cli.app import run
from bayesplug.conformance import closed_forms
from bayesplug.conformance.density import check_density
from bayesplug.conformance.families import check_family
from bayesplug.conformance.suite import run_suite, suite_cases
from bayesplug.conformance.testing import conformance_tests
from bayesplug.registry.registry import default_registry

SLOW = ("model ", "formulas on ", "binomial on stan", "binomial on pymc")
PLUGIN = """
from scipy import stats
from bayesplug import Family, hookimpl

REFERENCES = {"rayleigh": lambda scale: stats.rayleigh(scale=%s)}

@hookimpl
def bayesplug_families():
    hazard = {"log_hazard": "log(y) - 2 * log(scale)", "cumulative_hazard": "(y / scale)^2 / 2"}
    return [Family(name="rayleigh", parameters={"scale": "positive"}, **hazard)]
"""


def failures(checks):
    assert checks
    return [str(check) for check in checks if not check.passed]


def marked(case):
    is_slow = case.name.startswith(SLOW) and case.name not in ("model accrual", "formulas on numpyro")
    return pytest.param(case, id=case.name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("case", [marked(case) for case in suite_cases()])
def test_everything_registered_conforms(case):
    assert failures(case.checks()) == []


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    registry = default_registry()
    monkeypatch.setattr(registry, "_offers", list(registry._offers))

    def write(scale):
        (path := tmp_path / "mine.py").write_text(PLUGIN % scale)
        return str(path)

    return write


@pytest.mark.parametrize(("scale", "status"), [("scale", 0), ("1 / scale", 1)])
def test_a_plugins_family_is_checked_against_its_own_reference(plugin, capsys, scale, status):
    assert run(["conformance", "mine", "--plugin", plugin(scale), "--backends", "numpyro", "--json"]) == status
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert {check["case"] for check in checks} == {"family rayleigh", "formulas on numpyro"}
    assert all("matches the reference" in check["subject"] for check in checks if not check["passed"])


def test_the_pytest_interface_has_a_parameter_for_each_case_and_fails_with_the_reason(plugin):
    bp.register(plugin("2 * scale"))
    test = conformance_tests("mine", ["numpyro"])
    family, formulas = test.pytestmark[0].args[1]
    test(formulas)
    with pytest.raises(pytest.fail.Exception, match="rayleigh: log_density matches the reference: it gives"):
        test(family)


def test_a_backends_plugin_meets_every_model_and_closed_form():
    names = {case.name for case in suite_cases("stan")}
    assert names >= {"formulas on stan", "accrual on stan", *(f"model {name}" for name in bp.models())}
    assert not any(name.endswith("pymc") or name.startswith("family") for name in names)


def test_a_backend_that_raises_fails_its_cases_and_stops_nothing(plugin):
    bp.register(bp.Backend("faulty", "", lambda: 1 / 0))
    report = run_suite("register()", ["faulty"])
    assert len(report.failures) == len(report.cases) > 5
    assert "ZeroDivisionError" in repr(report)


@pytest.mark.parametrize("arguments", [["modles"], ["--backends", "stna"]])
def test_an_unknown_name_is_refused_with_the_nearest(arguments, capsys):
    assert run(["conformance", *arguments]) == 2
    assert "Did you mean" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("field", "wrong", "fact"),
    [
        ("log_density", "-0.5 * ((y - mu) / sigma)^2 - log(sigma)", "integrates to 1"),
        ("log_survival", "log(1 - Phi((y - mu) / sigma) + 1e-14)", "log_survival matches the density"),
        ("quantile", "mu + sigma^2 * inv_Phi(u)", "random draws match the density"),
        ("mean", "mu + sigma", "mean matches the density"),
    ],
)
def test_a_family_with_no_reference_is_held_to_its_own_density(field, wrong, fact):
    family = bp.families()["normal"].model_copy(update={"name": "mine", field: wrong})
    assert any(fact in failure for failure in failures(check_family(family)))


def test_a_hazard_that_leaves_a_share_cured_conforms():
    hazard = {"log_hazard": "log(a * b) - b * y", "cumulative_hazard": "-a * expm1(-b * y)"}
    assert failures(check_family(bp.Family(name="cure", parameters={"a": "positive", "b": "positive"}, **hazard))) == []


def test_draws_a_fifth_of_an_sd_from_the_closed_form_fail(monkeypatch):
    form = closed_forms.CLOSED_FORMS["normal mean"]()
    exact = form.posteriors["mu"]
    shifted = closed_forms.ClosedForm(form.spec, {"mu": stats.norm(exact.mean() + exact.std() / 5, exact.std())})
    monkeypatch.setitem(closed_forms.CLOSED_FORMS, "normal mean", lambda: shifted)
    assert len(failures(closed_forms.check_closed_form("normal mean", "numpyro"))) == 1


TABLE = {
    "site": list("AAAAAABBBBBBCCCCCC"),
    "id": [i // 3 for i in range(18)],
    "x": [-1, 0.2, 1] * 6,
    "y": [1.2, 2.0, 2.9, 0.4, 1.1, 2.2, 2.5, 3.9, 4.4, 1.9, 2.1, 3.5, 0.7, 1.6, 1.8, 1.5, 2.8, 3.1],
    "k": [0, 1, 1, 0, 0, 1, 1, 1, 1, 0, 1, 1, 0, 0, 0, 1, 0, 1],
    "w": [0, 1, 2.5] * 6,
}
FORMS = {
    "nested and correlated": {"structure": ["mu ~ x + (1 | site) + (1 + x | site:id)"]},
    "an sd for each site": {"structure": ["mu ~ x + (1 | gr(id, by=site))"], "sampler": {"tune_geometry": False}},
    "truncated and weighted": {"response": {"value": "y", "truncate": {"lower": 0.3}, "weights": "w"}},
    "intervals": {"response": {"lower": "y", "upper": "y + k"}, "family": "gamma"},
    "delayed entry": {"response": {"value": "y", "censored": "1 - k", "entry": "0.3 * k"}, "family": "gompertz"},
    "bounded priors": {"priors": {"mu": "normal(1, 2, lower=sigma, upper=9)", "sigma": "flat(upper=5)"}},
    "a prior on a link's scale": {
        "response": "k",
        "family": "bernoulli",
        "structure": ["logit(p) ~ x"],
        "priors": {"logistic(p.Intercept)": "beta(2, 3, upper=0.9)"},
    },
    "prior only": {"prior_only": True, "structure": ["mu ~ 1 + (1 | id)"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_core_builds_the_stated_density(form):
    spec = {"data": {"values": TABLE}, "response": "y", "family": "normal"} | FORMS[form]
    assert failures(check_density(model_of(spec), [], 1).checks) == []
