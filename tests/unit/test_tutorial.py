"""docs/tutorial.md, run as it is written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import bayesplug as bp
from bayesplug.cli.app import run

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "specs" / "two_stage"
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
SCRIPT = runpy.run_path(str(FOLDER / "simulate.py"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def commands(block):
    return [shlex.split(line)[1:] for line in block.splitlines() if line.startswith("bayesplug ")]


def test_the_page_shows_the_specs_and_the_tables_are_the_simulated_ones(tmp_path):
    assert blocks("yaml") == [(FOLDER / f"{n}.yaml").read_text().partition("\n")[2] for n in ("tumour", "survival")]
    SCRIPT["write"](tmp_path)
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {f.name: f.read_text() for f in FOLDER.glob("*.csv")}


def test_three_commands_recover_the_effect_of_growth_on_survival_and_write_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "trial", ignore=shutil.ignore_patterns("*.nc", "*.html")))
    first, *later = map(commands, blocks("sh"))
    assert [run(command) for command in first] == [0, 0, 0]
    assert "hazard_ratio_per_doubling" in Path("report.html").read_text(encoding="utf-8")
    tumour, survival = bp.load("tumour.nc"), bp.load("survival.nc")
    for name, truth in SCRIPT["TRUTH"].items():
        draws = (tumour if name in tumour else survival)[name]
        assert abs(draws.mean() - truth) < 3 * draws.std(), name
    assert (survival["rate.log_kg"] > 0).mean() > 0.99
    assert survival.rows == 98 and all(label in " ".join(survival.remarks) for label in ("099", "100"))
    assert {run(command) for block in later for command in block} == {0}
    for block in blocks("python"):
        exec(block, {})
