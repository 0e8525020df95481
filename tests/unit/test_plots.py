import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug.analysis.plots import kinds_by_form
from bayesplug.analysis.plots.canvas import image
from bayesplug.analysis.plots.checks import kaplan_meier
from bayesplug.analysis.plots.estimates import prior_draws
from bayesplug.errors import SpecError, StorageError

AWKWARD = r"the $\cost_$ <b>"


def quick(spec, data=None):
    return bp.fit(spec, data, method="approximate", progress=False)


def texts(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"id": np.repeat([f"P{i}" for i in range(30)], 8), "x": rng.uniform(0, 4, 240)})
    frame["arm"] = np.repeat(["_A", "$B"], 120)
    frame[AWKWARD] = np.repeat(rng.normal(0, 2, 30), 8) + 3 * frame["x"] + rng.normal(0, 0.3, 240)
    frame["bent"] = 4 * np.maximum(frame["x"] - 2, 0) + rng.normal(0, 0.3, 240)
    frame["count"] = rng.poisson(3, 240) * (rng.random(240) < 0.6)
    time = rng.exponential(np.repeat([1, 3], 120))
    return frame.assign(time=np.minimum(time, 3), event=(time < 3) * 1)


@pytest.fixture(scope="module")
def mixed(table):
    spec = {"response": AWKWARD, "family": "normal", "structure": ["mu ~ 1 + x + arm + (1 | id)"]}
    return quick({**spec, "priors": {"mu.x": "normal(2, 3)"}}, table)


@pytest.mark.parametrize("kind", ["trace", "rank", "pairs", "forest", "prior", "check", "curve"])
def test_a_plot_is_drawn_with_names_as_text_and_says_that_the_fit_is_approximate(mixed, kind):
    had_pyplot = "matplotlib.pyplot" in sys.modules
    figure = mixed.plot(kind)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.get_suptitle().startswith("APPROXIMATE")
    assert figure.axes[-1].get_xlabel()
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


def test_a_patients_panel_has_their_rows_and_their_own_curve(mixed, table):
    (axes,) = mixed.plot("groups", ids=["P7"]).axes
    curve, points = axes.lines
    own = table[table["id"] == "P7"]
    np.testing.assert_allclose(points.get_xydata(), own[["x", AWKWARD]])
    line = np.polyfit(own["x"], own[AWKWARD], 1)
    np.testing.assert_allclose(curve.get_ydata(), np.polyval(line, curve.get_xdata()), atol=0.4)
    assert kinds_by_form(mixed) == ["curve", "groups"]


def test_the_forest_has_each_median_by_its_name(mixed):
    (axes,) = mixed.plot("forest", names=["mu.x", "sigma"]).axes
    assert [text.get_text() for text in axes.get_yticklabels()] == ["mu.x", "sigma"]
    np.testing.assert_allclose(axes.lines[0].get_xdata(), [np.median(mixed[n]) for n in ("mu.x", "sigma")], rtol=1e-3)


def test_the_prior_that_is_drawn_is_the_one_given(mixed):
    assert stats.kstest(prior_draws(mixed)["mu.x"], stats.norm(2, 3).cdf).statistic < 0.001


@pytest.mark.parametrize(("prior", "words"), [("normal(2, 1)", "knot k: "), (2, "knot k, fixed at 2")])
def test_a_knot_is_found_from_the_structure(table, prior, words):
    spec = {"response": "bent", "family": "normal", "structure": ["mu = b * (x - k) * step(x - k)"]}
    figure = quick({**spec, "priors": {"b": "normal(0, 5)", "k": prior}}, table).plot("curve")
    assert any(text.startswith(words) for text in texts(figure))
    assert figure.axes[0].lines[-1].get_xdata()[0] == pytest.approx(2, abs=0.1)


def test_the_check_of_a_count_shows_too_many_zeros(table):
    axes = quick({"response": "count", "family": "poisson"}, table[:100]).plot("check").axes[0]
    zeros = (table["count"][:100] == 0).sum()
    assert axes.get_xticklabels()[0].get_text() == "0"
    assert axes.lines[0].get_ydata()[0] == zeros > axes.patches[0].get_data().values[0]


def test_kaplan_meier_counts_rows_only_after_their_entry():
    time, entry = np.array([1.0, 2, 3, 4]), np.array([0, 0, 1.5, 0])
    found = kaplan_meier(time, np.array([True, False, True, True]), entry, np.array([1, 1, 1, 2.0]), np.arange(5.0))
    np.testing.assert_allclose(found, [1, 3 / 4, 3 / 4, 3 / 4 * 2 / 3, 0])


def test_each_arm_has_its_model_curve_over_its_own_kaplan_meier(table):
    spec = {"response": {"value": "time", "event": "event"}, "family": "weibull_ph"}
    fit = quick({**spec, "structure": ["log(rate) ~ 1 + arm"]}, table)
    figure = fit.plot("survival")
    lines = figure.axes[0].lines
    for text, model, steps in zip(texts(figure), lines[0:4:2], lines[1:4:2], strict=False):
        own = table[table["arm"] == text.removeprefix("arm = ").replace("\\", "")]
        expected = stats.ecdf(stats.CensoredData.right_censored(own["time"], own["event"] == 0)).sf
        np.testing.assert_allclose(steps.get_ydata(), expected.evaluate(steps.get_xdata()), atol=1e-12)
        np.testing.assert_allclose(model.get_ydata(), expected.evaluate(model.get_xdata()), atol=0.12)
    assert "Kaplan-Meier" in texts(fit.plot("check"))


def test_the_accrual_forecast_is_the_negative_binomials():
    options = {"target": 350, "planned_duration": 36, "confidence": 0.1, "enrolled": 40, "elapsed": 8}
    figure = quick({"model": "accrual", "options": options}).plot("forecast")
    time, median = figure.axes[0].lines[0].get_xydata()[60]
    assert median == pytest.approx(40 + stats.nbinom(75, 11.6 / (11.6 + time - 8)).median(), abs=2)
    assert image(figure, "pdf").startswith(b"%PDF")


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("trce", {}, "Did you mean trace"),
        ("trace", {"by": "arm"}, "takes no by"),
        ("trace", {"names": "sigm"}, "Did you mean sigma"),
        ("pairs", {"names": "effect(mu | id)"}, "room for 8"),
        ("groups", {"ids": ["P99"]}, "no id P99"),
        ("curve", {"x": "arm"}, "not a numeric predictor"),
        ("curve", {"by": "id"}, "room for 6"),
        ("curve", {"prob": 95}, "between 0 and 1"),
        ("survival", {}, "not a family of times"),
    ],
)
def test_a_bad_request_is_refused_in_words(mixed, kind, options, words):
    with pytest.raises(SpecError, match=words):
        mixed.plot(kind, **options)


def test_a_file_that_is_no_image_is_not_replaced(mixed, tmp_path):
    (path := tmp_path / "trial.csv").write_text("kept")
    with pytest.raises(StorageError, match="png"):
        mixed.plot("trace", output=path)
    assert path.read_text() == "kept"
