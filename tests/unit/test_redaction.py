"""A page that is made without observations has no patient ids."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bayesplug as bp
from bayesplug import api
from bayesplug.analysis import report as report_module
from bayesplug.conformance.calibration import calibrate
from bayesplug.conformance.validation import validate
from bayesplug.results.redaction import Redactor

pytestmark = pytest.mark.filterwarnings("ignore::bayesplug.ConvergenceWarning")
ID_FORMATS = ["{}", "PAT-{}", "Doe, J. [{}]"]
# Every id has this number, which nothing else on a page has outside a decimal fraction or a hash.
ID_PATTERN = re.compile(r"(?<![\d.,a-f])7770\d\d(?![\da-f])")
BASE_SPEC = {"response": "y", "family": "normal", "structure": ["mu ~ arm + (1 | who)"]}
PRIORS = {"sigma": "1", "sd(mu | who)": "1"}


def make_table(id_format, numbers=range(777001, 777009)):
    ids = np.repeat([id_format.format(number) for number in numbers], 4)
    response = np.random.default_rng(1).normal(size=len(ids))
    return pd.DataFrame({"who": ids, "arm": ["active", "placebo"] * (len(ids) // 2), "age": 40, "y": response})


def fit_approximately(spec, table):
    return bp.fit(spec, data=table, method="approximate", progress=False)


def read_page_text(path):
    return html.unescape(re.sub(r'src="[^"]*"', "", Path(path).read_text()))


@pytest.fixture
def render_report(tmp_path, monkeypatch):
    """Return a function that gives the text of a fit's report without observations, with the labels of its plots."""
    labels = []

    def record_labels(figure, image_format):
        labels.extend(text.get_text() for text in figure.findobj(Text))
        return b""

    def render(fit, **options):
        loaded_fit = bp.load(fit.save(tmp_path / "saved.nc"))
        path = loaded_fit.report(output=tmp_path / "report.html", observations=False, **options)
        return "\n".join([read_page_text(path), *labels])

    monkeypatch.setattr(report_module, "image", record_labels)
    return render


@pytest.mark.parametrize("id_format", ID_FORMATS)
def test_unmatched_ids_of_a_join_are_withheld(id_format, render_report, tmp_path):
    first_fit = fit_approximately(BASE_SPEC | {"priors": PRIORS}, make_table(id_format))
    join = {"path": str(first_fit.save(tmp_path / "first.nc")), "value": "effect(mu | who)", "allow_unsound": True}
    spec = BASE_SPEC | {"data": {"missing": "drop", "from_fit": {"effect": join}}, "structure": ["mu ~ effect"]}
    fit = fit_approximately(spec, make_table(id_format, range(777003, 777012)))
    text = render_report(fit)
    assert ID_PATTERN.search(" ".join(fit.remarks)) and not ID_PATTERN.search(text)
    assert "In the table but not in first.nc (3): …" in text and "DON'T RELY ON THIS FIT" in text


@pytest.mark.parametrize("id_format", ID_FORMATS)
@pytest.mark.parametrize("formula", ["mu ~ arm + (1 | who)", "mu ~ arm"])
def test_ids_in_data_steps_are_withheld(id_format, formula, render_report):
    def quote_id(number):
        return str(number) if id_format == "{}" else repr(id_format.format(number))

    steps = {
        "recode": {"who": {id_format.format(777001): id_format.format(777002)}},
        "derive": {"excluded": f"{quote_id(777003)} == who"},
        "where": f"who != {quote_id(777004)} and who != {quote_id(777099)} and not excluded and age >= 18",
    }
    priors = PRIORS if "who" in formula else {}
    fit = fit_approximately(
        BASE_SPEC | {"data": steps, "structure": [formula], "priors": priors}, make_table(id_format)
    )
    text = render_report(fit)
    assert not ID_PATTERN.search(text)
    assert "who != … and who != … and not excluded and age >= 18" in text and "mu.arm[placebo]" in text


@pytest.mark.parametrize("id_format", ID_FORMATS[:2])
def test_ids_in_problems_derived_quantities_and_loo_are_withheld(id_format, render_report):
    effect = f"effect(mu | who)[{id_format.format(777005)}]"
    spec = BASE_SPEC | {"priors": PRIORS, "derived": {"patient_777005": effect}}
    fit = fit_approximately(spec, make_table(id_format))
    record = replace(fit.record, method="nuts", problems=[f"{effect} has R-hat 1.300, above 1.05."])
    text = render_report(bp.Fit(record, fit.groups, fit.tables), loo=True)
    assert not ID_PATTERN.search(text) and "effect(mu | who)[…] has R-hat 1.300" in text


@pytest.mark.parametrize(("id_format", "column"), [("{}", "subject"), ("PAT-{}", "who")])
def test_fixed_patient_effects_are_not_labelled_in_tables_or_plots(id_format, column, render_report):
    table = make_table(id_format).rename(columns={"who": column})
    text = render_report(fit_approximately(BASE_SPEC | {"structure": [f"mu ~ arm + C({column})"]}, table))
    assert not ID_PATTERN.search(text) and "Posterior intervals" in text and "is missing" not in text


def test_error_of_a_failed_plot_is_withheld(render_report, monkeypatch):
    def raise_error(fit, kind):
        raise ValueError("no value for 777099")

    monkeypatch.setattr(report_module.plots, "plot", raise_error)
    text = render_report(fit_approximately(BASE_SPEC | {"priors": PRIORS}, make_table("{}")))
    assert "The forest plot is missing" in text and not ID_PATTERN.search(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mu.dose[2] and sd(mu | who)[2] have R-hat 1.2", None),
        ("8 groups of who, 2 of them new. normal(0, 2)", None),
        ("dose == 2 and age < 3", None),
        ("effect(mu | who)[2] and r_who[2,Intercept]", "effect(mu | who)[…] and r_who[…]"),
        ("Unreliable for 2 groups of who: 3, 7.\nNext line", "Unreliable for 2 groups of who: …\nNext line"),
        ("who < 3 or (-4) == code or code >= 'B'", "who < … or (…) == code or code >= …"),
    ],
)
def test_small_integer_ids_are_told_from_other_numbers(text, expected):
    table = make_table("{}", range(1, 9)).assign(dose=np.repeat([1, 2], 16))
    spec = BASE_SPEC | {"data": {"levels": {"dose": [1, 2]}}, "structure": ["mu ~ dose + (1 | gr(who, by=dose))"]}
    assert Redactor.from_model(api.model_of(spec, table), ()).redact_text(text) == (expected or text)


def test_fit_saved_in_format_1_is_redacted(render_report):
    fit = bp.load(Path(__file__).parents[1] / "fixtures" / "grouped_format_1.nc")
    factor = fit.model.factors[-1]
    name = factor.effects[0].name
    record = replace(fit.record, problems=[f"{name}[{factor.labels[0]}] has R-hat 1.300."])
    assert f"{name}[…] has R-hat 1.300." in render_report(bp.Fit(record, fit.groups, fit.tables))


def test_validation_and_calibration_pages_are_private_and_have_no_ids(tmp_path):
    table_path = tmp_path / "trial.csv"
    make_table("{}").to_csv(table_path, index=False)
    table_path.chmod(0o600)
    reference_path = tmp_path / "reference.csv"
    reference = {"name": ["mu.Intercept", "r_who[777002,Intercept]"], "mean": 0.0, "sd": 1.0}
    pd.DataFrame(reference).to_csv(reference_path, index=False)
    spec = BASE_SPEC | {
        "data": {"path": str(table_path), "columns": {"subject": "who"}, "where": "subject != 777001"},
        "structure": ["mu ~ C(subject)"],
        "priors": {"sigma": "1"},
        "sampler": {"chains": 2, "draws": 100, "warmup": 100},
    }
    with ThreadPoolExecutor(1) as pool:
        options = {"scheduler": pool, "progress": False}
        validation = validate(spec, backends="numpyro", reference=reference_path, density=False, **options)
        calibration = calibrate(spec, simulations=2, **options)
    for name, result in {"validation.html": validation, "calibration.html": calibration}.items():
        result.save(tmp_path / name)
        assert ID_PATTERN.search(repr(result)) and not ID_PATTERN.search(read_page_text(tmp_path / name))
        assert (tmp_path / name).stat().st_mode & 0o077 == 0
