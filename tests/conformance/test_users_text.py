"""Names and labels from a spec or a table stay text in programs, pages and spreadsheets."""

import ast
import csv
import re
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesplug as bp
from bayesplug.api import target_of
from bayesplug.cli.app import run
from bayesplug.tuning.objective import Objective

CODE = 'z*/ } """\'); planted(); // \\'
MARKUP = "<i onclick='planted()'>$\\nosuch{$"
HOSTILE = {
    "columns": ["target", "real", "lambda", "größe", CODE],
    "levels": ["=planted()", f"@x\n#include planted\n{MARKUP}", "x;=planted()\uffff"],
    "names": ["=1+planted", MARKUP, "+{planted}%s"],
}
PLAIN = {"columns": list("abcde"), "levels": ["k", "l", "m"], "names": ["p", "q", "r"]}


def spec_with(columns, levels, names):
    rng, (scale, group, derived) = np.random.default_rng(0), names
    values = {name: rng.normal(size=36).tolist() for name in columns}
    values |= {"arm": levels * 12, group: [f"{levels[i % 3]}{i}" for i in range(6) for _ in range(6)]}
    response, *others = columns
    return {
        "data": {"values": values, "levels": {"arm": levels}},
        "response": response,
        "family": "normal",
        "structure": [f"mu ~ arm + {' + '.join(f'`{x}`' for x in others)} + (1 | `{group}`)", f"sigma = 2 * `{scale}`"],
        "priors": {f"`{scale}`": "lognormal(0, 1)", "sd(*)": 0.5},
        "derived": {f"`{derived}`": "2 * mu.Intercept"},
    }


def python_calls(source):
    called = [node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return {function.attr if isinstance(function, ast.Attribute) else function.id for function in called}


def stan_calls(source):
    return Counter(re.findall(r"""\w+\(|[{}"]""", re.sub("//.*", "", source)))


@pytest.mark.parametrize(
    ("backend", "calls"), [("numpyro", python_calls), ("pymc", python_calls), ("stan", stan_calls)]
)
def test_a_program_makes_the_same_calls_whatever_the_names(backend, calls):
    hostile, plain = (next(iter(bp.code(spec_with(**x), backend=backend).values())) for x in (HOSTILE, PLAIN))
    assert "planted" in hostile
    assert calls(hostile) == calls(plain)
    if backend == "stan":
        assert not re.search(r"#|/\*|\*/|\\", hostile)


@pytest.mark.parametrize("backend", ["numpyro", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pymc", "stan"))])
def test_columns_called_target_real_lambda_or_worse_work_on_every_backend(backend):
    target, plain = target_of(spec_with(**HOSTILE)), target_of(spec_with(**PLAIN))
    points = np.random.default_rng(1).normal(size=(3, target.dimension))
    found = bp.backends()[backend].load().compile(target).log_density(target.data, points)
    for ours, expected in zip(found, Objective.of(plain).value_and_gradient(points), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-7)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit = bp.fit(spec_with(**HOSTILE), method="approximate", progress=False)
    return fit.save(tmp_path_factory.mktemp("text") / "=fit <i>.nc")


@pytest.mark.filterwarnings("ignore:Glyph 65535")
def test_a_page_has_no_element_or_attribute_from_a_name(saved):
    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            assert tag != "i" and "onclick" not in dict(attrs)

        def handle_data(self, data):
            texts.append(data)

    fit = bp.load(saved)
    report = fit.report(output=saved.with_suffix(".html")).read_text(encoding="utf-8")
    for page in (report, fit._repr_html_(), fit.description._repr_html_()):
        texts = []
        Reader().feed(page)
        assert MARKUP in "".join(texts)
    assert "is missing" not in report


@pytest.mark.parametrize("command", ["summary", "predict"])
def test_no_cell_of_an_exported_table_is_a_formula(saved, command, monkeypatch):
    monkeypatch.chdir(saved.parent)
    for output in ("table.csv", "table.xlsx"):
        assert run([command, saved.name, "--output", output]) == 0
    cells = [cell for row in openpyxl.load_workbook("table.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells if "planted" in str(cell.value)} == {"s"}
    for separator in ",;\t":
        with open("table.csv", newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if re.match(r"[=@+]|-\D", cell)]
    assert pd.read_csv("table.csv").shape == pd.read_excel("table.xlsx", engine="openpyxl").shape
