"""Plain pip installs all that a starter spec needs, and no more is declared than is used."""

import json
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import combinations
from math import hypot

import pytest
from installation import ROOT, UV, build_wheel, call

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-").replace(".", "-")


def test_the_dependencies_are_exactly_those_that_the_source_imports():
    # By pattern and not by syntax, since some imports stand in the text of generated programs.
    imports = re.compile(r'^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)|import_module\("(\w+)', re.M)
    files = [file for folder in ("core", "plugins", "backends") for file in (ROOT / folder).rglob("*.py")]
    modules = {"".join(found) for file in files for found in imports.findall(file.read_text(encoding="utf-8"))}
    foreign = {name for name in modules - sys.stdlib_module_names if not name.startswith("bayesplug")}
    providers = packages_distributions()
    declared = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dask"]]
    assert {canonical(providers[name][0]) for name in foreign} == set(map(canonical, declared))


def wheel_and_oldest_dependencies(folder):
    oldest = "--resolution", "lowest-direct", "--only-binary", ":all:", "--python", sys.executable
    call(UV, "pip", "compile", ROOT / "pyproject.toml", *oldest, "--output-file", folder / "oldest.txt")
    return [build_wheel(folder), "--constraint", folder / "oldest.txt"]


def git_and_newest_dependencies(folder):
    return [f"git+{ROOT.as_uri()}"]


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel_and_oldest_dependencies, git_and_newest_dependencies])
def test_after_pip_install_a_starter_fits_alike_on_every_backend(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python, bayesplug = tmp_path / "clean env/bin/python", tmp_path / "clean env/bin/bayesplug"
    call(sys.executable, "-m", "venv", "clean env")
    call(python, "-m", "pip", "install", "--no-compile", *source(tmp_path))
    assert call(python, "-c", "import bayesplug; print(bayesplug.__file__)").startswith(str(tmp_path))

    call(bayesplug, "init", "emax")
    fits = [
        json.loads(call(bayesplug, "fit", "emax.yaml", "--backend", b, "--json")) for b in ("numpyro", "pymc", "stan")
    ]
    assert all(fit["converged"] for fit in fits)
    for a, b in combinations([fit["parameters"]["ec50"] for fit in fits], 2):
        assert abs(a["mean"] - b["mean"]) < 4 * hypot(a["mcse_mean"], b["mcse_mean"])
    call(bayesplug, "report", fits[0]["output"], "--output", "report.html")
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")
