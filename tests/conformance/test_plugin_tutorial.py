"""The examples in docs/plugins.md run as they are written, and docs/hooks.md covers the interface."""

import dataclasses
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bayesplug as bp
from bayesplug import backend
from bayesplug.cli.app import run
from bayesplug.registry.registry import default_registry

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")


def blocks(section, language):
    text = TUTORIAL.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_commands(section):
    lines = [line for block in blocks(section, "sh") for line in block.splitlines()]
    assert lines
    for line in lines:
        assert run(shlex.split(line)[1:]) == 0, line


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("wear_out.py").write_text("\n\n".join(blocks("A family", "python") + blocks("A model", "python")))
    Path("implants.yaml").write_text(blocks("Using the file", "yaml")[0])
    yield
    default_registry.cache_clear()


def assert_closed_form(fit):
    exposure = 20 + np.sum(np.square([1.8, 2.9, 3.3, 4.7, 5, 5])) / 2
    exact, found = stats.gamma(6, scale=1 / exposure), fit.summary()
    assert f"with mean {exact.mean():.4f}" in TUTORIAL
    for name, mean in {"rate": exact.mean(), "working": (1 + 4.5 / exposure) ** -6}.items():
        assert abs(found.loc[name, "mean"] - mean) < 4 * found.loc[name, "mcse_mean"]


def test_a_file_given_on_the_command_line_fits_to_the_closed_form():
    run_commands("Using the file")
    default_registry.cache_clear()
    assert_closed_form(bp.load("implants.nc"))


def test_a_file_registered_in_python_fits_to_the_closed_form():
    names = {}
    exec(blocks("Using the file", "python")[0], names)
    assert_closed_form(names["fit"])


@pytest.mark.slow
def test_the_file_passes_conformance():
    run_commands("Checking it")


def test_the_package_is_as_the_tutorial_shows_it():
    run_commands("A package")
    assert blocks("A package", "toml")[0] in Path("relapse/pyproject.toml").read_text()
    assert blocks("A package", "python")[0] == Path("relapse/tests/test_conformance.py").read_text()


def test_the_example_backend_fits_from_the_command_line():
    for name in ("docs", "specs"):
        Path(name).symlink_to(ROOT / name)
    run_commands("A backend")
    assert [bp.load(path).backend for path in Path().glob("*.nc")] == ["numpy"]


def test_the_reference_names_all_of_the_interface():
    classes = (bp.RegistryModel, bp.Backend, backend.Target, backend.Run, backend.Chains, backend.Term, backend.Call)
    names = {*backend.__all__, *backend.FUNCTIONS, *backend.LEAVES, *backend.STRUCTURAL, *backend.STATISTICS}
    names |= {field.name for owner in classes for field in dataclasses.fields(owner)}
    names |= {name for owner in (backend.Engine, backend.Program) for name in vars(owner) if name[0] != "_"}
    reference = (ROOT / "docs/hooks.md").read_text(encoding="utf-8")
    assert names - set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", reference)))) == set()
