import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import bayesplug as bp
from bayesplug.cli.reporting import commands
from bayesplug.errors import StorageError
from bayesplug.registry import registry
from bayesplug.results.fit import Fit

SCRIPT = "<script>alert(1)</script>"
SECTIONS = ["Convergence", "Model", "Priors", "Data used", "Estimates", "Plots", "Checks", "Provenance"]


def good(fit, figure):
    """A plot of the model's own."""
    figure.subplots().hist(fit["sigma"].ravel())


def bad(fit, figure):
    raise ZeroDivisionError("planted")


LINE = {"response": "y", "family": "normal", "structure": ["mu ~ 1 + x + arm"]}
MODEL = bp.RegistryModel("line", "A line.", lambda _: LINE, dict, plots={"good": good, "bad": bad})


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A fit, and its report while its model is registered."""
    x = np.linspace(0, 1, 40)
    values = {"x": x.tolist(), "y": np.random.default_rng(1).normal(x).tolist(), "arm": ["0", SCRIPT] * 20}
    registry.default_registry.cache_clear()
    try:
        bp.register(MODEL)
        fit = bp.fit({"model": "line", "data": {"values": values}}, method="approximate", progress=False)
        return fit, fit.report(output=tmp_path_factory.mktemp("report") / "report.html")
    finally:
        registry.default_registry.cache_clear()


def test_the_verdict_comes_first_and_the_page_stands_alone(made):
    page = made[1].read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert page.index("APPROXIMATE") < page.index("patient-level data") < page.index("<h2>Model")
    assert "<script" not in page and "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64"}


def test_a_models_own_plot_is_shown_and_one_that_fails_is_named(made):
    page = made[1].read_text()
    assert 'alt="A plot of the model&#x27;s own."' in page
    assert re.findall(">The ([^<]*) is missing", page) == ["bad plot"] and "ZeroDivisionError: planted" in page


def test_a_report_is_made_once_the_plugin_is_gone(made, tmp_path):
    page = bp.load(made[0].save(tmp_path / "fit.nc")).report(output=tmp_path / "report.html").read_text()
    assert "The model line isn&#x27;t installed" in page and "is missing" not in page
    assert page.count("<img") == made[1].read_text().count("<img") - 1


def test_every_fits_verdict_comes_before_any_estimate(made, tmp_path, monkeypatch):
    fit = made[0]
    unsound = Fit(replace(fit.record, method="nuts", problems=["R-hat is planted."]), fit.groups, fit.tables)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one-report.html").write_text("kept")
    files = [str(fit.save("one.nc")), str(unsound.save("two.nc"))]
    result = CliRunner().invoke(commands, ["report", *files, "--no-observations", "--loo"], catch_exceptions=False)
    page = (tmp_path / "one-report-2.html").read_text()
    assert result.exit_code == 0 and (tmp_path / "one-report.html").read_text() == "kept"
    assert page.index("NOT CONVERGED") < page.index("R-hat is planted.") < page.index("<h2>one.nc")
    assert "patient-level" not in page and "over the observations" not in page and "simulated" not in page
    assert "Leave-one-row-out" in page and "diagnosis" in page


def test_the_plot_command_writes_the_format_that_is_named(made, tmp_path):
    arguments = ["plot", str(made[0].save(tmp_path / "fit.nc")), "forest", "--name", "sigma"]
    CliRunner().invoke(commands, [*arguments, "--output", str(tmp_path / "a.svg")], catch_exceptions=False)
    drawn = (tmp_path / "a.svg").read_text()
    assert "<svg" in drawn and "sigma" in drawn and "mu.x" not in drawn


def test_a_report_never_takes_the_place_of_a_fit(made, tmp_path):
    with pytest.raises(StorageError, match="html"):
        made[0].report(output=made[0].save(tmp_path / "fit.nc"))
    assert bp.load(tmp_path / "fit.nc").rows == 40


def test_a_browser_decodes_every_image_and_needs_no_sideways_scrolling(made, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    # The page's own policy forbids scripts, so the measuring is done from a frame around it.
    shutil.copy(made[1], tmp_path / "report.html")
    measure = (
        "const d = this.contentDocument, e = d.documentElement; document.title = ["
        "[...d.images].filter(i => i.naturalWidth > 500).length, e.scrollWidth <= e.clientWidth, d.scripts.length]"
    )
    (tmp_path / "frame.html").write_text(f'<iframe width=700 src=report.html onload="{measure}"></iframe>')
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, "--dump-dom", (tmp_path / "frame.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert f"<title>{made[1].read_text().count('<img')},true,0</title>" in shown
