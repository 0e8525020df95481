"""The docs' NumPy backend shows that the public interface is enough."""

import ast
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug import backend
from bayesplug.api import target_of
from bayesplug.conformance.suite import suite_cases
from bayesplug.graph.node import apply, total
from bayesplug.registry.registry import default_registry
from bayesplug.tuning.objective import Objective

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/examples/numpy_backend.py"
INCOMPLETE = {"log_gamma_p", "log_gamma_q", "log_beta_inc"}


@pytest.fixture
def engine():
    bp.register(EXAMPLE)
    yield bp.backends()["numpy"].load()
    default_registry.cache_clear()


def test_it_fits_accrual_to_the_closed_form(engine):
    fit = bp.fit(ROOT / "specs/accrual.yaml", backend="numpy", progress=False)
    exact, row = stats.gamma(175 + 39, scale=1 / (547.5 + 239)), fit.summary().loc["rate"]
    assert fit.converged
    assert abs(row["mean"] - exact.mean()) < 4 * row["mcse_mean"]
    assert row["sd"] == pytest.approx(exact.std(), rel=0.1)


@pytest.mark.parametrize("model", ["accrual", "emax", "segmented", "stein_fojo", "weibull_ph"])
def test_its_density_and_gradient_are_the_evaluators(engine, model):
    target = target_of(bp.models()[model].example())
    points = np.random.default_rng(0).standard_normal((5, target.dimension))
    found = engine.compile(target).log_density(target.data, points)
    for ours, cores in zip(found, Objective.of(target).value_and_gradient(points), strict=True):
        np.testing.assert_allclose(ours, cores, rtol=1e-8, atol=1e-8)
    assert engine.code(target)["model.txt"].count("target +=") == len(target.terms)


@pytest.mark.parametrize("function", sorted(backend.FUNCTIONS.keys() - INCOMPLETE))
def test_each_function_and_its_derivatives_are_the_evaluators(engine, function):
    args = tuple(backend.Node("parameter", level="row", value=name) for name in "abc"[: backend.FUNCTIONS[function]])
    value = total(apply(function, *(-arg if function == "log1m_exp" else arg for arg in args)))
    # The second term gives a step function something to differentiate.
    terms = (backend.Term("function", value), backend.Term("sum", sum(args)))
    target = backend.Target(args, terms, {}, {"row": 3})
    points = np.random.default_rng(0).uniform(0.05, 0.95, (4, target.dimension))
    found = engine.compile(target).log_density({}, points)
    for ours, cores in zip(found, Objective.of(target).value_and_gradient(points), strict=True):
        np.testing.assert_allclose(ours, cores, rtol=1e-10)


def failures(cases):
    checks = [check for case in cases for check in case.checks()]
    assert checks
    return [str(check) for check in checks if not check.passed]


def test_it_passes_the_suites_formulas_and_closed_forms(engine):
    assert failures(case for case in suite_cases("numpy_backend", ["numpy"]) if case.layer != "posterior") == []


@pytest.mark.slow
def test_it_agrees_with_numpyro_on_the_suites_small_models(engine):
    # Interpreted HMC takes too long on the tumour models. The density and gradient of one are compared above.
    large = ("model stein_fojo", "model joint_tgi_os")
    cases = suite_cases("numpy_backend", ["numpy", "numpyro"])
    assert failures(case for case in cases if case.layer == "posterior" and case.name not in large) == []


def test_what_it_lacks_is_refused_with_a_backend_that_has_it(engine):
    values = {"t": [1.0, 2.0, 3.0, 4.0], "e": [1, 1, 1, 0]}
    spec = {"data": {"values": values}, "response": {"value": "t", "event": "e"}, "family": "gamma"}
    with pytest.raises(backend.BackendError, match=r"no rule for log_gamma_q\. Use the backend .*stan"):
        bp.fit(spec, backend="numpy", progress=False)


def private_names(source):
    """What a module takes from bayesplug, by import or by attribute, that is not exported."""
    public = {f"bayesplug.{name}" for name in [*bp.__all__, "backend"]} | {"bayesplug"}
    public |= {f"bayesplug.backend.{name}" for name in backend.__all__}
    used, aliases, nodes = set(), {}, list(ast.walk(ast.parse(source)))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used |= {prefix + alias.name for alias in node.names}
            aliases |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and (
            (module := aliases.get(ast.unparse(node.value))) in ("bayesplug", "bayesplug.backend")
        ):
            used.add(f"{module}.{node.attr}")
    return {name for name in used - public if name.partition(".")[0] == "bayesplug"}


def test_plugins_and_backends_use_only_public_names():
    assert private_names("import bayesplug as bp\nfrom bayesplug.listing import Code\nbp.api, bp.fit") == {
        "bayesplug.listing.Code",
        "bayesplug.api",
    }
    paths = [EXAMPLE, *ROOT.glob("backends/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    assert {path: names for path in paths if (names := private_names(path.read_bytes()))} == {}
