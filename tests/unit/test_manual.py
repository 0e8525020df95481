"""The manual's specs build, and its commands, calls and links exist. The tutorials have tests of their own."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import bayesplug as bp
from bayesplug.api import spec_of
from bayesplug.cli.app import app, run

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTIONS = {
    name: {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
    for name, command in get_command(app).commands.items()
}
NEEDS_A_FILE_OF_THE_READERS = ("trial.xlsx", "survival.csv", "randomised.csv", "tumour.nc", "wear_out")


def blocks(page, *languages):
    return [text for language, text in FENCED.findall(PAGES[page]) if language in languages]


def spans(page):
    return re.findall(r"`([^`]+)`", FENCED.sub("", PAGES[page]))


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source in (ROOT / "data", ROOT / "specs", *ROOT.glob("specs/two_stage/*.csv")):
        Path(source.name).symlink_to(source)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_a_spec_builds_or_if_its_files_are_the_readers_has_valid_keys(page, checkout):
    for text in blocks(page, "yaml"):
        Path("spec.yaml").write_text(text, encoding="utf-8")
        spec = spec_of("spec.yaml")
        if not any(name in text for name in NEEDS_A_FILE_OF_THE_READERS):
            assert bp.check(spec).rows >= 1


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    lines = [line for block in blocks(page, "sh", "") for line in block.splitlines()] + spans(page)
    for line in lines:
        if command := re.match(r"bayesplug ([a-z][\w-]*)", line):
            assert flags(line) <= OPTIONS[command[1]], line
        elif line.startswith("--"):
            assert flags(line) <= set().union(*OPTIONS.values()), line


def test_every_command_is_on_the_page_of_commands():
    assert set(OPTIONS) <= set(re.findall(r"(?:`|bayesplug |\| )([a-z-]+)", PAGES["docs/command-line.md"]))


@pytest.mark.parametrize("page", PAGES)
def test_calls_name_functions_and_arguments_that_exist(page):
    owners = {"bp": bp, "fit": bp.Fit}
    inline = [span.replace("=...", "=0") for span in spans(page) if re.match(r"(bp|fit)\.\w+\(", span)]
    for node in (node for code in blocks(page, "python") + inline for node in ast.walk(ast.parse(code))):
        match node:
            case ast.Call(ast.Attribute(ast.Name(owner), name), _, keywords) if owner in owners:
                signature = inspect.signature(getattr(owners[owner], name))
                signature.bind_partial(**{keyword.arg: None for keyword in keywords})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", PAGES[page])):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} <= set(
        re.findall(r"docs/[\w.-]+", PAGES["README.md"])
    )


def test_the_translations_of_brmss_families_build():
    rows = re.findall(r"^\| `.*\)` \| `(\w+)` \| (.* ~ x.*) \|$", PAGES["docs/from-brms.md"], re.MULTILINE)
    counts = [1, 3, 2, 1, 3]
    responses = {
        "bernoulli": [0, 1, 1, 0, 1],
        "poisson": counts,
        "negative_binomial": counts,
        "ordered_logistic": counts,
    }
    assert len(rows) == 11
    for family, lines in rows:
        values = {"x": [1, 2, 3, 4, 5], "y": responses.get(family, [0.2, 0.5, 0.3, 0.8, 0.6])}
        structure = re.findall(r"`([^`]+)`", lines)
        found = bp.check({"data": {"values": values}, "response": "y", "family": family, "structure": structure})
        assert any(name.endswith(".x") for prior in found.priors for name in prior.names)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/examples.md", "docs/python.md", "docs/parallel.md"])
def test_the_examples_run_as_written(page, checkout):
    for text in blocks(page, "yaml"):
        Path("trial.yaml").write_text(text, encoding="utf-8")
    for line in (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("bayesplug ")):
        assert run(shlex.split(line, comments=True)[1:]) == 0, line
    for code in blocks(page, "python"):
        exec(code, {})
