"""An output replaces only an earlier output of its kind, and is no more readable than its inputs."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesplug as bp
from bayesplug import api
from bayesplug.cli.app import run
from bayesplug.errors import StorageError
from bayesplug.results import storage

SPEC = """\
data: {path: trial.csv}
response: y
family: normal
structure: ['mu ~ arm + (1 | id)']
priors: {sigma: 1, sd(mu | id): 1}
"""
SURVIVAL_SPEC = "{data: {path: trial.csv}, response: {value: time, event: event}, family: exponential}"
JOIN_SPEC = """\
data: {path: trial.csv, from_fit: {effect: {path: fit.nc, value: 'effect(mu | id)', allow_unsound: true}}}
response: time
family: normal
structure: ['mu ~ effect']
"""
FIT = ("fit", "trial.yaml", "--method", "approximate")
TABLE_COMMANDS = [
    ("summary", "fit.nc"),
    ("predict", "fit.nc"),
    ("predict", "fit.nc", "--each-draw", "--draws", "3"),
    ("survival", "survival.nc", "--times", "1,2"),
    ("groups", "fit.nc"),
    ("probability", "fit.nc", "mu.Intercept > 0"),
    ("contrast", "fit.nc", "arm"),
    ("rope", "fit.nc"),
    ("sensitivity", "fit.nc"),
    ("loo", "fit.nc", "--draws", "200"),
    ("compare", "fit.nc", "copy.nc", "--method", "psis"),
]
PLOT = ("plot", "fit.nc", "forest")
REPORT = ("report", "survival.nc", "--no-observations")


def fit_approximately(spec, **options):
    return bp.fit(spec, method="approximate", progress=False, **options)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    rng = np.random.default_rng(1)
    table = {"id": np.repeat(np.arange(6), 10), "arm": ["A", "B"] * 30, "y": rng.normal(size=60), "event": 1}
    pd.DataFrame(table).assign(time=rng.exponential(size=60)).to_csv(directory / "trial.csv", index=False)
    for name, text in {"trial": SPEC, "survival": SURVIVAL_SPEC, "join": JOIN_SPEC}.items():
        (directory / f"{name}.yaml").write_text(text)
    fit_approximately(directory / "trial.yaml").save(directory / "fit.nc")
    fit_approximately(directory / "survival.yaml").save(directory / "survival.nc")
    shutil.copy(directory / "fit.nc", directory / "copy.nc")
    # Each test has its own copy of the table.
    (directory / "trial.csv").rename(directory / "trial.template")
    return directory


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    previous_umask = os.umask(0o022)
    for path in template_directory.iterdir():
        shutil.copyfile(path, tmp_path / path.name.replace(".template", ".csv"))
    monkeypatch.chdir(tmp_path)
    yield
    os.umask(previous_umask)


@pytest.fixture
def assert_refused(capsys):
    def check_command(command, output, message):
        original = Path(output).read_bytes()
        capsys.readouterr()
        assert run([*command, "--output", output]) == 2
        assert message in capsys.readouterr().err
        assert Path(output).read_bytes() == original

    return check_command


@pytest.mark.parametrize("command", TABLE_COMMANDS, ids=" ".join)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_table_command_replaces_its_export_and_no_data_file(command, suffix, assert_refused):
    table = pd.read_csv("trial.csv")
    (table.to_csv if suffix == ".csv" else table.to_excel)(f"other{suffix}", index=False)
    assert_refused(command, f"other{suffix}", "is not a table that bayesplug exported")
    assert run([*command, "--output", f"result{suffix}"]) in (0, 3)
    for path in ("fit.nc", "survival.nc"):
        os.chmod(path, 0o600)
    assert run([*command, "--output", f"result{suffix}"]) in (0, 3)
    assert get_mode(f"result{suffix}") == 0o600


@pytest.mark.parametrize("header", ["study,mean,sd,median,lower,upper", "id,draw,value", "\xff\xfe", "\n"])
def test_data_with_result_like_columns_is_not_replaced(header, assert_refused):
    Path("other.csv").write_bytes(header.encode("latin1"))
    assert_refused(TABLE_COMMANDS[0], "other.csv", "is not a table")


def test_export_that_the_user_extended_is_not_replaced(assert_refused):
    for output in ("result.csv", "result.xlsx"):
        run([*TABLE_COMMANDS[0], "--output", output])
    pd.read_csv("result.csv").assign(comment="checked").to_csv("result.csv", index=False)
    workbook = openpyxl.load_workbook("result.xlsx")
    workbook.create_sheet("patients").append(["id", "y"])
    workbook.save("result.xlsx")
    for output in ("result.csv", "result.xlsx"):
        assert_refused(TABLE_COMMANDS[0], output, "is not a table")


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_plot_replaces_only_a_saved_plot(suffix, assert_refused):
    Figure().savefig(f"other{suffix}")
    assert_refused(PLOT, f"other{suffix}", "is not a plot")
    assert [run([*PLOT, "--output", f"plot{suffix}"]) for _ in range(2)] == [0, 0]


def test_page_replaces_only_a_page_of_its_kind(assert_refused):
    Path("protocol.html").write_text("<!doctype html><title>Report on the trial</title>")
    assert_refused(REPORT, "protocol.html", "is not a report")
    assert [run([*REPORT, "--output", "report.html"]) for _ in range(2)] == [0, 0]
    assert_refused(("validate", "trial.yaml"), "report.html", "is not a validation page")
    assert_refused(("calibrate", "trial.yaml"), "report.html", "is not a calibration page")


def test_fit_is_refused_before_sampling_if_the_output_is_of_another_kind(assert_refused, monkeypatch):
    monkeypatch.setattr(api, "fit_model", lambda *arguments, **options: pytest.fail("the model was sampled"))
    bp.load("fit.nc").draws.to_netcdf("arviz.nc", engine="h5netcdf")
    for output in ("arviz.nc", "survival.yaml"):
        assert_refused(FIT, output, "is not a readable saved fit")


def test_save_replaces_a_fit_or_an_empty_file_and_nothing_else():
    fit = bp.load("fit.nc")
    Path("empty.nc").touch()
    for output in ("fit.nc", "survival.nc", "empty.nc"):
        assert bp.load(fit.save(output)).fingerprint == fit.fingerprint
    with pytest.raises(StorageError, match="is not a readable saved fit"):
        fit.save("trial.yaml")


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_input_of_the_same_kind_is_not_replaced_after_saving_and_loading(make_link):
    make_link("fit.nc", "link.nc")
    fit = fit_approximately("join.yaml")
    for candidate in (fit, bp.load(fit.save("join.nc"))):
        for output in ("fit.nc", "link.nc"):
            with pytest.raises(StorageError, match="is an input"):
                candidate.save(output)


def test_export_that_a_fit_was_made_from_is_not_replaced(assert_refused):
    run(["predict", "fit.nc", "--output", "predictions.csv"])
    fit_approximately({"response": "mean", "family": "normal"}, data="predictions.csv").save("second.nc")
    assert_refused(("summary", "second.nc"), "predictions.csv", "is an input")


@pytest.mark.parametrize(
    ("table_mode", "expected_mode"), [(0o644, 0o644), (0o640, 0o640), (0o600, 0o600), (0o400, 0o600), (0o604, 0o600)]
)
@pytest.mark.parametrize("output", ["new.nc", "copy.nc"])
def test_fit_is_no_more_readable_than_its_table(table_mode, expected_mode, output):
    os.chmod("trial.csv", table_mode)
    assert run([*FIT, "--output", output]) == 0
    assert get_mode(output) == expected_mode


def test_every_source_of_rows_restricts_the_fit():
    os.chmod("fit.nc", 0o600)
    assert get_mode(fit_approximately("join.yaml").save("join.nc")) == 0o600
    assert get_mode(bp.load("fit.nc").save("resaved.nc")) == 0o600

    Path("inline.yaml").write_text(
        "{data: {values: {y: [1, 2, 4, 3]}}, response: y, family: normal, priors: {sigma: 1}}"
    )
    os.chmod("inline.yaml", 0o600)
    assert get_mode(fit_approximately("inline.yaml").save("inline.nc")) == 0o600

    shutil.copy("trial.csv", "second.csv")
    os.chmod("second.csv", 0o640)
    response = {"data": {"path": "trial.csv"}, "response": "y", "family": "normal"}
    fit = fit_approximately({"responses": {"a": response, "b": response}}, data={"b": "second.csv"})
    assert get_mode(fit.save("joint.nc")) == 0o640


def test_restriction_applies_whether_it_held_when_reading_or_when_saving():
    fit = fit_approximately("trial.yaml")
    os.chmod("trial.csv", 0o600)
    assert get_mode(fit.save("restricted_later.nc")) == 0o600
    fit = fit_approximately("trial.yaml")
    os.remove("trial.csv")
    assert get_mode(fit.save("table_deleted.nc")) == 0o600


def test_private_directory_restricts_only_outputs_outside_it():
    os.mkdir("private", 0o700)
    shutil.copy("trial.csv", "private")
    os.symlink("private/trial.csv", "link.csv")
    fit = fit_approximately("trial.yaml", data="link.csv")
    assert get_mode(fit.save("outside.nc")) == 0o600
    assert get_mode(fit.save("private/inside.nc")) == 0o644


def test_fit_is_readable_only_by_the_group_of_its_table(monkeypatch):
    group_ids = {os.getegid() + 1} if os.geteuid() == 0 else set(os.getgroups()) - {os.stat("trial.csv").st_gid}
    if not group_ids:
        pytest.skip("the user has only one group")
    os.chown("trial.csv", -1, min(group_ids))
    os.chmod("trial.csv", 0o640)
    fit = fit_approximately("trial.yaml")
    path = fit.save("member.nc")
    assert (get_mode(path), path.stat().st_gid) == (0o640, min(group_ids))

    def deny_chown(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", deny_chown)
    assert get_mode(fit.save("not_member.nc")) == 0o600


def test_temporary_file_is_private_while_it_is_written(monkeypatch):
    modes = set()
    write_group = storage._write_group

    def record_mode(*arguments):
        modes.update(map(get_mode, Path().glob(".*.part")))
        write_group(*arguments)

    monkeypatch.setattr(storage, "_write_group", record_mode)
    bp.load("fit.nc").save("copy.nc")
    assert modes == {0o600}


def test_other_outputs_are_no_more_readable_than_their_inputs():
    shutil.copy("trial.csv", "rows.csv")
    os.chmod("rows.csv", 0o600)
    run(["predict", "fit.nc", "--rows", "rows.csv", "--output", "predictions.csv"])
    run(["code", "survival.yaml", "--data", "rows.csv", "--with-data", "--output", "program"])
    for path in ("fit.nc", "survival.nc"):
        os.chmod(path, 0o600)
    run([*PLOT, "--output", "plot.png"])
    run([*REPORT, "--output", "report.html"])
    for path in ("predictions.csv", "program/data.json", "plot.png", "report.html"):
        assert get_mode(path) == 0o600


def test_fit_is_loaded_and_replaced_while_arviz_has_it_open():
    import arviz

    opened = arviz.from_netcdf("fit.nc")
    expected_draws = bp.load("fit.nc")["mu.Intercept"]
    replacement = bp.load("survival.nc")
    replacement.save("fit.nc")
    assert bp.load("fit.nc").fingerprint == replacement.fingerprint
    np.testing.assert_array_equal(opened.posterior["mu.Intercept"], expected_draws)
