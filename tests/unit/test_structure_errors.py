import pandas as pd
import pytest

from bayesplug.api import model_of
from bayesplug.errors import DataError, SpecError

TABLE = pd.DataFrame(
    {
        "y": [1.2, 2.3, 0.7, 3.1, 2.2, 1.9],
        "age": [50, 61, 47, 70, 66, 58],
        "dose": [0, 0, 1, 1, 2, 2],
        "arm": list("ABABAB"),
        "id": [1, 1, 2, 2, 3, 3],
        "one": 1,
    }
)


def refusal(**spec):
    with pytest.raises((SpecError, DataError)) as caught:
        model_of({"response": "y", "family": "normal", **spec}, TABLE)
    return caught.value


@pytest.mark.parametrize(
    ("line", "advice"),
    {
        "sigam = 2": "Did you mean sigma?",
        "y ~ age": "It is the response",
        "mu ~ agee": "Did you mean age?",
        "mu = b * age": "b is not a column",
        "mu = mu + 1": "circle",
        "mu": "defines nothing",
        "mu <- age": "defines nothing",
        "log(sigma) = age": "goes with ~",
        "sigma ~ arm": "log(sigma) ~",
        "lgo(sigma) ~ arm": "Did you mean log?",
        "sigma = dose": "rows 1 and 2",
        "mu ~ age^2": "I(x^2)",
        "mu ~ 2 * age": "I(",
        "mu ~ Intercept + age": "written 1",
        "mu ~ log(dose)": "rows 1 and 2",
        "mu ~ offset(log(dose)) + age": "log(dose) is -inf in rows 1 and 2",
        "mu = sigma * log(dose)": "log(dose) is -inf in rows 1 and 2",
        "mu = sigma / dose": "dose is 0 in rows 1 and 2",
        "mu = sigma * mean(log(dose))": "no finite value",
        "mu ~ age + I(2 * age)": "collinear with mu.age",
        "mu ~ one": "constant",
        "mu ~ age:(1 | id)": "term of its own",
        "mu ~ (1 | idd)": "Did you mean id?",
        "mu ~ (1 | log(id))": "can't group by",
        "mu ~ (0 | id)": "before the bar",
        "mu ~ (1 | id) + (age | id)": "twice",
        "mu ~ (1 | gr(id, by=arm))": "changes within",
        "mu ~ bs(age)": "bs(x, df=3",
        "mu ~ bs(age, df=2)": "bs(age, df=2)",
        "mu ~ poly(dose, 3)": "distinct values",
        "mu ~ scale(sigma)": "depends on parameters",
        "mu ~ scale()": "scale",
        "mu ~ factor(arm, 1)": "factor",
        "mu ~ 1:0": "formula",
        "mu ~ age * -1": "can't read",
        "mu ~ sigma": "coefficient",
        'mu = sigma * (arm == "C")': "Choose from: A, B",
        "mu = draw(normal(0, 1))": "derived",
        "mu = mean(sigma)": "depends on parameters",
    }.items(),
)
def test_a_faulty_line_is_named_and_explained(line, advice):
    error = refusal(structure=[line])
    assert error.key == ("structure", 0)
    assert advice in error.message


@pytest.mark.parametrize(
    ("key", "prior", "advice"),
    [
        ("sigm", "exponential(1)", "Did you mean sigma?"),
        ("mu.agee", "normal(0, 1)", "Did you mean mu.age?"),
        ("mu.arm[A]", "normal(0, 1)", "mu.arm[B]"),
        ("sd(mu | idd)", "normal(0, 1)", "Did you mean sd(mu | id)?"),
        ("cor(*)", "lkj(2)", "no parameter"),
        ("exp(mu.Intercept)", "gamma(1, 1)", "mu.Intercept"),
        ("mu", "normal(0, 1)", "mu.Intercept or mu.*"),
        ("sigma", "norml(0, 1)", "Did you mean normal?"),
        ("sigma", "normal", "brackets"),
        ("sigma", "normal(0)", "normal(mu, sigma)"),
        ("sigma", "normal(0, sd=1)", "normal(mu, sigma)"),
        ("sigma", "normal(0, 1, lower=0, lower=1)", "twice"),
        ("sigma", "normal(0, -1)", "must be above 0"),
        ("sigma", "normal(0, age)", "single numbers"),
        ("sigma", "normal(0, tau)", "tau is not a column"),
        ("sigma", "normal(0, sigma)", "circle"),
        ("sigma", "normal(0, 1, upper=0)", "no values"),
        ("sigma", "normal(0, 1, lower=log(-1))", "not a number"),
        ("sigma", "uniform(-2, -1)", "no values"),
        ("mu.age", "flat(lower=inf)", "no values"),
        ("sigma", "poisson(2)", "discrete"),
        ("sigma", "lkj(2)", "correlations"),
        ("sigma", "flat(1)", "only lower"),
        ("sigma", "-1", "above 0"),
        ("sigma", "2 * mu.age", "under structure"),
        ("sigma", "skew_normal(mu.age, 1, 1)", "tail probabilities"),
    ],
)
def test_a_faulty_prior_is_named_and_explained(key, prior, advice):
    error = refusal(structure=["mu ~ age + arm + (1 | id)"], priors={key: prior})
    assert error.key == ("priors", key)
    assert advice in error.message


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("a", "exp(mu.agee)", "Did you mean mu.age?"),
        ("a", "sd(mu | idd)", "Did you mean sd(mu | id)?"),
        ("a", "sd(mu)", "sd(name | group)"),
        ("a", "effect(mu | id)[9]", "no value for 9"),
        ("a", "sigma[1]", "no value for 1"),
        ("a", "a + 1", "circle"),
        ("a", "draw(1)", "draw(normal"),
        ("a", "draw(flat())", "flat"),
        ("a", "draw(gama(1, 1))", "Did you mean gamma?"),
        ("sigma", "1", "already a name"),
        ("mu.age", "1", "already a name"),
        ("effect(mu | id)", "1", "already a name"),
    ],
)
def test_a_faulty_derived_quantity_is_named_and_explained(name, text, advice):
    error = refusal(structure=["mu ~ age + (1 | id)"], derived={name: text})
    assert error.key == ("derived", name)
    assert advice in error.message


@pytest.mark.parametrize(
    ("spec", "key", "advice"),
    [
        ({"structure": ["mu ~ age"], "priors": {"age": "normal(0, 1)"}}, ("structure", 0), "under mu.age"),
        ({"structure": ["mu ~ age", "mu = 1"]}, ("structure", 1), "twice"),
        ({"structure": ["mu = 1", "sigma = 1"]}, ("priors",), "nothing to estimate"),
        ({"structure": ["mu = a * age"], "priors": {"a": "flat()", "`a`": "1"}}, ("priors", "`a`"), "already"),
        ({"structure": ["mu ~ (age + arm | id)"], "priors": {"cor(*)": "0.3"}}, ("priors", "cor(*)"), "lkj"),
        ({"structure": ["mu ~ (age | id)"], "priors": {"cor(*)": "lkj(0)"}}, ("priors", "cor(*)"), "above 0"),
        ({"response": "yy"}, ("response", "value"), "Did you mean y?"),
        ({"response": {"value": "y", "weights": "0"}}, ("response", "weights"), "above 0"),
        ({"response": {"value": "y", "event": "0"}}, ("response",), "every row is censored"),
        ({"response": {"value": "y", "trials": "age"}}, ("response",), "takes no trials"),
        ({"response": "dose", "family": "binomial"}, ("response",), "needs trials"),
        ({"response": {"value": "y", "event": "dose > 0"}, "family": "skew_normal"}, ("response",), "log_survival"),
        ({"family": "nromal"}, ("family",), "Did you mean normal?"),
        ({"model": "emx"}, ("model",), "Did you mean emax?"),
        (
            {"priors": {"mu": "normal(a0, 1)"} | {f"a{i}": f"normal(a{i + 1}, 1)" for i in range(500)}},
            ("structure",),
            "deeply",
        ),
        ({"options": {"a": 1}}, ("options",), "registry model"),
    ],
)
def test_other_faults_are_named_and_explained(spec, key, advice):
    error = refusal(**spec)
    assert error.key == key
    assert advice in error.message
