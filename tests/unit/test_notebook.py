"""In a Jupyter kernel, results are shown as HTML or as pictures, and progress takes one line."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow
BACKENDS = ("numpyro", "pymc", "stan")
CELLS = {
    "start": "import sys\nimport bayesplug as bp\n!'{sys.executable}' -m bayesplug init emax",
    "check": "bp.check('emax.yaml')",
    **{backend: f"fit = bp.fit('emax.yaml', backend='{backend}')\nfit" for backend in BACKENDS},
    "quiet": "again = bp.fit('emax.yaml', progress=False)",
    "loaded": "bp.load(fit.save('emax.nc'))",
    "summary": "fit.summary()",
    "draws": "fit.draws",
    "predict": "fit.predict(grid={'exposure': [0, 4000]})",
    "loo": "fit.loo()",
    "plot": "fit.plot('curve')",
    "validate": "bp.validate('emax.yaml', backends=['numpyro', 'stan'], density=False)",
    "listing": "bp.models(), bp.backends()",
    "error": "bp.fit({'model': 'emx'})",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    cells = [nbformat.v4.new_code_cell(code) for code in CELLS.values()]
    cells[-1].metadata.tags = ["raises-exception"]
    folder = {"metadata": {"path": str(tmp_path_factory.mktemp("notebook"))}}
    NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=900, resources=folder).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, cells, strict=True)}


def shown(cell, form):
    (result,) = [output for output in cell if output.output_type == "execute_result"]
    return result.data[form]


def printed(cell):
    return "".join(output.text for output in cell if output.output_type == "stream")


@pytest.mark.parametrize("name", [*BACKENDS, "loaded"])
def test_a_fit_is_its_verdict_and_then_a_table(outputs, name):
    assert re.search(r"Converged\..*<table>.*>ec50<", shown(outputs[name], "text/html"), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "words"),
    {"check": "Given by", "summary": "r_hat", "draws": "posterior", "predict": "exposure", "loo": "elpd"}.items(),
)
def test_other_results_are_html(outputs, name, words):
    assert words in shown(outputs[name], "text/html")


def test_a_plot_is_a_picture_and_a_listing_has_no_addresses(outputs):
    assert shown(outputs["plot"], "image/png")
    assert "saturates" in (listing := shown(outputs["listing"], "text/plain")) and " at 0x" not in listing


def test_workers_start_from_a_notebook(outputs):
    assert shown(outputs["validate"], "text/plain").startswith("AGREE")


@pytest.mark.parametrize("backend", BACKENDS)
def test_progress_is_one_line_that_ends_full(outputs, backend):
    (bar,) = [line for line in printed(outputs[backend]).split("\n") if "%" in line]
    assert bar.endswith("100%") and "\x1b" not in bar


def test_nothing_warns_and_a_quiet_fit_prints_nothing(outputs):
    assert "Warning" not in "".join(map(printed, outputs.values()))
    assert outputs["quiet"] == []


def test_a_bad_spec_gives_its_message_and_no_traceback(outputs):
    (error,) = outputs["error"]
    assert error.traceback == ["SpecError: model: there is no model called emx. Did you mean emax?"]
