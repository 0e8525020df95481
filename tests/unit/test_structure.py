import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesplug import RegistryModel
from bayesplug.api import model_of
from bayesplug.data.table import load_table
from bayesplug.model.build import build, build_from_tables
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.registry.registry import Registry
from bayesplug.spec.resolve import resolve
from bayesplug.spec.source import load_spec
from bayesplug.tuning.coordinates import Coordinates
from bayesplug.tuning.objective import Objective

CURVE = {
    "response": "y",
    "family": "normal",
    "structure": [
        "mu = b0 * exp(-k * t)",
        "sigma = tau * mu",
        "log(b0) ~ 1 + (1 | id)",
        "log(k) ~ 1",
        "half = log(2) / k",
    ],
    "priors": {"k.Intercept": "normal(-log(max(dose)), 1)", "sd(*)": "half_normal(1)", "tau": "half_normal(3)"},
    "derived": {"half_life": "half", "cv": "100 * tau", "rate": "exp(k.Intercept)", "usual": "typical(b0)"},
}
REGISTRY = Registry()
REGISTRY.register(RegistryModel("curve", "", lambda options: CURVE, dict))


def table():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(6), 4)
    return pd.DataFrame(
        {
            "y": rng.gamma(5, 0.3, 24),
            "t": rng.uniform(0, 2, 24),
            "id": np.array([588, 12, 7, 100, 31, 5])[patient],
            "site": np.array(list("aabbcc"))[patient],
            "arm": np.array(["placebo", "10 mg/kg"])[patient % 2],
            "dose": rng.uniform(1, 3, 6)[patient],
            "rater": rng.permutation(np.resize(list("pqr"), 24)),
            "row": rng.permutation(24),
        }
    ).sample(frac=1, random_state=1)


class Point:
    """A model at one random point, with every quantity by name."""

    def __init__(self, *structure, data=None, points=1, **spec):
        self.data = table() if data is None else data
        spec = ({} if "model" in spec else {"response": "y", "family": "normal"}) | spec
        resolved = resolve(load_spec({"structure": list(structure), **spec}), REGISTRY)
        self.model = build_from_tables(resolved, {"": load_table(resolved.observed[0].data, self.data)})
        self.coordinates, rng = Coordinates(self.model), np.random.default_rng(2)
        self.point = rng.normal(0, 0.5, (points, self.coordinates.target.dimension))
        self.values = self.coordinates.values(self.point)
        self.draws = read_out(self.model, self.model.quantities, self.values, 1, rng)
        self.labels = {quantity.name: list(quantity.labels) for quantity in self.model.quantities}

    def __getitem__(self, name):
        return self.draws[name][0, 0]

    def by(self, name, labels):
        return self[name][[self.labels[name].index(str(label)) for label in labels]]

    def mean(self, model=None):
        block, space = (model or self.model).blocks[0], (model or self.model).space
        return space.evaluator([space.lift(block.density.args["mu"], block.level)], list(self.values))(self.values)[0][
            0
        ]

    def check_gradient(self):
        objective, steps = Objective.of(self.coordinates.target), 1e-6 * np.eye(self.point.size)
        slopes = (objective.value(self.point + steps) - objective.value(self.point - steps)) / 2e-6
        assert objective.value_and_gradient(self.point)[1][0] == pytest.approx(slopes, rel=1e-5, abs=1e-5)


def test_a_whole_log_density_matches_scipy():
    priors = {"b0.*": "normal(1, 2)", "k.*": "normal(0, 3)", "sd(*)": "half_normal(3)", "tau": "gamma(2, 4)"}
    lines = "log(k) ~ 1 + arm + (1 | id)", "sigma = tau * mu", "mu = b0 * exp(-k * t)", "log(b0) ~ dose + (1 | id)"
    at = Point(*lines, priors=priors)
    data, sds = at.data, np.array([at["sd(b0 | id)"], at["sd(k | id)"]])
    b0 = np.exp(at["b0.Intercept"] + at["b0.dose"] * data.dose + at.by("effect(b0 | id)", data.id))
    k = np.exp(at["k.Intercept"] + at["k.arm[placebo]"] * (data.arm == "placebo") + at.by("effect(k | id)", data.id))
    parts = [
        stats.norm(b0 * np.exp(-k * data.t), at["tau"] * b0 * np.exp(-k * data.t)).logpdf(data.y),
        stats.norm(1, 2).logpdf([at["b0.Intercept"], at["b0.dose"]]),
        stats.norm(0, 3).logpdf([at["k.Intercept"], at["k.arm[placebo]"]]),
        stats.halfnorm(0, 3).logpdf(sds) + np.log(sds),
        stats.gamma(2, scale=0.25).logpdf(at["tau"]) + np.log(at["tau"]),
        stats.norm.logpdf([at["effect(b0 | id)"] / sds[0], at["effect(k | id)"] / sds[1]]),
    ]
    assert Objective.of(at.coordinates.target).value(at.point)[0] == pytest.approx(sum(map(np.sum, parts)), rel=1e-12)
    assert at.by("k", data.id) == pytest.approx(k.to_numpy())
    at.check_gradient()


DESIGNS = {
    "t - 1": lambda d: {"t": d.t},
    "0 + arm": lambda d: {"arm[10 mg/kg]": d.arm != "placebo", "arm[placebo]": d.arm == "placebo"},
    "t * dose": lambda d: {"Intercept": 1, "t": d.t, "dose": d.dose, "t:dose": d.t * d.dose},
    "t + t:arm": lambda d: {"Intercept": 1, "t": d.t, "t:arm[placebo]": d.t * (d.arm == "placebo")},
    "site": lambda d: {"Intercept": 1, "site[b]": d.site == "b", "site[c]": d.site == "c"},
    "I(t^2) + log(dose)": lambda d: {"Intercept": 1, "I(t^2)": d.t**2, "log(dose)": np.log(d.dose)},
    "0 + scale(dose)": lambda d: {"scale(dose)": (d.dose - d.dose.mean()) / d.dose.std()},
    '0 + I(site == "b")': lambda d: {'I(site == "b")': d.site == "b"},
    "0 + factor(id)": lambda d: {f"factor(id)[{i}]": d.id == i for i in sorted(set(d.id))},
}


@pytest.mark.parametrize("formula", DESIGNS)
def test_each_coefficient_multiplies_the_column_that_it_is_named_for(formula):
    at = Point(f"mu ~ {formula} + offset(t / 3)")
    columns = {f"mu.{name}": values for name, values in DESIGNS[formula](at.data).items()}
    assert list(at.draws) == [*columns, "sigma"]
    assert at.mean() == pytest.approx((sum(at[name] * x for name, x in columns.items()) + at.data.t / 3).to_numpy())
    named = Point(f"mu ~ {formula}", priors=dict.fromkeys(columns, "cauchy(0, 7)"), derived={"all": "+".join(columns)})
    assert named["all"] == pytest.approx(sum(named[name] for name in columns))


@pytest.mark.parametrize("formula", ["scale(t)", "bs(t, df=4)", "ns(t, 3)", "poly(t, 2)", "I(t - mean(t))"])
def test_what_was_learned_from_the_rows_is_replayed_on_others(formula):
    at = Point(f"mu ~ {formula}", priors={"mu.*": "normal(0, 1)"})
    rows = at.model.blocks[0].rows
    fewer = type(rows)(rows.frame.iloc[:9])
    again = build(at.model.resolved, {"": fewer}, json.loads(json.dumps(at.model.learned)))
    assert at.mean(again) == pytest.approx(at.mean()[:9])


def test_a_formula_may_hold_a_quantity_that_depends_on_parameters():
    at = Point("mu ~ t + log(k):arm", "log(k) ~ 0 + (1 | id)")
    slope = np.where(at.data.arm == "placebo", at["mu.log(k):arm[placebo]"], at["mu.log(k):arm[10 mg/kg]"])
    expected = at["mu.Intercept"] + at["mu.t"] * at.data.t + slope * at.by("effect(k | id)", at.data.id)
    assert at.mean() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("terms", "groups"),
    {
        "(1 | site) + (1 | id)": ["site", "id"],
        "(1 | site/id)": ["site", "site:id"],
        "(1 | id) + (1 | rater)": ["id", "rater"],
        "(1 | row) + (1 | id:rater)": ["row", "id:rater"],
    }.items(),
)
def test_each_row_gets_the_effects_of_its_own_groups(terms, groups):
    at = Point(f"mu ~ t + dose + {terms}")
    expected = at["mu.Intercept"] + at["mu.t"] * at.data.t + at["mu.dose"] * at.data.dose
    for group in groups:
        expected += at.by(f"effect(mu | {group})", at.data[group.split(":")].astype(str).agg(":".join, axis=1))
    assert at.mean() == pytest.approx(expected.to_numpy())
    at.check_gradient()


def test_correlated_effects_have_the_covariance_that_their_names_give_and_the_lkj_prior():
    at = Point("mu ~ t + (1 + t |p| id)", "log(sigma) ~ (1 |p| id)", priors={"cor(*)": "lkj(2.5)"}, points=3)
    (factor,), members = at.model.factors, ["mu", "mu.t", "sigma"]
    matrices = np.tile(np.eye(3), (3, 1, 1))
    for i, j in [(0, 1), (0, 2), (1, 2)]:
        matrices[:, i, j] = matrices[:, j, i] = at.draws[f"cor({members[i]}, {members[j]} | id)"][0]
    sds = np.array([at[f"sd({member} | id)"] for member in members])
    root = np.linalg.cholesky(matrices[0] * np.outer(sds, sds))
    effects = np.array([at[f"effect({member} | id)"] for member in members])
    assert effects == pytest.approx(root @ at.point[0, -18:].reshape(3, 6))
    terms = [term.value for p in at.model.parameters if p.role == "correlation" for term in p.prior.terms]
    log_prior = sum(at.model.space.evaluator(terms, at.model.leaves)(at.values))[:, 0]
    jacobian = np.log((1 - matrices[:, 0, 1] ** 2) * (1 - matrices[:, 0, 2] ** 2)) / 2
    assert np.ptp(log_prior - jacobian - 1.5 * np.linalg.slogdet(matrices)[1]) < 1e-12
    assert len(factor.correlations) == 1


@pytest.mark.parametrize("priors", [{}, {"cor(*)": 0}, {"mu.site[b]": 1, "exp(sigma.Intercept)": "gamma(2, 1)"}])
def test_the_leaves_are_recovered_from_the_named_draws(priors):
    at = Point("mu ~ site + (1 + t + I(t^2) | id)", "log(sigma) ~ (1 | gr(id, by=arm))", priors=priors, points=4)
    recovered = leaves_from(at.model, at.draws)
    assert recovered.keys() == at.values.keys()
    assert at.coordinates.points(recovered) == pytest.approx(at.point)


def test_an_sd_may_differ_by_arm():
    at = Point("mu ~ (1 | gr(id, by=arm))")
    arms = at.data.groupby("id").arm.first()
    sds = np.array([at[f"sd(mu | id)[{arm}]"] for arm in arms])
    assert at.by("effect(mu | id)", arms.index) == pytest.approx(sds * at.point[0, -6:])


@pytest.mark.parametrize(
    "name", ["target", "real", "lambda", "größe", "u", "pi", "inf", "mean", "dose (mg/kg)", "mu.x"]
)
def test_a_column_may_have_any_name(name):
    data = table().rename(columns={"t": name})
    at = Point(f"mu = a * `{name}` + e", f"e ~ 0 + `{name}`", priors={"a": "normal(0, 1)"}, data=data)
    assert at.mean() == pytest.approx((at["a"] + at[f"e.{name}"]) * data[name].to_numpy())


def test_a_covariate_called_y_is_not_taken_for_the_response():
    data = table().rename(columns={"y": "sigma", "t": "y"})
    at = Point("mu ~ y", data=data, response="sigma")
    assert at.mean() == pytest.approx(at["mu.Intercept"] + at["mu.y"] * data.y.to_numpy())
    priors = [[p.prior.exact_text for p in x.model.parameters] for x in (at, Point("mu ~ t"))]
    assert priors[0] == priors[1]


def test_a_parameter_hides_a_column_and_a_column_called_PI_hides_nothing():
    at = Point("mu = dose * pi", priors={"dose": "normal(0, 1)"}, data=table().assign(PI=range(24)))
    assert at.mean() == pytest.approx(at["dose"] * np.pi)
    assert at.model.remarks == ("dose is a parameter here, which hides the column dose.",)


def test_a_scalar_may_have_a_dot_in_its_name():
    at = Point("sigma = sigma.prop * t", priors={"sigma.prop": "exponential(1)"})
    assert list(at.draws) == ["mu", "sigma.prop"]


def test_a_line_is_masked_where_its_branch_is_unused():
    lines = "mu = ifelse(t > 1, late, 0)", "late = b * log(t - 1)"
    at = Point(*lines, priors={"b": "normal(0, 1)"})
    assert at.mean() == pytest.approx([at["b"] * np.log(t - 1) if t > 1 else 0 for t in at.data.t])
    at.check_gradient()


def test_a_derived_quantity_is_computed_at_its_own_level():
    derived = {"one": "k[588]", "each": "2 * k", "by_arm": "typical(k)", "gap": "by_arm[placebo] - by_arm[10 mg/kg]"}
    derived |= {"rows": "mu", "mean": "exp(k.Intercept + sd(k|id)^2 / 2)", "its": "typical(k[12])"}
    at = Point("mu = k * t", "log(k) ~ arm + (1 | id)", derived=derived)
    assert at["one"] == at.by("k", [588])[0]
    assert at.by("each", at.data.id) == pytest.approx(2 * at.by("k", at.data.id))
    assert at["by_arm[10 mg/kg]"] == at["its"] == pytest.approx(np.exp(at["k.Intercept"]))
    assert at["gap"] == pytest.approx(np.exp(at["k.Intercept"]) * np.expm1(at["k.arm[placebo]"]))
    assert at["rows"] == pytest.approx(at.by("k", at.data.id) * at.data.t.to_numpy())
    assert at["mean"] == pytest.approx(np.exp(at["k.Intercept"] + at["sd(k | id)"] ** 2 / 2))


def test_a_column_that_a_derived_quantity_hides_drops_no_rows():
    data = table().assign(Gap=[np.nan, 1] * 12)
    at = Point(derived={"gap": "2 * mu", "twice": "2 * gap"}, data=data)
    assert at.model.rows == 24
    assert at["twice"] == pytest.approx(4 * at["mu"])


def test_a_draw_follows_its_distribution_and_is_shared_by_what_uses_it():
    at = Point(
        derived={"wait": "draw(gamma(3, sigma))", "twice": "2 * wait", "next": "draw(normal(wait, 1))"}, points=500
    )
    assert stats.kstest(at.draws["wait"][0] * at.draws["sigma"][0], stats.gamma(3).cdf).pvalue > 0.001
    assert stats.kstest(at.draws["next"][0] - at.draws["wait"][0], "norm").pvalue > 0.001
    assert at.draws["twice"] == pytest.approx(2 * at.draws["wait"])


def test_a_registry_models_derived_quantities_follow_the_users_lines():
    plain, by_arm = Point(model="curve"), Point("log(b0) ~ arm + (1 | id)", model="curve")
    assert plain["half_life"] == pytest.approx(np.log(2) / plain["rate"])
    assert plain["usual"] == pytest.approx(np.exp(plain["b0.Intercept"]))
    assert by_arm["usual[placebo]"] == pytest.approx(np.exp(by_arm["b0.Intercept"] + by_arm["b0.arm[placebo]"]))


@pytest.mark.parametrize(
    ("lines", "priors", "parameters", "derived"),
    [
        (["sigma = 2"], {}, {"k.Intercept"}, {"half_life", "rate"}),
        ([], {"sigma": "exponential(1)"}, {"k.Intercept", "sigma"}, {"half_life", "rate"}),
        (["mu = b0"], {}, {"tau"}, {"cv"}),
        (["k = 0.3"], {}, {"tau"}, {"half_life", "cv"}),
    ],
)
def test_what_the_user_replaces_leaves_no_parameter_behind(lines, priors, parameters, derived):
    quantities = Point(*lines, model="curve", priors=priors).model.quantities
    assert {q.name for q in quantities if q.kind == "parameter"} == {"b0.Intercept", "sd(b0 | id)", *parameters}
    assert {q.name for q in quantities if q.kind == "derived"} == {"usual", *derived}


def test_the_users_wildcard_beats_the_models_exact_key():
    def prior(**priors):
        return next(
            p.prior.text for p in Point(model="curve", priors=priors).model.parameters if "k.Intercept" in p.names
        )

    assert prior() == f"normal({-np.log(table().dose.max()):.4g}, 1)"
    assert prior(**{"k.*": "cauchy(0, 2)"}) == "cauchy(0, 2)"


@pytest.mark.parametrize("page", ["spec.md", "families.md"])
def test_the_example_in_the_docs_is_a_model(page, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    (path := tmp_path / "example.yaml").write_text(text.split("```yaml")[1].split("```")[0])
    target = Coordinates(model_of(path)).target
    assert np.isfinite(Objective.of(target).value(np.zeros((1, target.dimension))))
