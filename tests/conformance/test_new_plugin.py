"""`new-plugin` writes a package that installs, fits and passes its own tests."""

import json
import os
import runpy
import shlex
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from installation import UV, build_wheel, call

import bayesplug as bp
from bayesplug.cli.app import run
from bayesplug.registry.registry import default_registry


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    default_registry.cache_clear()


@pytest.fixture
def load(monkeypatch):
    """Write a plugin, and register the module that its entry point names."""
    before = set(sys.modules)

    def load(name):
        assert run(["new-plugin", name]) == 0
        project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
        monkeypatch.syspath_prepend(Path(name, "src").resolve())
        bp.register(*map(import_module, project["entry-points"]["bayesplug"].values()))
        return project

    yield load
    for name in set(sys.modules) - before:
        if str(Path.cwd()) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def test_the_plugins_own_test_against_scipy_passes(load):
    load("relapse")
    runpy.run_path("relapse/tests/test_model.py")["test_the_posterior_is_that_of_scipys_distribution"]()


def test_plugins_with_awkward_names_work_side_by_side(load):
    for name, model in {"null": "null", "class": "class", "bayesplug-time-2": "time_2", "json": "json"}.items():
        assert list(load(name)["entry-points"]["bayesplug"]) == [model]
        assert run(["check", f"{name}/spec.yaml"]) == 0
        assert bp.models()[model].example()["model"] == model


def test_no_installer_is_sent_to_look_for_bayesplug(load, capsys):
    assert load("relapse")["dependencies"] == []
    (install,) = [line for line in capsys.readouterr().out.splitlines() if " install " in line]
    assert shlex.split(install)[-2:] == ["--editable", "."]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *(
            (name, "can't be a plugin's name")
            for name in ["", "../up", "a b", 'a"b', "$a", "a\n", "2a", "a_", "é", "A"]
        ),
        ("a" * 41, "at most 40"),
        ("emax", "taken by bayesplug_models"),
        ("normal", "taken by bayesplug_families"),
        ("bayesplug-stan", "taken by bayesplug_stan"),
        ("models", "taken by bayesplug_models"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(name, message, capsys):
    assert run(["new-plugin", name]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == []


def test_the_name_of_an_importable_module_is_refused(monkeypatch, capsys):
    Path("bayesplug_mine.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    assert run(["new-plugin", "mine"]) == 2
    assert "module called bayesplug_mine" in capsys.readouterr().err


def test_what_exists_is_never_overwritten(capsys):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("my work")
    assert run(["new-plugin", "mine"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert [path.read_text() for path in Path("mine").iterdir()] == ["my work"]


def test_a_failed_write_leaves_nothing(monkeypatch, capsys):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert run(["new-plugin", "mine"]) == 2
    assert "No space left" in capsys.readouterr().err
    assert os.listdir() == []


@pytest.mark.slow
def test_beside_the_wheel_in_a_clean_environment_it_fits_on_every_backend_and_passes_its_tests(tmp_path):
    python, bayesplug = tmp_path / "clean env/bin/python", tmp_path / "clean env/bin/bayesplug"
    call(UV, "venv", "--python", sys.executable, "clean env")
    call(UV, "pip", "install", "--python", python, build_wheel(tmp_path))
    enter, install, _, test = map(shlex.split, call(bayesplug, "new-plugin", "relapse").splitlines()[-4:])
    package = tmp_path / enter[1]
    call(*install, cwd=package)
    assert call(python, "-c", "import bayesplug; print(bayesplug.__file__)").startswith(str(tmp_path))

    rows = []
    for backend in ("numpyro", "pymc", "stan"):
        fit = json.loads(call(bayesplug, "fit", package / "spec.yaml", "--backend", backend, "--json"))
        assert fit["converged"]
        rows.append(bp.load(tmp_path / fit["output"]).summary().loc["time_ratio"])
    for row in rows[1:]:
        error = (row["mcse_mean"] ** 2 + rows[0]["mcse_mean"] ** 2) ** 0.5
        assert abs(row["mean"] - rows[0]["mean"]) < 4 * error
    report = call(*test, "-v", cwd=package)
    assert "test_conformance" in report
    assert "SKIPPED" not in report
